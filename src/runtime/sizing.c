/* Whether a graph's step fits beside what the runtime holds and, if not, how much it needs. */
#include "runtime/program.h"

/* A refusal shows the budget that would do and, if they are close, its excess over the room. */
static int64_t tolerance(int64_t room, int64_t budget)
{
    return 1 + wick_min(budget / 256, (budget - room) / 32);
}

/* The plan that a failed search leaves is not the smallest, since the layout gives up early on one
 * that cannot fit. So this bisects for a budget that would do, and takes its plan. */
static wick_status find_budget(const wick_graph *graph, unsigned stages, int64_t room,
                               int64_t *works, wick_plan *plan)
{
    for (int64_t fails = wick_max(room, 0); *works - fails > tolerance(room, *works);) {
        const int64_t middle = fails + (*works - fails) / 2;
        wick_plan other;
        WICK_TRY(wick_plan_create(graph, stages & ~(unsigned)WICK_STAGE_ANNEAL, middle, &other));
        const bool fits = other.arena_bytes <= middle;
        *(fits ? works : &fails) = middle;
        wick_plan_free(fits ? plan : &other);
        if (fits)
            *plan = other;
    }
    return WICK_OK;
}

static wick_status size_up(const wick_runtime *runtime, wick_graph *graph, bool thorough,
                           wick_plan *plan, wick_fit *fit)
{
    WICK_TRY(wick_graph_rewrite(graph, runtime->stages));
    const unsigned stages =
        runtime->stages & ~(WICK_STAGE_OVERLAP | (thorough ? 0U : WICK_STAGE_ANNEAL));
    const int64_t limit = runtime->options.memory_limit;
    const int64_t room =
        wick_runtime_arena_room(runtime) - wick_variables_missing_bytes(runtime, graph);
    WICK_TRY(wick_plan_create(graph, stages, room, plan));
    int64_t needed = plan->arena_bytes;
    if (thorough && needed > room)
        WICK_TRY(find_budget(graph, stages, room, &needed, plan));
    fit->sliced = plan->sliced;
    fit->arena_bytes = plan->arena_bytes;
    fit->needed_bytes = limit - room + wick_max(needed, runtime->arena_needed);
    fit->fits = fit->needed_bytes <= limit;
    fit->recomputed_fraction = wick_plan_recomputed(plan);
    return WICK_OK;
}

wick_status wick_graph_plan(const wick_runtime *runtime, wick_graph *graph, wick_plan *plan,
                            wick_fit *fit)
{
    return size_up(runtime, graph, true, plan, fit);
}

wick_status wick_graph_fit(const wick_runtime *runtime, wick_graph *graph, wick_fit *fit)
{
    wick_plan plan = {0};
    const wick_status status = size_up(runtime, graph, false, &plan, fit);
    wick_plan_free(&plan);
    return status;
}
