/* Convolution, and the linear layer, which is a 1x1 convolution of each pixel. */
#include "layers/conv.h"
#include "base/text.h"
#include "layers/ops.h"

#include <inttypes.h>

static void describe_fusions(const wick_node *node, wick_conv_desc *conv)
{
    const wick_conv_params *params = node->params;
    wick_tensor *const *in = node->inputs;
    wick_tensor *const *out = node->outputs;
    wick_conv_epilogue *epilogue = &conv->epilogue;
    conv->pool = params->pool;
    conv->prologue.unpool = in[WICK_CONV_ARGMAX] != NULL;
    if (in[WICK_CONV_SCALE_GRADIENT]) {
        conv->prologue.norm_gradient = true;
        conv->prologue.norm_rows = params->norm_rows;
        return;
    }
    if (conv->pass != WICK_DATA_GRADIENT && in[WICK_CONV_STATISTICS]) {
        conv->prologue.norm = true;
        conv->prologue.activation = params->norm_activation;
        conv->prologue.slope = params->norm_slope;
    }
    if (conv->pass == WICK_FORWARD || (conv->pass == WICK_DATA_GRADIENT && in[WICK_CONV_SAVED])) {
        epilogue->activation = params->activation;
        epilogue->slope = params->slope;
    }
    if (conv->pass == WICK_FORWARD) {
        epilogue->bias = in[WICK_CONV_BIAS] != NULL;
        epilogue->residual = in[WICK_CONV_RESIDUAL] != NULL;
        epilogue->statistics = out[WICK_CONV_OUT_STATISTICS] != NULL;
        epilogue->running = out[WICK_CONV_OUT_RUNNING_MEAN] != NULL;
        epilogue->epsilon = params->epsilon;
        epilogue->momentum = params->momentum;
        epilogue->pool = params->pool.kernel.height > 0;
        epilogue->argmax = out[WICK_CONV_OUT_ARGMAX] != NULL;
        return;
    }
    epilogue->accumulate = in[WICK_CONV_ADDEND] != NULL;
    epilogue->mask = in[WICK_CONV_MASK] != NULL;
    epilogue->norm_sums = out[WICK_CONV_OUT_SCALE_GRADIENT] != NULL;
    epilogue->bias_gradient = out[WICK_CONV_OUT_SHIFT_GRADIENT] && !epilogue->norm_sums;
}

bool wick_conv_describe(const wick_node *node, wick_conv_desc *conv)
{
    if (node->op != &wick_op_conv && node->op != &wick_op_conv_data_gradient &&
        node->op != &wick_op_conv_filter_gradient)
        return false;
    const wick_conv_params *params = node->params;
    *conv = (wick_conv_desc){.window = params->window, .groups = params->groups};
    const wick_buffer *first = &node->inputs[0]->buffer;
    const wick_buffer *x = first;
    const wick_buffer *filter = &node->inputs[1]->buffer;
    conv->out_channels = filter->shape.n;
    if (node->op == &wick_op_conv_data_gradient) {
        conv->pass = WICK_DATA_GRADIENT;
        x = &node->outputs[0]->buffer;
    } else if (node->op == &wick_op_conv_filter_gradient) {
        conv->pass = WICK_FILTER_GRADIENT;
        conv->out_channels = first->shape.c;
        x = &node->inputs[1]->buffer;
        filter = &node->outputs[0]->buffer;
    }
    conv->types.x = x->type;
    conv->types.filter = filter->type;
    conv->types.y = first->type; /* forward, the result has the type of x */
    conv->batch = x->shape.n;
    conv->channels = x->shape.c;
    conv->height = x->shape.h;
    conv->width = x->shape.w;
    describe_fusions(node, conv);
    return true;
}

