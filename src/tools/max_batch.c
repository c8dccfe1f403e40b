/* The largest batch that fits, and the largest that is still fast. */
#include "tools/max_batch.h"

#include "train/fit.h"

#include <inttypes.h>

/* Each batch costs seconds, so the search times few: multiples of a power of two, of which at most
 * this many fit. Runs then agree, unless one multiple is within timing noise of the threshold. */
enum { MOST_MULTIPLES = 32, MOST_ATTEMPTS = 6 };
#define FULL_SPEED_FRACTION 0.97

/* An arena that keeps the device busy. Larger batches gain little. */
#define BUSY_GPU_BYTES ((int64_t)10 << 30)
#define BUSY_CPU_BYTES ((int64_t)512 << 20)

#define POLICY_STAGES                                                                              \
    ((unsigned)(WICK_STAGE_FALLBACK | WICK_STAGE_REUSE | WICK_STAGE_RECOMPUTE | WICK_STAGE_SLICE))
const wick_policy wick_policies[WICK_POLICY_COUNT] = {
    {"baseline", "a buffer per tensor, fastest algorithms", 0},
    {"fallback", "+ fall back when short of scratch", WICK_STAGE_FALLBACK},
    {"layout", "+ planned layout", WICK_STAGE_FALLBACK | WICK_STAGE_REUSE},
    {"recompute", "+ recomputation", POLICY_STAGES & ~(unsigned)WICK_STAGE_SLICE},
    {"slice", "+ batch slices", POLICY_STAGES},
};

static wick_status fit_at(const wick_runtime *runtime, wick_step_spec spec, int64_t batch,
                          wick_fit *fit)
{
    spec.batch = batch;
    return wick_step_fit(runtime, &spec, fit);
}

/* ---- What it costs in speed ---- */

void wick_search_record(wick_batch_search *search, const wick_measurement *measured)
{
    wick_measurement *timed = search->timed;
    int place = search->timed_count++;
    for (; place > 0 && timed[place - 1].batch > measured->batch; place--)
        timed[place] = timed[place - 1];
    timed[place] = *measured;
    if (measured->images_per_s > search->best.images_per_s)
        search->best = *measured;
    for (int i = 0; i < search->timed_count; i++)
        if (timed[i].images_per_s >= WICK_FAST_FRACTION * search->best.images_per_s)
            search->largest_fast = timed[i];
    for (int i = search->timed_count - 1; i >= 0; i--)
        if (timed[i].images_per_s >= FULL_SPEED_FRACTION * search->best.images_per_s)
            search->recommended = timed[i];
}

/* Skips a batch that was timed already, or cannot run. */
static wick_status time_batch(wick_runtime *runtime, wick_step_spec spec, int64_t batch,
                              wick_batch_search *search)
{
    bool wanted =
        batch > 0 && batch < search->largest.batch && search->timed_count < WICK_MAX_TIMED;
    for (int i = 0; i < search->timed_count; i++)
        wanted &= search->timed[i].batch != batch;
    if (!wanted)
        return WICK_OK;
    spec.batch = batch;
    wick_measurement measured;
    const wick_status status = wick_measure_step(runtime, &spec, false, &measured);
    if (status == WICK_OK)
        wick_search_record(search, &measured);
    /* Batch norm may refuse a single image. */
    const bool cannot_run = status == WICK_NO_MEMORY || (status == WICK_BAD_INPUT && batch == 1);
    return cannot_run ? WICK_OK : status;
}

/* A power of two that should run at full speed: it recomputes nothing, and has scratch to spare. */
static wick_status time_moderate(wick_runtime *runtime, const wick_step_spec *spec,
                                 wick_batch_search *search)
{
    const int64_t busy_bytes = wick_runs_on_cpu(runtime) ? BUSY_CPU_BYTES : BUSY_GPU_BYTES;
    const int64_t most = wick_min(search->unrecomputed_batch, search->largest.batch) * 7 / 8;
    int64_t batch = 1;
    for (; 2 * batch <= most; batch *= 2) {
        wick_fit fit;
        WICK_TRY(fit_at(runtime, *spec, 2 * batch, &fit));
        if (fit.arena_bytes > busy_bytes)
            break;
    }
    return time_batch(runtime, *spec, batch, search);
}

