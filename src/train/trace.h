/* Runs the step that training would on one given batch, and saves its numbers. docs/files.md lists
 * them. */
#ifndef WICK_TRAIN_TRACE_H
#define WICK_TRAIN_TRACE_H

#include "io/model.h"

typedef struct {
    const char *weights; /* NULL: the model's initial ones */
    const char *input, *save;
    wick_mode mode;
    int64_t steps;    /* updates, after which the weights are saved too; 0 runs one without that */
    bool activations; /* also save each layer's output and its gradient, without fusion */
} wick_trace_options;

/* The runtime must not hold the model's weights yet. */
wick_status wick_trace(wick_runtime *runtime, const wick_model *model,
                       const wick_trace_options *options);

#endif
