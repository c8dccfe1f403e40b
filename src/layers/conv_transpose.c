/* Transposed convolution: a convolution's data gradient, run forwards. Each pixel of x adds a
 * scaled copy of the filter to y, so a stride enlarges the image. It shares the tuner and the pool.
 */
#include "layers/conv.h"
#include "layers/ops.h"

#include <inttypes.h>

static void add_bias_gradient(wick_graph *graph, const wick_node *add, wick_tensor *dy)
{
    wick_tensor *bias = add->inputs[1];
    if (bias->needs_gradient)
        wick_accumulate_gradient(graph, bias, WICK_APPLY(graph, &wick_op_bias_gradient, NULL, dy));
    wick_accumulate_gradient(graph, add->inputs[0], dy);
}

const wick_op wick_op_add_bias = {.name = "add_bias",
                                  .signature = "x, bias -> y",
                                  .gradient = add_bias_gradient,
                                  .overwrites = WICK_SLOT(0),
                                  .by_sample = WICK_SLOT(0)};

/* The rows or columns that the windows cover, without the padding. */
static int64_t covered(int64_t size, int kernel, int stride, int pad, int dilation)
{
    return (size - 1) * stride + (int64_t)dilation * (kernel - 1) + 1 - 2 * (int64_t)pad;
}

static wick_shape result_shape(const wick_layer_call *layer, const wick_conv_desc *conv)
{
    const wick_window *window = &conv->window;
    const wick_pair more = wick_option_pair(layer, "output_pad", (wick_pair){0, 0}, 0);
    wick_shape y =
        wick_shape_images(conv->batch, conv->out_channels, conv->height * window->stride.height,
                          conv->width * window->stride.width);
    if (wick_option_is(layer, "pad", "same")) {
        if (more.height || more.width)
            wick_graph_fail(layer->graph, "pad=same sets the size, so it takes no output_pad");
        return y;
    }
    if (more.height >= wick_max(window->stride.height, window->dilation.height) ||
        more.width >= wick_max(window->stride.width, window->dilation.width))
        wick_graph_fail(layer->graph, "output_pad=%dx%d must be less than the stride or dilation",
                        more.height, more.width);
    y.h = more.height + covered(conv->height, window->kernel.height, window->stride.height,
                                window->pad.height, window->dilation.height);
    y.w = more.width + covered(conv->width, window->kernel.width, window->stride.width,
                               window->pad.width, window->dilation.width);
    if (y.h < 1 || y.w < 1)
        wick_graph_fail(layer->graph,
                        "pad=%dx%d crops away all that conv_transpose makes of its %" PRId64
                        "x%" PRId64 " input",
                        window->pad.height, window->pad.width, conv->height, conv->width);
    return y;
}

static wick_tensor *build_conv_transpose(wick_graph *graph, const wick_layer_call *layer)
{
    const wick_conv_desc options = wick_conv_options(layer);
    const wick_shape shape = result_shape(layer, &options);
    if (!wick_graph_ok(graph))
        return NULL;

    /* The convolution that goes the other way, from y to x. */
    wick_conv_desc reverse = options;
    const wick_shape padded =
        wick_option_is(layer, "pad", "same") ? wick_conv_pad_same(shape, &reverse.window) : shape;
    reverse.channels = options.out_channels;
    reverse.out_channels = options.channels;
    reverse.height = padded.h;
    reverse.width = padded.w;

    const wick_conv_weights weights =
        wick_conv_create_weights(layer, wick_conv_filter_shape(&reverse), reverse.groups, shape.c);
    const wick_conv_params params = {.window = reverse.window, .groups = reverse.groups};
    /* An output_pad of a whole stride makes room for windows that x has no pixels for. */
    wick_tensor *x = wick_pad(graph, layer->inputs[0], wick_conv_y_shape(&reverse));
    wick_tensor *y =
        WICK_APPLY_AS(graph, &wick_op_conv_data_gradient, &params, padded, x, weights.filter);
    y = wick_pad(graph, y, shape);
    return weights.bias ? WICK_APPLY(graph, &wick_op_add_bias, NULL, y, weights.bias) : y;
}

static const wick_layer_type conv_transpose_layer = {.name = "conv_transpose",
                                                     .options = {"out", "kernel", "stride", "pad",
                                                                 "output_pad", "dilation", "groups",
                                                                 "bias", "std", "bias_init"},
                                                     .needs_images = true,
                                                     .build = build_conv_transpose};
WICK_LAYER(conv_transpose_layer);
