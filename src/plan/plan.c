/* Scheduling. A plan keeps the graph's topological order if that fits in the budget. Otherwise it
 * lowers a target for the peak, step by step, until recomputation makes the layout fit. If none
 * does, it tries again with batch slices. That settles whether the step fits. Annealing then looks
 * for a schedule that fits too, and wastes less time. */
#include "plan/schedule.h"

#include <stdlib.h>

/* Arithmetic that a device does while it moves one byte. Only the order of magnitude matters. */
#define FLOPS_PER_BYTE 150.0

/* How far the main stream may run ahead of the side stream, whose operands stay live meanwhile. */
enum { OVERLAP_WINDOW = 16 };

double wick_node_cost(const wick_node *node)
{
    return fmax((double)wick_node_bytes(node), wick_node_flops(node) / FLOPS_PER_BYTE);
}

double wick_plan_cost(const wick_plan *plan, bool recomputed_only)
{
    double cost = 0;
    for (int t = 0; t < plan->instruction_count; t++)
        if (plan->instructions[t].recomputed || !recomputed_only)
            cost += wick_node_cost(plan->instructions[t].node) *
                    wick_instruction_share(&plan->instructions[t]);
    return cost;
}

double wick_plan_recomputed(const wick_plan *plan)
{
    const double recomputed = wick_plan_cost(plan, true);
    return recomputed > 0 ? recomputed / (wick_plan_cost(plan, false) - recomputed) : 0;
}

void wick_plan_free(wick_plan *plan)
{
    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): it loses track when one plan replaces another */
    free(plan->instructions);
    free(plan->operands);
    free(plan->blocks);
    free(plan->totals);
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
    *plan = (wick_plan){0};
}

wick_status wick_plan_append(wick_plan *plan, const wick_node *node, bool recomputed)
{
    const int count = plan->instruction_count;
    if ((count & (count - 1)) == 0) {
        wick_instruction *instructions =
            realloc(plan->instructions, (2 * (size_t)count + 1) * sizeof *instructions);
        if (!instructions)
            return wick_fail_allocation();
        plan->instructions = instructions;
    }
    plan->operand_count += node->input_slots + node->output_slots;
    plan->instructions[plan->instruction_count++] =
        (wick_instruction){.node = node, .recomputed = recomputed, .next_run = -1, .finish = count};
    return WICK_OK;
}

/* A costlier gradient fills the device by itself, so overlapping it would only hold memory. */
#define MOST_SIDE_STREAM_COST 0x1p28

/* With several ranks the side stream waits for the network, so gradients stay off it. */
static bool uses_side_stream(const wick_graph *graph, const wick_node *node)
{
    return node->op->leads_to_update &&
           (node->phase == WICK_PHASE_UPDATE ||
            (!graph->share.whole && wick_node_cost(node) < MOST_SIDE_STREAM_COST));
}

/* Whether `later` must wait for `earlier`, which is on the side stream. */
static bool must_wait(const wick_graph *graph, const wick_node *later, const wick_node *earlier)
{
    if (uses_side_stream(graph, later))
        return false; /* a stream runs in order */
    WICK_FOR_OUTPUTS (output, earlier)
        WICK_FOR_INPUTS (input, later)
            if (input == output)
                return true;
    return later->op->has_effects;
}

/* Filter gradients and updates go on the side stream, to use what the main one leaves idle. */
static void overlap(const wick_graph *graph, wick_plan *plan)
{
    for (int t = 0; t < plan->instruction_count; t++) {
        wick_instruction *instruction = &plan->instructions[t];
        instruction->side_stream = uses_side_stream(graph, instruction->node);
        const int reach = graph->share.whole ? plan->instruction_count : OVERLAP_WINDOW;
        const int latest = (int)wick_min(t + reach, plan->instruction_count - 1);
        while (
            instruction->side_stream && instruction->finish < latest &&
            !must_wait(graph, plan->instructions[instruction->finish + 1].node, instruction->node))
            instruction->finish++;
    }
}

/* ---- Steps that do not fit as they are ---- */

typedef struct {
    const wick_graph *graph;
    wick_outline outline;
    int64_t plain_peak, budget;
    wick_plan *plan; /* the smallest so far or, of those that fit, the least wasteful */
    double waste;    /* of that plan */
    wick_op_schedule schedule;
} squeeze;

enum { LAST_STEP = 400, FAILURES_IN_A_ROW = 6, ANNEALINGS = 5 };
#define LEAST_GAIN 0.002 /* of a step's time, for another annealing to follow */

/* Targets fall in steps of 1.5% from the peak without recomputation. As fractions of it, they give
 * much the same schedules at every batch size, so a smaller batch fits if a larger one does. */
static int64_t target_at(const squeeze *s, int step)
{
    return (int64_t)((double)s->plain_peak * pow(0.985, step));
}

static int first_step_within(const squeeze *s, int64_t bytes)
{
    int step = 1;
    while (step < LAST_STEP && target_at(s, step) > bytes)
        step++;
    return step;
}

static bool fits(const squeeze *s)
{
    return s->plan->arena_bytes <= s->budget;
}

