/* Properties of every plan, on random branching graphs: whatever the stages and the memory limit,
 * no two live blocks meet, and the results are those of the graph run op by op. */
#include "plan/chain.h"
#include "plan/schedule.h"
#include "runtime/pool.h"
#include "support/mock_device.h"
#include "support/network.h"

#include <stdlib.h>
#include <string.h>

enum { STEPS = 4, LAYOUT = WICK_STAGE_REUSE | WICK_STAGE_FALLBACK | WICK_STAGE_REPLAY };

static const mock_algorithm algorithms[] = {
    {"large", 1, 20000}, {"small", 2, 1000}, {"none", 3, 0}, {NULL}};

static const wick_optimizer optimizers[] = {
    {.learning_rate = 0.01F, .momentum = 0.9F},
    {.learning_rate = 0.01F},
    {.learning_rate = 0.01F, .momentum = 0.9F, .nesterov = true, .weight_decay = 0.01F},
    {.learning_rate = 0.01F, .momentum = 0.9F, .clip = 0.5F},
    {.learning_rate = 0.01F, .momentum = 0.9F, .accumulate = 2},
    {.rule = WICK_ADAMW, .learning_rate = 1e-3F, .weight_decay = 0.1F, .warmup_steps = 2},
    {.rule = WICK_ADAMW, .learning_rate = 1e-3F, .clip = 1, .accumulate = 2},
};

typedef enum { POISONED, EARLY_STREAM, LATE_STREAM } manner;

typedef struct {
    int seed;
    unsigned stages;
    double fraction; /* of the arena that needs no recomputation; 0 for no limit */
    manner manner;
    bool scrambled; /* it runs a random schedule instead of the planner's */
} experiment;

static int recomputed_ops, recomputed_statistics, side_stream_ops, scratch_blocks;
static struct {
    int plans, uneven, recomputed, norms, sums, beside_dropout;
} sliced;

/* Slices start at aligned addresses, so they need a larger batch. */
static int more_samples;
static const char *written_layers; /* in place of random ones */
static bool folds;                 /* batch norm, wherever it can */

static int seed_count(int on_cpu)
{
    return on_gpu() ? 4 : on_cpu;
}

static void check_blocks(const wick_plan *plan, int seed)
{
    for (int b = 0; b < plan->block_count; b++) {
        const wick_block *block = &plan->blocks[b];
        assert_true(block->offset >= 0 && block->offset + block->bytes <= plan->arena_bytes);
        assert_int_equal(block->offset % WICK_ALIGNMENT, 0);
        scratch_blocks += !block->tensor;
        for (int a = 0; a < b; a++) {
            const wick_block *other = &plan->blocks[a];
            const bool same_time = other->first <= block->last && block->first <= other->last;
            const bool same_place = other->offset < block->offset + block->bytes &&
                                    block->offset < other->offset + other->bytes;
            /* In a chain, a block is handed over a slice at a time. */
            const bool handed_over =
                other->offset == block->offset &&
                (block->overwrites == a
                     ? other->last == block->first || plan->instructions[block->first].slice.batch
                     : other->overwrites == b && block->last == other->first);
            if (same_time && same_place && !handed_over)
                fail_msg("seed %d: blocks %d and %d overlap", seed, a, b);
        }
    }
    for (int t = 0; t < plan->instruction_count; t++) {
        recomputed_ops += plan->instructions[t].recomputed;
        WICK_FOR_OUTPUTS (output, plan->instructions[t].node)
            recomputed_statistics += plan->instructions[t].recomputed &&
                                     wick_is_byproduct(plan->instructions[t].node, output);
        side_stream_ops += plan->instructions[t].side_stream;
    }
}