wick_conv_buffers wick_conv_pick_operands(const wick_conv_desc *conv, const wick_buffer *inputs,
                                          const wick_buffer *outputs)
{
    const bool forward = conv->pass == WICK_FORWARD;
    wick_conv_buffers operands = {{
        [WICK_SLOT_BIAS] = inputs[WICK_CONV_BIAS],
        [WICK_SLOT_RESIDUAL] = inputs[WICK_CONV_RESIDUAL],
        [WICK_SLOT_ARGMAX] = forward ? outputs[WICK_CONV_OUT_ARGMAX] : inputs[WICK_CONV_ARGMAX],
        [WICK_SLOT_SAVED] = inputs[WICK_CONV_SAVED],
        [WICK_SLOT_MASK] = inputs[WICK_CONV_MASK],
        [WICK_SLOT_X_STATISTICS] = inputs[WICK_CONV_STATISTICS],
        [WICK_SLOT_SCALE] = inputs[WICK_CONV_SCALE],
        [WICK_SLOT_SHIFT] = inputs[WICK_CONV_SHIFT],
        [WICK_SLOT_SCALE_GRADIENT] = outputs[WICK_CONV_OUT_SCALE_GRADIENT],
        [WICK_SLOT_SHIFT_GRADIENT] = outputs[WICK_CONV_OUT_SHIFT_GRADIENT],
        [WICK_SLOT_Y_STATISTICS] = outputs[WICK_CONV_OUT_STATISTICS],
        [WICK_SLOT_RUNNING_MEAN] = outputs[WICK_CONV_OUT_RUNNING_MEAN],
        [WICK_SLOT_RUNNING_VARIANCE] = outputs[WICK_CONV_OUT_RUNNING_VARIANCE],
    }};
    if (conv->prologue.norm_gradient) {
        operands.at[WICK_SLOT_SCALE_GRADIENT] = inputs[WICK_CONV_SCALE_GRADIENT];
        operands.at[WICK_SLOT_SHIFT_GRADIENT] = inputs[WICK_CONV_SHIFT_GRADIENT];
    }
    operands.at[forward ? WICK_SLOT_X : WICK_SLOT_Y] = inputs[0];
    operands.at[conv->pass == WICK_FILTER_GRADIENT ? WICK_SLOT_X : WICK_SLOT_FILTER] = inputs[1];
    operands.at[wick_conv_result_slot(conv)] = outputs[0];
    /* A node's slot has another meaning in each pass. */
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++)
        if (!wick_conv_use(conv, slot))
            operands.at[slot] = (wick_buffer){.data = NULL};
    return operands;
}

static void conv_shape(const wick_node *node, wick_buffer *y)
{
    wick_conv_desc conv = {0};
    wick_conv_describe(node, &conv);
    y->shape = wick_conv_stored_y_shape(&conv);
    y->shape.rank = node->inputs[0]->buffer.shape.rank;
}

static double conv_flops(const wick_node *node)
{
    wick_conv_desc conv = {0};
    return wick_conv_describe(node, &conv) ? wick_conv_flops(&conv) : 0;
}

/* One of the two gradient passes, whose result has the shape of the tensor `of`. */
static void add_pass(wick_graph *graph, const wick_node *conv, const wick_op *pass, wick_tensor *of,
                     wick_tensor *dy, wick_tensor *other)
{
    if (of->needs_gradient)
        wick_accumulate_gradient(
            graph, of, WICK_APPLY_AS(graph, pass, conv->params, of->buffer.shape, dy, other));
}

/* y is linear in x and in the filter, so each one's gradient is dy convolved with the other. The
 * filter's comes first: x is then often free before dx needs room. */
static void conv_gradient(wick_graph *graph, const wick_node *conv, wick_tensor *dy)
{
    wick_tensor *x = conv->inputs[0];
    wick_tensor *filter = conv->inputs[1];
    wick_tensor *bias = conv->inputs[WICK_CONV_BIAS];
    if (bias && bias->needs_gradient)
        wick_accumulate_gradient(graph, bias, WICK_APPLY(graph, &wick_op_bias_gradient, NULL, dy));
    add_pass(graph, conv, &wick_op_conv_filter_gradient, filter, dy, x);
    add_pass(graph, conv, &wick_op_conv_data_gradient, x, dy, filter);
}

/* As a transposed convolution, where the same holds with x and y exchanged. */
static void transposed_gradient(wick_graph *graph, const wick_node *conv, wick_tensor *dy)
{
    wick_tensor *x = conv->inputs[0];
    wick_tensor *filter = conv->inputs[1];
    add_pass(graph, conv, &wick_op_conv_filter_gradient, filter, x, dy);
    add_pass(graph, conv, &wick_op_conv, x, dy, filter);
}

static void per_channel_shape(const wick_node *node, wick_buffer *sums)
{
    *sums = (wick_buffer){wick_shape_vector(node->inputs[0]->buffer.shape.c), WICK_FLOAT32, NULL};
}

static wick_window conv_window(const wick_node *node)
{
    return ((const wick_conv_params *)node->params)->window;
}

#define ANY_PASS .params_size = sizeof(wick_conv_params), .window = conv_window, .flops = conv_flops
#define NORM "[statistics], [scale], [shift]"
const wick_op wick_op_conv = {.name = "conv",
                              .signature = "x, filter, [bias], [residual], " NORM
                                           " -> y, [argmax:int], [statistics], [mean], [variance]",
                              ANY_PASS,
                              .fuses_activation = true,
                              .shape = conv_shape,
                              .gradient = conv_gradient,
                              .by_sample = WICK_SLOT(0) | WICK_SLOT(WICK_CONV_RESIDUAL)};
