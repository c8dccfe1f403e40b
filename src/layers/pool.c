/* Pooling: the largest value, or the mean, of each window. */
#include "layers/layer.h"
#include "layers/ops.h"

#include <inttypes.h>

static wick_attributes backward_attributes(const wick_node *pool)
{
    return (wick_attributes){.window = pool->attributes.window,
                             .shape = pool->inputs[0]->buffer.shape};
}

/* Each window's gradient goes to its winner. Recording the winners frees both x and y. */
static void maxpool_gradient(wick_graph *graph, const wick_node *pool, wick_tensor *dy)
{
    const wick_attributes attributes = backward_attributes(pool);
    wick_accumulate_gradient(
        graph, pool->inputs[0],
        WICK_APPLY(graph, &wick_op_maxpool_backward, &attributes, dy, pool->outputs[1]));
}

/* Each window's gradient is shared evenly among its cells. */
static void avgpool_gradient(wick_graph *graph, const wick_node *pool, wick_tensor *dy)
{
    static const wick_op backward = {.name = "avgpool_backward", .shape = wick_shape_as_given};
    const wick_attributes attributes = backward_attributes(pool);
    wick_accumulate_gradient(graph, pool->inputs[0], WICK_APPLY(graph, &backward, &attributes, dy));
}

const wick_op wick_op_maxpool = {.name = "maxpool",
                                 .shape = wick_shape_as_given,
                                 .gradient = maxpool_gradient,
                                 .onnx = "MaxPool"};
const wick_op wick_op_maxpool_backward = {.name = "maxpool_backward", .shape = wick_shape_as_given};
static const wick_op avgpool_op = {.name = "avgpool",
                                   .shape = wick_shape_as_given,
                                   .gradient = avgpool_gradient,
                                   .onnx = "AveragePool"};

/* PyTorch's rule: rounding up may add a last, partial window, but none that starts in the padding
 * after the input. */
static int64_t pooled_size(int64_t size, int kernel, int stride, int pad, bool round_up)
{
    const int64_t steps =
        wick_window_steps(size + (round_up ? stride - 1 : 0), kernel, stride, pad, 1);
    return (steps - 1) * stride >= size + pad ? steps - 1 : steps;
}

static wick_tensor *build_pool(wick_graph *graph, const wick_layer_call *layer)
{
    const wick_shape x = layer->inputs[0]->buffer.shape;
    const wick_pair kernel = wick_option_pair(layer, "kernel", (wick_pair){WICK_REQUIRED, 0}, 1);
    const wick_pair stride = wick_option_pair(layer, "stride", kernel, 1);
    const wick_pair pad = wick_option_pair(layer, "pad", (wick_pair){0, 0}, 0);
    const bool round_up = wick_option_bool(layer, "ceil", false);
    if (2 * pad.height > kernel.height || 2 * pad.width > kernel.width)
        return wick_graph_fail(graph, "pad=%dx%d is more than half of kernel=%dx%d", pad.height,
                               pad.width, kernel.height, kernel.width);
    const wick_attributes attributes = {
        .window = {kernel, stride, pad, {1, 1}},
        .shape = wick_shape_images(
            x.n, x.c, pooled_size(x.h, kernel.height, stride.height, pad.height, round_up),
            pooled_size(x.w, kernel.width, stride.width, pad.width, round_up))};
    if (attributes.shape.h < 1 || attributes.shape.w < 1)
        return wick_graph_fail(graph,
                               "%s's kernel=%dx%d does not fit in its %" PRId64 "x%" PRId64
                               " input; pool less, or use larger images",
                               layer->type->name, kernel.height, kernel.width, x.h, x.w);
    return WICK_APPLY(graph, layer->type->op, &attributes, layer->inputs[0]);
}

static wick_tensor *build_maxpool(wick_graph *graph, const wick_layer_call *layer)
{
    wick_tensor *y = build_pool(graph, layer);
    if (!y)
        return NULL;
    const wick_pair kernel = y->producer->attributes.window.kernel;
    wick_node_output(graph, y->producer, 1, y->buffer.shape,
                     kernel.height * kernel.width <= UINT8_MAX ? WICK_UINT8 : WICK_INT32);
    return y;
}

static wick_tensor *build_global_avgpool(wick_graph *graph, const wick_layer_call *layer)
{
    const wick_shape x = layer->inputs[0]->buffer.shape;
    if (x.h * x.w > INT32_MAX)
        return wick_graph_fail(graph, "global_avgpool takes images of up to 2^31 pixels");
    const wick_pair whole = {(int)x.h, (int)x.w};
    const wick_attributes attributes = {.window = {whole, whole, {0, 0}, {1, 1}},
                                        .shape = wick_shape_images(x.n, x.c, 1, 1)};
    return WICK_APPLY(graph, &avgpool_op, &attributes, layer->inputs[0]);
}

static const wick_layer_type maxpool_layer = {.name = "maxpool",
                                              .options = {"kernel", "stride", "pad", "ceil"},
                                              .needs_images = true,
                                              .build = build_maxpool,
                                              .op = &wick_op_maxpool};
static const wick_layer_type avgpool_layer = {.name = "avgpool",
                                              .options = {"kernel", "stride", "pad", "ceil"},
                                              .needs_images = true,
                                              .build = build_pool,
                                              .op = &avgpool_op};
static const wick_layer_type global_avgpool_layer = {
    .name = "global_avgpool", .needs_images = true, .build = build_global_avgpool};
WICK_LAYER(maxpool_layer);
WICK_LAYER(avgpool_layer);
WICK_LAYER(global_avgpool_layer);
