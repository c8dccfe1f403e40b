/* Gives the 1x1 convolutions around a folded batch norm to the kernels of ops/pointwise.h, wherever
 * those can do a neighbour's work too, and so save a pass over a wide tensor. */
#include "ops/pointwise.h"
#include "layers/ops.h"
#include "plan/fold.h"

static double pointwise_flops(const wick_node *node)
{
    const double rows = (double)wick_shape_rows(node->outputs[0]->buffer.shape);
    return 2 * rows *
           (double)(wick_tensor_count(node->inputs[WICK_POINTWISE_FILTER]) +
                    wick_tensor_count(node->inputs[WICK_POINTWISE_FILTER2]));
}

#define POINTWISE                                                                                  \
    .params_size = sizeof(wick_activation_params), .fuses_activation = true,                       \
    .flops = pointwise_flops, .overwrites = WICK_SLOT(WICK_POINTWISE_ADDEND),                      \
    .by_sample = ~(WICK_SLOT(WICK_POINTWISE_FILTER) | WICK_SLOT(WICK_POINTWISE_FILTER2))
const wick_op wick_op_pointwise = {
    .name = "pointwise",
    .signature = "x, filter, bias, [addend], -, [x2], [filter2], [bias2] -> y, [mask:int]",
    POINTWISE};
static const wick_op activation_backward_op = {.name = "pointwise_activation_backward",
                                               .signature = "x, filter, bias, dy -> g, [dbias]",
                                               POINTWISE};
const wick_op wick_op_pointwise_data_gradient = {
    .name = "pointwise_data_gradient",
    .signature = "dy, filter, [bias], [addend], [mask:int], [x2], [filter2] -> dx, [dbias]",
    POINTWISE};

static const wick_activation_params identity = {WICK_IDENTITY, 0};

wick_sequel wick_sequel_of(wick_tensor *tensor)
{
    wick_sequel sequel = {.result = tensor};
    wick_node *add = wick_only_reader(tensor);
    if (add && add->op == &wick_op_add) {
        sequel.add = add;
        sequel.addend = add->inputs[add->inputs[0] == tensor];
        sequel.result = add->outputs[0];
    }
    const wick_tensor *x = sequel.result;
    wick_node *activation = wick_read_by(x, &wick_op_relu, 0);
    wick_node *backward = wick_made_by(x->gradient, &wick_op_relu_backward);
    if (!activation) {
        activation = wick_read_by(x, &wick_op_activation, 0);
        backward = wick_made_by(x->gradient, &wick_op_activation_backward);
    }
    if (!activation || wick_reader_count(x) != 1 + (backward && backward->inputs[0] == x))
        return sequel;
    sequel.activation = activation;
    sequel.backward = backward;
    sequel.f = activation->params ? *(const wick_activation_params *)activation->params
                                  : (wick_activation_params){WICK_RELU, 0};
    sequel.result = activation->outputs[0];
    return sequel;
}

static bool is_in_eights(const wick_tensor *filter)
{
    return filter->buffer.shape.n % 8 == 0 && filter->buffer.shape.c % 8 == 0;
}

static bool is_fast(const wick_graph *graph, int64_t depth, int64_t outputs, wick_activation f)
{
    return depth <= graph->costs.pointwise_depth ||
           (depth <= graph->costs.tiled_depth && outputs % 64 == 0 && f <= WICK_RELU);
}

bool wick_pointwise_suits(const wick_graph *graph, const wick_tensor *filter, wick_activation f)
{
    return is_in_eights(filter) &&
           is_fast(graph, filter->buffer.shape.c, filter->buffer.shape.n, f);
}

bool wick_is_matmul(const wick_node *node)
{
    wick_conv_desc conv;
    return wick_conv_describe(node, &conv) && wick_conv_is_matmul(&conv);
}

