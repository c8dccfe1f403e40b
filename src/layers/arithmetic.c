/* Arithmetic and functions, element by element. Each derivative stands beside its op, and is made
 * of the same ops. a - b is a + b * -1, so it needs no rule. Those of a * b and a / b are in mul.c.
 */
#include "layers/expression.h"
#include "layers/ops.h"
#include "ops/elementwise.h"
#include "tensor/text.h"

/* ---- Two operands ---- */

/* wick_expression_begin, which also finds the result's shape. */
static wick_graph *begin_broadcast(const char *name, wick_tensor **a, wick_tensor **b,
                                   wick_shape *shape)
{
    wick_graph *graph = wick_expression_begin(name, a, b);
    if (!graph)
        return NULL;
    wick_sizes both;
    if (wick_sizes_broadcast(wick_tensor_sizes(*a), wick_tensor_sizes(*b), &both)) {
        *shape = wick_shape_of(both);
        return graph;
    }
    wick_graph_fail(graph,
                    "wick_%s cannot broadcast %s (%s) with %s (%s): counting from the last, each "
                    "pair of sizes must be equal, or one of them 1",
                    name, (*a)->name, wick_text_shape((*a)->buffer.shape).text, (*b)->name,
                    wick_text_shape((*b)->buffer.shape).text);
    return NULL;
}

static wick_tensor *add(wick_graph *graph, wick_tensor *a, wick_tensor *b, wick_shape shape)
{
    a = wick_expand(graph, a, shape);
    b = wick_expand(graph, b, shape);
    return WICK_APPLY(graph, &wick_op_add, NULL, a, b);
}

wick_tensor *wick_add(wick_tensor *a, wick_tensor *b)
{
    wick_shape shape;
    wick_graph *graph = begin_broadcast("add", &a, &b, &shape);
    return graph ? add(graph, a, b, shape) : NULL;
}

wick_tensor *wick_subtract(wick_tensor *a, wick_tensor *b)
{
    wick_shape shape;
    wick_graph *graph = begin_broadcast("subtract", &a, &b, &shape);
    return graph ? add(graph, a, wick_mul(graph, b, wick_number(graph, -1)), shape) : NULL;
}

wick_tensor *wick_multiply(wick_tensor *a, wick_tensor *b)
{
    wick_shape shape;
    wick_graph *graph = begin_broadcast("multiply", &a, &b, &shape);
    if (!graph)
        return NULL;
    /* The kernel broadcasts its second input by itself, so the smaller operand goes there. */
    const bool in_order = wick_tensor_count(a) >= wick_tensor_count(b);
    wick_tensor *x = wick_expand(graph, in_order ? a : b, shape);
    return wick_mul(graph, x, wick_align(graph, in_order ? b : a, shape.rank));
}

wick_tensor *wick_divide(wick_tensor *a, wick_tensor *b)
{
    wick_shape shape;
    wick_graph *graph = begin_broadcast("divide", &a, &b, &shape);
    if (!graph)
        return NULL;
    a = wick_expand(graph, a, shape);
    return wick_div(graph, a, wick_align(graph, b, shape.rank));
}

/* Unlike PyTorch's, it does not broadcast: a column against a vector would compare every pair. */
wick_tensor *wick_mse(wick_tensor *prediction, wick_tensor *target)
{
    wick_graph *graph = wick_expression_begin("mse", &prediction, &target);
    if (!graph)
        return NULL;
    if (!wick_shape_equal(prediction->buffer.shape, target->buffer.shape))
        return wick_graph_fail(
            graph, "wick_mse needs one shape, but %s is %s and %s is %s; use wick_reshape",
            prediction->name, wick_text_shape(prediction->buffer.shape).text, target->name,
            wick_text_shape(target->buffer.shape).text);
    return wick_keep(wick_mean(wick_pow(wick_subtract(prediction, target), 2), WICK_ALL));
}

/* ---- One operand ---- */

