/* Operator fusion. Each rule removes a trip through memory, or a tensor that a gradient would keep.
 * They match patterns of ops, never models, and each is right whichever of the others apply. */
#include "layers/ops.h"
#include "ops/pointwise.h"
#include "plan/concat.h"
#include "plan/fold.h"

/* For a node whose op fuses an activation. */
static void set_activation(wick_node *node, wick_activation activation)
{
    *(wick_activation *)node->params = activation;
}

/* The producer of that input, if it is of that op and no other node reads the input. */
static wick_node *private_source(const wick_node *node, int slot, const wick_op *op)
{
    wick_node *source = wick_made_by(node->inputs[slot], op);
    return source && wick_only_for(node->inputs[slot], node, NULL) ? source : NULL;
}

/* The source now writes the node's result into that slot, and the node goes. */
static void absorb(wick_graph *graph, wick_node *source, int slot, wick_node *node)
{
    wick_set_output(graph, source, slot, node->outputs[0]);
    wick_remove(node);
}

/* batchnorm(x) + r: the sum is made on the way out. */
static void batchnorm_adds(wick_graph *graph, wick_node *add)
{
    for (int slot = 0; slot < 2; slot++) {
        wick_node *norm = private_source(add, slot, &wick_op_batchnorm);
        wick_tensor *residual = add->inputs[1 - slot];
        if (norm && wick_node_activation(norm) == WICK_IDENTITY &&
            !norm->inputs[WICK_NORM_RESIDUAL] && residual != add->inputs[slot]) {
            wick_take_over(graph, add, norm);
            wick_set_input(graph, add, WICK_NORM_RESIDUAL, residual);
            return;
        }
    }
}

/* relu(conv(x)) and relu(batchnorm(x)): ReLU is applied before the values are stored. */
static void source_applies_relu(wick_graph *graph, wick_node *relu)
{
    wick_node *source = private_source(relu, 0, &wick_op_conv);
    if (!source)
        source = private_source(relu, 0, &wick_op_batchnorm);
    if (source && wick_node_activation(source) == WICK_IDENTITY) {
        set_activation(source, WICK_RELU);
        absorb(graph, source, 0, relu);
    }
}

/* The gradient of maxpool(relu(x)). The saved argmax indices also record where ReLU gave zero, so
 * its output can be freed. */
static void argmax_masks(wick_graph *graph, wick_node *relu_backward)
{
    wick_node *unpool = private_source(relu_backward, 1, &wick_op_maxpool_backward);
    wick_node *pool = unpool ? wick_made_by(unpool->inputs[1], &wick_op_maxpool) : NULL;
    if (pool && pool->inputs[0] == relu_backward->inputs[0]) {
        set_activation(pool, WICK_RELU);
        absorb(graph, unpool, 0, relu_backward);
    }
}

/* maxpool(relu(x)) = relu(maxpool(x)), which is a fraction of the work. */
static void pool_applies_relu(wick_graph *graph, wick_node *pool)
{
    wick_node *relu = private_source(pool, 0, &wick_op_relu);
    if (relu) {
        set_activation(pool, WICK_RELU);
        wick_set_input(graph, pool, 0, relu->inputs[0]);
        wick_remove(relu);
    }
}

/* Only the gradient reads the argmax indices. */
static void drop_argmax(wick_graph *graph, wick_node *pool)
{
    (void)graph;
    if (pool->outputs[1] && wick_only_for(pool->outputs[1], NULL, NULL))
        pool->outputs[1] = NULL;
}

/* maxpool(batchnorm(x)): the normalised values are never stored at full size. */
static void pool_normalises(wick_graph *graph, wick_node *pool)
{
    wick_node *norm = private_source(pool, 0, &wick_op_batchnorm);
    if (!norm || norm->inputs[WICK_NORM_RESIDUAL] || wick_node_activation(norm) > WICK_RELU)
        return;
    if (wick_node_activation(norm) == WICK_RELU)
        set_activation(pool, WICK_RELU);
    wick_pool_params *params = pool->params;
    wick_take_over(graph, pool, norm);
    pool->op = &wick_op_batchnorm_pool;
    pool->params = params;
}

/* The same, once a concatenation no longer reads those values. With a ReLU, the pool's gradient
 * then leaves out what the ReLU's would drop, so no one may be watching it. */
static void pool_normalises_beside_concat(wick_graph *graph, wick_node *pool)
{
    const wick_tensor *gradient = pool->inputs[0]->gradient;
    if (!gradient || !gradient->kept)
        pool_normalises(graph, pool);
}

