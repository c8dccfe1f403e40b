/* Fusion into convolution passes. Whether it pays depends on the device's algorithms, so each rule
 * describes the pass that it would make, and asks. These rules run last, with the updates already
 * in place, so none may move the reading of a weight past its update. */
#include "layers/ops.h"
#include "plan/concat.h"

wick_pass_change wick_pass_change_of(const wick_node *node)
{
    wick_pass_change change;
    wick_conv_describe(node, &change.before);
    change.fused = change.before;
    return change;
}

bool wick_fusion_pays(const wick_graph *graph, const wick_pass_change *changes, int count,
                      int64_t extra_bytes)
{
    return !graph->judge || graph->judge->pays(graph->judge, changes, count, extra_bytes);
}

/* Whether a node between those two writes the tensor, as another use of a shared layer may. */
static bool written_between(const wick_graph *graph, const wick_node *first, const wick_node *last,
                            const wick_tensor *tensor)
{
    for (int i = first->place; i < last->place; i++)
        WICK_FOR_OUTPUTS (output, graph->nodes[i])
            if (output == tensor)
                return true;
    return false;
}

/* The statistics of conv(x): the sums are taken on the way out. */
static void conv_takes_statistics(wick_graph *graph, wick_node *statistics)
{
    wick_node *conv = wick_made_by(statistics->inputs[0], &wick_op_conv);
    if (!conv)
        return;
    const wick_batchnorm_params *norm = statistics->params;
    wick_pass_change change = wick_pass_change_of(conv);
    wick_conv_epilogue *epilogue = &change.fused.epilogue;
    if (epilogue->statistics || written_between(graph, conv, statistics, statistics->outputs[1]))
        return;
    epilogue->statistics = true;
    epilogue->running = statistics->outputs[1] != NULL;
    epilogue->epsilon = norm->epsilon;
    epilogue->momentum = norm->momentum;
    if (!wick_fusion_pays(graph, &change, 1, 0))
        return;
    wick_conv_params *params = conv->params;
    params->epsilon = norm->epsilon;
    params->momentum = norm->momentum;
    WICK_FOR_OUTPUTS (output, statistics)
        wick_set_output(graph, conv, WICK_CONV_OUT_STATISTICS + WICK_SLOT_OF(output), output);
    wick_remove(statistics);
}

static void take_norm_operands(wick_graph *graph, wick_node *pass, const wick_node *norm)
{
    wick_set_input(graph, pass, WICK_CONV_STATISTICS, norm->inputs[WICK_NORM_STATISTICS]);
    wick_set_input(graph, pass, WICK_CONV_SCALE, norm->inputs[WICK_NORM_SCALE]);
    wick_set_input(graph, pass, WICK_CONV_SHIFT, norm->inputs[WICK_NORM_SHIFT]);
}

/* conv(f(batchnorm(x))): the convolution and its filter gradient each normalise x on the way in,
 * so the result is never stored. */
static void conv_normalises(wick_graph *graph, wick_node *norm)
{
    const wick_tensor *y = norm->outputs[0];
    wick_node *const passes[] = {wick_read_by(y, &wick_op_conv, 0),
                                 wick_read_by(y, &wick_op_conv_filter_gradient, 1)};
    if (norm->inputs[WICK_NORM_RESIDUAL] || norm->outputs[1] || !passes[0] ||
        passes[0]->inputs[WICK_CONV_RESIDUAL] == y || !wick_only_for(y, passes[0], passes[1]))
        return;
    const int count = passes[1] ? 2 : 1;
    const wick_activation_params f = ((const wick_batchnorm_params *)norm->params)->activation;
    wick_pass_change changes[2];
    for (int i = 0; i < count; i++) {
        changes[i] = wick_pass_change_of(passes[i]);
        wick_conv_prologue *prologue = &changes[i].fused.prologue;
        if (prologue->norm)
            return;
        *prologue = (wick_conv_prologue){true, f.kind, f.slope, .unpool = prologue->unpool};
    }
    if (!wick_fusion_pays(graph, changes, count, (count - 1) * wick_node_bytes(norm)))
        return;
    for (int i = 0; i < count; i++) {
        wick_conv_params *params = passes[i]->params;
        params->norm_activation = f.kind;
        params->norm_slope = f.slope;
        wick_set_input(graph, passes[i], i, norm->inputs[WICK_NORM_X]);
        take_norm_operands(graph, passes[i], norm);
    }
    wick_remove(norm);
}

/* The gradient of conv(f(batchnorm(x))): the data gradient goes back through f on the way out, and
 * takes batch norm's sums. What is left of batch norm's gradient needs no f. */