static wick_status sweep(wick_runtime *runtime, const wick_step_spec *spec,
                         wick_batch_search *search)
{
    for (int64_t batch = 1; batch < search->largest.batch; batch *= 2)
        WICK_TRY(time_batch(runtime, *spec, batch, search));
    const int64_t first = search->unrecomputed_batch;
    for (int quarter = 0; quarter < 4; quarter++)
        WICK_TRY(time_batch(runtime, *spec, first + (search->largest.batch - first) * quarter / 4,
                            search));
    return WICK_OK;
}

/* Where the line through two timings, as time per image, slows to the threshold. A batch that
 * recomputes nothing stands for the largest such. */
static int64_t crossing(const wick_batch_search *search, const wick_measurement *low,
                        const wick_measurement *high)
{
    const double aim = WICK_FAST_FRACTION * search->best.images_per_s;
    const double rise = 1 / high->images_per_s - 1 / low->images_per_s;
    const double reach = rise > 0 ? (1 / aim - 1 / low->images_per_s) / rise : (double)INFINITY;
    const int64_t from = wick_max(low->batch, wick_min(search->unrecomputed_batch, high->batch));
    return from + (int64_t)fmin(reach * (double)(high->batch - from), WICK_LARGEST_BATCH);
}

/* Regula falsi, between the largest fast batch and the slow one after it. Speed may fall steeply
 * near the largest, so the trend of the fast batches counts too. It ends when no multiple is left
 * between the two, so the answer does not depend on the way there. */
int64_t wick_search_next_batch(wick_batch_search *search)
{
    const wick_measurement *fast = &search->largest_fast;
    if (fast->batch == search->largest.batch || search->attempts++ >= MOST_ATTEMPTS)
        return 0;
    const wick_measurement *slow = search->timed;
    while (slow->batch <= fast->batch)
        slow++;
    int64_t batch = crossing(search, fast, slow);
    const int64_t middle = (fast->batch + slow->batch) / 2;
    if (fast->batch > wick_max(search->best.batch, search->unrecomputed_batch))
        batch = wick_max(batch, wick_min(crossing(search, &search->best, fast), middle));
    else if (search->attempts > 2) /* speed falls early instead */
        batch = wick_min(batch, middle);
    int64_t unit = 1;
    while (unit * MOST_MULTIPLES <= search->largest.batch)
        unit *= 2;
    const int64_t lowest = fast->batch / unit + 1;
    const int64_t highest = (slow->batch - 1) / unit;
    const int64_t multiple = wick_min(wick_max((batch + unit / 2) / unit, lowest), highest);
    /* One that could not run is not tried again. */
    const bool repeats = multiple * unit == search->attempted;
    search->attempted = multiple * unit;
    return lowest <= highest && !repeats ? search->attempted : 0;
}

/* ---- The whole search ---- */

static wick_status find_by_sizes(const wick_runtime *runtime, wick_step_spec *spec)
{
    WICK_TRY(wick_largest_batch(runtime, spec, WICK_LARGEST_BATCH, &spec->batch));
    if (spec->batch > 0)
        return WICK_OK;
    spec->batch = 2; /* for the refusal's figures */
    return wick_settle_batch(runtime, spec, spec->batch);
}

static wick_status find_unrecomputed(wick_runtime *runtime, const wick_step_spec *spec,
                                     int64_t *unrecomputed)
{
    const unsigned stages = runtime->stages;
    runtime->stages &= ~(unsigned)WICK_STAGE_RECOMPUTE;
    const wick_status status = wick_largest_batch(runtime, spec, spec->batch, unrecomputed);
    runtime->stages = stages;
    return status;
}

/* Proves the largest batch. A moderate one runs first, as it is quick to tune and guides the tuning
 * of all that follow. */
