/* Compares one kernel at a time. All its operands travel in one block, with guard bytes between. */
#include "layers/ops.h"
#include "ops/compare.h"
#include "runtime/tuner.h"
#include "support/network.h"
#include "tensor/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Bytes of all ones are NaN in each floating type, so reading a guard shows too. */
enum { GUARD_BYTES = 1024, POISON = 0xff, NOWHERE = -1 };

/* One run of a node on the device. */
typedef struct {
    const wick_node *node;
    int overwritten; /* the slot of the input that shares an output's memory, or NOWHERE */
    wick_algorithm algorithm;
    int64_t in[MAX_OPERANDS], out[MAX_OPERANDS], state, scratch, bytes; /* offsets in the block */
    uint8_t *before, *after;
    wick_text label;
    wick_status status;
} trial;

static int64_t reserve(trial *run, int64_t bytes)
{
    const int64_t offset = run->bytes + GUARD_BYTES;
    run->bytes = wick_round_up(offset + bytes, WICK_ALIGNMENT);
    return offset;
}

/* The output that may take the memory of the input in that slot, or NOWHERE. */
static int heir(const wick_node *node, int slot)
{
    const wick_tensor *input = node->inputs[slot];
    if (!input || slot >= WICK_INPUT_SLOTS || !(node->op->overwrites & WICK_SLOT(slot)))
        return NOWHERE;
    WICK_FOR_OUTPUTS (output, node)
        if (wick_shape_equal(output->buffer.shape, input->buffer.shape) &&
            output->buffer.type == input->buffer.type)
            return WICK_SLOT_OF(output);
    return NOWHERE;
}

static void encode(const subject *test, const wick_tensor *tensor, uint8_t *to)
{
    const wick_buffer *values = &test->values[tensor->id];
    for (int64_t i = 0; i < wick_tensor_count(tensor); i++)
        store_value(to, tensor->buffer.type, i, load_value(values->data, values->type, i));
}

/* The scratch is last, and only its guard travels. */
static void lay_out(const subject *test, trial *run)
{
    WICK_FOR_INPUTS (input, run->node)
        run->in[WICK_SLOT_OF(input)] = reserve(run, wick_buffer_bytes(&input->buffer));
    WICK_FOR_OUTPUTS (output, run->node)
        run->out[WICK_SLOT_OF(output)] = reserve(run, wick_buffer_bytes(&output->buffer));
    if (run->overwritten != NOWHERE)
        run->out[heir(run->node, run->overwritten)] = run->in[run->overwritten];
    run->state = reserve(run, sizeof test->state);
    run->scratch = reserve(run, 0);
    run->bytes += GUARD_BYTES;
    run->before = malloc(2 * (size_t)run->bytes);
    assert_non_null(run->before);
    run->after = run->before + run->bytes;
    memset(run->before, POISON, (size_t)run->bytes);
    WICK_FOR_INPUTS (input, run->node)
        encode(test, input, run->before + run->in[WICK_SLOT_OF(input)]);
    WICK_FOR_OUTPUTS (output, run->node)
        if (!wick_tensor_in_arena(output))
            encode(test, output, run->before + run->out[WICK_SLOT_OF(output)]);
    memcpy(run->before + run->state, &test->state, sizeof test->state);
}

static wick_status run_in_block(wick_device *device, trial *run, uint8_t *block)
{
    wick_buffer in[MAX_OPERANDS] = {0};
    wick_buffer out[MAX_OPERANDS] = {0};
    WICK_FOR_INPUTS (input, run->node)
        in[WICK_SLOT_OF(input)] = (wick_buffer){input->buffer.shape, input->buffer.type,
                                                block + run->in[WICK_SLOT_OF(input)]};
    WICK_FOR_OUTPUTS (output, run->node)
        out[WICK_SLOT_OF(output)] = (wick_buffer){output->buffer.shape, output->buffer.type,
                                                  block + run->out[WICK_SLOT_OF(output)]};
    uint8_t *scratch = block + run->scratch;
    const int64_t scratch_bytes = run->algorithm.scratch_bytes;
    WICK_TRY(device->upload(device, block, run->before, run->scratch));
    WICK_TRY(device->set(device, scratch, POISON, scratch_bytes + GUARD_BYTES));
    WICK_TRY(run_node(device, run->node, in, out, (wick_step_state *)(block + run->state),
                      run->algorithm.name, scratch_bytes ? scratch : NULL));
    WICK_TRY(device->download(device, run->after, block, run->scratch));
    return device->download(device, run->after + run->scratch, scratch + scratch_bytes,
                            GUARD_BYTES);
}