/* The two nodes of a batch norm's gradient; `backward` is NULL if x needs none. */
typedef struct {
    wick_node *sums, *backward;
} norm_gradient;

/* Those of `norm`, if they take `dy` as it is. */
static norm_gradient gradient_of(const wick_node *norm, const wick_tensor *dy)
{
    const wick_tensor *statistics = norm->inputs[WICK_NORM_STATISTICS];
    wick_node *sums = wick_read_by(statistics, &wick_op_batchnorm_sums, WICK_NORM_STATISTICS);
    if (!sums || sums->inputs[WICK_NORM_DY] != dy || sums->inputs[WICK_NORM_MASK] ||
        wick_node_activation(sums) != WICK_IDENTITY)
        return (norm_gradient){NULL, NULL};
    return (norm_gradient){
        sums, wick_read_by(statistics, &wick_op_batchnorm_backward, WICK_NORM_STATISTICS)};
}

/* The gradient of maxpool(batchnorm(x)). It is zero away from the maxima, so the sums need only the
 * pooled dy and the x behind each maximum, and dx comes straight from the pooled dy. */
static void unpool_normalises(wick_graph *graph, wick_node *unpool)
{
    wick_tensor *dy = unpool->inputs[0];
    wick_tensor *argmax = unpool->inputs[1];
    wick_node *pool = wick_made_by(argmax, &wick_op_batchnorm_pool);
    if (!pool)
        return;
    const norm_gradient gradient = gradient_of(pool, unpool->outputs[0]);
    if (!gradient.sums || !wick_only_for(unpool->outputs[0], gradient.sums, gradient.backward))
        return;
    wick_set_input(graph, gradient.sums, WICK_NORM_X,
                   wick_node_output(graph, pool, 2, dy->buffer.shape, dy->buffer.type));
    wick_set_input(graph, gradient.sums, WICK_NORM_DY, dy);
    set_activation(gradient.sums, wick_node_activation(pool));
    if (gradient.backward) {
        gradient.backward->op = &wick_op_batchnorm_pool_backward;
        const wick_batchnorm_pool_backward_params params = {
            *(wick_batchnorm_params *)gradient.backward->params,
            *(wick_pool_params *)unpool->params};
        gradient.backward->params = wick_graph_allocate(graph, &params, sizeof params);
        wick_set_input(graph, gradient.backward, WICK_NORM_DY, dy);
        wick_set_input(graph, gradient.backward, WICK_NORM_ARGMAX, argmax);
    }
    wick_remove(unpool);
}

static void set_norm_activation(wick_node *norm, const wick_node *activation)
{
    const wick_activation_params relu = {WICK_RELU, 0};
    ((wick_batchnorm_params *)norm->params)->activation =
        activation->params ? *(const wick_activation_params *)activation->params : relu;
}

/* The batch norm whose result went into the activation that this is the gradient of, or NULL. */
static wick_node *norm_behind(const wick_node *backward)
{
    const wick_tensor *saved = backward->inputs[0];
    const wick_node *forward = wick_made_by(saved, &wick_op_activation);
    if (forward && wick_activation_saves_y(wick_node_activation(backward)))
        saved = forward->inputs[0];
    return wick_made_by(saved, &wick_op_batchnorm);
}

/* The gradient of f(batchnorm(x)). Both kernels read x anyway, and work out f' from it. */
static void batchnorm_differentiates(wick_graph *graph, wick_node *backward)
{
    const wick_node *norm = norm_behind(backward);
    if (!norm || norm->inputs[WICK_NORM_RESIDUAL])
        return;
    const norm_gradient gradient = gradient_of(norm, backward->outputs[0]);
    if (!gradient.sums || !wick_only_for(backward->outputs[0], gradient.sums, gradient.backward))
        return;
    wick_node *const both[] = {gradient.sums, gradient.backward};
    for (int i = 0; i < 2 && both[i]; i++) {
        set_norm_activation(both[i], backward);
        wick_set_input(graph, both[i], WICK_NORM_DY, backward->inputs[1]);
    }
    wick_remove(backward);
}

/* The sums' kernel takes the place of an activation's gradient, and stores it as a third output. */
static void sums_take_over(wick_graph *graph, wick_node *backward, wick_node *sums)
{
    wick_tensor *g = backward->outputs[0];
    wick_tensor *dy = backward->inputs[1];
    wick_take_over(graph, backward, sums);
    wick_set_input(graph, backward, WICK_NORM_DY, dy);
    wick_set_output(graph, backward, 0, sums->outputs[0]);
    wick_set_output(graph, backward, 1, sums->outputs[1]);
    wick_set_output(graph, backward, 2, g);
}

