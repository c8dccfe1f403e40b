/* Fusion into convolution passes: each rule fires on its pattern and changes no result, and a step
 * takes a fused pass only where it is right, is faster and fits. */
#include "layers/ops.h"
#include "support/convolution.h"
#include "support/mock_device.h"
#include "support/network.h"

#include <stdio.h>
#include <stdlib.h>

#define CONV "conv out=8 kernel=3 pad=1\n"
#define NORM "c: " CONV "n: batchnorm\n"
#define BLOCK NORM "relu\n" CONV "batchnorm\n relu\n" CONV

enum { UNTUNED = WICK_ALL_STAGES & ~WICK_STAGE_TUNE };

typedef struct {
    int statistics, normalising, summing, masking;
} fusions;

static fusions count_fusions(const wick_graph *graph)
{
    fusions found = {0};
    for (int i = 0; i < graph->node_count; i++) {
        wick_conv_desc conv;
        if (!wick_conv_describe(graph->nodes[i], &conv))
            continue;
        found.statistics += conv.epilogue.statistics;
        found.normalising += conv.prologue.norm;
        found.summing += conv.epilogue.norm_sums;
        found.masking += conv.epilogue.mask;
    }
    return found;
}

static void expect_fusions(fusions found, fusions expected)
{
    assert_int_equal(found.statistics, expected.statistics);
    assert_int_equal(found.normalising, expected.normalising);
    assert_int_equal(found.summing, expected.summing);
    assert_int_equal(found.masking, expected.masking);
}

/* Those layers or, if there are none, the seed's random ones. */
static network build(const wick_runtime *runtime, const char *layers, int seed)
{
    wick_graph *graph = wick_graph_create(runtime, WICK_TRAINING);
    const network net = layers ? network_from_text(graph, layers, wick_shape_images(4, 3, 12, 10))
                               : network_random(graph, (uint64_t)seed);
    network_add_training(&net, &momentum_sgd);
    return net;
}

/* Closes the runtime. */
static outcome train(wick_runtime *runtime, const char *layers, int seed, fusions *found)
{
    network net = build(runtime, layers, seed);
    network_compile(runtime, &net);
    *found = count_fusions(net.graph);
    const outcome result = network_train(&net, 3, wick_run);
    wick_program_free(net.program);
    wick_runtime_close(runtime);
    return result;
}

static fusions expect_same_results(wick_runtime *runtime, const char *layers, int seed)
{
    fusions found;
    fusions none;
    const outcome actual = train(runtime, layers, seed, &found);
    const outcome expected = train(open_runtime(test_options(), UNTUNED), layers, seed, &none);
    expect_fusions(none, (fusions){0});
    const double error = outcome_error(actual, expected);
    if (error > 1e-5)
        fail_msg("%s, seed %d: off by %g", layers ? layers : "random layers", seed, error);
    free(expected.values);
    return found;
}

static void each_rule_fires_on_its_pattern_alone(void **state)
{
    static const struct {
        const char *layers;
        fusions expected;
    } examples[] = {
        {NORM "tanh\n avgpool kernel=2", {1, 0, 0, 0}},
        {NORM CONV, {1, 2, 1, 0}},
        {BLOCK, {2, 4, 2, 0}},
        {NORM "leaky_relu slope=0.3\n" CONV, {1, 2, 1, 0}},
        {NORM "silu\n conv out=8 kernel=3 stride=2 groups=8", {1, 2, 1, 0}},
        {NORM "r: relu\n d: " CONV "add in=r,d", {1, 0, 1, 0}},
        {NORM "add in=n,c\n relu\n" CONV, {1, 0, 1, 1}},
        {NORM "add in=n,c\n" CONV, {1, 0, 1, 0}},
        {NORM "add in=n,c\n silu\n" CONV, {1, 0, 0, 0}},
        {NORM "m: batchnorm in=c\n concat in=n,m", {1, 0, 0, 0}},
        {CONV "avgpool kernel=2\n batchnorm\n relu\n maxpool kernel=2\n" CONV, {0, 0, 1, 0}},
    };
    for (int i = 0; i < WICK_LENGTH(examples); i++) {
        wick_runtime *runtime = open_runtime(test_options(), UNTUNED | WICK_STAGE_FUSE_ALWAYS);
        expect_fusions(expect_same_results(runtime, examples[i].layers, 0), examples[i].expected);
    }
}

