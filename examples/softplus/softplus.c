/* Softplus, a smooth ReLU: y = log(1 + exp(beta x)) / beta. */
#include "layers/layer.h"

/* dx = dy (1 - exp(-beta y)). It reads y, not x, so y may take x's memory. */
static void softplus_gradient(wick_graph *graph, const wick_node *node, wick_tensor *dy)
{
    static const wick_op backward = {.name = "softplus_backward",
                                     .overwrites = WICK_SLOT(0) | WICK_SLOT(1)};
    wick_accumulate_gradient(graph, node->inputs[0],
                             WICK_APPLY(graph, &backward, &node->attributes, node->outputs[0], dy));
}

static const wick_op softplus_op = {
    .name = "softplus", .gradient = softplus_gradient, .overwrites = WICK_SLOT(0)};

static wick_tensor *build(wick_graph *graph, const wick_layer_call *layer)
{
    const wick_attributes attributes = {
        .coefficients = {wick_option_real(layer, "beta", 1, 0.01F, 100)}};
    return WICK_APPLY(graph, &softplus_op, &attributes, layer->inputs[0]);
}

static const wick_layer_type softplus_layer = {
    .name = "softplus", .options = {"beta"}, .build = build};
WICK_LAYER(softplus_layer);