/* Lays the schedule out, and keeps that plan if it is the best so far. */
static wick_status consider(squeeze *s, int64_t *arena_bytes)
{
    wick_plan plan = {0};
    const double waste = wick_schedule_waste(&s->outline, &s->schedule);
    wick_status status = wick_schedule_list(&s->outline, &s->schedule, &plan);
    if (status == WICK_OK)
        status = wick_plan_lay_out(s->graph, true, s->budget, &plan);
    *arena_bytes = plan.arena_bytes;
    if (status == WICK_OK && (fits(s) ? plan.arena_bytes <= s->budget && waste < s->waste
                                      : plan.arena_bytes < s->plan->arena_bytes)) {
        wick_plan_free(s->plan);
        *s->plan = plan;
        s->waste = waste;
    } else {
        wick_plan_free(&plan);
    }
    return status;
}

static wick_status evict_down_to(squeeze *s, int step, bool slices)
{
    return wick_schedule_by_eviction(&s->outline, target_at(s, step), slices, &s->schedule);
}

/* Fragmentation may call for a target a little below the budget. */
static wick_status evict_to_fit(squeeze *s, bool slices)
{
    int64_t arena_bytes = 0;
    for (int step = first_step_within(s, s->budget), failures = 0;
         step < LAST_STEP && failures < FAILURES_IN_A_ROW && !fits(s); step++) {
        WICK_TRY(evict_down_to(s, step, slices));
        failures = s->schedule.count ? 0 : failures + 1;
        if (s->schedule.count)
            WICK_TRY(consider(s, &arena_bytes));
    }
    return WICK_OK;
}

/* Bisects for the lowest target that can be met, to report what the step needs. That may fit after
 * all, so the range must not depend on the budget. */
static wick_status find_least(squeeze *s, bool slices)
{
    int works = 0;
    for (int fails = LAST_STEP; fails - works > 1;) {
        const int middle = (works + fails) / 2;
        WICK_TRY(evict_down_to(s, middle, slices));
        *(s->schedule.count ? &works : &fails) = middle;
    }
    int64_t arena_bytes = 0;
    WICK_TRY(evict_down_to(s, works, slices));
    return s->schedule.count ? consider(s, &arena_bytes) : WICK_OK;
}

/* Leaves a little room for scratch. If the layout has too many holes, it aims that much lower. A
 * search often ends in a local minimum, so another starts from there for as long as that pays. */
static wick_status anneal_to_fit(squeeze *s, bool slices)
{
    int64_t target = s->budget - s->budget / 64;
    for (int i = 0; i < ANNEALINGS; i++) {
        const double before = s->waste;
        int64_t arena_bytes = 0;
        WICK_TRY(wick_schedule_anneal(&s->outline, target, slices, &s->schedule));
        WICK_TRY(consider(s, &arena_bytes));
        if (arena_bytes > s->budget)
            target -= wick_min(arena_bytes - s->budget, s->budget / 32);
        else if (s->waste > before - LEAST_GAIN)
            break;
    }
    return WICK_OK;
}

static wick_status squeeze_to_fit(squeeze *s, unsigned stages)
{
    /* Without a backward pass, a smaller batch does as well as slices. */
    const bool slices = (stages & WICK_STAGE_SLICE) && s->graph->phase != WICK_PHASE_FORWARD;
    WICK_TRY(wick_outline_create(s->graph, &s->outline));
    WICK_TRY(evict_to_fit(s, false));
    if (slices)
        WICK_TRY(evict_to_fit(s, true));
    if (!fits(s))
        WICK_TRY(find_least(s, slices));
    if (fits(s) && s->schedule.count && (stages & WICK_STAGE_ANNEAL))
        WICK_TRY(anneal_to_fit(s, slices));
    return s->plan->sliced ? wick_plan_unroll(s->plan) : WICK_OK;
}

static wick_status make_plan(const wick_graph *graph, unsigned stages, int64_t budget,
                             wick_plan *plan)
{
    for (int i = 0; i < graph->node_count; i++)
        WICK_TRY(wick_plan_append(plan, graph->nodes[i], false));
    if (stages & WICK_STAGE_OVERLAP)
        overlap(graph, plan);
    WICK_TRY(wick_plan_lay_out(graph, stages & WICK_STAGE_REUSE, budget, plan));
    if (plan->arena_bytes <= budget || !(stages & WICK_STAGE_RECOMPUTE) ||
        !(stages & WICK_STAGE_REUSE))
        return WICK_OK;
    squeeze s = {.graph = graph, .plain_peak = plan->peak_bytes, .budget = budget, .plan = plan};
    const wick_status status = squeeze_to_fit(&s, stages);
    wick_outline_free(&s.outline);
    wick_schedule_free(&s.schedule);
    return status;
}

wick_status wick_plan_create(const wick_graph *graph, unsigned stages, int64_t budget,
                             wick_plan *plan)
{
    *plan = (wick_plan){0};
    const wick_status status = make_plan(graph, stages, budget, plan);
    if (status != WICK_OK)
        wick_plan_free(plan);
    return status;
}
