/* A program: a plan bound to memory and kernels. compile.c makes it, executor.c runs it, and
 * transfer.c moves its inputs and results. */
#ifndef WICK_RUNTIME_PROGRAM_H
#define WICK_RUNTIME_PROGRAM_H

#include "runtime/runtime.h"

/* Called after each instruction has been queued. */
typedef wick_status wick_hook(void *context, int instruction, const wick_call *call);

struct wick_program {
    wick_runtime *runtime;
    wick_graph *graph;
    wick_plan plan;
    wick_program *next; /* in the runtime's list */
    wick_hook *hook;    /* if set, wick_run uses one stream and does not replay */
    void *hook_context;

    /* The rest belongs to the executor. */
    struct wick_launch *launches; /* one for each instruction */
    wick_buffer *buffers;         /* the plan's operands, bound to addresses */
    bool *written;                /* by tensor id: the inputs that hold what the caller wrote */
    bool has_run;                 /* since it last took the arena */
    int64_t arena_generation;
    int64_t runs; /* since it was last bound */
    void *recording;
    bool needs_host; /* one of its ops runs there */
};

/* Whether the graph's step fits beside what the runtime holds, from sizes alone; wick_compile
 * decides the same way. Rewrites the graph, and allocates nothing on the device. */
typedef struct {
    bool fits, sliced;
    int64_t needed_bytes; /* in all, with what the runtime holds already */
    int64_t arena_bytes;
    double
        recomputed_fraction; /* the estimated extra time, as a fraction of the step without any */
} wick_fit;
wick_status wick_graph_fit(const wick_runtime *runtime, wick_graph *graph, wick_fit *fit);
/* The same, with the plan that it made, which has no scratch yet. Only this one anneals, so it may
 * recompute less; and only this one, for a step that does not fit, finds how little would do. */
wick_status wick_graph_plan(const wick_runtime *runtime, wick_graph *graph, wick_plan *plan,
                            wick_fit *fit);

/* Where an input lies, for callers that fill it themselves. It then counts as written. */
wick_status wick_program_input(wick_program *program, const wick_tensor *input,
                               wick_buffer *buffer);

/* wick_write, for labels too. */
wick_status wick_program_write(wick_program *program, const wick_tensor *input,
                               const float *values);
/* Writes the values that the input was given before compiling. */
wick_status wick_program_write_given(wick_program *program, wick_tensor *input);

/* Finds each instruction's kernel, once the plan is final. */
wick_status wick_executor_create(wick_program *program);
void wick_executor_free(wick_program *program);
/* Makes the arena this program's, and binds its operands if the arena has moved. */
wick_status wick_executor_claim(wick_program *program);

/* After a step: queues one instruction again. Its inputs are intact only if no memory is reused. */
wick_status wick_program_run_instruction(wick_program *program, int t);

/* Runs a few steps on one stream, and gives each instruction's median time. */
wick_status wick_program_profile(wick_program *program, float *ms);

#endif
