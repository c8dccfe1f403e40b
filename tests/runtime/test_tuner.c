/* The find call and the entry point, with algorithms whose times and faults are made up. */
#include "layers/ops.h"
#include "runtime/tuner.h"
#include "support/convolution.h"
#include "support/mock_device.h"
#include "tensor/text.h"

#include <stdlib.h>

static const mock_algorithm mixed[] = {{"unsupported", 1, 0, FAILS_TO_PREPARE},
                                       {"middle", 6, 1024},
                                       {"crashes", 1, 0, FAILS_TO_RUN},
                                       {"wrong", 1, 0, WRONG},
                                       {"atomic", 2, 8192, NOT_DETERMINISTIC},
                                       {"idle", 1, 0, WRITES_NOTHING},
                                       {"fast", 4, 4096},
                                       {"slow", 9, 0, .breadth = WICK_LIST_ALL},
                                       {NULL}};

static wick_conv_algorithm found[WICK_MAX_ALGORITHMS];
static int found_count;

static wick_runtime *open_mock(wick_options options, const mock_algorithm *algorithms)
{
    wick_runtime *runtime = open_runtime(options, WICK_ALL_STAGES);
    mock_algorithms(runtime, algorithms);
    return runtime;
}

static wick_status find(wick_runtime *runtime, wick_conv conv)
{
    return wick_conv_find(runtime, &conv, found, &found_count);
}

static wick_conv_desc small_desc_on(const wick_runtime *runtime, wick_conv_pass pass)
{
    wick_conv_desc conv = small_desc(pass);
    conv.types.x = conv.types.filter = conv.types.y =
        wick_precision_type(runtime->device->precision);
    return conv;
}

static const char *status_of(const char *name)
{
    for (int i = 0; i < found_count; i++)
        if (strcmp(found[i].name, name) == 0)
            return found[i].status;
    return "not listed";
}

static wick_conv_algorithm run(const convolution *c, const wick_buffer *scratch)
{
    wick_conv_algorithm used;
    float ms = 0;
    assert_ok(wick_conv_run(c->runtime, &c->conv, &c->operands, NULL, scratch, &used, &ms));
    assert_string_equal(used.name, mock_seen.last_algorithm);
    assert_true(ms == used.ms);
    return used;
}

static void find_lists_the_fastest_first_then_the_failed_with_reasons(void **state)
{
    wick_runtime *runtime = open_mock(test_options(), mixed);
    const int order[] = {4, 6, 1, 7};
    for (wick_conv_pass pass = WICK_FORWARD; pass <= WICK_FILTER_GRADIENT; pass++) {
        assert_ok(find(runtime, small_conv(pass)));
        assert_int_equal(found_count, 8);
        for (int i = 0; i < WICK_LENGTH(order); i++) {
            const mock_algorithm *expected = &mixed[order[i]];
            assert_string_equal(found[i].name, expected->name);
            assert_string_equal(found[i].status, "ok");
            assert_true(found[i].ms == expected->ms);
            assert_int_equal(found[i].scratch_bytes, expected->scratch_bytes);
            assert_int_equal(found[i].deterministic, expected->fault == SOUND);
        }
        assert_contains(status_of("unsupported"), "is not supported");
        assert_contains(status_of("crashes"), "the launch failed");
        assert_contains(status_of("wrong"), "disagrees");
        assert_contains(status_of("idle"), "disagrees");
    }
    wick_runtime_close(runtime);
}

static void it_is_an_error_if_all_fail(void **state)
{
    static const mock_algorithm broken[] = {
        {"crashes", 1, 0, FAILS_TO_RUN}, {"idle", 1, 0, WRITES_NOTHING}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), broken);
    assert_fails(find(runtime, small_conv(WICK_FORWARD)), WICK_FAILED, "the launch failed");
    assert_int_equal(found_count, 2);
    network net = network_from_text(wick_graph_create(runtime, WICK_INFERENCE),
                                    "stem: conv out=4 kernel=3", wick_shape_images(2, 3, 6, 6));
    assert_fails(wick_compile(runtime, net.graph, &net.program), WICK_FAILED,
                 "stem: all 2 algorithms");
    wick_runtime_close(runtime);
}