static void activations_and_pooling_join_their_passes(void **state)
{
    static const char *const ops[] = {"relu_backward", "activation_backward", "maxpool",
                                      "maxpool_backward", "bias_gradient"};
    static const struct {
        const char *layers;
        int left[WICK_LENGTH(ops)]; /* the classifier has a bias's gradient */
        int unpooling;
    } examples[] = {
        {CONV "relu\n" CONV "relu\n maxpool kernel=2", {0, 0, 0, 0, 1}, 2},
        {CONV "leaky_relu slope=0.3\n" CONV "gelu\n" CONV, {0, 0, 0, 0, 2}, 0},
        {"conv out=5 kernel=2 bias=false\n maxpool kernel=3 stride=2 pad=1", {0, 0, 0, 0, 1}, 1},
        {CONV "r: relu\n d: " CONV "add in=r,d", {0, 0, 0, 0, 2}, 0},
        {CONV "relu\n avgpool kernel=2", {1, 0, 0, 0, 1}, 0},
        {CONV "relu\n maxpool kernel=3 stride=2 ceil=true", {0, 0, 1, 1, 1}, 0},
        {"c: " CONV "p: maxpool kernel=3 stride=1 pad=1\n add in=c,p", {0, 0, 1, 0, 2}, 0},
        {CONV "maxpool kernel=2\n batchnorm\n relu", {0, 0, 0, 0, 1}, 1},
        {CONV "r: relu\n d: " CONV "add in=r,d\n maxpool kernel=2", {0, 0, 1, 1, 1}, 1},
    };
    for (int i = 0; i < WICK_LENGTH(examples); i++) {
        wick_runtime *runtime = open_runtime(test_options(), UNTUNED | WICK_STAGE_FUSE_ALWAYS);
        const network net = build(runtime, examples[i].layers, 0);
        assert_ok(wick_graph_rewrite(net.graph, runtime->stages));
        for (int op = 0; op < WICK_LENGTH(ops); op++)
            if (count_nodes(net.graph, ops[op]) != examples[i].left[op])
                fail_msg("%s: %d of %s", examples[i].layers, count_nodes(net.graph, ops[op]),
                         ops[op]);
        int unpooling = 0;
        wick_conv_desc conv;
        for (int n = 0; n < net.graph->node_count; n++)
            unpooling += wick_conv_describe(net.graph->nodes[n], &conv) && conv.prologue.unpool;
        assert_int_equal(unpooling, examples[i].unpooling);
        wick_graph_free(net.graph);
        expect_same_results(runtime, examples[i].layers, 0);
    }
}

static void a_first_filter_gradient_takes_batch_norms(void **state)
{
#define FIRST "c: conv out=8 kernel=3 pad=1 bias=false\n n: batchnorm\n"
    static const struct {
        const char *layers;
        int left;
    } examples[] = {
        {FIRST, 0},
        {FIRST "relu\n" CONV, 0},
        {FIRST "relu\n maxpool kernel=3 stride=2 pad=1\n" CONV, 0},
        {FIRST "maxpool kernel=2", 0},
        {FIRST "relu\n maxpool kernel=3 stride=2 ceil=true", 1},
        {FIRST "relu\n avgpool kernel=2", 1},
        {FIRST "add in=n,c", 1},
        {FIRST "m: conv in=c out=8 kernel=1\n concat in=n,m", 1},
        {CONV FIRST, 1},
        {NORM, 1},
    };
    for (int i = 0; i < WICK_LENGTH(examples); i++) {
        wick_runtime *runtime = open_runtime(test_options(), UNTUNED | WICK_STAGE_FUSE_ALWAYS);
        const network net = build(runtime, examples[i].layers, 0);
        assert_ok(wick_graph_rewrite(net.graph, runtime->stages));
        const int left = count_nodes(net.graph, "batchnorm_backward") +
                         count_nodes(net.graph, "batchnorm_pool_backward");
        if (left != examples[i].left)
            fail_msg("%s: %d are left", examples[i].layers, left);
        wick_graph_free(net.graph);
        expect_same_results(runtime, examples[i].layers, 0);
    }
}