/* The gradient of f(conv(x)) recomputes conv(x) from the narrow x, rather than read it. */
static void recompute_for_gradient(wick_graph *graph, const wick_node *forward, wick_node *backward)
{
    wick_replace(graph, backward, &activation_backward_op, forward->params,
                 WICK_TENSORS(forward->inputs[0], forward->inputs[WICK_POINTWISE_FILTER],
                              forward->inputs[WICK_POINTWISE_BIAS], backward->inputs[1]));
    wick_node *sums = wick_read_by(backward->outputs[0], &wick_op_bias_gradient, 0);
    if (sums) {
        wick_set_output(graph, backward, 1, sums->outputs[0]);
        wick_remove(sums);
    }
}

static void finish_pointwise(wick_graph *graph, wick_node *conv, wick_sequel next)
{
    /* ReLU6's result shows where it was flat, as well as its input does. */
    if (next.backward && next.f.kind == WICK_RELU6)
        wick_set_input(graph, next.backward, 0, next.result);
    const bool needs_sum = next.backward && next.backward->inputs[0] != next.result;
    if (next.add && needs_sum)
        next = (wick_sequel){.add = next.add, .addend = next.addend};
    wick_node *last = next.activation ? next.activation : next.add;
    wick_replace(
        graph, last, &wick_op_pointwise, &next.f,
        WICK_TENSORS(conv->inputs[0], conv->inputs[1], conv->inputs[WICK_CONV_BIAS], next.addend));
    last->layer = conv->layer;
    wick_remove(conv);
    if (next.add && next.activation)
        wick_remove(next.add);
    if (needs_sum && !next.add && wick_graph_ok(graph))
        recompute_for_gradient(graph, last, next.backward);
}

/* f(conv(x) + r), for a folded convolution. A later rule gives ReLU to any convolution. */
void wick_folded_conv_finishes(wick_graph *graph, wick_node *conv)
{
    if (!wick_made_by(conv->inputs[1], &wick_op_fold_filter) || conv->inputs[WICK_CONV_RESIDUAL] ||
        wick_node_activation(conv) != WICK_IDENTITY)
        return;
    const wick_sequel next = wick_sequel_of(conv->outputs[0]);
    /* Only a matrix product adds for free, so any other leaves that to the other branch. */
    if (next.add ? !wick_is_matmul(conv) : next.f.kind <= WICK_RELU)
        return;
    /* With no gradient to save a mask for, the tuned algorithms add and apply ReLU faster. */
    const bool needs_own_kernel = next.f.kind > WICK_RELU || next.backward;
    if (needs_own_kernel && wick_is_matmul(conv) &&
        wick_pointwise_suits(graph, conv->inputs[1], next.f.kind)) {
        finish_pointwise(graph, conv, next);
    } else if (next.add) {
        wick_take_over(graph, next.add, conv);
        wick_set_input(graph, next.add, WICK_CONV_RESIDUAL, next.addend);
    } else if (!next.backward) {
        wick_take_over(graph, next.activation, conv);
        wick_conv_params *params = conv->params;
        params->activation = next.f.kind;
        params->slope = next.f.slope;
    }
}

/* A block's two folded branches as one sum, so that neither is stored. */
void wick_pointwise_adds_branch(wick_graph *graph, wick_node *forward)
{
    const wick_tensor *addend = forward->inputs[WICK_POINTWISE_ADDEND];
    wick_node *other = wick_made_by(addend, &wick_op_conv);
    if (!other || wick_only_reader(addend) != forward || !wick_is_matmul(other) ||
        !wick_made_by(other->inputs[1], &wick_op_fold_filter) || !is_in_eights(other->inputs[1]) ||
        other->inputs[WICK_CONV_RESIDUAL] || wick_node_activation(other) != WICK_IDENTITY)
        return;
    const int64_t depth = forward->inputs[0]->buffer.shape.c + other->inputs[0]->buffer.shape.c;
    if (!is_fast(graph, depth, addend->buffer.shape.c, wick_node_activation(forward)))
        return;
    wick_set_input(graph, forward, WICK_POINTWISE_ADDEND, NULL);
    for (int slot = 0; slot <= WICK_CONV_BIAS; slot++)
        wick_set_input(graph, forward, WICK_POINTWISE_X2 + slot, other->inputs[slot]);
    wick_remove(other);
}

/* Both terms of a folded layer's data gradient, as one sum. It has few columns, so it may be longer
 * than the others. */