static void a_short_pass_is_timed_without_the_cost_of_launching(void **state)
{
    static const mock_algorithm quick[] = {{"a", 0.01F}, {"b", 0.1F}, {"long", 1}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), quick);
    mock_recording(runtime, 0.02F);
    assert_ok(find(runtime, small_conv(WICK_FORWARD)));
    const float expected[] = {0.01F, 0.1F, 1.02F};
    for (int i = 0; i < WICK_LENGTH(expected); i++)
        assert_true(fabsf(found[i].ms - expected[i]) < 1e-6F);
    assert_int_equal(mock_seen.conv_runs, 7 + 7 + 2);
    assert_int_equal(mock_seen.recordings_held, 0);
    wick_runtime_close(runtime);
}

static void a_recording_has_fewer_runs_the_longer_the_pass_should_take(void **state)
{
    static const mock_algorithm quick[] = {{"a", 0.05F}, {"b", 0.1F}, {NULL}};
    static const struct {
        double roofline_ms;
        int runs;
    } cases[] = {{0.001, 6}, {0.015, 4}, {0.04, 2}, {0.09, 2}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        wick_runtime *runtime = open_mock(test_options(), quick);
        mock_recording(runtime, 0.02F);
        wick_conv_desc conv = small_desc_on(runtime, WICK_FORWARD);
        conv.batch = i + 1; /* one that is not in the cache */
        runtime->device->peak =
            (wick_peak){.flops_per_s = 1e3 * wick_conv_flops(&conv) / cases[i].roofline_ms,
                        .bytes_per_s = 1e30};
        wick_algorithm_list ranked;
        assert_ok(wick_tuner_rank_all(runtime, &conv, &ranked));
        assert_float_equal(ranked.algorithms[0].ms, 0.05F, 1e-6);
        assert_float_equal(ranked.algorithms[1].ms, 0.1F, 1e-6);
        assert_int_equal(mock_seen.conv_runs, 2 * (1 + cases[i].runs));
        wick_runtime_close(runtime);
    }
}

static void a_slow_loser_runs_once_unless_the_host_held_it_up(void **state)
{
    static const mock_algorithm slow[] = {
        {"first", 10}, {"close", 11}, {"loser", 30}, {"loads", 8, .loading_ms = 900}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), slow);
    mock_recording(runtime, 0.02F);
    assert_ok(find(runtime, small_conv(WICK_FORWARD)));
    assert_string_equal(found[0].name, "loads");
    assert_float_equal(found[0].ms, 8.02F, 1e-4);
    assert_int_equal(mock_seen.conv_runs, 2 + 2 + 1 + 2);
    wick_runtime_close(runtime);
}

static void one_that_lacks_memory_to_be_recorded_is_tried_again(void **state)
{
    mock_algorithm quick[] = {{"a", 0.01F, 0, LACKS_MEMORY_TO_RECORD}, {"b", 0.1F}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), quick);
    mock_recording(runtime, 0.02F);
    assert_ok(find(runtime, small_conv(WICK_FORWARD)));
    assert_contains(status_of("a"), "not timed");
    quick[0].fault = SOUND;
    assert_ok(find(runtime, small_conv(WICK_FORWARD)));
    assert_string_equal(found[0].name, "a");
    assert_string_equal(found[0].status, "ok");
    wick_runtime_close(runtime);
}

static int runs_to_choose(wick_runtime *runtime, int64_t batch)
{
    wick_conv_desc conv = small_desc_on(runtime, WICK_FORWARD);
    conv.batch = batch;
    wick_algorithm chosen;
    const int before = mock_seen.conv_runs;
    assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
    assert_string_equal(chosen.name, "1");
    return mock_seen.conv_runs - before;
}