static void data_gradient_takes_sums(wick_graph *graph, wick_node *sums)
{
    wick_tensor *dy = sums->inputs[WICK_NORM_DY];
    wick_tensor *g = sums->outputs[2];
    wick_node *pass = wick_made_by(dy, &wick_op_conv_data_gradient);
    wick_node *backward = g ? NULL : wick_read_by(dy, &wick_op_batchnorm_backward, WICK_NORM_DY);
    const wick_activation_params f = ((const wick_batchnorm_params *)sums->params)->activation;
    if (!pass || pass->inputs[WICK_CONV_SAVED] || pass->outputs[WICK_CONV_OUT_SHIFT_GRADIENT] ||
        sums->inputs[WICK_NORM_SUMS_RESIDUAL] ||
        dy->buffer.shape.c != sums->inputs[WICK_NORM_X]->buffer.shape.c)
        return;
    /* Through an activation, the pass stores g where it stored dy. That is the same to a fused
     * pool's gradient, whose argmax drops those values anyway. */
    const wick_node *reader =
        backward || g ? backward : wick_read_by(dy, &wick_op_batchnorm_pool_backward, WICK_NORM_DY);
    if ((g || f.kind != WICK_IDENTITY) && !wick_only_for(dy, sums, reader))
        return;
    wick_pass_change change = wick_pass_change_of(pass);
    wick_conv_epilogue *epilogue = &change.fused.epilogue;
    epilogue->norm_sums = true;
    epilogue->mask = sums->inputs[WICK_NORM_MASK] != NULL;
    epilogue->activation = f.kind;
    epilogue->slope = f.slope;
    if (!wick_fusion_pays(graph, &change, 1, g ? 0 : wick_buffer_bytes(&dy->buffer)))
        return;
    wick_conv_params *params = pass->params;
    params->activation = f.kind;
    params->slope = f.slope;
    take_norm_operands(graph, pass, sums);
    wick_set_input(graph, pass, WICK_CONV_SAVED, sums->inputs[WICK_NORM_X]);
    wick_set_input(graph, pass, WICK_CONV_MASK, sums->inputs[WICK_NORM_MASK]);
    wick_set_output(graph, pass, 0, g ? g : dy);
    wick_set_output(graph, pass, WICK_CONV_OUT_SCALE_GRADIENT, sums->outputs[0]);
    wick_set_output(graph, pass, WICK_CONV_OUT_SHIFT_GRADIENT, sums->outputs[1]);
    if (backward && f.kind != WICK_IDENTITY)
        ((wick_batchnorm_params *)backward->params)->activation.kind = WICK_IDENTITY;
    wick_remove(sums);
}

/* f(conv(x)), if no gradient reads conv(x). ReLU is in every algorithm, and was fused earlier. */
static void conv_activates(wick_graph *graph, wick_node *activation)
{
    wick_node *conv = wick_made_by(activation->inputs[0], &wick_op_conv);
    if (!conv || !wick_only_for(activation->inputs[0], activation, NULL))
        return;
    const wick_activation_params *f = activation->params;
    wick_pass_change change = wick_pass_change_of(conv);
    wick_conv_epilogue *epilogue = &change.fused.epilogue;
    if (epilogue->activation != WICK_IDENTITY || epilogue->pool || epilogue->statistics)
        return;
    epilogue->activation = f->kind;
    epilogue->slope = f->slope;
    if (!wick_fusion_pays(graph, &change, 1, 0))
        return;
    wick_conv_params *params = conv->params;
    params->activation = f->kind;
    params->slope = f->slope;
    wick_set_output(graph, conv, 0, activation->outputs[0]);
    wick_remove(activation);
}

/* The gradient of conv(f(x)): the data gradient goes back through f on the way out, and takes the
 * sums for the bias before f, if there is one. */
static void data_gradient_differentiates(wick_graph *graph, wick_node *backward)
{
    const wick_tensor *dy = backward->inputs[1];
    wick_node *pass = wick_made_by(dy, &wick_op_conv_data_gradient);
    if (!pass || pass->inputs[WICK_CONV_SAVED] || pass->outputs[WICK_CONV_OUT_SHIFT_GRADIENT] ||
        !wick_only_for(dy, backward, NULL))
        return;
    const wick_activation_params relu = {WICK_RELU, 0};
    const wick_activation_params *f = backward->params ? backward->params : &relu;
    wick_pass_change change = wick_pass_change_of(pass);
    change.fused.epilogue.activation = f->kind;
    change.fused.epilogue.slope = f->slope;
    change.fused.epilogue.bias_gradient = backward->outputs[1] != NULL;
    if (!wick_fusion_pays(graph, &change, 1, 0))
        return;
    wick_conv_params *params = pass->params;
    params->activation = f->kind;
    params->slope = f->slope;
    wick_set_input(graph, pass, WICK_CONV_SAVED, backward->inputs[0]);
    WICK_FOR_OUTPUTS (output, backward)
        wick_set_output(graph, pass, WICK_SLOT_OF(output), output);
    wick_remove(backward);
}

