/* What the public calls for expressions share. Like all builders, these return NULL once the graph
 * has failed. */
#ifndef WICK_LAYERS_EXPRESSION_H
#define WICK_LAYERS_EXPRESSION_H

#include "autograd/backward.h"

/* Begins the public call wick_NAME: checks its operands, and replaces each with its true value in
 * fp32. `b` is NULL for a call with one. Returns their graph, or NULL if the call must. */
wick_graph *wick_expression_begin(const char *name, wick_tensor **a, wick_tensor **b);

/* Fails the graph unless the rank is one that a shape can have. */
bool wick_rank_valid(wick_graph *graph, const char *name, wick_sizes sizes);
/* Makes an axis of x count from the front, or fails the graph if x lacks it. */
bool wick_axis_valid(wick_graph *graph, const wick_tensor *x, int *axis);

/* A scalar that needs no gradient. */
wick_tensor *wick_number(wick_graph *graph, float value);
wick_tensor *wick_raise(wick_graph *graph, wick_tensor *x, float exponent);
/* x over a divisor that broadcasts to its shape. */
wick_tensor *wick_div(wick_graph *graph, wick_tensor *x, wick_tensor *divisor);

/* Each returns x itself if that is already what is asked for. */
wick_tensor *wick_as_type(wick_graph *graph, wick_tensor *x, wick_type type);
wick_tensor *wick_as_shape(wick_graph *graph, wick_tensor *x, wick_shape shape);

/* ---- Broadcasting, which pairs axes from the last ---- */

/* The same sizes, with 1s in front. */
wick_sizes wick_sizes_padded(wick_sizes sizes, int rank);
/* False if a pair of sizes differ, and neither is 1. */
bool wick_sizes_broadcast(wick_sizes a, wick_sizes b, wick_sizes *both);
/* x, with its axes where they are in a tensor of that rank. */
wick_tensor *wick_align(wick_graph *graph, wick_tensor *x, int rank);
/* x, repeated to fill that shape. */
wick_tensor *wick_expand(wick_graph *graph, wick_tensor *x, wick_shape shape);
/* The reverse: the sum of x, times `other` if given, in the shape and type of `like`. */
wick_tensor *wick_sum_to(wick_graph *graph, wick_tensor *x, wick_tensor *other,
                         const wick_buffer *like);

#endif