static void a_similar_batch_times_only_the_finalists(void **state)
{
    static const mock_algorithm six[] = {{"6", 6}, {"5", 5}, {"4", 4}, {"3", 3},
                                         {"2", 2}, {"1", 1}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), six);
    const int all = runs_to_choose(runtime, 8);
    assert_int_equal(runs_to_choose(runtime, 3), all);
    assert_true(runs_to_choose(runtime, 16) < all);
    wick_conv conv = small_conv(WICK_FORWARD);
    conv.batch = 16;
    assert_ok(find(runtime, conv));
    assert_string_equal(status_of("6"), "ok");
    wick_runtime_close(runtime);
}

static void a_busy_batch_warm_starts_a_far_larger_one(void **state)
{
    static const mock_algorithm six[] = {{"6", 60}, {"5", 50}, {"4", 40}, {"3", 30},
                                         {"2", 20}, {"1", 10}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), six);
    assert_int_equal(runs_to_choose(runtime, 64), 2 * 6);
    assert_int_equal(runs_to_choose(runtime, 200), 2);
    /* Batch 200 is nearer, but knows nothing of the four that were outrun. */
    assert_int_equal(runs_to_choose(runtime, 150), 2);
    wick_runtime_close(runtime);
}

static void only_the_second_finalist_need_not_be_close(void **state)
{
    static const mock_algorithm close[] = {{"1", 10},    {"2", 10.1F}, {"3", 10.2F},
                                           {"4", 10.3F}, {"5", 10.4F}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), close);
    runs_to_choose(runtime, 32);
    assert_int_equal(runs_to_choose(runtime, 64), 4);
    assert_int_equal(runs_to_choose(runtime, 128), 2); /* both batches are busy */
    wick_runtime_close(runtime);
}

/* The lean ones are ranked at the smaller batch, and only the best that fits runs at the larger. */
static void a_large_batch_that_lacks_scratch_runs_few_lean_algorithms(void **state)
{
    static const mock_algorithm listed[] = {{"a", 10, 4096},
                                            {"b", 11, 4096},
                                            {"c", 12, 4096},
                                            {"slow", 40, 0, .breadth = WICK_LIST_LEAN},
                                            {"lean", 30, 0, .breadth = WICK_LIST_LEAN},
                                            {NULL}};
    wick_runtime *runtime = open_mock(test_options(), listed);
    wick_conv_desc conv = small_desc_on(runtime, WICK_FORWARD);
    wick_algorithm chosen;
    conv.batch = 64;
    assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
    for (conv.batch = 150; conv.batch <= 160; conv.batch += 10) {
        const int before = mock_seen.conv_runs;
        assert_ok(wick_tuner_choose(runtime, &conv, NULL, 0, &chosen));
        assert_string_equal(chosen.name, "lean");
        assert_true(conv.batch == 150 || mock_seen.conv_runs - before == 3);
    }
    wick_runtime_close(runtime);
}

static void a_fused_pass_is_checked_on_part_of_the_batch_if_its_sequence_does_not_fit(void **state)
{
    for (int wrong = 0; wrong < 2; wrong++) {
        const mock_algorithm listed[] = {
            {"plain", 2}, {"fused", 1, 0, wrong ? WRONG : SOUND, .fuses = true}, {NULL}};
        wick_runtime *runtime = open_mock(test_options(), listed);
        wick_conv_desc conv = small_desc_on(runtime, WICK_FORWARD);
        conv.batch = 16 + 2 * wrong; /* so that no case reads the other's cache */
        conv.epilogue.pool = true;
        conv.pool = (wick_window){{2, 2}, {2, 2}, {0, 0}, {1, 1}};
        runtime->options.memory_limit =
            runtime->allocated_bytes + wick_operand_bytes(&conv) + wick_unfused_bytes(&conv) / 2;
        wick_algorithm chosen;
        const wick_status status = wick_tuner_choose(runtime, &conv, NULL, 0, &chosen);
        assert_int_equal(status == WICK_OK && strcmp(chosen.name, "fused") == 0, !wrong);
        assert_true(wrong || chosen.ms == wick_tuner_best_ms(runtime, &conv));
        wick_runtime_close(runtime);
    }
}