const wick_op wick_op_conv_data_gradient = {
    .name = "conv_data_gradient",
    .signature = "dy, filter, [addend], [saved], " NORM
                 ", [mask:int], [argmax:int] -> dx, [dshift], [dscale]",
    ANY_PASS,
    .fuses_activation = true,
    .gradient = transposed_gradient,
    .overwrites = WICK_SLOT(WICK_CONV_ADDEND),
    .by_sample = ~(WICK_SLOT(1) | WICK_SLOT(WICK_CONV_STATISTICS))};
const wick_op wick_op_conv_filter_gradient = {
    .name = "conv_filter_gradient",
    .signature =
        "dy, x, -, [saved], " NORM ", [dshift], [argmax:int], [dscale] -> dfilter, [dbias]",
    ANY_PASS,
    .by_sample = ~WICK_SLOT(WICK_CONV_STATISTICS),
    .leads_to_update = true};
const wick_op wick_op_bias_gradient = {.name = "bias_gradient",
                                       .shape = per_channel_shape,
                                       .by_sample = WICK_EVERY_SLOT,
                                       .leads_to_update = true};

/* Identity, or Dirac, initialisation: the first filters each pass one input channel on unchanged,
 * from the kernel's centre. Any further filters stay random. */
static void start_as_identity(const wick_layer_call *layer, int64_t groups, wick_shape filter,
                              wick_fill *fill)
{
    if (groups > 1)
        wick_graph_fail(layer->graph, "identity=true needs groups=1");
    const int64_t row = filter.h * filter.w * filter.c;
    fill->identity_end = (uint64_t)(wick_min(filter.n, filter.c) * row);
    fill->first_one = (uint64_t)((filter.h / 2 * filter.w + filter.w / 2) * filter.c);
    fill->diagonal_step = (uint64_t)row + 1;
}

/* He's initialisation keeps the gradient's size steady from
 * layer to layer, so deep plain networks learn; PyTorch's own lets it fade. A layer's own
 * `std` and `bias_init` override both. */
wick_conv_weights wick_conv_create_weights(const wick_layer_call *layer, wick_shape filter_shape,
                                           int64_t groups, int64_t out_channels)
{
    const wick_type type = layer->inputs[0]->buffer.type;
    const float cells = (float)filter_shape.h * (float)filter_shape.w;
    const float fan_in = cells * (float)filter_shape.c;
    const float fan_out = cells * (float)filter_shape.n / (float)groups;
    wick_fill filter_fill = {.scale = 1 / sqrtf(fan_in), .uniform = true};
    wick_fill bias_fill = filter_fill;
    const float he = sqrtf(filter_shape.rank == 4 ? 2 / fan_out : 1 / fan_in);
    const float std = wick_option_real(layer, "std", NAN, 0, 1000);
    if (!isnan(std) || layer->graph->init == WICK_INIT_HE) {
        filter_fill = (wick_fill){.scale = isnan(std) ? he : std};
        bias_fill = (wick_fill){0};
    }
    if (wick_option_bool(layer, "identity", false))
        start_as_identity(layer, groups, filter_shape, &filter_fill);
    const float bias_init = wick_option_real(layer, "bias_init", NAN, -1000, 1000);
    if (!isnan(bias_init))
        bias_fill = (wick_fill){.mean = bias_init};
    wick_tensor *filter =
        wick_layer_state(layer, WICK_WEIGHT, "weight", filter_shape, type, filter_fill);
    wick_tensor *bias = NULL;
    if (wick_option_bool(layer, "bias", true))
        bias = wick_layer_state(layer, WICK_WEIGHT, "bias", wick_shape_vector(out_channels), type,
                                bias_fill);
    return (wick_conv_weights){filter, bias};
}

static wick_tensor *convolve(const wick_layer_call *layer, const wick_conv_params *params,
                             wick_shape filter_shape, wick_tensor *x)
{
    const wick_conv_weights weights =
        wick_conv_create_weights(layer, filter_shape, params->groups, filter_shape.n);
    return WICK_APPLY(layer->graph, &wick_op_conv, params, x, weights.filter, weights.bias);
}

/* Padding's gradient is a crop, which the same op does. */
static void pad_gradient(wick_graph *graph, const wick_node *pad, wick_tensor *dy)
{
    wick_tensor *x = pad->inputs[0];
    wick_accumulate_gradient(graph, x, WICK_APPLY_AS(graph, pad->op, NULL, x->buffer.shape, dy));
}

wick_tensor *wick_pad(wick_graph *graph, wick_tensor *x, wick_shape shape)
{
    static const wick_op pad_op = {
        .name = "pad", .gradient = pad_gradient, .by_sample = WICK_EVERY_SLOT};
    return !x || wick_shape_equal(x->buffer.shape, shape)
               ? x
               : WICK_APPLY_AS(graph, &pad_op, NULL, shape, x);
}