/* The gradient of relu(batchnorm(x) + r). x alone does not give the sign, so the forward pass saves
 * it in a mask. The sums' kernel applies it, and stores the result for x and r to share. */
static void bits_mask(wick_graph *graph, wick_node *backward)
{
    wick_node *norm = norm_behind(backward);
    wick_node *sums = norm ? gradient_of(norm, backward->outputs[0]).sums : NULL;
    wick_shape bytes = backward->outputs[0]->buffer.shape;
    if (!sums || bytes.c % 8 != 0)
        return;
    bytes.c /= 8;
    sums_take_over(graph, backward, sums);
    wick_set_input(graph, backward, WICK_NORM_MASK,
                   wick_node_output(graph, norm, 1, bytes, WICK_UINT8));
}

/* The gradient of f(batchnorm(x) + r). A bit cannot hold f', so the sums' kernel reads r again. */
static void sums_read_residual(wick_graph *graph, wick_node *backward)
{
    const wick_node *norm = norm_behind(backward);
    wick_node *sums = norm ? gradient_of(norm, backward->outputs[0]).sums : NULL;
    if (!sums)
        return;
    set_norm_activation(sums, backward);
    sums_take_over(graph, backward, sums);
    wick_set_input(graph, backward, WICK_NORM_SUMS_RESIDUAL, norm->inputs[WICK_NORM_RESIDUAL]);
}

/* f(batchnorm(x)), once no gradient reads batchnorm(x). */
static void batchnorm_activates(wick_graph *graph, wick_node *activation)
{
    wick_node *norm = private_source(activation, 0, &wick_op_batchnorm);
    if (norm && wick_node_activation(norm) == WICK_IDENTITY) {
        set_norm_activation(norm, activation);
        absorb(graph, norm, 0, activation);
    }
}

/* The kernel that writes a convolution's dy sums it for the bias as well. */
static void source_sums_bias(wick_graph *graph, wick_node *bias_gradient)
{
    const wick_tensor *dy = bias_gradient->inputs[0];
    wick_node *source = wick_made_by(dy, &wick_op_relu_backward);
    if (!source)
        source = wick_made_by(dy, &wick_op_activation_backward);
    /* A small sum is mostly waiting, so it is left for the side stream, unless several ranks need
     * that. A pool's is not: a second reader would keep its gradient out of the convolution's
     * passes. */
    if (source && !graph->share.whole &&
        wick_shape_count(dy->buffer.shape) < graph->costs.least_fused_sum)
        return;
    if (!source)
        source = wick_made_by(dy, &wick_op_maxpool_backward);
    if (!source)
        source = wick_made_by(dy, &wick_op_slice);
    if (source && !source->outputs[1])
        absorb(graph, source, 1, bias_gradient);
}

/* A node of that op adds the other term of the sum, as an input, instead of being stored apart. */
static bool takes_addend(wick_graph *graph, wick_node *add, const wick_op *op, int addend_slot)
{
    for (int slot = 1; slot >= 0; slot--) {
        wick_node *source = private_source(add, slot, op);
        wick_tensor *addend = add->inputs[1 - slot];
        if (source && !source->inputs[addend_slot] && addend != add->inputs[slot]) {
            wick_take_over(graph, add, source);
            wick_set_input(graph, add, addend_slot, addend);
            return true;
        }
    }
    return false;
}

/* The window of a data gradient that skips pixels, or NULL. */
static const wick_window *strided_window(const wick_tensor *dx)
{
    const wick_node *pass = wick_made_by(dx, &wick_op_conv_data_gradient);
    const wick_window *window = pass ? &((const wick_conv_params *)pass->params)->window : NULL;
    return window && window->stride.width > 1 ? window : NULL;
}

/* Where branches meet in the backward pass. Of two strided ones, it is better that a 1x1 shortcut
 * does the adding, since it reaches few of the pixels. */
static void data_gradient_accumulates(wick_graph *graph, wick_node *add)
{
    wick_tensor *first = add->inputs[0];
    const wick_window *window = strided_window(first);
    if (window && window->kernel.width == 1 && strided_window(add->inputs[1])) {
        wick_set_input(graph, add, 0, add->inputs[1]);
        wick_set_input(graph, add, 1, first);
    }
    if (!takes_addend(graph, add, &wick_op_conv_data_gradient, WICK_CONV_ADDEND))
        takes_addend(graph, add, &wick_op_pointwise_data_gradient, WICK_POINTWISE_ADDEND);
}