/* The ops that one slice runs in a row meet two resolutions at most, and only aligned operands. */
static void check_slices(const wick_program *program)
{
    const wick_plan *plan = &program->plan;
    int64_t heights[2] = {0};
    for (int t = 0; t < plan->instruction_count; t++) {
        const wick_instruction *instruction = &plan->instructions[t];
        const wick_node *node = instruction->node;
        const wick_slice slice = instruction->slice;
        if (t == 0 || memcmp(&slice, &instruction[-1].slice, sizeof slice) != 0)
            heights[0] = heights[1] = 0;
        if (!slice.batch)
            continue;
        WICK_FOR_INPUTS (input, node) {
            if (!wick_input_by_sample(node, WICK_SLOT_OF(input)))
                continue;
            const int64_t height = input->buffer.shape.h;
            int64_t *known = &heights[heights[0] && heights[0] != height];
            assert_true(!*known || *known == height);
            *known = height;
            assert_int_equal(wick_buffer_bytes(&input->buffer) / slice.batch * slice.first %
                                 WICK_SLICE_ALIGNMENT,
                             0);
        }
        sliced.uneven += slice.first % slice.samples != 0;
        sliced.recomputed += instruction->recomputed;
        sliced.norms += strncmp(node->op->name, "batchnorm", 9) == 0;
        sliced.sums += node->op->leads_to_update;
    }
    sliced.plans += plan->sliced;
    sliced.beside_dropout += plan->sliced && count_nodes(program->graph, "dropout");
}

static bool is_overwritten(const wick_plan *plan, int block)
{
    for (int b = 0; b < plan->block_count; b++)
        if (plan->blocks[b].overwrites == block)
            return true;
    return false;
}

static wick_status poison_freed(void *context, int instruction, const wick_call *call)
{
    const wick_program *program = context;
    wick_device *device = program->runtime->device;
    for (int b = 0; b < program->plan.block_count; b++) {
        const wick_block *block = &program->plan.blocks[b];
        if (block->last == instruction && !is_overwritten(&program->plan, b))
            WICK_TRY(device->set(device, (char *)program->runtime->arena + block->offset, 0xff,
                                 block->bytes));
    }
    return WICK_OK;
}

static wick_status run_poisoned(wick_program *program)
{
    program->hook = poison_freed;
    program->hook_context = program;
    return wick_run(program);
}

static network build(const wick_runtime *runtime, int seed)
{
    wick_graph *graph = wick_graph_create(runtime, WICK_TRAINING);
    if (folds)
        graph->costs = always_pays(runtime->device);
    graph->costs.least_fused_sum = seed % 2 ? INT64_MAX : 0;
    const network net =
        written_layers
            ? network_from_text(graph, written_layers, wick_shape_images(more_samples, 3, 16, 16))
            : network_random_larger(graph, (uint64_t)seed, more_samples);
    net.images->one_use = seed % 2;
    network_add_training(&net, &optimizers[seed % WICK_LENGTH(optimizers)]);
    return net;
}

/* Sets the first limit from that fraction up at which the step fits. */
static void tighten(wick_runtime *runtime, int seed, double fraction)
{
    const wick_fit plain = network_fit(runtime, build(runtime, seed));
    runtime->options.memory_limit =
        plain.needed_bytes - (int64_t)((1 - fraction) * (double)plain.arena_bytes);
    while (!network_fit(runtime, build(runtime, seed)).fits)
        runtime->options.memory_limit += plain.arena_bytes / 20;
}

/* Opening a GPU is slow, so one runtime serves all experiments, and is wiped between them. */
static wick_runtime *runtime;
static int64_t whole_limit;

static void reset(unsigned stages)
{
    wick_variables_free(runtime);
    assert_ok(wick_runtime_resize_arena(runtime, 0));
    const wick_step_state fresh = {.loss_scale = 1, .last_loss_scale = 1};
    assert_ok(wick_runtime_write_state(runtime, &fresh));
    runtime->options.memory_limit = whole_limit;
    runtime->stages = stages;
}

/* Slices seldom pay in so small a graph, so the planner's own schedules would test few. This one
 * recomputes much, takes some annealing moves, and then has random chains. */
static wick_plan scrambled_plan(const wick_graph *graph, int seed)
{
    wick_outline outline;
    wick_op_schedule schedule = {0};
    assert_ok(wick_outline_create(graph, &outline));
    int64_t budget = 4096;
    for (; !schedule.count; budget += budget / 4)
        assert_ok(wick_schedule_by_eviction(&outline, budget, seed % 2, &schedule));
    assert_ok(wick_schedule_anneal(&outline, budget, true, &schedule));
    for (int t = 0; t < schedule.count; t++)
        schedule.turns[t].joined |= wick_random_uniform((uint64_t)seed, (uint64_t)t) < 0.8F;
    wick_plan plan = {0};
    assert_ok(wick_schedule_list(&outline, &schedule, &plan));
    assert_ok(wick_plan_lay_out(graph, true, INT64_MAX, &plan));
    /* The layout drops a chain that saves nothing. The gauge charges for it, to steer a search
     * away. */
    for (int first = 0, length = 0; first < schedule.count; first += length) {
        length = wick_schedule_chain_at(&outline, &schedule, first, &(wick_slice){0});
        for (int t = first; t < first + length; t++)
            schedule.turns[t].joined = t > first && plan.instructions[first].chain_length > 0;
    }
    wick_gauge gauge;
    assert_ok(wick_gauge_create(&outline, schedule.count, &gauge));
    assert_in_range(wick_gauge_read(&gauge, &schedule, budget).peak_bytes,
                    plan.peak_bytes * 95 / 100, plan.peak_bytes * 105 / 100);
    wick_gauge_free(&gauge);
    wick_schedule_free(&schedule);
    wick_outline_free(&outline);
    assert_ok(wick_plan_unroll(&plan));
    return plan;
}