/* Each case spoils the warm start's two finalists in some way that shows only at the larger batch.
 */
static void all_candidates_run_unless_the_finalists_all_run_and_agree(void **state)
{
    enum { TOO_MUCH = 1 << 30 };
    static const struct {
        mock_algorithm first, second, newcomer;
        const char *chosen;
    } cases[] = {
        {{"a", 10}, {"b", 11, 0, WRONG}, {NULL}, "a"},
        {{"a", 10, 0, WRONG}, {"b", 11}, {NULL}, "b"},
        {{"a", 10, 0, WRONG}, {"b", 11, TOO_MUCH}, {NULL}, "c"},
        {{"a", 10, 0, WRONG}, {"b", 11, 0, FAILS_TO_PREPARE}, {NULL}, "c"},
        {{"a", 10, TOO_MUCH}, {"b", 11, TOO_MUCH}, {"wrong", 1, 0, WRONG}, "c"},
        {{"a", 10, TOO_MUCH}, {"b", 11, TOO_MUCH}, {"slow", 100}, "c"},
    };
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        mock_algorithm listed[] = {{"a", 10}, {"b", 11}, {"c", 20}, {"d", 30}, {NULL}, {NULL}};
        wick_runtime *runtime = open_mock(test_options(), listed);
        runtime->options.memory_limit = TOO_MUCH / 2;
        wick_conv_desc conv = small_desc_on(runtime, WICK_FORWARD);
        conv.height += i; /* so that no case reads another's cache */
        wick_algorithm chosen;
        assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
        listed[0] = cases[i].first;
        listed[1] = cases[i].second;
        listed[4] = cases[i].newcomer;
        conv.batch *= 2;
        assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
        assert_string_equal(chosen.name, cases[i].chosen);
        wick_algorithm_list all;
        assert_ok(wick_tuner_rank_all(runtime, &conv, &all));
        assert_int_equal(wick_algorithm_find(&all, "d")->status, WICK_ALGORITHM_OK);
        wick_runtime_close(runtime);
    }
}

/* A tight run leaves "hungry" untimed at the second batch: as a finalist, or already at the first.
 */
static void a_warm_start_does_not_forget_what_lacked_room(void **state)
{
    enum { HUNGRY = 1 << 26 };
    static const mock_algorithm listed[] = {
        {"hungry", 1, HUNGRY}, {"b", 11}, {"c", 20}, {"d", 30}, {NULL}};
    for (int tight_at_first = 0; tight_at_first < 2; tight_at_first++) {
        wick_runtime *runtime = open_mock(test_options(), listed);
        wick_conv_desc conv = small_desc_on(runtime, WICK_FORWARD);
        conv.height += tight_at_first; /* so that no case reads the other's cache */
        wick_algorithm chosen;
        if (tight_at_first)
            runtime->options.memory_limit = HUNGRY;
        assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
        runtime->options.memory_limit = HUNGRY;
        conv.batch /= 2;
        assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
        assert_string_equal(chosen.name, "b");
        wick_runtime_close(runtime);

        runtime = open_mock(test_options(), listed); /* remembers only the cache */
        assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
        assert_string_equal(chosen.name, "hungry");
        wick_runtime_close(runtime);
    }
}

/* Whether another batch can guide this one depends on its timings. */
static void a_deterministic_run_judges_a_fused_pass_at_a_fixed_batch(void **state)
{
    static const mock_algorithm listed[] = {{"plain", 2}, {"fused", 1, .fuses = true}, {NULL}};
    wick_options options = test_options();
    options.deterministic = true;
    wick_runtime *runtime = open_mock(options, listed);
    wick_conv_desc conv = small_desc_on(runtime, WICK_FORWARD);
    conv.epilogue.residual = true;
    conv.batch = 64;
    wick_algorithm chosen;
    assert_ok(wick_tuner_choose(runtime, &conv, NULL, INT64_MAX, &chosen));
    conv.batch = 200;
    assert_int_equal(wick_tuner_quick_batch(runtime, &conv), 200);
    wick_runtime_close(runtime);
}

