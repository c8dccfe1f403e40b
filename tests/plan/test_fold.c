/* The folded batch norm gives the results of the usual order, as accurately. test_fusion.c has the
 * patterns that its rules match and miss, and test_sizes.c where they pay. */
#include "ops/update.h"
#include "plan/rewrite.h"
#include "support/network.h"

#include <stdlib.h>
#include <string.h>

#define NORMED(out) "conv out=" #out " kernel=1 bias=false\n batchnorm\n"
#define STEM "s: conv out=32 kernel=1\n"
#define BOTTLENECK(name, from)                                                                     \
    NORMED(8)                                                                                      \
    "relu\n conv out=32 kernel=1 bias=false\n " name "n: batchnorm\n add in=" name "n," from       \
    "\n " name ": relu\n"
#define INVERTED(activation) NORMED(96) activation "\n conv out=8 kernel=1\n"
#define PROJECTING                                                                                 \
    "conv out=8 kernel=3 stride=2 pad=1\n conv out=72 kernel=1 bias=false\n main: batchnorm\n"     \
    "conv in=s out=72 kernel=1 stride=2 bias=false\n side: batchnorm\n add in=main,side\n relu\n"
#define PROJECTION(from, stride, out, name)                                                        \
    "conv out=16 kernel=1 bias=false\n conv out=16 kernel=3 pad=1 bias=false stride=" #stride "\n" \
    "conv out=" #out " kernel=1 bias=false\n " name "m: batchnorm\n"                               \
    "conv in=" from " out=" #out " kernel=1 bias=false stride=" #stride "\n" name                  \
    "s: batchnorm\n add in=" name "m," name "s\n " name ": relu\n"

typedef struct {
    const char *layers;
    int folds;
    float mean; /* of the images, whose standard deviation is 1 */
} example;

static const example examples[] = {
    {STEM BOTTLENECK("a", "s") BOTTLENECK("b", "a") PROJECTING, 4},
    {"s: conv out=8 kernel=1\n" NORMED(48) "relu6\n p: conv out=8 kernel=1\n add in=p,s\n" NORMED(
         136) "hardswish\n conv out=24 kernel=1\n" NORMED(144) "silu",
     3},
    {"conv out=8 kernel=2\n t: relu\n" PROJECTION("t", 1, 64, "a") PROJECTION("a", 2, 128, "b"), 4},
    {NORMED(64) "tanh", 1, .mean = 100},
};

enum { MOST_RESULTS = 64 };
static bool is_running_mean[MOST_RESULTS];

/* Multiples of 1/2 up to 128 are exact in every precision. */
static void feed(const network *net, float mean)
{
    network_feed(net, 1);
    float *images = random_floats(wick_tensor_count(net->images), 1);
    for (int64_t i = 0; i < wick_tensor_count(net->images); i++)
        images[i] = mean + rintf(2 * images[i]) / 2;
    assert_ok(wick_write(net->program, net->images, images));
    free(images);
}

/* Gives the logits, each filter's and scale's gradient, and each running statistic. */
static int run(wick_runtime *runtime, const example *e, wick_costs costs, outcome *results)
{
    wick_variables_free(runtime);
    network net = network_from_text(wick_graph_create(runtime, WICK_TRAINING), e->layers,
                                    wick_shape_images(7, 8, 11, 9));
    wick_graph *graph = net.graph;
    graph->costs = costs;
    wick_backward(graph, net.loss);
    wick_keep(net.logits);
    for (int i = 0; i < graph->tensor_count; i++)
        if (graph->tensors[i]->role == WICK_WEIGHT && !strstr(graph->tensors[i]->name, "bias"))
            wick_keep(graph->tensors[i]->gradient);
    network_compile(runtime, &net);
    assert_int_equal(count_nodes(graph, "fold_statistics"),
                     costs.flops_per_byte > 0 ? e->folds : 0);
    feed(&net, e->mean);
    assert_ok(wick_run(net.program));
    int count = 0;
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *tensor = graph->tensors[i];
        if (!tensor->kept && tensor->role != WICK_BUFFER)
            continue;
        assert_true(count < MOST_RESULTS);
        is_running_mean[count] =
            tensor->role == WICK_BUFFER && strstr(tensor->name, "running_mean");
        outcome *result = &results[count++];
        *result = (outcome){malloc((size_t)wick_tensor_count(tensor) * sizeof(float)),
                            wick_tensor_count(tensor)};
        assert_ok(tensor->kept
                      ? wick_read(net.program, tensor, result->values)
                      : wick_device_read(runtime->device, &tensor->buffer, result->values));
    }
    wick_program_free(net.program);
    return count;
}

/* A large mean would cost the reference digits too. Batch norm takes it away, so all results but
 * the running mean are those of images without it. */
static int run_reference(wick_runtime *exact, const example *e, outcome *results)
{
    outcome shifted[MOST_RESULTS] = {0};
    run(exact, e, (wick_costs){0}, shifted);
    const int count = run(exact, &(example){e->layers, e->folds}, (wick_costs){0}, results);
    for (int i = 0; i < count; i++) {
        free((is_running_mean[i] ? results : shifted)[i].values);
        if (is_running_mean[i])
            results[i] = shifted[i];
    }
    return count;
}

