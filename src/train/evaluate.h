/* Scores the runtime's weights on a split, each sample once. */
#ifndef WICK_TRAIN_EVALUATE_H
#define WICK_TRAIN_EVALUATE_H

#include "train/feed.h"

#include <signal.h>

typedef struct {
    int64_t count;
    double loss, accuracy; /* means over the samples */
} wick_score;

wick_score wick_metrics_score(wick_metrics metrics);

/* Compiles inference at that batch, or at the largest below it that fits and that the split fills.
 * Close the feed even after a failure. */
wick_status wick_evaluation_open(wick_runtime *runtime, const wick_weights_info *info,
                                 const wick_split *split, int64_t batch, wick_feed *feed);
/* Leaves the step's state as it was. Gives WICK_INTERRUPTED once `stop`, if given, is set. */
wick_status wick_evaluate(wick_feed *feed, const volatile sig_atomic_t *stop, wick_score *score);

#endif
