/* A compiled step, and the split that it runs on. Callers need not know where the bytes are. */
#ifndef WICK_TRAIN_FEED_H
#define WICK_TRAIN_FEED_H

#include "data/dataset.h"
#include "train/step.h"

typedef struct {
    wick_step step;
    const wick_split *split;
    int64_t batch;
    int64_t passes; /* runs of the step in an epoch */
    int32_t *order; /* passes * batch entries */
    /* One batch on its way to the device; NULL if the split is resident. */
    uint8_t *images;
    int32_t *labels;
} wick_feed;

/* The runs of a step that cover the split: whole updates, so that none spans two epochs. */
int64_t wick_feed_passes(const wick_step_spec *spec, const wick_split *split);

/* Compiles a streamed step that is known to fit. For training, the split stays on the device
 * instead, if that costs the step nothing. Close the feed even after a failure. */
wick_status wick_feed_open(wick_runtime *runtime, wick_step_spec spec, const wick_split *split,
                           wick_feed *feed);
void wick_feed_close(wick_feed *feed);

/* Gives the samples the order of that epoch. Until then they are in the split's. */
wick_status wick_feed_shuffle(wick_feed *feed, int64_t epoch);
/* Queues that pass of the epoch. Training must take them in turn, as the device counts along. */
wick_status wick_feed_run(wick_feed *feed, int64_t pass);

#endif