/* The same, where batch norm comes first in a branch. */
static void norm_gradient_accumulates(wick_graph *graph, wick_node *add)
{
    for (int slot = 0; slot < 2; slot++) {
        const wick_node *backward = wick_made_by(add->inputs[slot], &wick_op_batchnorm_backward);
        if (backward && wick_node_activation(backward) > WICK_RELU)
            return;
    }
    if (add->outputs[0]->buffer.shape.c % 8 == 0)
        takes_addend(graph, add, &wick_op_batchnorm_backward, WICK_NORM_ADDEND);
}

/* x * factor + r. In the gradient of squeeze-and-excite, r is that of a global average: the same
 * at every pixel, so it is broadcast too. */
static void mul_adds(wick_graph *graph, wick_node *add)
{
    if (!takes_addend(graph, add, &wick_op_mul, WICK_MUL_ADDEND))
        return;
    const wick_node *unpool = wick_made_by(add->inputs[WICK_MUL_ADDEND], &wick_op_avgpool_backward);
    if (!unpool)
        return;
    const wick_window window = unpool->op->window(unpool);
    const wick_shape x = unpool->outputs[0]->buffer.shape;
    if (window.kernel.height != x.h || window.kernel.width != x.w || window.pad.height ||
        window.pad.width)
        return;
    wick_set_input(graph, add, WICK_MUL_ADDEND, unpool->inputs[0]);
    ((wick_mul_params *)add->params)->addend_scale = 1 / (float)(x.h * x.w);
}

/* The loss and its gradient share one softmax. */
static void loss_differentiates(wick_graph *graph, wick_node *backward)
{
    wick_node *loss = wick_read_by(backward->inputs[0], &wick_op_cross_entropy, 0);
    if (loss && !loss->outputs[1] && loss->outputs[0]->gradient == backward->inputs[2] &&
        wick_made_by(backward->inputs[2], &wick_op_loss_scale))
        absorb(graph, loss, 1, backward);
}

const wick_fusion_rule wick_fusion_rules[] = {
    {"folded batchnorm", &wick_op_batchnorm, wick_fold_batch_statistics},
    {"folded batchnorm, fixed", &wick_op_batchnorm, wick_fold_fixed_statistics},
    {"folded conv + add + activation", &wick_op_conv, wick_folded_conv_finishes},
    {"two folded branches", &wick_op_pointwise, wick_pointwise_adds_branch},
    {"folded data gradient", &wick_op_conv_data_gradient, wick_pointwise_mixes},
    {"batchnorm + add", &wick_op_add, batchnorm_adds},
    {"conv or batchnorm + relu", &wick_op_relu, source_applies_relu},
    {"relu + maxpool, backward", &wick_op_relu_backward, argmax_masks},
    {"relu + maxpool", &wick_op_maxpool, pool_applies_relu},
    {"unread argmax", &wick_op_maxpool, drop_argmax},
    {"batchnorm + maxpool", &wick_op_maxpool, pool_normalises},
    {"batchnorm + maxpool, backward", &wick_op_maxpool_backward, unpool_normalises},
    {"batchnorm + relu, backward", &wick_op_relu_backward, batchnorm_differentiates},
    {"batchnorm + add + relu, backward", &wick_op_relu_backward, bits_mask},
    {"batchnorm + activation, backward", &wick_op_activation_backward, batchnorm_differentiates},
    {"batchnorm + add + activation, backward", &wick_op_activation_backward, sums_read_residual},
    {"batchnorm + activation", &wick_op_activation, batchnorm_activates},
    {"bias gradient", &wick_op_bias_gradient, source_sums_bias},
    {"data gradient + add", &wick_op_add, data_gradient_accumulates},
    {"folded branches share sums", &wick_op_fold_gradients, wick_fold_shares_sums},
    {"data gradient + relu of a folded conv", &wick_op_relu_backward, wick_pointwise_masks},
    {"strided shortcut, backward", &wick_op_pointwise_data_gradient, wick_pointwise_strides},
    {"batchnorm + centre", &wick_op_centre, wick_centre_normalises},
    {"batchnorm's gradient + add", &wick_op_add, norm_gradient_accumulates},
    {"maxpool's gradient + add", &wick_op_add, wick_unpool_accumulates},
    {"batchnorm or bias + concat", &wick_op_concat, wick_concat_finishes_parts},
    {"batchnorm + concat and maxpool", &wick_op_maxpool, pool_normalises_beside_concat},
    {"slice + batchnorm's gradient", &wick_op_slice, wick_slice_stays_in_place},
    {"mul + add", &wick_op_add, mul_adds},
    {"loss + its gradient", &wick_op_cross_entropy_backward, loss_differentiates},
};
const int wick_fusion_rule_count = WICK_LENGTH(wick_fusion_rules);
