/* Watches a step op by op: what each tensor holds, and which op is first to make a NaN. */
#ifndef WICK_TRAIN_WATCH_H
#define WICK_TRAIN_WATCH_H

#include "train/feed.h"

typedef struct {
    int64_t count; /* 0 if the tensor was not seen */
    double mean;   /* not finite if any value is not */
    double spread; /* the standard deviation */
    double zeros;  /* their share of the values */
    double dead;   /* the share of channels that hold only zeros */
} wick_summary;

typedef struct {
    wick_program *program;
    wick_summary *summaries; /* by tensor id, of the latest step; NULL to find only the culprit */
    wick_text culprit;       /* in that step, as the end of a message; or empty */
} wick_watch;

/* From now on, each wick_run of the watch's program fills it in. */
void wick_watch_begin(wick_watch *watch);

/* For a run whose state `halts`, and records a step that was not finite. Runs that step again, and
 * adds the op to the last error. The state's count of steps is then no longer the run's. */
wick_status wick_name_culprit(wick_feed *feed, wick_step_state state);

#endif
