/* Which batches fit in memory. All is decided from sizes alone, so nothing is allocated or timed,
 * and the answer is the same in every run. */
#ifndef WICK_TRAIN_FIT_H
#define WICK_TRAIN_FIT_H

#include "train/step.h"

#define WICK_LARGEST_BATCH ((int64_t)1 << 24)

wick_status wick_step_fit(const wick_runtime *runtime, const wick_step_spec *spec, wick_fit *fit);
/* The same answer, with the figures of wick_graph_plan, which take longer to find. */
wick_status wick_step_best_fit(const wick_runtime *runtime, const wick_step_spec *spec,
                               wick_fit *fit);

/* A batch that fits where one more would not, or `most` if that fits. 0 if none does. The spec's
 * own batch is not read. */
wick_status wick_largest_batch(const wick_runtime *runtime, const wick_step_spec *spec,
                               int64_t most, int64_t *batch);

/* WICK_NO_MEMORY if the step does not fit, with a message that offers one that does. A batch of
 * WICK_BATCH_MAX first becomes the largest up to `most`, with a notice. */
wick_status wick_settle_batch(const wick_runtime *runtime, wick_step_spec *spec, int64_t most);

/* Lowers the batch until it fits, which in inference changes no result. */
wick_status wick_inference_fit(const wick_runtime *runtime, wick_step_spec *spec);

/* A runtime that compiles steps but must not run them. The plan may be for another machine, so
 * neither this one's memory nor its CPU's precisions bound it. Only a batch of WICK_BATCH_MAX needs
 * a limit, and takes the device's if none is given. */
wick_status wick_runtime_open_to_plan(const wick_options *wanted, int64_t batch,
                                      wick_runtime **runtime);

#endif