static void run_on_device(wick_device *device, const subject *test, trial *run)
{
    lay_out(test, run);
    void *block = NULL;
    run->status = device->allocate(device, run->bytes + run->algorithm.scratch_bytes, &block);
    if (run->status == WICK_OK)
        run->status = run_in_block(device, run, block);
    if (run->status != WICK_OK)
        wick_text_append(&run->label, ": %s", wick_last_error());
    if (block)
        device->release(device, block);
}

/* An element may be off by `own` times its size, plus `typical` times the tensor's RMS. */
typedef struct {
    double own, typical;
} tolerance;

static tolerance tolerance_of(const subject *test, const wick_node *node, int slot)
{
    const wick_type type = node->outputs[slot]->buffer.type;
    if (!is_floating(type))
        return (tolerance){0, 0};
    /* A convolution may round partial sums, or transform its operands; in fp32 it has the 1e-4
     * that whole networks have. */
    wick_conv_desc conv;
    if (wick_conv_describe(node, &conv)) {
        const double allowed = fmax(4 * product_roundoff(test->graph->precision), 1e-4);
        return (tolerance){allowed, allowed};
    }
    /* fp32 arithmetic, with sums in any order, and then one rounding that may go the other way. */
    const double arithmetic = 256 * unit_roundoff(WICK_FLOAT32);
    /* A sum of the first output may be taken before that is rounded, or after. */
    const wick_type first = node->outputs[0]->buffer.type;
    const double summed = type != first ? 4 * unit_roundoff(first) : 0;
    return (tolerance){2 * unit_roundoff(type) + arithmetic, arithmetic + summed};
}

/* Rounding may break a pooling convolution's near ties either way. So its argmax is judged by the
 * values that it points at, in the reference's y before pooling. The caller frees them. */
static float *values_at_argmax(const subject *test, const trial *run, wick_conv_desc conv)
{
    const wick_shape pooled = wick_conv_stored_y_shape(&conv);
    const wick_shape full = wick_conv_y_shape(&conv);
    const wick_window pool = conv.pool;
    float *picked = malloc((size_t)(wick_shape_count(pooled) + wick_shape_count(full)) * 4 + 1);
    assert_non_null(picked);
    float *y = picked + wick_shape_count(pooled);
    wick_buffer in[MAX_OPERANDS] = {0};
    WICK_FOR_INPUTS (input, run->node)
        in[WICK_SLOT_OF(input)] = test->values[input->id];
    const wick_buffer out[MAX_OPERANDS] = {{full, WICK_FLOAT32, y}};
    conv.epilogue.pool = conv.epilogue.argmax = false;
    subject_convolve(test, conv, in, out);
    for (int64_t i = 0; i < wick_shape_count(pooled); i++) {
        const int cell = run->after[run->out[WICK_CONV_OUT_ARGMAX] + i];
        const int64_t pixel = i / pooled.c;
        const int64_t n = pixel / (pooled.h * pooled.w);
        const int64_t h = pixel / pooled.w % pooled.h * pool.stride.height - pool.pad.height +
                          cell / pool.kernel.width;
        const int64_t w =
            pixel % pooled.w * pool.stride.width - pool.pad.width + cell % pool.kernel.width;
        const bool marks_zero = conv.epilogue.activation == WICK_RELU &&
                                load_value(run->after + run->out[0], conv.types.y, i) == 0;
        if (marks_zero)
            picked[i] = cell == UINT8_MAX ? 0 : NAN;
        else if (cell / pool.kernel.width < pool.kernel.height && h >= 0 && h < full.h && w >= 0 &&
                 w < full.w)
            picked[i] = y[((n * full.h + h) * full.w + w) * full.c + i % pooled.c];
        else
            picked[i] = NAN;
    }
    return picked;
}