/* GELU's gradient reads its input, and the others' read their results. */
static void an_activation_joins_its_pass_if_nothing_reads_its_input(void **state)
{
    const char *layers = CONV "tanh\n" CONV "gelu\n" CONV "sigmoid\n maxpool kernel=2";
    wick_runtime *runtime = open_runtime(test_options(), UNTUNED | WICK_STAGE_FUSE_ALWAYS);
    const network net = build(runtime, layers, 0);
    assert_ok(wick_graph_rewrite(net.graph, runtime->stages));
    assert_int_equal(count_nodes(net.graph, "activation"), 1);
    wick_graph_free(net.graph);
    expect_same_results(runtime, layers, 0);
}

static wick_runtime *open_mocked(float fused_ms, mock_fault fault, bool deterministic)
{
    static mock_algorithm algorithms[] = {{"plain", 2}, {"fused", .fuses = true}, {NULL}};
    algorithms[1].ms = fused_ms;
    algorithms[1].fault = fault;
    wick_options options = test_options();
    options.deterministic = deterministic;
    wick_runtime *runtime = open_runtime(options, WICK_ALL_STAGES);
    mock_algorithms(runtime, algorithms);
    /* Each case has its own entries in the tuning cache. */
    (void)snprintf(runtime->device->libraries, sizeof runtime->device->libraries, "mock %g %d",
                   (double)fused_ms, (int)fault);
    return runtime;
}

static void only_a_faster_and_right_algorithm_is_taken(void **state)
{
    const fusions faster = expect_same_results(open_mocked(1, SOUND, false), BLOCK, 0);
    expect_fusions(faster, (fusions){2, 4, 2, 0});
    expect_fusions(expect_same_results(open_mocked(3, SOUND, false), BLOCK, 0), (fusions){0});
    expect_fusions(expect_same_results(open_mocked(1, WRONG, false), BLOCK, 0), (fusions){0});
    const fusions besides = expect_same_results(open_mocked(1, WRONG_BESIDES, false), BLOCK, 0);
    expect_fusions(besides, (fusions){0, 4, 0, 0});
}

static void a_deterministic_step_does_not_go_by_time(void **state)
{
    expect_fusions(expect_same_results(open_mocked(3, SOUND, true), BLOCK, 0),
                   (fusions){2, 4, 2, 0});
    expect_fusions(expect_same_results(open_mocked(1, NOT_DETERMINISTIC, true), BLOCK, 0),
                   (fusions){0});
}

/* A step that fits by its sizes compiles, whether its fused graph is then kept or dropped. */
static void random_graphs_keep_their_results_and_still_fit(void **state)
{
    fusions all = {0};
    for (int seed = 0; seed < 30; seed++) {
        wick_runtime *runtime = open_mocked(1, SOUND, seed % 2);
        mock_side_stream(runtime, true);
        runtime->stages &= ~(unsigned)WICK_STAGE_SLICE;
        const wick_fit plain = network_fit(runtime, build(runtime, NULL, seed));
        if (seed % 3 == 0)
            runtime->options.memory_limit = plain.needed_bytes - plain.arena_bytes / 4;
        while (!network_fit(runtime, build(runtime, NULL, seed)).fits)
            runtime->options.memory_limit += plain.arena_bytes / 20;
        const fusions found = expect_same_results(runtime, NULL, seed);
        all.statistics += found.statistics;
        all.normalising += found.normalising;
        all.summing += found.summing;
    }
    assert_true(all.statistics > 10 && all.normalising > 4 && all.summing > 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TUNING_TEST(each_rule_fires_on_its_pattern_alone),
        TUNING_TEST(activations_and_pooling_join_their_passes),
        TUNING_TEST(a_first_filter_gradient_takes_batch_norms),
        TUNING_TEST(an_activation_joins_its_pass_if_nothing_reads_its_input),
        TUNING_TEST(only_a_faster_and_right_algorithm_is_taken),
        TUNING_TEST(a_deterministic_step_does_not_go_by_time),
        TUNING_TEST(random_graphs_keep_their_results_and_still_fit),
    };
    return exit_code(RUN_ON("cpu", tests));
}
