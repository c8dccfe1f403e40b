/* Broadcasting and sums. Each is the other's gradient: a value that is used at many positions gets
 * the sum of their gradients, and every term of a sum gets the whole of its gradient. */
#include "layers/expression.h"
#include "layers/ops.h"
#include "ops/rearrange.h"

wick_sizes wick_sizes_padded(wick_sizes sizes, int rank)
{
    wick_sizes padded = {rank, {1, 1, 1, 1}};
    for (int axis = 0; axis < sizes.rank; axis++)
        padded.size[rank - sizes.rank + axis] = sizes.size[axis];
    return padded;
}

bool wick_sizes_broadcast(wick_sizes a, wick_sizes b, wick_sizes *both)
{
    const int rank = (int)wick_max(a.rank, b.rank);
    *both = wick_sizes_padded(a, rank);
    b = wick_sizes_padded(b, rank);
    for (int axis = 0; axis < rank; axis++) {
        if (both->size[axis] == 1)
            both->size[axis] = b.size[axis];
        else if (b.size[axis] != 1 && b.size[axis] != both->size[axis])
            return false;
    }
    return true;
}

wick_tensor *wick_align(wick_graph *graph, wick_tensor *x, int rank)
{
    /* A scalar, and a vector as a matrix's row, lie where they should already. */
    const wick_sizes sizes = wick_tensor_sizes(x);
    if (sizes.rank == 0 || rank <= 2)
        return x;
    return wick_as_shape(graph, x, wick_shape_of(wick_sizes_padded(sizes, rank)));
}

static void expand_gradient(wick_graph *graph, const wick_node *expand, wick_tensor *dy)
{
    wick_tensor *x = expand->inputs[0];
    wick_accumulate_gradient(graph, x, wick_sum_to(graph, dy, NULL, &x->buffer));
}

wick_tensor *wick_expand(wick_graph *graph, wick_tensor *x, wick_shape shape)
{
    static const wick_op expand_op = {.name = "expand",
                                      .params_size = sizeof(wick_rearrange_params),
                                      .gradient = expand_gradient};
    x = wick_align(graph, x, shape.rank);
    if (!x || wick_shape_equal(x->buffer.shape, shape))
        return x;
    const wick_rearrange_params params = {.strides = wick_pytorch_strides(x->buffer.shape)};
    return WICK_APPLY_AS(graph, &expand_op, &params, shape, x);
}

/* Only gradients give a sum its second input, and those are not differentiated. */
static void sum_gradient(wick_graph *graph, const wick_node *sum, wick_tensor *dy)
{
    wick_tensor *x = sum->inputs[0];
    wick_accumulate_gradient(graph, x, wick_expand(graph, dy, x->buffer.shape));
}

wick_tensor *wick_sum_to(wick_graph *graph, wick_tensor *x, wick_tensor *other,
                         const wick_buffer *like)
{
    static const wick_op sum_op = {.name = "sum",
                                   .signature = "x, [other] -> sum",
                                   .gradient = sum_gradient,
                                   .by_sample = WICK_EVERY_SLOT};
    /* Over a whole image, a sum for each channel comes first: there are more to take at once. */
    const wick_shape full = x->buffer.shape;
    if (like->shape.h * like->shape.w * like->shape.c == 1 && full.c > 1 && full.h * full.w > 1) {
        const wick_shape channels = {full.n, 1, 1, full.c, full.rank};
        x = WICK_APPLY_AS(graph, &sum_op, NULL, channels, x, other);
        other = NULL;
    }
    wick_node *sum = wick_graph_node(graph, &sum_op, NULL, WICK_TENSORS(x, other), 1);
    return wick_node_output(graph, sum, 0, like->shape, like->type);
}

static wick_tensor *sum_along(wick_graph *graph, wick_tensor *x, int axis)
{
    wick_buffer sums = {wick_shape_scalar(), WICK_FLOAT32, NULL};
    if (axis == WICK_ALL)
        return wick_sum_to(graph, x, NULL, &sums);
    if (!wick_axis_valid(graph, x, &axis))
        return NULL;
    wick_sizes sizes = wick_tensor_sizes(x);
    sizes.size[axis] = 1;
    sums.shape = wick_shape_of(sizes);
    for (sizes.rank--; axis < sizes.rank; axis++)
        sizes.size[axis] = sizes.size[axis + 1];
    return wick_as_shape(graph, wick_sum_to(graph, x, NULL, &sums), wick_shape_of(sizes));
}

wick_tensor *wick_sum(wick_tensor *x, int axis)
{
    wick_graph *graph = wick_expression_begin("sum", &x, NULL);
    return graph ? sum_along(graph, x, axis) : NULL;
}

wick_tensor *wick_mean(wick_tensor *x, int axis)
{
    wick_graph *graph = wick_expression_begin("mean", &x, NULL);
    wick_tensor *sum = graph ? sum_along(graph, x, axis) : NULL;
    if (!sum)
        return NULL;
    const int64_t terms = wick_tensor_count(x) / wick_tensor_count(sum);
    return wick_div(graph, sum, wick_number(graph, (float)terms));
}
