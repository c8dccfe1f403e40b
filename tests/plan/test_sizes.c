/* What the planner makes of the shipped models, from sizes alone. */
#include "support/network.h"
#include "train/fit.h"

#include <inttypes.h>

/* A GPU on paper, which is enough to size a step. */
static wick_runtime sizing(wick_precision precision, bool recompute)
{
    wick_options options = wick_default_options();
    options.precision = precision;
    options.memory_limit = (int64_t)12 << 30;
    options.recompute = recompute;
    wick_runtime runtime;
    assert_ok(wick_runtime_on_paper(&options, &runtime));
    return runtime;
}

static wick_model *shipped(const char *name)
{
    wick_model *model = NULL;
    assert_ok(wick_model_shipped(name, &model));
    return model;
}

static wick_fit fit_at(const wick_runtime *runtime, const wick_model *model, int64_t batch)
{
    const wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, batch);
    wick_fit fit;
    assert_ok(wick_step_fit(runtime, &spec, &fit));
    return fit;
}

/* Counted afresh from the blocks. One that is overwritten gives up its last moment. */
static int64_t peak_of(const wick_plan *plan)
{
    int64_t peak = 0;
    for (int t = 0; t < plan->instruction_count; t++) {
        int64_t live = 0;
        for (const wick_block *block = plan->blocks; block < plan->blocks + plan->block_count;
             block++)
            if (block->first + (block->overwrites >= 0) <= t && t <= block->last)
                live += block->bytes;
        peak = wick_max(peak, live);
    }
    return peak;
}

static void check_holes(const wick_model *model, wick_mode mode, wick_precision precision,
                        int64_t batch)
{
    const wick_runtime runtime = sizing(precision, false);
    const wick_step_spec spec = wick_step_standard(model, mode, batch);
    wick_step step;
    wick_plan plan;
    assert_ok(wick_step_build(&runtime, &spec, &step));
    assert_ok(wick_graph_rewrite(step.graph, runtime.stages));
    assert_ok(wick_plan_create(step.graph, WICK_STAGE_REUSE, WICK_NO_LIMIT, &plan));
    assert_int_equal(plan.peak_bytes, peak_of(&plan));
    if (plan.arena_bytes > plan.peak_bytes + plan.peak_bytes / 20)
        fail_msg("%s at batch %" PRId64 ": an arena of %" PRId64 " for a peak of %" PRId64,
                 model->name, batch, plan.arena_bytes, plan.peak_bytes);
    wick_plan_free(&plan);
    wick_step_free(&step);
}

static void arenas_are_within_5_percent_of_the_peak(void **state)
{
    /* Packing is hardest where a weight's gradient is about as large as an activation. */
    static const int64_t batches[] = {2, 32, 128, 512, 574, 4096};
    for (int i = 0; wick_shipped_model(i).text[0]; i++) {
        wick_model *model = shipped(wick_shipped_model(i).text);
        for (int b = 0; b < WICK_LENGTH(batches); b++) {
            for (wick_mode mode = WICK_TRAINING; mode <= WICK_INFERENCE; mode++) {
                check_holes(model, mode, WICK_FP32, batches[b]);
                check_holes(model, mode, WICK_BF16, batches[b]);
            }
        }
        wick_model_free(model);
    }
}

