/* Ops defined through the public API, against the built-in ones that they imitate. */
#include "support/network.h"

#include <stdlib.h>

static int forward_calls;

static int64_t count_of(const wick_array *array)
{
    return array->batch * array->channels * array->height * array->width;
}

/* y = tanh(a + b) */
static wick_status forward(void *context, const wick_array *x, const wick_array *y)
{
    forward_calls++;
    for (int64_t i = 0; i < count_of(y); i++)
        y->values[i] = tanhf(x[0].values[i] + x[1].values[i]);
    return context ? *(const wick_status *)context : WICK_OK;
}

static wick_status backward(void *context, const wick_array *x, const wick_array *y,
                            const wick_array *dy, const wick_array *dx)
{
    for (int64_t i = 0; i < count_of(y); i++)
        dx[0].values[i] = dx[1].values[i] = (1 - y->values[i] * y->values[i]) * dy->values[i];
    return WICK_OK;
}

/* With no `op`, from built-in layers. */
static network residual_network(wick_runtime *runtime, const wick_custom_op *op)
{
    wick_graph *graph = wick_graph_create(runtime, WICK_TRAINING);
    network net = {graph, NULL, wick_images(graph, 16, 4, 9, 7), wick_labels(graph, 16)};
    wick_tensor *x = net.images;
    for (int i = 0; i < 12; i++) {
        wick_tensor *both[] = {x, wick_layer(graph, NULL, "conv out=4 kernel=1", x)};
        x = op ? wick_custom(graph, NULL, op, both, 2)
               : wick_layer(graph, NULL, "tanh", wick_join(graph, NULL, "add", both, 2));
    }
    net.logits = wick_layer(graph, NULL, "linear out=5", wick_layer(graph, NULL, "flatten", x));
    net.loss = wick_cross_entropy(graph, net.logits, net.labels, 0);
    network_add_training(&net, &momentum_sgd);
    return net;
}

static outcome train(const wick_custom_op *op, bool short_of_memory)
{
    wick_runtime *runtime = open_runtime(test_options(), WICK_ALL_STAGES & ~WICK_STAGE_TUNE);
    network net = residual_network(runtime, op);
    wick_fit fit;
    assert_ok(wick_graph_fit(runtime, net.graph, &fit));
    if (short_of_memory)
        runtime->options.memory_limit = fit.needed_bytes - fit.arena_bytes * 11 / 20;
    network_compile(runtime, &net);
    forward_calls = 0;
    const outcome result = network_train(&net, 3, wick_run);
    wick_program_free(net.program);
    wick_runtime_close(runtime);
    return result;
}

static void it_trains_as_the_built_in_ops_do(void **state)
{
    const wick_custom_op op = {forward, backward};
    const outcome expected = train(NULL, false);
    assert_true(outcome_error(train(&op, false), expected) < 1e-5);
    assert_int_equal(forward_calls, 3 * 12);
    assert_true(outcome_error(train(&op, true), expected) < 1e-5);
    assert_true(forward_calls > 3 * 12);
    free(expected.values);
}

static void a_callback_fails_the_step(void **state)
{
    wick_runtime *runtime = open_runtime(test_options(), 0);
    network net = residual_network(
        runtime, &(wick_custom_op){forward, backward, &(wick_status){WICK_INTERRUPTED}});
    network_compile(runtime, &net);
    network_feed(&net, 1);
    assert_fails(wick_run(net.program), WICK_INTERRUPTED, "custom of custom1: its callback failed");
    wick_program_free(net.program);
    wick_runtime_close(runtime);
}

static void bad_ops_are_refused(void **state)
{
    const struct {
        wick_custom_op op;
        int count;
        const char *words;
    } cases[] = {{{NULL}, 1, "needs a forward callback"},
                 {{forward}, 9, "1 to 8 inputs"},
                 {{forward}, 2, "from its own graph"},
                 {{forward, .height = 3}, 1, "would be 2x0x3x0"},
                 {{forward, .channels = 3, .is_loss = true}, 1, "takes no shape"},
                 {{forward, .weights = -1}, 1, "mine.weight would be -1"}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        wick_graph *graph = wick_graph_new(WICK_FP32, WICK_TRAINING);
        wick_tensor *inputs[] = {wick_images(graph, 2, 1, 3, 3), NULL};
        assert_null(wick_custom(graph, "mine", &cases[i].op, inputs, cases[i].count));
        assert_fails(wick_graph_status(graph), WICK_BAD_INPUT, cases[i].words);
        wick_graph_free(graph);
    }
}

static void labels_give_a_row_for_each_sample(void **state)
{
    wick_graph *graph = wick_graph_new(WICK_FP32, WICK_TRAINING);
    wick_tensor *labels = wick_labels(graph, 4);
    const wick_tensor *one_hot =
        wick_custom(graph, NULL, &(wick_custom_op){forward, .channels = 3}, &labels, 1);
    assert_int_equal(wick_tensor_count(one_hot), 4 * 3);
    wick_graph_free(graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_trains_as_the_built_in_ops_do),
                                       cmocka_unit_test(a_callback_fails_the_step),
                                       cmocka_unit_test(bad_ops_are_refused),
                                       cmocka_unit_test(labels_give_a_row_for_each_sample)};
    return RUN_ON_EACH_DEVICE(tests);
}