static void scramble(wick_program *program, int seed)
{
    wick_executor_free(program);
    wick_plan_free(&program->plan);
    program->plan = scrambled_plan(program->graph, seed);
    assert_ok(wick_pool_allocate(runtime, &program->plan, &(wick_workspace_summary){0}));
    assert_ok(wick_executor_create(program));
    runtime->arena_needed = program->plan.arena_bytes;
    assert_ok(wick_runtime_resize_arena(runtime, runtime->arena_needed));
}

static outcome conduct(experiment e)
{
    reset(e.stages);
    if (e.manner != POISONED && !on_gpu())
        mock_side_stream(runtime, e.manner == LATE_STREAM);
    if (e.fraction > 0)
        tighten(runtime, e.seed, e.fraction);
    network net = build(runtime, e.seed);
    network_compile(runtime, &net);
    if (e.scrambled)
        scramble(net.program, e.seed);
    check_blocks(&net.program->plan, e.seed);
    check_slices(net.program);
    assert_true(runtime->allocated_bytes <= runtime->options.memory_limit);
    const int allocations = mock_seen.allocations;
    const outcome result = network_train(&net, more_samples ? 2 : STEPS,
                                         e.manner == POISONED ? run_poisoned : wick_run);
    assert_int_equal(mock_seen.allocations, allocations);
    assert_int_equal(mock_unjoined(), 0);
    wick_program_free(net.program);
    return result;
}

/* Fusion may round differently, so the standard is fused if the experiments are. */
static void expect_same_bits(const experiment *experiments, int count, int seeds)
{
    for (int seed = 0; seed < seed_count(seeds); seed++) {
        const unsigned fuse = seed % 3 ? WICK_STAGE_FUSE : 0;
        const outcome expected = conduct((experiment){seed, fuse});
        for (int i = 0; i < count; i++) {
            experiment e = experiments[i];
            e.seed = seed;
            e.stages |= fuse;
            const double error = outcome_error(conduct(e), expected);
            if (error != 0)
                fail_msg("seed %d, experiment %d: off by %g", seed, i, error);
        }
        free(expected.values);
    }
}

static void sharing_memory_changes_no_bit(void **state)
{
    const experiment experiments[] = {{.stages = LAYOUT}, {.stages = LAYOUT, .fraction = 1}};
    expect_same_bits(experiments, WICK_LENGTH(experiments), 60);
    assert_true(scratch_blocks > 0);
}

static void recomputation_changes_no_bit(void **state)
{
    const unsigned stages = LAYOUT | WICK_STAGE_RECOMPUTE;
    const experiment experiments[] = {{.stages = stages | WICK_STAGE_ANNEAL, .fraction = 0.85},
                                      {.stages = stages, .fraction = 0.3}};
    expect_same_bits(experiments, WICK_LENGTH(experiments), 100);
    assert_true(recomputed_ops > 0);
}

/* The outcome has the running statistics, which a second run must not move again. */
static void a_pass_that_takes_statistics_can_be_recomputed(void **state)
{
    const unsigned stages = LAYOUT | WICK_STAGE_FUSE | WICK_STAGE_FUSE_ALWAYS;
    more_samples = 33;
    for (int seed = 0; seed < 2 * seed_count(8); seed++) {
        if (optimizers[seed % WICK_LENGTH(optimizers)].rule == WICK_ADAMW)
            continue;
        const outcome expected = conduct((experiment){seed, stages});
        const outcome actual = conduct((experiment){seed, stages, .scrambled = true});
        assert_true(outcome_error(actual, expected) < 1e-5); /* it may have slices too */
        free(expected.values);
    }
    assert_true(recomputed_statistics > 0);
}

