/* Evaluation: scores the runtime's weights on a split, each sample once. */
#ifndef WICK_TRAIN_EVALUATE_H
#define WICK_TRAIN_EVALUATE_H

#include "train/classify.h"
#include "train/data_loader.h"
#include "train/ranks.h"

#include <signal.h>

typedef struct {
    const wick_task *task;
    wick_ranks *ranks;
    wick_data_loader loader;
    wick_score score;
    wick_results results;
    wick_figures *figures; /* from wick_task_figures, if the task has any; or else: */
    wick_confusion_matrix confusion;
} wick_evaluation;

/* Compiles inference at that batch, or at the largest below it that fits and that the split fills.
 * Each rank, if there are any, takes a shard. With `tta`, outputs are averaged over views. Close
 * the evaluation even after a failure. */
wick_status wick_evaluation_open(wick_runtime *runtime, wick_ranks *ranks,
                                 const wick_weights_info *info, const wick_split *split,
                                 int64_t batch, bool tta, wick_evaluation *evaluation);
/* Fills in the score and all after it, on every rank, and leaves the step's state as it was. Gives
 * WICK_INTERRUPTED once `stop`, if given, is set. */
wick_status wick_evaluate(wick_evaluation *evaluation, const volatile sig_atomic_t *stop);
void wick_evaluation_close(wick_evaluation *evaluation);
/* Empty, unless the score says little. `rare` is a class that training hardly saw, or -1. */
wick_text wick_evaluation_warning(const wick_evaluation *evaluation, const wick_weights_info *info,
                                  int32_t rare);

#endif