static void large_batches_fit_in_12_gib(void **state)
{
    static const struct {
        const char *model;
        wick_precision precision;
        int64_t batch;
        double most_recomputed;
    } targets[] = {{"vgg11", WICK_TF32, 560, 0},        {"vgg16", WICK_BF16, 480, 0},
                   {"vgg11", WICK_TF32, 880, 0.04},     {"vgg16", WICK_BF16, 1400, 0.07},
                   {"resnet50", WICK_BF16, 300, 0},     {"resnet50", WICK_BF16, 600, 0.1},
                   {"resnet50", WICK_BF16, 1500, 0.27}, {"vgg16-bn", WICK_BF16, 900, 0.3},
                   {"resnet50", WICK_BF16, 2200, 0.55}};
    for (int i = 0; i < WICK_LENGTH(targets); i++) {
        const wick_runtime runtime = sizing(targets[i].precision, true);
        wick_model *model = shipped(targets[i].model);
        wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, targets[i].batch);
        spec.source = WICK_STREAMED;
        wick_fit fit;
        assert_ok(wick_step_best_fit(&runtime, &spec, &fit));
        assert_true(fit.fits);
        assert_true(fit.recomputed_fraction <= targets[i].most_recomputed);
        wick_model_free(model);
    }
}

/* Or the sizes would be those of another graph than the GPU runs. */
static void a_gpu_on_paper_folds_batch_norm(void **state)
{
    const wick_runtime runtime = sizing(WICK_BF16, true);
    wick_model *model = shipped("resnet50");
    const wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, 256);
    wick_step step;
    assert_ok(wick_step_build(&runtime, &spec, &step));
    assert_ok(wick_graph_rewrite(step.graph, runtime.stages));
    assert_true(count_nodes(step.graph, "centre") > 0);
    assert_int_equal(count_nodes(step.graph, "pointwise"), 3 + 4 + 6);
    /* Only the classifier's: the shortcuts' gradients are stored without their zeros. */
    assert_int_equal(count_nodes(step.graph, "avgpool_backward"), 1);
    wick_step_free(&step);
    wick_model_free(model);
}

static int count_folds(const wick_runtime *runtime, const wick_model *model, int64_t batch)
{
    const wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, batch);
    wick_step step;
    assert_ok(wick_step_build(runtime, &spec, &step));
    assert_ok(wick_graph_rewrite(step.graph, runtime->stages));
    const int count = count_nodes(step.graph, "fold_statistics");
    wick_step_free(&step);
    return count;
}

static void batch_norm_folds_only_in_large_batches(void **state)
{
    const wick_runtime runtime = sizing(WICK_BF16, true);
    wick_model *model = shipped("resnet50");
    assert_int_equal(count_folds(&runtime, model, 8), 0);
    /* The first three stages' bottlenecks, and the first two shortcuts. */
    assert_int_equal(count_folds(&runtime, model, 256), 3 + 4 + 6 + 2);
    wick_model_free(model);
}

static void slices_are_taken_only_if_needed_or_cheaper(void **state)
{
    const wick_runtime runtime = sizing(WICK_BF16, true);
    wick_runtime without = runtime;
    without.stages &= ~(unsigned)WICK_STAGE_SLICE;
    wick_model *model = shipped("vgg16");
    /* The first fits as it is, the second by recomputing, and the last only in slices. */
    for (int i = 0; i < 3; i++) {
        const wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, 400 + 300 * i);
        wick_fit fit;
        wick_fit unsliced;
        assert_ok(wick_step_best_fit(&runtime, &spec, &fit));
        assert_ok(wick_step_best_fit(&without, &spec, &unsliced));
        assert_true(fit.fits && !unsliced.sliced);
        assert_int_equal(unsliced.fits, i < 2);
        assert_true(fit.sliced == (i > 0) || i == 1);
        assert_true(!unsliced.fits || !fit.sliced ||
                    fit.recomputed_fraction < unsliced.recomputed_fraction);
    }
    wick_model_free(model);
}

static void batches_fit_up_to_the_largest_and_no_further(void **state)
{
    const wick_runtime runtime = sizing(WICK_BF16, true);
    for (int i = 0; wick_shipped_model(i).text[0]; i++) {
        wick_model *model = shipped(wick_shipped_model(i).text);
        const wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, 1);
        int64_t largest = 0;
        assert_ok(wick_largest_batch(&runtime, &spec, WICK_LARGEST_BATCH, &largest));
        for (int64_t percent = 80; percent <= 108; percent += 2) {
            const int64_t batch = largest * percent / 100;
            if (fit_at(&runtime, model, batch).fits != (batch <= largest))
                fail_msg("%s: the largest batch is %" PRId64 ", but %" PRId64 " disagrees",
                         model->name, largest, batch);
        }
        wick_model_free(model);
    }
}