/* Whether a pass can pool as that node does: with its argmax in bytes, and its size rounded down.
 */
static bool can_pool(const wick_conv_desc *fused, const wick_tensor *pooled,
                     const wick_tensor *argmax)
{
    const wick_shape y = wick_conv_stored_y_shape(fused);
    return (!argmax || argmax->buffer.type == WICK_UINT8) &&
           fused->pool.kernel.height * fused->pool.kernel.width <= UINT8_MAX &&
           y.h == pooled->buffer.shape.h && y.w == pooled->buffer.shape.w;
}

/* maxpool(conv(x)): only the maxima are stored. */
static void conv_pools(wick_graph *graph, wick_node *pool)
{
    wick_node *conv = wick_made_by(pool->inputs[0], &wick_op_conv);
    if (!conv || !wick_only_for(pool->inputs[0], pool, NULL))
        return;
    wick_pass_change change = wick_pass_change_of(conv);
    wick_conv_epilogue *epilogue = &change.fused.epilogue;
    /* The pass has one activation, which also decides whether argmax marks the zeros. */
    if (epilogue->pool || epilogue->statistics ||
        (wick_node_activation(pool) == WICK_RELU && epilogue->activation != WICK_RELU))
        return;
    epilogue->pool = true;
    epilogue->argmax = pool->outputs[1] != NULL;
    change.fused.pool = pool->op->window(pool);
    if (!can_pool(&change.fused, pool->outputs[0], pool->outputs[1]) ||
        !wick_fusion_pays(graph, &change, 1, 0))
        return;
    ((wick_conv_params *)conv->params)->pool = change.fused.pool;
    WICK_FOR_OUTPUTS (output, pool)
        wick_set_output(graph, conv, WICK_SLOT_OF(output), output);
    wick_remove(pool);
}

static wick_pass_change unpooling(const wick_node *pass, const wick_node *unpool)
{
    wick_pass_change change = wick_pass_change_of(pass);
    change.fused.prologue.unpool = true;
    change.fused.pool = unpool->op->window(unpool);
    return change;
}

static void read_pooled(wick_graph *graph, wick_node *pass, const wick_node *unpool)
{
    ((wick_conv_params *)pass->params)->pool = unpool->op->window(unpool);
    wick_set_input(graph, pass, 0, unpool->inputs[0]);
    wick_set_input(graph, pass, WICK_CONV_ARGMAX, unpool->inputs[1]);
}

/* Whether a filter gradient could run anywhere in the backward pass, once it has dy. */
static bool has_x_ready(const wick_node *filter)
{
    const wick_node *source = filter->inputs[1]->producer;
    return !source || source->phase == WICK_PHASE_FORWARD;
}

/* Whether only these passes need the unpooled dy, and the filter's could run as early. */
static bool can_replace(const wick_node *unpool, const wick_node *filter, const wick_node *data)
{
    const wick_tensor *dy = unpool->outputs[0];
    return wick_only_for(dy, filter, data) && has_x_ready(filter) &&
           (!data || (data->inputs[WICK_CONV_ADDEND] != dy && !data->inputs[WICK_CONV_ARGMAX]));
}

/* The gradient of maxpool(conv(x)): the filter gradient unpools dy on the way in, and may skip its
 * zeros. If the data gradient unpools too, or there is none, dy is never stored at full size. */
static void gradients_unpool(wick_graph *graph, wick_node *unpool)
{
    wick_node *filter = wick_read_by(unpool->outputs[0], &wick_op_conv_filter_gradient, 0);
    wick_node *data = wick_read_by(unpool->outputs[0], &wick_op_conv_data_gradient, 0);
    if (!filter || filter->inputs[WICK_CONV_ARGMAX])
        return;
    wick_pass_change changes[] = {unpooling(filter, unpool),
                                  unpooling(data ? data : filter, unpool)};
    if (!can_pool(&changes[0].fused, unpool->inputs[0], unpool->inputs[1]))
        return;
    const bool replaces =
        can_replace(unpool, filter, data) && (!data || wick_fusion_pays(graph, &changes[1], 1, 0));
    changes[0].fused.epilogue.bias_gradient = replaces && unpool->outputs[1];
    if (!wick_fusion_pays(graph, changes, replaces && data ? 2 : 1,
                          replaces && !data ? 0 : wick_node_bytes(unpool)))
        return;
    read_pooled(graph, filter, unpool);
    if (!replaces)
        return;
    if (data)
        read_pooled(graph, data, unpool);
    /* The filter gradient moves here and sums for the bias, whose update may follow at once. */
    wick_set_output(graph, unpool, 0, filter->outputs[0]);
    wick_take_over(graph, unpool, filter);
}