static int compare_output(const subject *test, const trial *run, int slot)
{
    wick_conv_desc conv;
    const bool is_argmax = wick_conv_describe(run->node, &conv) && conv.epilogue.argmax &&
                           slot == WICK_CONV_OUT_ARGMAX;
    float *picked = is_argmax ? values_at_argmax(test, run, conv) : NULL;
    const int like = is_argmax ? 0 : slot;
    const wick_tensor *output = run->node->outputs[like];
    const wick_buffer *expected = &test->values[output->id];
    const int64_t count = wick_tensor_count(output);
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        const double value = load_value(expected->data, expected->type, i);
        squares += isfinite(value) ? value * value : 0;
    }
    const double rms = sqrt(squares / (double)count);
    const tolerance allowed = tolerance_of(test, run->node, like);
    const double least_step = output->buffer.type == WICK_FLOAT16 ? 0x1p-24 : 0;
    int64_t wrong = 0;
    wick_text first = {""};
    for (int64_t i = 0; i < count; i++) {
        const double want = load_value(expected->data, expected->type, i);
        const double got =
            picked ? picked[i] : load_value(run->after + run->out[slot], output->buffer.type, i);
        const double limit = allowed.own * fabs(want) + allowed.typical * rms + least_step;
        if (!(isfinite(want) ? fabs(got - want) <= limit : !isfinite(got)) && wrong++ == 0)
            first = wick_text_format(
                "row %" PRId64 ", channel %" PRId64 " is %.7g, not %.7g +- %.2g (RMS %.3g)",
                i / expected->shape.c, i % expected->shape.c, got, want, limit, rms);
    }
    free(picked);
    return wrong && report(test, "%s, output %d (%s): %" PRId64 " of %" PRId64 " are wrong; %s",
                           run->label.text, slot, wick_text_shape(expected->shape).text, wrong,
                           count, first.text);
}

static wick_text describe_state(const wick_step_state *state)
{
    return wick_text_format("batches %" PRId64 ", updates %" PRId64 ", steady %" PRId64
                            ", scales %g and %g, correct %" PRId64 " of %" PRId64
                            ", bad steps %" PRId64 " and %" PRId64,
                            state->batches, state->updates, state->steady_updates,
                            state->loss_scale, state->last_loss_scale,
                            (int64_t)state->metrics.sums[0], state->metrics.count,
                            state->bad_loss_step, state->bad_weight_step);
}

static int compare_state(const subject *test, const trial *run)
{
    wick_step_state state;
    memcpy(&state, run->after + run->state, sizeof state);
    const wick_text got = describe_state(&state);
    const wick_text want = describe_state(&test->state);
    const double loss = test->state.metrics.loss;
    if (strcmp(got.text, want.text) == 0 && fabs(state.metrics.loss - loss) <= 1e-5 * loss)
        return 0;
    return report(test, "%s: the state has %s, loss %.7g; expected %s, loss %.7g", run->label.text,
                  got.text, state.metrics.loss, want.text, loss);
}

static int judge(const subject *test, trial *run)
{
    if (run->status != WICK_OK)
        return report(test, "%s", run->label.text);
    int failures = compare_state(test, run);
    memcpy(run->after + run->state, run->before + run->state, sizeof test->state);
    WICK_FOR_OUTPUTS (output, run->node)
        failures += compare_output(test, run, WICK_SLOT_OF(output));
    WICK_FOR_OUTPUTS (output, run->node) {
        const int64_t offset = run->out[WICK_SLOT_OF(output)];
        memcpy(run->after + offset, run->before + offset,
               (size_t)wick_buffer_bytes(&output->buffer));
    }
    for (int64_t i = 0; i < run->bytes; i++)
        if (run->after[i] != run->before[i])
            return failures + report(test,
                                     "%s wrote to a guard or an input, at byte %" PRId64
                                     "; its first output is at %" PRId64
                                     ", its scratch at %" PRId64,
                                     run->label.text, i, run->out[0], run->scratch);
    return failures;
}

