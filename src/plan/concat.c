/* Fusion around a concatenation. What comes before it writes its own channels of the whole, what
 * comes after it reads the parts, and gradients read their channels where they lie. */
#include "plan/concat.h"

#include "layers/ops.h"
#include "ops/concat.h"
#include "ops/move.h"

enum { MOST_PARTS = WICK_INPUT_SLOTS - WICK_NORM_SHIFT };

#define NORM_PARAMS .params_size = sizeof(wick_batchnorm_params)
static const wick_op affine_concat_op = {.name = "affine_concat",
                                         .signature = "x, ... -> y",
                                         NORM_PARAMS,
                                         .fuses_activation = true,
                                         .by_sample = 0x11111111 /* each x */};
static const wick_op concat_batchnorm_op = {.name = "concat_batchnorm",
                                            .signature =
                                                "a, statistics, scale, shift, b, ... -> y, whole",
                                            NORM_PARAMS,
                                            .fuses_activation = true,
                                            .by_sample = WICK_NORM_BY_SAMPLE};
static const wick_op join_channels_op = {.name = "batchnorm_join_channels",
                                         .signature = "a, b, ... -> statistics, [mean], [variance]",
                                         NORM_PARAMS};
static const wick_op unpool_add_op = {.name = "maxpool_backward_add",
                                      .signature = "dy, argmax:int, addend -> dx",
                                      .params_size = sizeof(wick_unpool_add_params),
                                      .by_sample = WICK_EVERY_SLOT};

static const wick_batchnorm_params *params_of(const wick_node *norm)
{
    return norm->params;
}

static bool is_small_concat(const wick_node *concat)
{
    return concat && concat->inputs[1] && !concat->inputs[MOST_PARTS];
}

static bool is_bare_norm(const wick_node *norm)
{
    return norm && !norm->inputs[WICK_NORM_RESIDUAL] && !norm->outputs[1];
}

/* The batch norm behind a part, if its result then need not be stored: a max pool can normalise for
 * itself too. */
static const wick_node *norm_of_part(const wick_node *concat, const wick_tensor *part)
{
    const wick_node *norm = wick_made_by(part, &wick_op_batchnorm);
    const wick_node *pool = wick_read_by(part, &wick_op_maxpool, 0);
    return is_bare_norm(norm) && wick_only_for(part, concat, pool) ? norm : NULL;
}

static bool activate_alike(const wick_node *a, const wick_node *b)
{
    return params_of(a)->activation.kind == params_of(b)->activation.kind &&
           params_of(a)->activation.slope == params_of(b)->activation.slope;
}

/* concat(f(batchnorm(a)), b + bias, ...), as in an Inception block or a U-Net. */
void wick_concat_finishes_parts(wick_graph *graph, wick_node *concat)
{
    if (!is_small_concat(concat))
        return;
    wick_tensor *inputs[MOST_PARTS * WICK_PART_SLOTS] = {NULL};
    wick_tensor **slots = inputs;
    const wick_node *first = NULL;
    bool has_bias = false;
    WICK_FOR_INPUTS (part, concat) {
        const wick_node *norm = norm_of_part(concat, part);
        const wick_node *bias = wick_made_by(part, &wick_op_add_bias);
        slots[WICK_NORM_X] = part;
        if (norm && (!first || activate_alike(norm, first))) {
            first = norm;
            memcpy(slots, norm->inputs, WICK_PART_SLOTS * sizeof(void *));
        } else if (bias && wick_only_for(part, concat, NULL)) {
            has_bias = true;
            slots[WICK_NORM_X] = bias->inputs[0];
            slots[WICK_NORM_SHIFT] = bias->inputs[1];
        }
        slots += WICK_PART_SLOTS;
    }
    if (!first && !has_bias)
        return;
    const wick_batchnorm_params none = {.activation.kind = WICK_IDENTITY};
    wick_node *node = wick_insert(graph, concat, &affine_concat_op,
                                  first ? params_of(first) : &none, inputs, (int)(slots - inputs));
    if (!node)
        return;
    wick_set_output(graph, node, 0, concat->outputs[0]);
    wick_remove(concat);
}

/* The part's own statistics, if a batch norm before that node has them as it would take them. */
static wick_tensor *known_statistics(const wick_tensor *part, const wick_node *statistics)
{
    const wick_node *norm = wick_read_by(part, &wick_op_batchnorm, WICK_NORM_X);
    const bool suits = norm && norm->place < statistics->place &&
                       !params_of(norm)->fixed_statistics && !params_of(norm)->joint_statistics &&
                       params_of(norm)->epsilon == params_of(statistics)->epsilon;
    return suits ? norm->inputs[WICK_NORM_STATISTICS] : NULL;
}