/* The gradient of batchnorm(conv(x)), pooled or not, where x needs none. Only the filter gradient
 * reads batch norm's, so it works that out on the way in. */
static void filter_gradient_differentiates(wick_graph *graph, wick_node *backward)
{
    wick_node *filter = wick_only_reader(backward->outputs[0]);
    const wick_batchnorm_params *norm = backward->params;
    wick_tensor *const *in = backward->inputs;
    const bool unpools = backward->op == &wick_op_batchnorm_pool_backward;
    if (!filter || filter->op != &wick_op_conv_filter_gradient || !has_x_ready(filter) ||
        filter->inputs[WICK_CONV_STATISTICS] || filter->inputs[WICK_CONV_ARGMAX] ||
        in[WICK_NORM_ADDEND] || (!unpools && norm->activation.kind != WICK_IDENTITY) ||
        in[WICK_NORM_DY]->buffer.shape.c != in[WICK_NORM_X]->buffer.shape.c)
        return;
    wick_pass_change change = wick_pass_change_of(filter);
    change.fused.prologue =
        (wick_conv_prologue){.unpool = unpools,
                             .norm_gradient = true,
                             .norm_rows = norm->fixed_statistics ? 0 : norm->rows};
    if (unpools)
        change.fused.pool = ((const wick_batchnorm_pool_backward_params *)norm)->pool.window;
    if (!can_pool(&change.fused, in[WICK_NORM_DY], in[WICK_NORM_ARGMAX]) ||
        !wick_fusion_pays(graph, &change, 1, 0))
        return;
    wick_conv_params *params = filter->params;
    params->pool = change.fused.pool;
    params->norm_rows = change.fused.prologue.norm_rows;
    take_norm_operands(graph, filter, backward);
    wick_set_input(graph, filter, 0, in[WICK_NORM_DY]);
    wick_set_input(graph, filter, WICK_CONV_SAVED, in[WICK_NORM_X]);
    wick_set_input(graph, filter, WICK_CONV_ARGMAX, in[WICK_NORM_ARGMAX]);
    wick_set_input(graph, filter, WICK_CONV_SCALE_GRADIENT, in[WICK_NORM_SCALE_GRADIENT]);
    wick_set_input(graph, filter, WICK_CONV_SHIFT_GRADIENT, in[WICK_NORM_SHIFT_GRADIENT]);
    /* It moves here, since the scale's update may follow at once. */
    wick_set_output(graph, backward, 0, filter->outputs[0]);
    wick_take_over(graph, backward, filter);
}

/* A pass that normalises may run on another algorithm, where statistics do pay. */
const wick_fusion_rule wick_pass_rules[] = {
    {"concat + statistics", &wick_op_batchnorm_statistics, wick_statistics_join_channels},
    {"conv + activation", &wick_op_activation, conv_activates},
    {"conv + maxpool", &wick_op_maxpool, conv_pools},
    {"conv + statistics", &wick_op_batchnorm_statistics, conv_takes_statistics},
    {"batchnorm + conv", &wick_op_batchnorm, conv_normalises},
    {"batchnorm + conv + statistics", &wick_op_batchnorm_statistics, conv_takes_statistics},
    {"data gradient + batchnorm's sums", &wick_op_batchnorm_sums, data_gradient_takes_sums},
    {"data gradient + relu", &wick_op_relu_backward, data_gradient_differentiates},
    {"data gradient + activation", &wick_op_activation_backward, data_gradient_differentiates},
    {"conv + maxpool, backward", &wick_op_maxpool_backward, gradients_unpool},
    {"concat + batchnorm", &wick_op_batchnorm, wick_batchnorm_concatenates},
    {"slice + maxpool's gradient", &wick_op_slice, wick_unpool_reads_in_place},
    {"first conv + batchnorm, backward", &wick_op_batchnorm_backward,
     filter_gradient_differentiates},
    {"first conv + batchnorm + maxpool, backward", &wick_op_batchnorm_pool_backward,
     filter_gradient_differentiates},
};
const int wick_pass_rule_count = WICK_LENGTH(wick_pass_rules);