void wick_pointwise_mixes(wick_graph *graph, wick_node *data_gradient)
{
    wick_node *small = wick_made_by(data_gradient->inputs[WICK_CONV_ADDEND], &wick_op_conv);
    wick_tensor *filter = data_gradient->inputs[1];
    const int64_t depth = filter->buffer.shape.n + filter->buffer.shape.c;
    if (!small || !wick_made_by(small->inputs[1], &wick_op_fold_mixing) ||
        (depth > 3 * graph->costs.pointwise_depth &&
         !is_fast(graph, depth, filter->buffer.shape.c, WICK_IDENTITY)))
        return;
    wick_replace(graph, data_gradient, &wick_op_pointwise_data_gradient, &identity,
                 WICK_TENSORS(data_gradient->inputs[0], filter, small->inputs[WICK_CONV_BIAS], NULL,
                              NULL, small->inputs[0], small->inputs[1]));
    wick_remove(small);
}

/* The gradient of relu(conv(x) + r), where the next block starts with a 1x1 convolution. The
 * forward pass saves the signs, and that convolution's data gradient applies them. */
void wick_pointwise_masks(wick_graph *graph, wick_node *relu_backward)
{
    const wick_tensor *y = relu_backward->inputs[0];
    wick_node *forward = wick_made_by(y, &wick_op_pointwise);
    wick_node *source = wick_made_by(relu_backward->inputs[1], &wick_op_conv_data_gradient);
    if (!forward || wick_node_activation(forward) != WICK_RELU || !source ||
        !wick_only_for(relu_backward->inputs[1], relu_backward, NULL) || !wick_is_matmul(source))
        return;
    wick_tensor *filter = source->inputs[1];
    if (!is_in_eights(filter) ||
        !is_fast(graph, filter->buffer.shape.n, filter->buffer.shape.c, WICK_RELU))
        return;
    wick_shape bytes = y->buffer.shape;
    bytes.c /= 8;
    wick_tensor *mask = wick_node_output(graph, forward, 1, bytes, WICK_UINT8);
    wick_replace(
        graph, relu_backward, &wick_op_pointwise_data_gradient, &identity,
        WICK_TENSORS(source->inputs[0], filter, NULL, source->inputs[WICK_CONV_ADDEND], mask));
    relu_backward->layer = source->layer;
    wick_remove(source);
}

/* Whether the node's window takes the even rows and columns of an image with even sides. */
static bool picks_even_pixels(const wick_node *node, wick_shape image)
{
    const wick_window picking = {{1, 1}, {2, 2}, {0, 0}, {1, 1}};
    const wick_window window = node->op->window(node);
    return memcmp(&window, &picking, sizeof window) == 0 && image.h % 2 == 0 && image.w % 2 == 0;
}

/* The gradient of a shortcut with stride 2 is three quarters zeros, which need not be stored. */
void wick_pointwise_strides(wick_graph *graph, wick_node *data_gradient)
{
    const wick_tensor *addend = data_gradient->inputs[WICK_POINTWISE_ADDEND];
    wick_node *conv = wick_made_by(addend, &wick_op_conv_data_gradient);
    wick_node *source = conv ? conv : wick_made_by(addend, &wick_op_avgpool_backward);
    if (!source || wick_only_reader(addend) != data_gradient ||
        !picks_even_pixels(source, addend->buffer.shape) ||
        wick_shape_rows(addend->buffer.shape) > INT32_MAX ||
        (conv && conv->inputs[WICK_CONV_ADDEND]))
        return;
    wick_tensor *picked = source->inputs[0];
    if (conv) {
        wick_conv_params params = *(const wick_conv_params *)conv->params;
        params.window.stride = (wick_pair){1, 1};
        wick_shape shape = picked->buffer.shape;
        shape.c = addend->buffer.shape.c;
        wick_node *dense =
            wick_insert(graph, conv, conv->op, &params, WICK_TENSORS(picked, conv->inputs[1]));
        picked = wick_node_output(graph, dense, 0, shape, addend->buffer.type);
    }
    wick_set_input(graph, data_gradient, WICK_POINTWISE_ADDEND, picked);
    wick_remove(source);
}
