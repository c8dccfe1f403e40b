/* The batch-size search. Bisection over planned sizes gives the largest batch, and real steps prove
 * it. A few smaller batches are then timed, to find the largest that is still fast. */
#ifndef WICK_TOOLS_MAX_BATCH_H
#define WICK_TOOLS_MAX_BATCH_H

#include "tools/measure.h"

/* A batch is fast if it keeps this fraction of the best images/s. */
#define WICK_FAST_FRACTION 0.85

typedef enum {
    WICK_BOUND_BY_MEMORY,      /* one more image's tensors would not fit */
    WICK_BOUND_BY_SCRATCH,     /* they would, but a convolution's scratch would not */
    WICK_BOUND_BY_BATCH_LIMIT, /* WICK_LARGEST_BATCH */
} wick_bound;

enum { WICK_MAX_TIMED = 32, WICK_POLICY_COUNT = 5 };

typedef struct {
    wick_bound bound;
    int64_t unrecomputed_batch; /* the largest that sizes allow with no recomputation; may be 0 */
    wick_measurement timed[WICK_MAX_TIMED]; /* by batch */
    int timed_count;
    /* Among those: */
    wick_measurement largest, best, largest_fast;
    wick_measurement recommended; /* the smallest that is about as fast as the best */
    int attempts;                 /* at the largest fast batch */
    int64_t attempted;            /* the latest of them */
} wick_batch_search;

/* These take a streamed spec, whose batch is not read, and a runtime that holds nothing yet. */

/* WICK_NO_MEMORY if no batch fits. `sweeps` also times every power of two, and some batches that
 * recompute. */
wick_status wick_search_batches(wick_runtime *runtime, const wick_step_spec *spec, bool sweeps,
                                wick_batch_search *search);

/* Its parts: noting a timed batch, and choosing the next to time, which is 0 once it is done. */
void wick_search_record(wick_batch_search *search, const wick_measurement *measured);
int64_t wick_search_next_batch(wick_batch_search *search);

/* The largest batch up to `most` that fits with the optimiser of the model's recipe. */
wick_status wick_largest_recipe_batch(const wick_runtime *runtime, wick_step_spec spec,
                                      int64_t most, int64_t *batch);

/* The largest step by sizes alone, or by sizes and then by running it. */
typedef struct {
    int64_t batch, height, width;
    wick_fit fit;
    double step_ms; /* 0 if it was not run */
} wick_largest_step;

/* What a GPU's context and libraries take outside the limit, with the room left for them to grow.
 */
#define WICK_DRIVER_ALLOWANCE ((int64_t)1088 << 20)

/* From sizes alone, so the runtime may be on paper. WICK_NO_MEMORY if nothing fits. */
wick_status wick_plan_largest_batch(const wick_runtime *runtime, wick_step_spec spec,
                                    wick_largest_step *largest);
/* The same for the spec's own batch, by scaling the model's input. If it `proves`, it runs it. */
wick_status wick_search_sizes(wick_runtime *runtime, wick_step_spec spec, bool proves,
                              wick_largest_step *largest);

/* A way to use memory. Each adds one stage to the one before. */
typedef struct {
    const char *name, *description;
    unsigned stages;
} wick_policy;
extern const wick_policy wick_policies[WICK_POLICY_COUNT];

/* The largest batch under each policy; its batch is 0 if none fits. Reuses the search's result. */
wick_status wick_compare_policies(wick_runtime *runtime, const wick_step_spec *spec,
                                  const wick_batch_search *search,
                                  wick_measurement largest[WICK_POLICY_COUNT]);

#endif