static void the_side_stream_may_run_early_or_late(void **state)
{
    const unsigned stages = LAYOUT | WICK_STAGE_OVERLAP;
    const experiment experiments[] = {{.stages = stages, .manner = EARLY_STREAM},
                                      {.stages = stages, .manner = LATE_STREAM},
                                      {.stages = stages, .manner = LATE_STREAM, .fraction = 1.3},
                                      {.stages = WICK_STAGE_OVERLAP, .manner = LATE_STREAM}};
    expect_same_bits(experiments, WICK_LENGTH(experiments), 60);
    assert_true(side_stream_ops > 0);
    assert_true(on_gpu() || mock_seen.deferred > 0);
}

/* Rare among random graphs: the last op that overlaps a filter gradient is the last to read x. */
static void nothing_overwrites_what_the_side_stream_may_still_read(void **state)
{
    for (int distance = 0; distance < 24; distance++) {
        static const wick_op on_side = {.name = "on_side", .leads_to_update = true};
        static const wick_op in_place = {.name = "in_place", .overwrites = WICK_SLOT(0)};
        wick_graph *graph = wick_graph_new(WICK_FP32, WICK_TRAINING);
        wick_tensor *other = wick_images(graph, 1, 1, 1, 1);
        wick_tensor *x = WICK_APPLY(graph, &in_place, NULL, other);
        WICK_APPLY(graph, &on_side, NULL, x);
        for (int i = 0; i < distance; i++)
            other = WICK_APPLY(graph, &in_place, NULL, other);
        WICK_APPLY(graph, &in_place, NULL, x);
        wick_plan plan;
        assert_ok(
            wick_plan_create(graph, WICK_STAGE_REUSE | WICK_STAGE_OVERLAP, WICK_NO_LIMIT, &plan));
        const bool beside = plan.instructions[1].finish == plan.instruction_count - 1;
        assert_true(beside || distance > 0);
        assert_int_equal(plan.blocks[plan.block_count - 1].overwrites < 0, beside);
        wick_plan_free(&plan);
        wick_graph_free(graph);
    }
}

static void all_stages_together_match_the_unplanned_run(void **state)
{
    for (int seed = 0; seed < seed_count(100); seed++) {
        /* AdamW makes a full step out of the rounding in a gradient that should be zero. */
        if (optimizers[seed % WICK_LENGTH(optimizers)].rule == WICK_ADAMW)
            continue;
        const outcome expected = conduct((experiment){seed, 0});
        const unsigned stages = WICK_ALL_STAGES & ~(unsigned)WICK_STAGE_TUNE;
        const double error = outcome_error(conduct((experiment){seed, stages, 0.7}), expected);
        if (error > 1e-4)
            fail_msg("seed %d: off by %g", seed, error);
        free(expected.values);
    }
}

/* With a fraction of 0, the slices are random. */
static void expect_slices_to_match(int seed, double fraction)
{
    unsigned fuse = seed % 3 ? WICK_STAGE_FUSE : 0;
    if (seed % 3 == 2 && fraction == 0) /* fused passes may need more scratch than a limit leaves */
        fuse |= WICK_STAGE_FUSE_ALWAYS;
    const unsigned stages =
        fuse | LAYOUT | WICK_STAGE_RECOMPUTE | WICK_STAGE_SLICE | WICK_STAGE_ANNEAL;
    const manner how = seed % 4 ? POISONED : EARLY_STREAM; /* the hook would rule out a replay */
    const outcome expected = conduct((experiment){seed, fuse});
    const double error =
        outcome_error(conduct((experiment){seed, stages, fraction, how, fraction == 0}), expected);
    if (error > 1e-5)
        fail_msg("seed %d: off by %g", seed, error);
    free(expected.values);
}

static void slices_match_the_unplanned_run(void **state)
{
    int experiments = 0;
    for (int seed = 0; seed < (on_gpu() ? 12 : 48); seed++) {
        if (optimizers[seed % WICK_LENGTH(optimizers)].rule == WICK_ADAMW)
            continue;
        more_samples = 33 + seed % 7;
        expect_slices_to_match(seed, seed % 5 == 4 ? 0.2 : 0);
        experiments++;
    }
    assert_true(sliced.plans > experiments / 2);
    assert_true(sliced.uneven > 0 && sliced.recomputed > 0 && sliced.norms > 0 && sliced.sums > 0);
    assert_true(sliced.beside_dropout > 0);
}

