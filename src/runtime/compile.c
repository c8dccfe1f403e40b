/* Compilation: rewrite the graph, plan it to fit in memory, and only then spend what is spare on
 * speed, as workspace, fused passes or a side stream. */
#include "runtime/pool.h"
#include "runtime/program.h"
#include "runtime/tuner.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Fallbacks that add less than this fraction to the convolutions' time are not worth another plan.
 */
#define SLIGHT_LOSS 0.02
/* Slow passes matter once they take this fraction of it. */
#define MATTERS 0.1

/* The time that a plan loses to fallbacks and recomputation. The measured time of its convolutions
 * converts the planner's cost to ms. */
static double wasted_ms(const wick_plan *plan, const wick_workspace_summary *workspace)
{
    double conv_cost = 1;
    for (int t = 0; t < plan->instruction_count; t++)
        if (plan->instructions[t].algorithm.name[0])
            conv_cost += wick_node_cost(plan->instructions[t].node) *
                         wick_instruction_share(&plan->instructions[t]);
    return workspace->lost_ms +
           wick_plan_cost(plan, true) * (workspace->conv_ms - workspace->lost_ms) / conv_cost;
}

static bool same_algorithms(const wick_plan *a, const wick_plan *b)
{
    bool same = a->instruction_count == b->instruction_count;
    for (int t = 0; same && t < a->instruction_count; t++)
        same = strcmp(a->instructions[t].algorithm.name, b->instructions[t].algorithm.name) == 0;
    return same;
}

static void adopt(wick_program *program, wick_workspace_summary *workspace, wick_plan plan,
                  const wick_workspace_summary *its_workspace)
{
    wick_plan_free(&program->plan);
    program->plan = plan;
    *workspace = *its_workspace;
}

/* Plans again with these stages and this budget, and keeps that plan if it wastes no more. */
static wick_status try_instead(wick_program *program, wick_workspace_summary *workspace,
                               unsigned stages, int64_t budget)
{
    wick_plan other = {0};
    wick_workspace_summary other_workspace = {.conv_ms = 0};
    WICK_TRY(wick_plan_create(program->graph, stages, budget, &other));
    const wick_status status = other.arena_bytes <= budget
                                   ? wick_pool_allocate(program->runtime, &other, &other_workspace)
                                   : WICK_NO_MEMORY;
    /* Timings vary, so they must not choose the algorithms of a deterministic step. */
    if (status == WICK_OK &&
        (program->runtime->options.deterministic
             ? same_algorithms(&other, &program->plan)
             : wasted_ms(&other, &other_workspace) <= wasted_ms(&program->plan, workspace))) {
        adopt(program, workspace, other, &other_workspace);
        return WICK_OK;
    }
    wick_plan_free(&other);
    return status == WICK_NO_MEMORY ? WICK_OK : status;
}

static bool is_squeezed(const wick_plan *plan)
{
    return plan->sliced || wick_plan_recomputed(plan) > 0;
}

static wick_status speed_up(wick_program *program, wick_workspace_summary *workspace)
{
    const bool recomputes = is_squeezed(&program->plan);
    const wick_runtime *runtime = program->runtime;
    const unsigned stages = runtime->stages;
    const int64_t room = wick_runtime_arena_room(runtime);
    if (!recomputes && (stages & WICK_STAGE_OVERLAP) && runtime->device->branch)
        return try_instead(program, workspace, stages & ~(unsigned)WICK_STAGE_RECOMPUTE, room);
    /* A plan that recomputes leaves no room for scratch. Recomputing a little more may free enough
     * of it to be faster overall. */
    for (int64_t divisor = 256; recomputes && divisor >= 4; divisor /= 4)
        if (workspace->lost_ms > SLIGHT_LOSS * workspace->conv_ms)
            WICK_TRY(try_instead(program, workspace, stages & ~(unsigned)WICK_STAGE_OVERLAP,
                                 room - room / divisor));
    return WICK_OK;
}

/* ---- Fused passes ---- */

/* Plans the fused graph within that budget. WICK_NO_MEMORY if it lacks scratch. The plan stays
 * empty if it does not fit, or costs more than the program's. */
static wick_status plan_fused_within(const wick_program *program, int64_t budget, wick_plan *fused,
                                     wick_workspace_summary *workspace)
{
    wick_runtime *runtime = program->runtime;
    const bool slices =
        program->plan.sliced || (is_squeezed(&program->plan) && !runtime->options.deterministic);
    const unsigned stages =
        runtime->stages & ~(WICK_STAGE_OVERLAP | (slices ? 0U : WICK_STAGE_SLICE));
    WICK_TRY(wick_plan_create(program->graph, stages, budget, fused));
    const bool promising = fused->arena_bytes <= budget &&
                           wick_plan_cost(fused, false) <= wick_plan_cost(&program->plan, false);
    const wick_status status = promising ? wick_pool_allocate(runtime, fused, workspace) : WICK_OK;
    if (!promising || status != WICK_OK)
        wick_plan_free(fused);
    return status;
}

/* The plan stays empty if none will do. */
static wick_status plan_fused(const wick_program *program, wick_plan *fused,
                              wick_workspace_summary *workspace)
{
    const int64_t room = wick_runtime_arena_room(program->runtime);
    wick_status status = plan_fused_within(program, room, fused, workspace);
    if (status == WICK_NO_MEMORY && is_squeezed(&program->plan)) /* tighter leaves more scratch */
        status = plan_fused_within(program, room - room / 16, fused, workspace);
    return status == WICK_NO_MEMORY ? WICK_OK : status;
}

/* Gives the program its algorithms. Whether the step fits is settled by now, and the fused graph is
 * taken only if it fits as easily: fallbacks must cost it little, or little more than they cost the
 * unfused one. */