/* The padding on both sides together that makes the result size / stride long, rounded up. */
static int64_t same_padding(int64_t size, int kernel, int stride, int dilation)
{
    return wick_max((int64_t)dilation * (kernel - 1) - (size - 1) % stride, 0);
}

wick_shape wick_conv_pad_same(wick_shape x, wick_window *window)
{
    const int64_t rows =
        same_padding(x.h, window->kernel.height, window->stride.height, window->dilation.height);
    const int64_t columns =
        same_padding(x.w, window->kernel.width, window->stride.width, window->dilation.width);
    window->pad = (wick_pair){(int)(rows / 2), (int)(columns / 2)};
    x.h += rows % 2;
    x.w += columns % 2;
    return x;
}

wick_conv_desc wick_conv_options(const wick_layer_call *layer)
{
    const wick_shape x = layer->inputs[0]->buffer.shape;
    wick_conv_desc conv = {.batch = x.n, .channels = x.c, .height = x.h, .width = x.w};
    conv.out_channels = wick_option_count(layer, "out", WICK_REQUIRED);
    conv.groups = wick_option_count(layer, "groups", 1);
    conv.window.kernel = wick_option_pair(layer, "kernel", (wick_pair){WICK_REQUIRED, 0}, 1);
    conv.window.stride = wick_option_pair(layer, "stride", (wick_pair){1, 1}, 1);
    conv.window.dilation = wick_option_pair(layer, "dilation", (wick_pair){1, 1}, 1);
    if (!wick_option_is(layer, "pad", "same"))
        conv.window.pad = wick_option_pair(layer, "pad", (wick_pair){0, 0}, 0);
    if (x.c % conv.groups || conv.out_channels % conv.groups)
        wick_graph_fail(layer->graph,
                        "groups=%" PRId64 " must divide both the %" PRId64
                        " input channels and out=%" PRId64,
                        conv.groups, x.c, conv.out_channels);
    return conv;
}

static wick_tensor *build_conv(wick_graph *graph, const wick_layer_call *layer)
{
    const wick_shape x = layer->inputs[0]->buffer.shape;
    wick_conv_desc conv = wick_conv_options(layer);
    wick_tensor *padded = layer->inputs[0];
    if (wick_option_is(layer, "pad", "same"))
        padded = wick_pad(graph, padded, wick_conv_pad_same(x, &conv.window));
    if (!wick_graph_ok(graph))
        return NULL;
    conv.height = padded->buffer.shape.h;
    conv.width = padded->buffer.shape.w;
    const wick_pair dilation = conv.window.dilation;
    wick_text kernel =
        wick_text_format("kernel=%dx%d", conv.window.kernel.height, conv.window.kernel.width);
    if (dilation.height > 1 || dilation.width > 1)
        wick_text_append(&kernel, " with dilation=%dx%d", dilation.height, dilation.width);
    if (wick_conv_y_shape(&conv).h < 1 || wick_conv_y_shape(&conv).w < 1)
        return wick_graph_fail(graph,
                               "conv's %s does not fit in its %" PRId64 "x%" PRId64
                               " input; add pad, or use larger images",
                               kernel.text, x.h, x.w);
    const wick_conv_params params = {.window = conv.window, .groups = conv.groups};
    return convolve(layer, &params, wick_conv_filter_shape(&conv), padded);
}

static wick_tensor *build_linear(wick_graph *graph, const wick_layer_call *layer)
{
    const wick_shape x = layer->inputs[0]->buffer.shape;
    const int64_t out = wick_option_count(layer, "out", WICK_REQUIRED);
    const wick_pair none = {0, 0};
    const wick_pair pad =
        wick_option_is(layer, "pad", "same") ? none : wick_option_pair(layer, "pad", none, 0);
    if (pad.height || pad.width)
        return wick_graph_fail(graph, "linear keeps an image's size; use conv kernel=1 to pad it");
    const wick_conv_params params = {
        .window = {.kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}}, .groups = 1};
    return convolve(layer, &params, wick_shape_matrix(out, x.c), layer->inputs[0]);
}

static const wick_layer_type conv_layer = {.name = "conv",
                                           .options = {"out", "kernel", "stride", "pad", "dilation",
                                                       "groups", "bias", "std", "bias_init",
                                                       "identity"},
                                           .needs_images = true,
                                           .build = build_conv};
static const wick_layer_type linear_layer = {
    .name = "linear", .options = {"out", "pad", "bias", "std", "bias_init"}, .build = build_linear};
WICK_LAYER(conv_layer);
WICK_LAYER(linear_layer);