/* Random graphs seldom have one very large tensor, and have no broadcasts. */
static void slices_match_in_wide_layers(void **state)
{
    static const char *const networks[] = {
        "conv out=32 kernel=3 pad=1\nrelu\nconv out=32 kernel=1\nrelu\nmaxpool kernel=4",
        "conv out=32 kernel=1\nbatchnorm\nrelu\nconv out=32 kernel=1\nbatchnorm\nrelu\nmaxpool "
        "kernel=4",
        "conv out=64 kernel=1\ngelu\nscale\nconv out=8 kernel=3 stride=2\ndrop_path p=0.3",
        "conv out=64 kernel=1\nsilu\nconv out=64 kernel=3 stride=2 groups=64\ndropout "
        "p=0.3\navgpool kernel=2"};
    more_samples = 37;
    for (int i = 0; i < WICK_LENGTH(networks); i++) {
        written_layers = networks[i];
        expect_slices_to_match(1 + 21 * i, 0.05);
        assert_int_equal(sliced.plans, i + 1);
    }
    assert_int_equal(sliced.beside_dropout, 2);
}

static void slices_match_around_a_folded_batch_norm(void **state)
{
    written_layers = "conv out=8 kernel=3 pad=1 bias=false\nbatchnorm\nrelu\n"
                     "conv out=32 kernel=1 bias=false\nbatchnorm\nrelu\n"
                     "conv out=8 kernel=1 bias=false\nbatchnorm\nrelu\n"
                     "conv out=16 kernel=1 stride=2 bias=false\nbatchnorm\nrelu\nmaxpool kernel=2\n"
                     "conv out=8 kernel=1";
    more_samples = 37;
    folds = true;
    for (int seed = 1; seed < 12; seed += 7) {
        const network net = build(runtime, seed);
        assert_ok(wick_graph_rewrite(net.graph, WICK_ALL_STAGES));
        assert_true(count_nodes(net.graph, "centre") > 0);
        wick_graph_free(net.graph);
        expect_slices_to_match(seed, 0);
    }
    assert_int_equal(sliced.plans, 2);
}

static outcome infer(int seed, unsigned stages)
{
    reset(stages);
    network net = network_random(wick_graph_create(runtime, WICK_INFERENCE), (uint64_t)seed);
    wick_keep(net.logits);
    network_compile(runtime, &net);
    check_blocks(&net.program->plan, seed);
    network_feed(&net, 0);
    assert_ok(run_poisoned(net.program));
    outcome result = {0};
    outcome_add_tensor(&result, &net, net.logits);
    wick_program_free(net.program);
    return result;
}

static void inference_matches_the_unplanned_run(void **state)
{
    for (int seed = 0; seed < seed_count(100); seed++) {
        const outcome expected = infer(seed, 0);
        const double error = outcome_error(infer(seed, LAYOUT | WICK_STAGE_FUSE), expected);
        if (error > 1e-5)
            fail_msg("seed %d: off by %g", seed, error);
        free(expected.values);
    }
}

static int set_up(void **state)
{
    runtime = open_runtime(test_options(), 0);
    whole_limit = runtime->options.memory_limit;
    mock_algorithms(runtime, algorithms);
    recomputed_statistics = recomputed_ops = side_stream_ops = scratch_blocks = more_samples = 0;
    written_layers = NULL;
    folds = false;
    memset(&sliced, 0, sizeof sliced);
    return 0;
}

static int tear_down(void **state)
{
    wick_runtime_close(runtime);
    return 0;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(sharing_memory_changes_no_bit),
        TEST(recomputation_changes_no_bit),
        TEST(a_pass_that_takes_statistics_can_be_recomputed),
        TEST(the_side_stream_may_run_early_or_late),
        cmocka_unit_test(nothing_overwrites_what_the_side_stream_may_still_read),
        TEST(all_stages_together_match_the_unplanned_run),
        TEST(slices_match_the_unplanned_run),
        TEST(slices_match_in_wide_layers),
        TEST(slices_match_around_a_folded_batch_norm),
        TEST(inference_matches_the_unplanned_run),
    };
    return RUN_ON_EACH_DEVICE(tests);
}
