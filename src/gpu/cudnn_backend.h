/* cuDNN's backend API, from C. A convolution becomes an operation graph, a heuristic suggests
 * engines for the graph, and an engine becomes an execution plan. */
#ifndef WICK_GPU_CUDNN_BACKEND_H
#define WICK_GPU_CUDNN_BACKEND_H

#include "tensor/conv.h"

#include <cudnn_graph.h>

typedef cudnnBackendDescriptor_t wick_descriptor;

/* Owns descriptors, and keeps the first failure. After one, its calls do nothing, so a long recipe
 * needs one check, at its end. */
typedef struct {
    wick_descriptor *owned;
    int count;
    wick_status status;
} wick_cudnn_scope;

wick_status wick_cudnn_check(cudnnStatus_t status, const char *what);

wick_descriptor wick_cudnn_create(wick_cudnn_scope *scope, cudnnBackendDescriptorType_t kind);
void wick_cudnn_set(wick_cudnn_scope *scope, wick_descriptor descriptor,
                    cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                    int64_t count, const void *values);
void wick_cudnn_set_integer(wick_cudnn_scope *scope, wick_descriptor descriptor,
                            cudnnBackendAttributeName_t name, int64_t value);
/* Sets an attribute that is itself a descriptor. */
void wick_cudnn_attach(wick_cudnn_scope *scope, wick_descriptor descriptor,
                       cudnnBackendAttributeName_t name, wick_descriptor part);
/* Returns how many values there are. */
int wick_cudnn_get(wick_cudnn_scope *scope, wick_descriptor descriptor,
                   cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int capacity,
                   void *values);
wick_descriptor wick_cudnn_finalize(wick_cudnn_scope *scope, wick_descriptor descriptor);
/* Destroys them all, and returns the first failure. */
wick_status wick_cudnn_close(wick_cudnn_scope *scope);

/* What plans are made for: a handle on a GPU or, with no GPU at hand, a description of one. */
typedef struct {
    cudnnHandle_t handle;
    wick_descriptor properties;
    wick_precision precision;
} wick_cudnn_target;

/* The ids that tie the graph's tensors to addresses when it runs: the pass's slots, and then these
 * vectors. */
enum {
    WICK_CUDNN_RSTD = WICK_CONV_SLOTS, /* the second row of x's statistics */
    WICK_CUDNN_Y_SUMS,
    WICK_CUDNN_Y_SQUARES,
    WICK_CUDNN_FACTOR, /* batchnorm(x) = x * factor + offset, in the type of x */
    WICK_CUDNN_OFFSET,
    WICK_CUDNN_UNWANTED, /* three results that come with batch norm's sums */
    WICK_CUDNN_IDS = WICK_CUDNN_UNWANTED + 3
};

typedef struct {
    wick_cudnn_scope scope; /* close it to free the graph, once its plans are freed */
    wick_cudnn_target target;
    wick_conv_desc conv;
    wick_descriptor descriptor;
    uint64_t ids; /* a bit for each that it has */
} wick_cudnn_graph;

wick_status wick_cudnn_graph_create(const wick_cudnn_target *target, const wick_conv_desc *conv,
                                    wick_cudnn_graph *graph);

/* An engine and its knobs go by a name such as "e56-2=1-14=3": engine 56, with knob 2 at 1 and knob
 * 14 at 3. That is all it takes to make the same plan in another process. */
enum { WICK_CUDNN_MOST_ENGINES = 64 };
typedef struct {
    wick_text names[WICK_CUDNN_MOST_ENGINES];
    int count;
} wick_cudnn_engines;

/* Appends up to `most` of a heuristic's suggestions, best first, leaving out any whose arithmetic
 * is less exact than the precision promises. */
wick_status wick_cudnn_suggest(const wick_cudnn_graph *graph, cudnnBackendHeurMode_t mode, int most,
                               wick_cudnn_engines *engines);

typedef struct {
    wick_cudnn_scope scope; /* close it to free the plan */
    wick_descriptor plan;
    int64_t scratch_bytes;
    uint64_t ids; /* its graph's */
    bool deterministic;
} wick_cudnn_plan;

wick_status wick_cudnn_plan_create(const wick_cudnn_graph *graph, const char *name,
                                   wick_cudnn_plan *plan);
/* On the handle's stream. */
wick_status wick_cudnn_plan_run(cudnnHandle_t handle, const wick_cudnn_plan *plan,
                                void *const addresses[WICK_CUDNN_IDS], void *scratch);

#endif
