/* What gradient rules build on. wick_backward itself is public. */
#ifndef WICK_AUTOGRAD_BACKWARD_H
#define WICK_AUTOGRAD_BACKWARD_H

#include "autograd/graph.h"

/* These two ops are defined here, since differentiating any graph can need them. */
extern const wick_op wick_op_add, wick_op_loss_scale;

/* Adds one more term to a tensor's gradient, if it needs one. */
void wick_accumulate_gradient(wick_graph *graph, wick_tensor *tensor, wick_tensor *term);

/* wick_backward for a `result` of any shape, whose own gradient is `seed`. */
void wick_backward_from(wick_graph *graph, wick_tensor *result, wick_tensor *seed);

#endif