static void a_last_resort_is_timed_only_when_nothing_else_fits(void **state)
{
    static const mock_algorithm ranked[] = {{"fast", 1, 4096},
                                            {"lean", 2, 1024, .breadth = WICK_LIST_LEAN},
                                            {"last", 1000, 0, .breadth = WICK_LIST_ALL},
                                            {NULL}};
    for (const mock_algorithm *next = ranked; next->name; next++) {
        wick_runtime *runtime = open_mock(test_options(), ranked); /* remembers only the cache */
        const wick_conv_desc conv = small_desc_on(runtime, WICK_DATA_GRADIENT);
        wick_algorithm chosen;
        assert_ok(wick_tuner_choose(runtime, &conv, NULL, next->scratch_bytes, &chosen));
        assert_string_equal(chosen.name, next->name);
        assert_string_equal(mock_seen.last_algorithm, next->name);
        wick_runtime_close(runtime);
    }
}

static void a_deterministic_run_takes_the_first_deterministic_algorithm(void **state)
{
    wick_options options = test_options();
    options.deterministic = true;
    const convolution c = convolution_create(open_mock(options, mixed), WICK_FORWARD);
    assert_string_equal(run(&c, NULL).name, "middle");
    assert_ok(find(c.runtime, c.conv));
    assert_string_equal(status_of("atomic"), "not deterministic");
    convolution_free(&c);
    wick_runtime_close(c.runtime);
}

static void the_entry_point_takes_the_fastest_that_fits(void **state)
{
    static const struct {
        int64_t allowed, used;
        const char *name;
    } ranked[] = {
        {9000, 8192, "atomic"}, {8188, 4096, "fast"}, {1024, 1024, "middle"}, {4, 0, "slow"}};
    wick_runtime *runtime = open_mock(test_options(), mixed);
    const convolution c = convolution_create(runtime, WICK_DATA_GRADIENT);
    assert_ok(wick_conv_run(runtime, &c.conv, &c.operands, "slow", NULL, NULL, NULL));
    const outcome expected = convolution_result(&c);
    for (int i = 0; i < 2 * WICK_LENGTH(ranked); i++) {
        const bool from_pool = i % 2;
        wick_buffer *scratch = NULL;
        runtime->options.workspace_limit = from_pool ? ranked[i / 2].allowed : WICK_NO_LIMIT;
        if (!from_pool)
            assert_ok(wick_buffer_create(runtime, 1, 1, 1, ranked[i / 2].allowed / 4, &scratch));
        const wick_conv_algorithm used = run(&c, scratch);
        assert_string_equal(used.name, ranked[i / 2].name);
        assert_int_equal(used.scratch_bytes, ranked[i / 2].used);
        assert_true(outcome_error(convolution_result(&c), expected) == 0);
        wick_buffer_free(runtime, scratch);
    }
    assert_fails(wick_conv_run(runtime, &c.conv, &c.operands, "fast", NULL, NULL, NULL),
                 WICK_NO_MEMORY, "fast needs 4");
    free(expected.values);
    convolution_free(&c);
    wick_runtime_close(runtime);
}

static void each_shape_is_tuned_once(void **state)
{
    wick_runtime *runtime = open_mock(test_options(), mixed);
    int runs[2];
    for (int i = 0; i < 2; i++) {
        network net = network_from_text(wick_graph_create(runtime, WICK_TRAINING),
                                        "conv out=8 kernel=3 pad=1\n conv out=8 kernel=3 pad=1\n"
                                        "conv out=8 kernel=3 pad=1",
                                        wick_shape_images(2, 8, 6, 6));
        network_add_training(&net, &momentum_sgd);
        network_compile(runtime, &net);
        wick_program_free(net.program);
        assert_int_equal(wick_tuner_timed_count(runtime), 3 + 3); /* with the classifier's */
        runs[i] = mock_seen.conv_runs;
    }
    assert_int_equal(runs[0], runs[1]);
    wick_runtime_close(runtime);
}