/* The statistics of concat(a, b), where a's are known, as in a dense block: only b is read. */
void wick_statistics_join_channels(wick_graph *graph, wick_node *statistics)
{
    const wick_node *concat = wick_made_by(statistics->inputs[0], &wick_op_concat);
    if (!is_small_concat(concat))
        return;
    wick_tensor *parts[MOST_PARTS];
    int count = 0;
    bool any = false;
    WICK_FOR_INPUTS (part, concat)
        any |= (parts[count++] = known_statistics(part, statistics)) != NULL;
    for (int i = 0; any && i < count; i++) {
        if (parts[i])
            continue;
        wick_node *own = wick_insert(graph, statistics, statistics->op, statistics->params,
                                     &concat->inputs[i], 1);
        const wick_shape shape = wick_shape_matrix(2, concat->inputs[i]->buffer.shape.c);
        parts[i] = wick_node_output(graph, own, 0, shape, WICK_FLOAT32);
    }
    if (any)
        wick_replace(graph, statistics, &join_channels_op, statistics->params, parts, count);
}

/* Some rules keep tensors alive for longer. If memory is short, that costs more than they save. */
static bool memory_is_short(const wick_graph *graph)
{
    return graph->judge && graph->judge->memory_is_short;
}

static bool read_between(const wick_graph *graph, const wick_node *first, const wick_node *last,
                         const wick_tensor *tensor)
{
    for (int i = first->place; i < last->place; i++)
        WICK_FOR_INPUTS (input, graph->nodes[i])
            if (input == tensor && graph->nodes[i]->op)
                return true;
    return false;
}

/* batchnorm(concat(a, b)), once the statistics do not read the whole. Batch norm reads the parts,
 * and stores the whole as well, for its gradient and the next layer. */
void wick_batchnorm_concatenates(wick_graph *graph, wick_node *norm)
{
    wick_tensor *whole = norm->inputs[WICK_NORM_X];
    wick_node *concat = wick_made_by(whole, &wick_op_concat);
    if (memory_is_short(graph) || !is_bare_norm(norm) || !is_small_concat(concat) ||
        read_between(graph, concat, norm, whole))
        return;
    norm->op = &concat_batchnorm_op;
    WICK_FOR_INPUTS (part, concat)
        wick_set_input(graph, norm, wick_slot_of_part(WICK_SLOT_OF(part)), part);
    wick_set_output(graph, norm, 1, whole);
    wick_remove(concat);
}

/* Where the gradient of a max pool meets that of a branch which skips it. */
void wick_unpool_accumulates(wick_graph *graph, wick_node *add)
{
    for (int slot = 0; slot < 2; slot++) {
        wick_node *unpool = wick_made_by(add->inputs[slot], &wick_op_maxpool_backward);
        if (!unpool || unpool->outputs[1] || wick_only_reader(add->inputs[slot]) != add)
            continue;
        const wick_unpool_add_params params = {*(const wick_pool_params *)unpool->params, 0};
        wick_replace(graph, add, &unpool_add_op, &params,
                     WICK_TENSORS(unpool->inputs[0], unpool->inputs[1], add->inputs[1 - slot]));
        wick_remove(unpool);
        return;
    }
}

static int64_t first_channel_of(const wick_node *slice)
{
    return ((const wick_slice_params *)slice->params)->first_channel;
}

static bool is_aligned(const wick_node *slice)
{
    const int64_t widths = slice->inputs[0]->buffer.shape.c | slice->outputs[0]->buffer.shape.c;
    return (first_channel_of(slice) | widths) % 8 == 0;
}

/* A part of a concatenation's gradient as that branch's, as in a U-Net. */
void wick_unpool_reads_in_place(wick_graph *graph, wick_node *slice)
{
    wick_node *unpool = wick_read_by(slice->outputs[0], &unpool_add_op, WICK_UNPOOL_ADDEND);
    if (memory_is_short(graph) || !unpool || !wick_only_reader(slice->outputs[0]) ||
        !is_aligned(slice))
        return;
    wick_set_input(graph, unpool, WICK_UNPOOL_ADDEND, slice->inputs[0]);
    ((wick_unpool_add_params *)unpool->params)->first_channel = first_channel_of(slice);
}

static bool reads_wider(const wick_node *backward)
{
    const int64_t channels = backward->inputs[WICK_NORM_X]->buffer.shape.c;
    const wick_tensor *addend = backward->inputs[WICK_NORM_ADDEND];
    return backward->inputs[WICK_NORM_DY]->buffer.shape.c > channels ||
           (addend && addend->buffer.shape.c > channels);
}

static void read_in_place(wick_graph *graph, wick_node *reader, int slot, const wick_node *slice)
{
    wick_set_input(graph, reader, slot, slice->inputs[0]);
    ((wick_batchnorm_params *)reader->params)->first_channel = first_channel_of(slice);
}

/* A part of a concatenation's gradient: as batch norm's dy or, as in a dense block, as its addend.
 */
void wick_slice_stays_in_place(wick_graph *graph, wick_node *slice)
{
    const wick_tensor *part = slice->outputs[0];
    wick_node *sums = wick_read_by(part, &wick_op_batchnorm_sums, WICK_NORM_DY);
    const int slot = sums ? WICK_NORM_DY : WICK_NORM_ADDEND;
    wick_node *backward = wick_read_by(part, &wick_op_batchnorm_backward, slot);
    if (!is_aligned(slice) || wick_reader_count(part) != !!sums + !!backward ||
        (backward && reads_wider(backward)))
        return;
    if (sums)
        read_in_place(graph, sums, slot, slice);
    if (backward)
        read_in_place(graph, backward, slot, slice);
}
