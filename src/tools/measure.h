/* One step that is really run. These take a streamed spec, and a runtime that holds nothing yet,
 * which they leave so. */
#ifndef WICK_TOOLS_MEASURE_H
#define WICK_TOOLS_MEASURE_H

#include "train/step.h"

typedef enum {
    WICK_USE_WEIGHTS,     /* with their 16-bit copies and the running statistics */
    WICK_USE_OPTIMIZER,   /* its state */
    WICK_USE_ACTIVATIONS, /* this and the next: what the arena holds at its fullest */
    WICK_USE_GRADIENTS,
    WICK_USE_SCRATCH, /* the rest of the arena */
    WICK_USE_RUNTIME, /* the step's state, and what the device keeps for its kernels */
    WICK_USE_DRIVER,  /* measured, and outside the limit: the context and the libraries */
} wick_use;
enum { WICK_USE_COUNT = WICK_USE_DRIVER + 1 };
extern const char *const wick_use_names[WICK_USE_COUNT];

/* One batch size that was really run: its speed, and where its bytes went. */
typedef struct {
    int64_t batch;
    double step_ms, images_per_s;
    double recomputed_fraction; /* as in wick_fit */
    int64_t planned_bytes;      /* all but the driver's */
    int64_t bytes[WICK_USE_COUNT];
} wick_measurement;

/* With `evaluates`, an evaluation pass follows the training steps, as it does after an epoch. */
wick_status wick_measure_step(wick_runtime *runtime, const wick_step_spec *spec, bool evaluates,
                              wick_measurement *measured);
/* Runs the spec's batch, or the largest below it that finds its scratch. */
wick_status wick_prove_batch(wick_runtime *runtime, wick_step_spec spec, bool evaluates,
                             wick_measurement *measured);

#endif
