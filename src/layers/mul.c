/* Broadcast multiply and divide, and the scale layer, which multiplies by a learned factor. */
#include "layers/expression.h"
#include "layers/layer.h"
#include "layers/ops.h"

#include <float.h>

/* a * b, in the operand's shape. One that was used at many positions gets the sum of theirs. */
static wick_tensor *product_for(wick_graph *graph, const wick_tensor *operand, wick_tensor *a,
                                wick_tensor *b)
{
    return wick_shape_equal(operand->buffer.shape, b->buffer.shape)
               ? wick_mul(graph, a, b)
               : wick_sum_to(graph, a, b, &operand->buffer);
}

/* Each input's gradient is dy times the other. */
static void mul_gradient(wick_graph *graph, const wick_node *mul, wick_tensor *dy)
{
    wick_tensor *x = mul->inputs[0];
    wick_tensor *factor = mul->inputs[1];
    if (factor->needs_gradient)
        wick_accumulate_gradient(graph, factor, product_for(graph, factor, dy, x));
    if (x->needs_gradient)
        wick_accumulate_gradient(graph, x, wick_mul(graph, dy, factor));
}

/* Only fusion gives it an addend. */
const wick_op wick_op_mul = {.name = "mul",
                             .signature = "x, factor, [addend] -> y",
                             .params_size = sizeof(wick_mul_params),
                             .gradient = mul_gradient,
                             .by_sample = WICK_EVERY_SLOT,
                             .overwrites =
                                 WICK_SLOT(0) | WICK_SLOT(1) | WICK_SLOT(WICK_MUL_ADDEND)};

wick_tensor *wick_mul(wick_graph *graph, wick_tensor *x, wick_tensor *factor)
{
    const wick_mul_params params = {.addend_scale = 1};
    return WICK_APPLY(graph, &wick_op_mul, &params, x, factor);
}

/* For y = x / divisor, dx = dy / divisor, and the divisor gets -dy y / divisor. dy y comes first,
 * since it has the size of the loss however large or small the divisor is. The divisor's square
 * would leave a float's range long before the gradient does, as in exp(x) / sum(exp(x)). */
static void divide_gradient(wick_graph *graph, const wick_node *divide, wick_tensor *dy)
{
    wick_tensor *x = divide->inputs[0];
    wick_tensor *divisor = divide->inputs[1];
    if (divisor->needs_gradient) {
        wick_tensor *product = product_for(graph, divisor, dy, divide->outputs[0]);
        wick_tensor *negated = wick_mul(graph, product, wick_number(graph, -1));
        wick_accumulate_gradient(graph, divisor, wick_div(graph, negated, divisor));
    }
    if (x->needs_gradient)
        wick_accumulate_gradient(graph, x, wick_div(graph, dy, divisor));
}

wick_tensor *wick_div(wick_graph *graph, wick_tensor *x, wick_tensor *divisor)
{
    static const wick_op divide_op = {.name = "divide",
                                      .signature = "x, divisor -> y",
                                      .params_size = sizeof(wick_mul_params),
                                      .gradient = divide_gradient,
                                      .by_sample = WICK_EVERY_SLOT,
                                      .overwrites = WICK_SLOT(0) | WICK_SLOT(1)};
    const wick_mul_params params = {.divides = true};
    return WICK_APPLY(graph, &divide_op, &params, x, divisor);
}

static wick_tensor *build_scale(wick_graph *graph, const wick_layer_call *layer)
{
    const float initial = wick_option_real(layer, "init", 1, -FLT_MAX, FLT_MAX);
    wick_tensor *factor = wick_layer_per_channel(layer, WICK_WEIGHT, "weight", initial);
    if (factor && wick_option_bool(layer, "fixed", false))
        factor->needs_gradient = false;
    return wick_mul(graph, layer->inputs[0], factor);
}

static const wick_layer_type scale_layer = {
    .name = "scale", .options = {"init", "fixed"}, .build = build_scale};
WICK_LAYER(scale_layer);
