/* Where a chain must end, so that slices never become gradient accumulation. */
#include "layers/ops.h"
#include "plan/schedule.h"
#include "support/check.h"
#include "support/network.h"

#include <string.h>

/* Joins every turn of the step, and returns the most runs of that op which one chain has. */
static int most_in_one_chain(const char *layers, const char *op)
{
    wick_graph *graph = wick_graph_new(WICK_FP32, WICK_TRAINING);
    const network net = network_from_text(graph, layers, wick_shape_images(64, 4, 16, 16));
    wick_backward(graph, net.loss);
    assert_ok(wick_graph_status(graph));
    wick_outline outline;
    wick_op_schedule schedule = {0};
    assert_ok(wick_outline_create(graph, &outline));
    for (int i = 0; i < outline.node_count; i++)
        assert_ok(wick_schedule_append(&schedule, (wick_turn){.node = i, .joined = true}));
    int most = 0;
    for (int t = 0; t < schedule.count;) {
        wick_slice slice;
        int runs = 0;
        for (const int end = t + wick_schedule_chain_at(&outline, &schedule, t, &slice); t < end;
             t++)
            runs += strcmp(graph->nodes[t]->op->name, op) == 0;
        most = (int)wick_max(most, runs);
    }
    wick_schedule_free(&schedule);
    wick_outline_free(&outline);
    wick_graph_free(graph);
    return most;
}

static void a_chain_takes_in_any_number_of_ops_at_one_resolution(void **state)
{
    assert_int_equal(
        most_in_one_chain("tanh\nconv out=4 kernel=1\ntanh\nmaxpool kernel=2", "activation"), 2);
}

static void a_chain_does_not_go_down_twice(void **state)
{
    const char *layers = "conv out=4 kernel=1\nmaxpool kernel=2\nmaxpool kernel=2";
    assert_int_equal(most_in_one_chain(layers, "maxpool"), 1);
    assert_int_equal(most_in_one_chain(layers, "maxpool_backward"), 1);
}

static void a_chain_does_not_zigzag_between_two_resolutions(void **state)
{
    const char *layers = "conv out=4 kernel=1\nmaxpool kernel=2\nupsample\nmaxpool kernel=2";
    assert_int_equal(most_in_one_chain(layers, "maxpool"), 1);
    assert_int_equal(most_in_one_chain(layers, "maxpool_backward"), 1);
}

/* A dense layer's own statistics have no running ones beside them, and as many rows as this batch.
 */
static void a_pass_that_takes_statistics_joins_no_chain_in_a_batch_of_two(void **state)
{
    const char *layers = "c: conv out=64 kernel=1\nbatchnorm\nd: conv out=64 kernel=1\n"
                         "concat in=c,d\nbatchnorm";
    wick_graph *graph = wick_graph_new(WICK_FP32, WICK_TRAINING);
    const network net = network_from_text(graph, layers, wick_shape_images(2, 4, 16, 16));
    wick_backward(graph, net.loss);
    assert_ok(wick_graph_rewrite(graph, WICK_STAGE_FUSE | WICK_STAGE_FUSE_ALWAYS));
    const wick_node *conv = layer_output(graph, "d")->producer;
    assert_non_null(conv->outputs[WICK_CONV_OUT_STATISTICS]);
    assert_int_equal(wick_chain_of(conv).batch, 0);
    wick_graph_free(graph);
}

static void odd_sized_samples_have_small_slices(void **state)
{
    wick_graph *graph = wick_graph_new(WICK_FP32, WICK_TRAINING);
    network_from_text(graph, "c: conv out=5 kernel=3", wick_shape_images(24, 3, 15, 15));
    const wick_chain chain = wick_chain_of(layer_output(graph, "c")->producer);
    assert_int_equal(chain.batch, 24);
    assert_int_equal(wick_chain_first_slice(&chain).samples, 8);
    wick_graph_free(graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_takes_in_any_number_of_ops_at_one_resolution),
        cmocka_unit_test(a_chain_does_not_go_down_twice),
        cmocka_unit_test(a_chain_does_not_zigzag_between_two_resolutions),
        cmocka_unit_test(a_pass_that_takes_statistics_joins_no_chain_in_a_batch_of_two),
        cmocka_unit_test(odd_sized_samples_have_small_slices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
