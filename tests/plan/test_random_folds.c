/* Random networks that are rich in what folding and concatenation in place look for, with frozen,
 * shared and kept parts to spoil their patterns. Each must match its unfused run. */
#include "support/mock_device.h"
#include "support/network.h"

#include <stdlib.h>

typedef struct {
    wick_graph *graph;
    uint64_t stream, draws;
    int frozen_in_eight;
    wick_tensor *made[256];
    int count;
} grower;

static int draw(grower *g, int choices)
{
    return (int)(wick_random_bits(g->stream, g->draws++) % (uint64_t)choices);
}

static wick_tensor *note(grower *g, wick_tensor *x)
{
    assert_ok(wick_graph_status(g->graph));
    assert_true(g->count < WICK_LENGTH(g->made));
    if (draw(g, 60) == 0)
        wick_keep(x);
    return g->made[g->count++] = x;
}

/* Now and then it shares its weights with an earlier layer of its kind. Vectors get random values,
 * since a scale of 1 or a mean of 0 would hide a wrong formula. */
static wick_tensor *weighted(grower *g, const char *text, bool frozen, wick_tensor *x)
{
    wick_graph *graph = g->graph;
    const wick_mode mode = graph->mode;
    const int first = graph->tensor_count;
    const wick_text name =
        wick_text_format("w%" PRIu64 "-%d-%d", wick_hash(text), (int)x->buffer.shape.c, frozen);
    graph->mode = frozen ? WICK_INFERENCE : mode;
    wick_tensor *y = wick_layer(graph, draw(g, 5) ? NULL : name.text, text, x);
    graph->mode = mode;
    for (int i = first; i < graph->tensor_count; i++) {
        wick_tensor *tensor = graph->tensors[i];
        tensor->needs_gradient &= !frozen;
        if (tensor->buffer.shape.rank == 1)
            tensor->initial = (wick_fill){tensor->initial.mean, .scale = 0.5F, .uniform = true};
    }
    return note(g, y);
}

static wick_tensor *activated(grower *g, wick_tensor *x)
{
    static const char *const kinds[] = {"relu",      "relu", "relu",        "relu6",
                                        "hardswish", "silu", "gelu",        "tanh",
                                        "sigmoid",   "relu", "hardsigmoid", "leaky_relu slope=0.1"};
    return draw(g, 5) ? note(g, wick_layer(g->graph, NULL, kinds[draw(g, WICK_LENGTH(kinds))], x))
                      : x;
}

static wick_tensor *normed(grower *g, int64_t out, const char *form, wick_tensor *x)
{
    const bool frozen = draw(g, 8) < g->frozen_in_eight;
    const wick_text conv =
        wick_text_format("conv out=%d %s bias=%s", (int)out, form, draw(g, 6) ? "false" : "true");
    x = weighted(g, conv.text, draw(g, 8) ? frozen : !frozen, x);
    return weighted(g, "batchnorm eps=0.01", frozen, x);
}

/* An earlier tensor with x's height and, unless that is 0, so many channels; or else x. */
static wick_tensor *partner(grower *g, wick_tensor *x, int64_t channels)
{
    for (int tries = 0; tries < 8; tries++) {
        wick_tensor *other = g->made[draw(g, g->count)];
        const wick_shape shape = other->buffer.shape;
        if (shape.h == x->buffer.shape.h && (channels ? shape.c == channels : shape.c <= 16))
            return other;
    }
    return x;
}

static wick_tensor *sum(grower *g, wick_tensor *a, wick_tensor *b)
{
    const int first = draw(g, 2);
    return note(g, wick_join(g->graph, NULL, "add", WICK_TENSORS(first ? a : b, first ? b : a)));
}

static wick_tensor *branches(grower *g, wick_tensor *x, int depth)
{
    wick_tensor *parts[3];
    const int count = 2 + draw(g, 2);
    const bool alike = draw(g, 2);
    for (int i = 0; i < count; i++) {
        const int kind = alike ? 0 : draw(g, 6);
        if (kind == 1)
            parts[i] = i ? parts[i - 1] : partner(g, x, 0);
        else if (kind == 2 && depth == 0)
            parts[i] = branches(g, x, 1);
        else
            parts[i] = normed(g, draw(g, 8) ? 8 : 4, "kernel=3 pad=1", x);
        if (kind == 3)
            parts[i] = sum(g, parts[i], partner(g, parts[i], parts[i]->buffer.shape.c));
        parts[i] = alike ? wick_layer(g->graph, NULL, "relu", parts[i]) : activated(g, parts[i]);
    }
    return note(g, wick_join(g->graph, NULL, "concat", parts, count));
}

