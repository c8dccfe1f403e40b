/* Networks to test with, written out or drawn at random, and runtimes to run them on. */
#ifndef WICK_TESTS_NETWORK_H
#define WICK_TESTS_NETWORK_H

#include "runtime/program.h"
#include "support/check.h"
#include "tensor/random.h"

/* The device under test, in fp32, on one thread. */
wick_options test_options(void);
wick_runtime *open_runtime(wick_options options, unsigned stages);

/* Costs at which every rule that the device can run pays, however small the layer. */
static inline wick_costs always_pays(wick_device *device)
{
    return (wick_costs){1e9, 1e9, -1e6, device->kernel(device, "pointwise") ? 128 : 0};
}

typedef struct {
    wick_graph *graph;
    wick_program *program; /* once compiled */
    wick_tensor *images, *labels, *logits, *loss;
} network;

/* These end with the loss. `layers` are lines of a model file, to which a classifier is added. */
network network_from_text(wick_graph *graph, const char *layers, wick_shape images);
/* Branches, with every kind of layer and some shared weights. */
network network_random(wick_graph *graph, uint64_t seed);
/* The same network, with that many more samples. */
network network_random_larger(wick_graph *graph, uint64_t seed, int more_samples);

wick_tensor *layer_output(const wick_graph *graph, const char *name);
int count_nodes(const wick_graph *graph, const char *op);

extern const wick_optimizer momentum_sgd;
void network_add_training(const network *net, const wick_optimizer *optimizer);
/* Plans the step from its sizes, and frees its graph. */
wick_fit network_fit(const wick_runtime *runtime, network net);
void network_compile(wick_runtime *runtime, network *net);
/* The next of a fixed random sequence. Both ends are included. */
static inline int draw_between(uint64_t *counter, int least, int most)
{
    return least + (int)(wick_random_bits(1, (*counter)++) % (uint64_t)(most - least + 1));
}

/* Writes a random batch. */
void network_feed(const network *net, uint64_t seed);

/* Values gathered from a run, to hold against those of another. */
typedef struct {
    float *values;
    int64_t count;
} outcome;

void outcome_add_tensor(outcome *result, const network *net, const wick_tensor *tensor);
/* Weights, running statistics and the optimiser's state. */
void outcome_add_variables(outcome *result, wick_runtime *runtime);
/* 0 only if all are equal and none is NaN. Frees `actual`. */
double outcome_error(outcome actual, outcome expected);

/* Each step's loss on a batch of its own, then the variables. `step` is wick_run, or the like. */
outcome network_train(const network *net, int steps, wick_status (*step)(wick_program *));

#endif