/* The ways to run a convolution. Returns their number, which is 0 after an error. */
static int list_algorithms(wick_device *device, const wick_conv_desc *conv, bool all, trial *runs)
{
    wick_algorithm_list listed = {.breadth = all ? WICK_LIST_ALL : WICK_LIST_LIKELY};
    wick_algorithm *candidates = listed.algorithms;
    if (device->conv_list(device, conv, &listed) != WICK_OK)
        return 0;
    if (wick_conv_is_fused(conv)) {
        const wick_conv_desc pass = wick_unfused_pass(conv);
        wick_algorithm_list plain = {.breadth = WICK_LIST_LIKELY};
        assert_ok(device->conv_list(device, &pass, &plain));
        for (int i = 0; i < plain.count && i < 2; i++)
            wick_algorithm_add(&listed, wick_unfused_around(conv, plain.algorithms[i]).name);
    }
    int count = 0;
    for (int i = 0; i < listed.count && (all || count == 0); i++) {
        /* A library may list what it then cannot build. The tuner passes over those too. */
        if (wick_algorithm_prepare(device, conv, &candidates[i]) != WICK_OK)
            continue;
        runs[count].algorithm = candidates[i];
        runs[count].overwritten = conv->epilogue.accumulate ? WICK_CONV_ADDEND : NOWHERE;
        runs[count++].label = wick_text_format(" with %s", candidates[i].name);
    }
    return count;
}

static int list_placements(const wick_node *node, trial *runs)
{
    int count = 0;
    runs[count++].overwritten = NOWHERE;
    for (int slot = 0; slot < node->input_slots; slot++)
        if (heir(node, slot) != NOWHERE) {
            runs[count].overwritten = slot;
            runs[count++].label = wick_text_format(" over input %d", slot);
        }
    return count;
}

static int check_node(wick_device *device, subject *test, const wick_node *node,
                      bool all_algorithms)
{
    trial *runs = calloc(WICK_MAX_ALGORITHMS, sizeof *runs);
    assert_non_null(runs);
    wick_conv_desc conv;
    int failures = 0;
    int count = 0;
    if (!wick_conv_describe(node, &conv))
        count = all_algorithms ? 0 : list_placements(node, runs);
    else if ((count = list_algorithms(device, &conv, all_algorithms, runs)) == 0)
        failures += report(test, "%s has no algorithm: %s", node->op->name, wick_last_error());
    for (int i = 0; i < count; i++) {
        runs[i].node = node;
        runs[i].label =
            wick_text_format("%s of %s%s", node->op->name, node->layer, runs[i].label.text);
        run_on_device(device, test, &runs[i]);
    }
    subject_run_node(test, node);
    for (int i = 0; i < count; i++) {
        failures += judge(test, &runs[i]);
        free(runs[i].before);
    }
    free(runs);
    return failures;
}

static bool has_fused_pass(const wick_graph *graph)
{
    wick_conv_desc conv;
    for (int i = 0; i < graph->node_count; i++)
        if (wick_conv_describe(graph->nodes[i], &conv) && wick_conv_is_fused(&conv))
            return true;
    return false;
}

static int check_nodes(wick_device *device, int number, unsigned stages, bool all_algorithms)
{
    subject test = subject_build(&op_cases[number], number, device->precision);
    test.graph->costs = always_pays(device);
    assert_ok(wick_graph_rewrite(test.graph, stages));
    if (all_algorithms && stages & WICK_STAGE_FUSE_ALWAYS && !has_fused_pass(test.graph)) {
        subject_free(&test);
        return 0;
    }
    subject_fill(&test, true);
    int failures = 0;
    for (int step = 0; step < (all_algorithms ? 1 : test.steps) && !failures; step++)
        for (int i = 0; i < test.graph->node_count; i++)
            failures += check_node(device, &test, test.graph->nodes[i], all_algorithms);
    subject_free(&test);
    return failures;
}

int check_kernels(wick_device *device, int number, unsigned stages)
{
    /* Some ops around a concatenation come only from the rules that follow planning. */
    const bool has_late_ops = stages && strstr(op_cases[number].layers, "concat");
    return check_nodes(device, number, stages, false) +
           (has_late_ops ? check_nodes(device, number, stages | WICK_STAGE_FUSE_ALWAYS, false) : 0);
}

int check_algorithms(wick_device *device, int number)
{
    return check_nodes(device, number, WICK_STAGE_FUSE, true) +
           check_nodes(device, number, WICK_STAGE_FUSE | WICK_STAGE_FUSE_ALWAYS, true);
}