#define ELEMENTWISE .overwrites = WICK_SLOT(0), .by_sample = WICK_EVERY_SLOT

static wick_tensor *apply(const char *name, const wick_op *op, const void *params, wick_tensor *x)
{
    wick_graph *graph = wick_expression_begin(name, &x, NULL);
    return graph ? WICK_APPLY(graph, op, params, x) : NULL;
}

/* The chain rule: for y = f(x), dx = dy * f'(x). */
static void chain(wick_graph *graph, const wick_node *f, wick_tensor *dy, wick_tensor *derivative)
{
    wick_accumulate_gradient(graph, f->inputs[0], wick_mul(graph, dy, derivative));
}

/* The derivative of e^x is e^x, which the forward pass has computed. */
static void exp_gradient(wick_graph *graph, const wick_node *f, wick_tensor *dy)
{
    chain(graph, f, dy, f->outputs[0]);
}

wick_tensor *wick_exp(wick_tensor *x)
{
    static const wick_op exp_op = {.name = "exp", .gradient = exp_gradient, ELEMENTWISE};
    return apply("exp", &exp_op, NULL, x);
}

/* The derivative of log x is 1 / x. */
static void log_gradient(wick_graph *graph, const wick_node *f, wick_tensor *dy)
{
    wick_accumulate_gradient(graph, f->inputs[0], wick_div(graph, dy, f->inputs[0]));
}

wick_tensor *wick_log(wick_tensor *x)
{
    static const wick_op log_op = {.name = "log", .gradient = log_gradient, ELEMENTWISE};
    return apply("log", &log_op, NULL, x);
}

/* The derivative of x^p is p x^(p - 1). For p = 0 it is 0, even where x^-1 is infinite. */
static void pow_gradient(wick_graph *graph, const wick_node *f, wick_tensor *dy)
{
    const float p = ((const wick_pow_params *)f->params)->exponent;
    wick_tensor *lowered = wick_raise(graph, f->inputs[0], p == 0 ? 0 : p - 1);
    chain(graph, f, dy, wick_mul(graph, lowered, wick_number(graph, p)));
}

wick_tensor *wick_raise(wick_graph *graph, wick_tensor *x, float exponent)
{
    static const wick_op pow_op = {.name = "pow",
                                   .params_size = sizeof(wick_pow_params),
                                   .gradient = pow_gradient,
                                   ELEMENTWISE};
    const wick_pow_params params = {exponent};
    return WICK_APPLY(graph, &pow_op, &params, x);
}

wick_tensor *wick_pow(wick_tensor *x, float exponent)
{
    wick_graph *graph = wick_expression_begin("pow", &x, NULL);
    return graph ? wick_raise(graph, x, exponent) : NULL;
}

/* The derivative of |x| is the sign of x, and is taken to be 0 at 0. */
static void abs_gradient(wick_graph *graph, const wick_node *f, wick_tensor *dy)
{
    static const wick_op sign_op = {.name = "sign", ELEMENTWISE};
    chain(graph, f, dy, WICK_APPLY(graph, &sign_op, NULL, f->inputs[0]));
}

wick_tensor *wick_abs(wick_tensor *x)
{
    static const wick_op abs_op = {.name = "abs", .gradient = abs_gradient, ELEMENTWISE};
    return apply("abs", &abs_op, NULL, x);
}

/* These are the layers' own ops. Their derivatives are in activation.c. */

wick_tensor *wick_relu(wick_tensor *x)
{
    return apply("relu", &wick_op_relu, NULL, x);
}

wick_tensor *wick_tanh(wick_tensor *x)
{
    return apply("tanh", &wick_op_activation, &(wick_activation_params){.kind = WICK_TANH}, x);
}

wick_tensor *wick_sigmoid(wick_tensor *x)
{
    return apply("sigmoid", &wick_op_activation, &(wick_activation_params){.kind = WICK_SIGMOID},
                 x);
}