static void tuning_obeys_the_memory_limit(void **state)
{
    static const mock_algorithm hungry[] = {{"hungry", 1, 1 << 20}, {"frugal", 2, 0}, {NULL}};
    wick_runtime *runtime = open_mock(test_options(), hungry);
    runtime->options.memory_limit = runtime->allocated_bytes + 1000;
    assert_fails(find(runtime, small_conv(WICK_FORWARD)), WICK_NO_MEMORY, "fits in memory");
    runtime->options.memory_limit += 1 << 19;
    assert_ok(find(runtime, small_conv(WICK_FORWARD)));
    assert_string_equal(found[0].name, "frugal");
    assert_string_equal(status_of("hungry"), "not timed: it does not fit in memory");
    assert_true(runtime->allocated_bytes <= runtime->options.memory_limit);
    runtime->options.memory_limit += 1 << 20;
    assert_ok(find(runtime, small_conv(WICK_FORWARD)));
    assert_string_equal(found[0].name, "hungry");
    wick_runtime_close(runtime);
}

/* Zeros would hide a wrong algorithm, and NaN would condemn them all. */
static void verdicts_do_not_depend_on_the_weights(void **state)
{
    wick_runtime *runtime = open_mock(test_options(), mixed);
    for (int i = 0; i < 2; i++) {
        const convolution c = convolution_create(runtime, i ? WICK_DATA_GRADIENT : WICK_FORWARD);
        assert_ok(runtime->device->set(runtime->device, c.filter->data, i ? 0xff : 0,
                                       wick_buffer_bytes(c.filter)));
        assert_string_equal(run(&c, NULL).name, "atomic");
        convolution_free(&c);
    }
    wick_runtime_close(runtime);
}

static void every_real_algorithm_agrees_and_reports_its_use(void **state)
{
    wick_runtime *runtime = open_runtime(test_options(), WICK_ALL_STAGES);
    for (wick_conv_pass pass = WICK_FORWARD; pass <= WICK_FILTER_GRADIENT; pass++) {
        const convolution c = convolution_create(runtime, pass);
        assert_ok(find(runtime, c.conv));
        assert_ok(wick_conv_run(runtime, &c.conv, &c.operands, "direct", NULL, NULL, NULL));
        const outcome expected = convolution_result(&c);
        int usable = 0;
        for (; usable < found_count && strcmp(found[usable].status, "ok") == 0; usable++) {
            const wick_conv_algorithm *next = &found[usable];
            wick_conv_algorithm used;
            float ms = 0;
            assert_ok(wick_conv_run(runtime, &c.conv, &c.operands, next->name, NULL, &used, &ms));
            assert_true(ms > 0 && next->ms >= found[wick_max(usable - 1, 0)].ms);
            assert_int_equal(used.scratch_bytes, next->scratch_bytes);
            const double error = outcome_error(convolution_result(&c), expected);
            if (error > 1e-4)
                fail_msg("%s, %s: off by %g", wick_conv_pass_name(pass), next->name, error);
        }
        assert_true(usable >= 2);
        free(expected.values);
        convolution_free(&c);
    }
    wick_runtime_close(runtime);
}

static void bad_descriptions_and_operands_are_refused(void **state)
{
    wick_runtime *runtime = open_runtime(test_options(), WICK_ALL_STAGES);
    convolution c = convolution_create(runtime, WICK_FORWARD);
    wick_conv bad[] = {c.conv, c.conv, c.conv, c.conv, c.conv, {0}};
    bad[0].groups = 3;
    bad[1].window.stride.width = 0;
    bad[2].window.kernel.height = 13;
    bad[3].accumulate = true;
    bad[4].batch = INT64_MAX;
    for (int i = 0; i < WICK_LENGTH(bad); i++)
        assert_fails(find(runtime, bad[i]), WICK_BAD_INPUT, "bad convolution");
    assert_fails(wick_conv_run(runtime, &c.conv, &c.operands, "magic", NULL, NULL, NULL),
                 WICK_BAD_INPUT, "magic");
    c.conv.bias = true;
    assert_fails(wick_conv_run(runtime, &c.conv, &c.operands, NULL, NULL, NULL, NULL),
                 WICK_BAD_INPUT, "bias must be 1x32x1x1, but is missing");
    c.x->type = WICK_INT32;
    assert_fails(wick_conv_run(runtime, &c.conv, &c.operands, NULL, NULL, NULL, NULL),
                 WICK_BAD_INPUT, "x is in another precision");
    c.x->type = c.y->type;
    c.operands.y = c.x;
    assert_fails(wick_conv_run(runtime, &c.conv, &c.operands, NULL, NULL, NULL, NULL),
                 WICK_BAD_INPUT, "y must be 4x32x10x9, but is 4x16x10x9");
    convolution_free(&c);
    wick_runtime_close(runtime);
}