static wick_status run_largest(wick_runtime *runtime, const wick_step_spec *sized,
                               wick_batch_search *search)
{
    const wick_batch_search untimed = *search;
    search->largest.batch = sized->batch; /* until it is proved */
    WICK_TRY(time_moderate(runtime, sized, search));
    wick_measurement largest;
    WICK_TRY(wick_prove_batch(runtime, *sized, true, &largest));
    const bool lowered = largest.batch < sized->batch;
    if (lowered)
        *search = untimed; /* that batch may no longer be moderate */
    search->largest = largest;
    wick_search_record(search, &largest);
    return lowered ? time_moderate(runtime, sized, search) : WICK_OK;
}

wick_status wick_search_batches(wick_runtime *runtime, const wick_step_spec *spec, bool sweeps,
                                wick_batch_search *search)
{
    *search = (wick_batch_search){.bound = WICK_BOUND_BY_MEMORY};
    wick_step_spec sized = *spec;
    WICK_TRY(find_by_sizes(runtime, &sized));
    WICK_TRY(find_unrecomputed(runtime, &sized, &search->unrecomputed_batch));
    wick_runtime_notice(runtime, "by sizes, batch %" PRId64 " is the largest that fits in %s",
                        sized.batch, wick_text_bytes(runtime->options.memory_limit).text);
    WICK_TRY(run_largest(runtime, &sized, search));
    if (search->largest.batch < sized.batch)
        search->bound = WICK_BOUND_BY_SCRATCH;
    else if (sized.batch == WICK_LARGEST_BATCH)
        search->bound = WICK_BOUND_BY_BATCH_LIMIT;

    if (sweeps)
        WICK_TRY(sweep(runtime, spec, search));
    for (int64_t batch = 0; (batch = wick_search_next_batch(search)) > 0;)
        WICK_TRY(time_batch(runtime, *spec, batch, search));
    return WICK_OK;
}

wick_status wick_largest_recipe_batch(const wick_runtime *runtime, wick_step_spec spec,
                                      int64_t most, int64_t *batch)
{
    spec.optimizer = wick_recipe_optimizer(&spec.model->recipe, 1);
    spec.follows_recipe = true;
    wick_fit fit = {.fits = false};
    *batch = most; /* as is usual, and then one plan shows it */
    return fit_at(runtime, spec, most, &fit) == WICK_OK && fit.fits
               ? WICK_OK
               : wick_largest_batch(runtime, &spec, most, batch);
}

wick_status wick_plan_largest_batch(const wick_runtime *runtime, wick_step_spec spec,
                                    wick_largest_step *largest)
{
    WICK_TRY(find_by_sizes(runtime, &spec));
    *largest = (wick_largest_step){
        .batch = spec.batch, .height = spec.model->height, .width = spec.model->width};
    return wick_step_best_fit(runtime, &spec, &largest->fit);
}

/* ---- Policies ---- */

static wick_status try_policy(wick_runtime *runtime, wick_step_spec spec, const wick_policy *policy,
                              wick_measurement *largest)
{
    wick_runtime_notice(runtime, "trying the %s policy", policy->name);
    WICK_TRY(wick_largest_batch(runtime, &spec, WICK_LARGEST_BATCH, &spec.batch));
    const wick_status status =
        spec.batch ? wick_prove_batch(runtime, spec, false, largest) : WICK_NO_MEMORY;
    if (status != WICK_NO_MEMORY)
        return status;
    *largest = (wick_measurement){.batch = 0};
    return WICK_OK;
}

wick_status wick_compare_policies(wick_runtime *runtime, const wick_step_spec *spec,
                                  const wick_batch_search *search,
                                  wick_measurement largest[WICK_POLICY_COUNT])
{
    const unsigned stages = runtime->stages;
    wick_status status = WICK_OK;
    for (int i = 0; i < WICK_POLICY_COUNT && status == WICK_OK; i++) {
        runtime->stages = (stages & ~POLICY_STAGES) | wick_policies[i].stages;
        if (runtime->stages == stages)
            largest[i] = search->largest;
        else
            status = try_policy(runtime, *spec, &wick_policies[i], &largest[i]);
    }
    runtime->stages = stages;
    return status;
}