static void a_refusal_asks_for_just_enough(void **state)
{
    static const struct {
        const char *model;
        int64_t batch, limit_gib;
    } steps[] = {{"resnet50", 1500, 2},
                 {"convnext-tiny", 800, 2},
                 {"vgg16", 1000, 2},
                 {"squeezenet", 5030, 12}};
    for (int i = 0; i < WICK_LENGTH(steps); i++) {
        wick_runtime runtime = sizing(WICK_BF16, true);
        const int64_t limit = runtime.options.memory_limit = steps[i].limit_gib << 30;
        wick_model *model = shipped(steps[i].model);
        wick_step_spec spec = wick_step_standard(model, WICK_TRAINING, steps[i].batch);
        wick_fit fit;
        assert_ok(wick_step_best_fit(&runtime, &spec, &fit));
        assert_fails(wick_settle_batch(&runtime, &spec, spec.batch), WICK_NO_MEMORY,
                     wick_text_enough_bytes(fit.needed_bytes).text);
        runtime.options.memory_limit = fit.needed_bytes;
        assert_true(fit_at(&runtime, model, spec.batch).fits);
        runtime.options.memory_limit =
            fit.needed_bytes - wick_min(fit.needed_bytes / 50, (fit.needed_bytes - limit) / 8);
        assert_false(fit_at(&runtime, model, spec.batch).fits);
        wick_model_free(model);
    }
}

static void two_thousand_layers_train_in_a_tenth_of_the_memory(void **state)
{
    wick_graph *graph = wick_graph_new(WICK_BF16, WICK_TRAINING);
    wick_tensor *x = wick_images(graph, 64, 32, 32, 32);
    while (graph->layer_count < 2000) {
        wick_tensor *branch = wick_layer(graph, NULL, "conv out=32 kernel=3 pad=1", x);
        wick_tensor *const pair[] = {wick_layer(graph, NULL, "batchnorm", branch), x};
        x = wick_layer(graph, NULL, "relu", wick_join(graph, NULL, "add", pair, 2));
    }
    x = wick_layer(graph, NULL, "global_avgpool", x);
    wick_backward(graph, wick_cross_entropy(graph, x, wick_labels(graph, 64), 0));
    wick_optimize(graph, &momentum_sgd);
    assert_ok(wick_graph_rewrite(graph, WICK_ALL_STAGES));
    wick_plan plain;
    wick_plan lean;
    const unsigned stages = WICK_STAGE_REUSE | WICK_STAGE_RECOMPUTE;
    assert_ok(wick_plan_create(graph, stages, WICK_NO_LIMIT, &plain));
    assert_ok(wick_plan_create(graph, stages, plain.arena_bytes / 10, &lean));
    assert_true(lean.arena_bytes <= plain.arena_bytes / 10);
    assert_true(wick_plan_cost(&lean, true) < 0.35 * wick_plan_cost(&plain, false));
    wick_plan_free(&plain);
    wick_plan_free(&lean);
    wick_graph_free(graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arenas_are_within_5_percent_of_the_peak),
        cmocka_unit_test(large_batches_fit_in_12_gib),
        cmocka_unit_test(a_gpu_on_paper_folds_batch_norm),
        cmocka_unit_test(batch_norm_folds_only_in_large_batches),
        cmocka_unit_test(slices_are_taken_only_if_needed_or_cheaper),
        cmocka_unit_test(batches_fit_up_to_the_largest_and_no_further),
        cmocka_unit_test(a_refusal_asks_for_just_enough),
        cmocka_unit_test(two_thousand_layers_train_in_a_tenth_of_the_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