static wick_tensor *block(grower *g, wick_tensor *x)
{
    const int64_t channels = x->buffer.shape.c;
    const int64_t wide = 16 + 8 * draw(g, 2);
    const char *point = x->buffer.shape.h > 3 && draw(g, 3) == 0 ? "kernel=1 stride=2" : "kernel=1";
    wick_tensor *y = NULL;
    switch (draw(g, 9)) {
    case 0: /* a projecting bottleneck */
        y = normed(g, wide, "kernel=1", activated(g, normed(g, 8, point, x)));
        return activated(g, sum(g, y, normed(g, wide, point, x)));
    case 1:
    case 2:
        y = normed(g, channels, "kernel=1", activated(g, normed(g, 8, "kernel=1", x)));
        return activated(g, sum(g, y, draw(g, 3) ? x : partner(g, y, channels)));
    case 3: /* an inverted residual */
        y = activated(g, normed(g, 24, "kernel=1", x));
        y = activated(g, normed(g, 24, "kernel=3 pad=1 groups=24", y));
        return sum(g, x, normed(g, channels, "kernel=1", y));
    case 4: /* a dense layer */
        y = normed(g, 8, "kernel=1", activated(g, weighted(g, "batchnorm eps=0.01", false, x)));
        y = note(g, wick_join(g->graph, NULL, "concat", WICK_TENSORS(x, y)));
        return draw(g, 2) ? y : activated(g, weighted(g, "batchnorm eps=0.01", !draw(g, 4), y));
    case 5:
        return branches(g, x, 0);
    case 6:
        y = activated(g, normed(g, wide, point, x));
        return draw(g, 2) ? y : wick_layer(g->graph, NULL, "maxpool kernel=3 stride=1 pad=1", y);
    case 7: /* a stage of a U-Net */
        x = activated(g, normed(g, 8, "kernel=1", x));
        y = note(g, wick_layer(g->graph, NULL, "maxpool kernel=3 stride=1 pad=1", x));
        y = weighted(g, "conv_transpose out=8 kernel=3 pad=1", !draw(g, 4), y);
        return note(g, wick_join(g->graph, NULL, "concat", WICK_TENSORS(x, y)));
    default:
        y = normed(g, 8, "kernel=1", partner(g, x, 0));
        return activated(g, sum(g, y, partner(g, y, 8)));
    }
}

/* These have a batch that can be sliced, and little memory. */
static bool is_squeezed(int seed)
{
    return seed % 7 < 2;
}

static network grow(const wick_runtime *runtime, int seed)
{
    wick_graph *graph = wick_graph_create(runtime, seed % 5 ? WICK_TRAINING : WICK_INFERENCE);
    graph->costs = always_pays(runtime->device);
    graph->costs.pointwise_depth *= seed % 3 > 0;
    grower g = {.graph = graph, .stream = wick_random_stream((uint64_t)seed, 0)};
    g.frozen_in_eight = draw(&g, 2) * 4;
    const int batch = (is_squeezed(seed) ? 33 : 3) + draw(&g, 3);
    network net = {graph, NULL, wick_images(graph, batch, 8, 5, 4), wick_labels(graph, batch)};
    net.images->needs_gradient = false;
    wick_tensor *x = g.made[g.count++] = net.images;
    for (int left = 2 + draw(&g, 3); left > 0; left--)
        x = block(&g, x);
    x = wick_layer(graph, NULL, "flatten", x);
    net.logits = wick_keep(wick_layer(graph, NULL, "linear out=5", x));
    net.loss = wick_cross_entropy(graph, net.logits, net.labels, 0);
    if (graph->mode == WICK_TRAINING)
        network_add_training(&net, &momentum_sgd);
    return net;
}

static const char *const sought[] = {"fold_filter",
                                     "fold_mixing",
                                     "avgpool_backward",
                                     "pointwise",
                                     "pointwise_activation_backward",
                                     "pointwise_data_gradient",
                                     "affine_concat",
                                     "concat_batchnorm",
                                     "batchnorm_join_channels",
                                     "maxpool_backward_add"};

static int found[WICK_LENGTH(sought)], sliced;

static void squeeze(wick_runtime *runtime, int seed)
{
    const wick_fit plain = network_fit(runtime, grow(runtime, seed));
    runtime->options.memory_limit = plain.needed_bytes - plain.arena_bytes / 2;
    while (!network_fit(runtime, grow(runtime, seed)).fits)
        runtime->options.memory_limit += plain.arena_bytes / 10;
}

/* After one step, each weight's velocity is its gradient. */
static outcome run(int seed, unsigned stages)
{
    static const mock_algorithm algorithms[] = {{"plain", 1}, {"fused", .fuses = true}, {NULL}};
    wick_runtime *runtime = open_runtime(test_options(), stages);
    mock_algorithms(runtime, algorithms);
    mock_side_stream(runtime, true);
    if (stages && is_squeezed(seed))
        squeeze(runtime, seed);
    network net = grow(runtime, seed);
    network_compile(runtime, &net);
    for (int i = 0; i < WICK_LENGTH(sought); i++)
        found[i] += count_nodes(net.graph, sought[i]) > 0;
    sliced += net.program->plan.sliced;
    /* One input in several thousand makes the runs differ by a tie, as at a ReLU or a pool: the
     * unfused run then flips too if its input changes in the last bits. A real fault shows with
     * other inputs as well. */
    network_feed(&net, 1);
    assert_ok(wick_run(net.program));
    outcome result = {0};
    outcome_add_variables(&result, runtime);
    for (int i = 0; i < net.graph->tensor_count; i++)
        if (net.graph->tensors[i]->kept)
            outcome_add_tensor(&result, &net, net.graph->tensors[i]);
    wick_program_free(net.program);
    wick_runtime_close(runtime);
    return result;
}

static void every_value_matches_the_unfused_run(void **state)
{
    for (int seed = 0; seed < 200; seed++) {
        const unsigned stages =
            (WICK_ALL_STAGES & ~WICK_STAGE_TUNE) | (seed % 2 ? WICK_STAGE_FUSE_ALWAYS : 0);
        const outcome expected = run(seed, 0);
        const outcome actual = run(seed, stages);
        assert_int_equal(actual.count, expected.count);
        for (int64_t i = 0; i < actual.count; i++)
            if (!(fabsf(actual.values[i] - expected.values[i]) <
                  1e-4F * (1 + fabsf(expected.values[i]))))
                fail_msg("seed %d, value %d: %g, not %g\n", seed, (int)i, (double)actual.values[i],
                         (double)expected.values[i]);
        free(actual.values);
        free(expected.values);
    }
    for (int i = 0; i < WICK_LENGTH(sought); i++)
        assert_true(found[i] > 0);
    assert_true(sliced > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_value_matches_the_unfused_run)};
    return exit_code(RUN_ON("cpu", tests));
}