/* A device refuses any other types, and only a GPU could run these graphs. */
static void every_pass_of_a_16_bit_step_has_16_bit_operands(void **state)
{
    int passes = 0;
    for (uint64_t seed = 0; seed < 20; seed++) {
        const network net = network_random(wick_graph_new(WICK_BF16, WICK_TRAINING), seed);
        network_add_training(&net, &momentum_sgd);
        assert_ok(wick_graph_rewrite(net.graph, WICK_ALL_STAGES));
        for (int i = 0; i < net.graph->node_count; i++) {
            const wick_node *node = net.graph->nodes[i];
            wick_conv_desc conv;
            if (!wick_conv_describe(node, &conv))
                continue;
            assert_ok(wick_conv_require_type(&conv, WICK_BFLOAT16));
            assert_int_equal(node->outputs[0]->buffer.type, WICK_BFLOAT16);
            if (conv.epilogue.bias)
                assert_int_equal(node->inputs[WICK_CONV_BIAS]->buffer.type, WICK_BFLOAT16);
            passes++;
        }
        wick_graph_free(net.graph);
    }
    assert_true(passes > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TUNING_TEST(find_lists_the_fastest_first_then_the_failed_with_reasons),
        TUNING_TEST(it_is_an_error_if_all_fail),
        TUNING_TEST(a_short_pass_is_timed_without_the_cost_of_launching),
        TUNING_TEST(a_slow_loser_runs_once_unless_the_host_held_it_up),
        TUNING_TEST(a_recording_has_fewer_runs_the_longer_the_pass_should_take),
        TUNING_TEST(one_that_lacks_memory_to_be_recorded_is_tried_again),
        TUNING_TEST(a_deterministic_run_takes_the_first_deterministic_algorithm),
        TUNING_TEST(a_similar_batch_times_only_the_finalists),
        TUNING_TEST(a_busy_batch_warm_starts_a_far_larger_one),
        TUNING_TEST(only_the_second_finalist_need_not_be_close),
        TUNING_TEST(a_large_batch_that_lacks_scratch_runs_few_lean_algorithms),
        TUNING_TEST(a_fused_pass_is_checked_on_part_of_the_batch_if_its_sequence_does_not_fit),
        TUNING_TEST(all_candidates_run_unless_the_finalists_all_run_and_agree),
        TUNING_TEST(a_warm_start_does_not_forget_what_lacked_room),
        TUNING_TEST(a_deterministic_run_judges_a_fused_pass_at_a_fixed_batch),
        TUNING_TEST(a_last_resort_is_timed_only_when_nothing_else_fits),
        TUNING_TEST(the_entry_point_takes_the_fastest_that_fits),
        TUNING_TEST(each_shape_is_tuned_once),
        TUNING_TEST(tuning_obeys_the_memory_limit),
        TUNING_TEST(verdicts_do_not_depend_on_the_weights),
        TUNING_TEST(every_real_algorithm_agrees_and_reports_its_use),
        TUNING_TEST(every_pass_of_a_16_bit_step_has_16_bit_operands),
        TUNING_TEST(bad_descriptions_and_operands_are_refused),
    };
    return RUN_ON_EACH_DEVICE(tests);
}