static wick_status fuse_and_tune(wick_program *program, wick_workspace_summary *workspace)
{
    wick_runtime *runtime = program->runtime;
    /* A squeezed plan is slow to tune and shares few passes with the fused one, so it is tuned only
     * if it is still needed. */
    const bool squeezed = is_squeezed(&program->plan);
    if (!squeezed)
        WICK_TRY(wick_pool_allocate(runtime, &program->plan, workspace));
    wick_node_list unfused;
    WICK_TRY(wick_tuner_fuse_passes(runtime, program->graph, squeezed ? &program->plan : NULL,
                                    &unfused));
    const bool rewritten = unfused.nodes != NULL;
    wick_plan fused = {0};
    wick_workspace_summary its = {.conv_ms = 0};
    if (rewritten)
        WICK_TRY(plan_fused(program, &fused, &its));
    if (fused.instructions &&
        (runtime->options.deterministic || its.lost_ms <= SLIGHT_LOSS * its.conv_ms)) {
        adopt(program, workspace, fused, &its);
        return WICK_OK;
    }

    const wick_status status =
        squeezed ? wick_pool_allocate(runtime, &program->plan, workspace) : WICK_OK;
    if (fused.instructions && status == WICK_OK &&
        its.lost_ms <= workspace->lost_ms + SLIGHT_LOSS * workspace->conv_ms) {
        adopt(program, workspace, fused, &its);
        return WICK_OK;
    }
    wick_plan_free(&fused);
    WICK_TRY(status);
    return rewritten ? wick_graph_restore(program->graph, unfused) : WICK_OK;
}

/* ---- The whole program ---- */

static void give_notices(const wick_runtime *runtime, const wick_workspace_summary *workspace)
{
    const wick_pass_list *refused = &workspace->refused;
    if (refused->count)
        wick_runtime_notice(runtime,
                            "short of scratch, %d convolution pass%s fell back to a slower "
                            "algorithm, at about %.3g ms a step: %s",
                            refused->count, refused->count == 1 ? "" : "es", workspace->lost_ms,
                            refused->names.text);
    const wick_pass_list *slow = &workspace->slow;
    if (workspace->slow_ms > MATTERS * workspace->conv_ms)
        wick_runtime_notice(runtime,
                            "%d convolution pass%s over %d times slower than %s's peak allows, at "
                            "about %.3g ms a step: %s. Try channel counts that are multiples of 8, "
                            "or fewer groups; if the device was busy, delete the tuning cache",
                            slow->count, slow->count == 1 ? " is" : "es are", WICK_SLOW_FACTOR,
                            runtime->device->name, workspace->slow_ms, slow->names.text);
}

static wick_status build(wick_program *program)
{
    wick_runtime *runtime = program->runtime;
    wick_fit fit = {.fits = false};
    WICK_TRY(wick_graph_plan(runtime, program->graph, &program->plan, &fit));
    if (program->graph->precision != runtime->options.precision)
        return wick_fail(WICK_BAD_INPUT, "the graph was made for a runtime of another precision");
    if (!fit.fits)
        return wick_fail(WICK_NO_MEMORY,
                         "the step needs %s (%" PRId64 " bytes), and %s (%" PRId64
                         " bytes) is allowed; use a smaller batch",
                         wick_text_enough_bytes(fit.needed_bytes).text, fit.needed_bytes,
                         wick_text_bytes(runtime->options.memory_limit).text,
                         runtime->options.memory_limit);
    WICK_TRY(wick_variables_create(runtime, program->graph));
    wick_workspace_summary workspace = {.conv_ms = 0};
    WICK_TRY(fuse_and_tune(program, &workspace));
    WICK_TRY(speed_up(program, &workspace));
    give_notices(runtime, &workspace);
    WICK_TRY(wick_executor_create(program));
    runtime->arena_needed = wick_max(runtime->arena_needed, program->plan.arena_bytes);
    return wick_runtime_resize_arena(runtime, runtime->arena_needed);
}

wick_status wick_compile(wick_runtime *runtime, wick_graph *graph, wick_program **program)
{
    if (!runtime || !program) {
        wick_graph_free(graph);
        return wick_fail(WICK_BAD_INPUT, "wick_compile was given NULL as its %s",
                         runtime ? "program" : "runtime");
    }
    if (graph && graph->program)
        return wick_fail(WICK_BAD_INPUT, "the graph is compiled already; run its program again");
    *program = malloc(sizeof **program);
    if (!*program) {
        wick_graph_free(graph);
        return wick_fail_allocation();
    }
    **program = (wick_program){
        .runtime = runtime, .graph = graph, .next = runtime->programs, .arena_generation = -1};
    runtime->programs = *program;
    const wick_status status = build(*program);
    if (status == WICK_OK && graph) {
        graph->program = *program;
    } else {
        wick_program_free(*program);
        *program = NULL;
    }
    return status;
}

void wick_program_free(wick_program *program)
{
    if (!program)
        return;
    wick_runtime *runtime = program->runtime;
    if (runtime->arena_owner == program)
        runtime->arena_owner = NULL;
    wick_program **link = &runtime->programs;
    while (*link != program)
        link = &(*link)->next;
    *link = program->next;
    runtime->arena_needed = 0;
    for (const wick_program *other = runtime->programs; other; other = other->next)
        runtime->arena_needed = wick_max(runtime->arena_needed, other->plan.arena_bytes);
    wick_executor_free(program);
    wick_plan_free(&program->plan);
    if (program->graph)
        program->graph->program = NULL;
    wick_graph_free(program->graph);
    free(program);
}