static void check_example(wick_runtime *exact, wick_runtime *runtime, const example *e)
{
    static const double floors[] = {
        [WICK_FP32] = 1e-5, [WICK_TF32] = 4e-3, [WICK_FP16] = 4e-3, [WICK_BF16] = 2e-2};
    const wick_precision precision = runtime->options.precision;
    outcome expected[MOST_RESULTS] = {0};
    outcome usual[MOST_RESULTS] = {0};
    outcome folded[2][MOST_RESULTS] = {0};
    const int count = run_reference(exact, e, expected);
    run(runtime, e, (wick_costs){0}, usual);
    wick_costs costs = always_pays(runtime->device);
    run(runtime, e, costs, folded[1]);
    costs.pointwise_depth = 0;
    run(runtime, e, costs, folded[0]);
    for (int i = 0; i < count; i++) {
        const double usual_error = outcome_error(usual[i], expected[i]);
        for (int pointwise = 0; pointwise < 2; pointwise++) {
            const double error = outcome_error(folded[pointwise][i], expected[i]);
            if (!(error <= 4 * usual_error + floors[precision]))
                fail_msg("%s, example %d, result %d: error %.3g, and %.3g in the usual order",
                         wick_precision_name(precision), (int)(e - examples), i, error,
                         usual_error);
        }
        free(expected[i].values);
    }
}

static void folding_is_as_accurate_as_the_usual_order(void **state)
{
    static const wick_precision precisions[] = {WICK_FP32, WICK_TF32, WICK_BF16, WICK_FP16};
    wick_options options = test_options();
    wick_device *reference = NULL;
    assert_ok(wick_cpu_open_reference(&reference));
    wick_runtime *exact = NULL;
    assert_ok(wick_runtime_adopt(reference, &options, &exact));
    exact->stages = 0;
    for (int i = 0; i < (on_gpu() ? WICK_LENGTH(precisions) : 1); i++) {
        options = test_options();
        options.precision = precisions[i];
        wick_runtime *runtime = NULL;
        if (wick_runtime_open(&options, &runtime) != WICK_OK) {
            record_skips(1, wick_last_error());
            continue;
        }
        runtime->stages &= ~(unsigned)WICK_STAGE_TUNE;
        for (const example *e = examples; e < examples + WICK_LENGTH(examples); e++)
            check_example(exact, runtime, e);
        wick_runtime_close(runtime);
    }
    wick_runtime_close(exact);
}

static network inverted_blocks(const wick_runtime *runtime)
{
    const network net =
        network_from_text(wick_graph_create(runtime, WICK_TRAINING),
                          INVERTED("relu6") INVERTED("silu"), wick_shape_images(64, 8, 8, 8));
    net.graph->costs = always_pays(runtime->device);
    network_add_training(
        &net, &(wick_optimizer){.learning_rate = 0.001F, .momentum = 0.9F, .accumulate = 2});
    return net;
}

static void recomputation_and_slices_change_no_result(void **state)
{
    /* A side stream would raise the peak that the limits are fractions of. */
    const unsigned stages = WICK_ALL_STAGES & ~(WICK_STAGE_TUNE | WICK_STAGE_OVERLAP);
    wick_runtime *runtime = open_runtime(test_options(), stages);
    network net = inverted_blocks(runtime);
    network_compile(runtime, &net);
    const int64_t whole_arena = net.program->plan.peak_bytes;
    const int64_t variables = runtime->allocated_bytes - runtime->arena_bytes;
    const outcome expected = network_train(&net, 4, wick_run);
    wick_program_free(net.program);
    wick_runtime_close(runtime);

    bool sliced = false;
    for (int percent = 90; !sliced && percent > 0; percent -= 8) {
        wick_options options = test_options();
        options.memory_limit = variables + whole_arena * percent / 100;
        runtime = open_runtime(options, stages);
        net = inverted_blocks(runtime);
        network_compile(runtime, &net);
        assert_true(wick_plan_cost(&net.program->plan, true) > 0);
        sliced |= net.program->plan.sliced;
        assert_true(outcome_error(network_train(&net, 4, wick_run), expected) < 1e-5);
        wick_program_free(net.program);
        wick_runtime_close(runtime);
    }
    assert_true(sliced);
    free(expected.values);
}

/* Ranks with shards of different sizes may fold differently, and must still sum the same buckets in
 * the same order. Folding makes the last bucket here, which holds a's gradient, ready first. */
static void buckets_of_gradients_keep_their_order(void **state)
{
    wick_graph *graph = wick_graph_new(WICK_FP32, WICK_TRAINING);
    graph->costs = (wick_costs){1e9, 1e9};
    graph->share = (wick_shard){.whole = 9};
    wick_tensor *x = wick_images(graph, 5, 8, 4, 4);
    x->needs_gradient = false;
    wick_tensor *a = wick_layer(graph, "a", "conv out=16 kernel=1 bias=false", x);
    wick_tensor *b = wick_layer(graph, "b", "conv out=16 kernel=3 pad=1 bias=false", x);
    x = wick_join(graph, NULL, "add", WICK_TENSORS(b, wick_layer(graph, NULL, "batchnorm", a)));
    for (int i = 0; i < WICK_UPDATE_GROUP - 3; i++)
        x = wick_layer(graph, NULL, "scale", x);
    wick_backward(graph, wick_sum(x, WICK_ALL));
    wick_optimize(graph, &momentum_sgd);
    assert_ok(wick_graph_rewrite(graph, WICK_ALL_STAGES));
    assert_int_equal(count_nodes(graph, "fold_gradients"), 1);
    assert_int_equal(count_nodes(graph, "all_reduce"), 2);
    int first = 0;
    while (strcmp(graph->nodes[first]->op->name, "all_reduce") != 0)
        first++;
    assert_int_equal(graph->nodes[first]->output_slots, WICK_UPDATE_GROUP);
    wick_graph_free(graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(folding_is_as_accurate_as_the_usual_order),
        cmocka_unit_test(recomputation_and_slices_change_no_result),
        cmocka_unit_test(buckets_of_gradients_keep_their_order),
    };
    return RUN_ON_EACH_DEVICE(tests);
}
