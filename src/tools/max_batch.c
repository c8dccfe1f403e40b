/* The largest batch, or input, that fits: found by bisection on planned sizes, then proved by
 * running it. */
#include "tools/max_batch.h"

#include "tools/bench.h"

#include "train/fit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>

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

/* ---- Measuring one batch size ---- */

const char *const wick_use_names[WICK_USE_COUNT] = {
    "weights", "optimizer", "activations", "gradients", "scratch", "runtime", "driver"};

static void count_arena(const wick_plan *plan, int64_t *bytes)
{
    for (int b = 0; b < plan->block_count; b++) {
        const wick_block *block = &plan->blocks[b];
        const bool alive = block->first <= plan->peak_time && plan->peak_time <= block->last;
        const bool in_place =
            block->overwrites >= 0 && plan->blocks[block->overwrites].last >= plan->peak_time;
        if (!block->tensor || !alive || in_place)
            continue;
        const wick_node *producer = block->tensor->producer;
        const bool forward = !producer || producer->phase == WICK_PHASE_FORWARD;
        bytes[forward ? WICK_USE_ACTIVATIONS : WICK_USE_GRADIENTS] += block->bytes;
    }
}

/* On a GPU, all memory in use, by any process. On a CPU, this process's peak resident size. */
static wick_status bytes_in_use(const wick_runtime *runtime, int64_t *bytes)
{
    struct rusage usage;
    if (wick_runs_on_cpu(runtime) && getrusage(RUSAGE_SELF, &usage) == 0) {
        *bytes = (int64_t)usage.ru_maxrss * 1024;
        return WICK_OK;
    }
    int64_t available = 0;
    WICK_TRY(runtime->device->memory(runtime->device, &available, bytes));
    *bytes -= available;
    return WICK_OK;
}

static wick_status count_bytes(const wick_program *program, wick_measurement *measured)
{
    const wick_runtime *runtime = program->runtime;
    int64_t *bytes = measured->bytes;
    for (int i = 0; i < runtime->variable_count; i++) {
        const wick_variable *variable = &runtime->variables[i];
        bytes[variable->role == WICK_STATE ? WICK_USE_OPTIMIZER : WICK_USE_WEIGHTS] +=
            wick_buffer_footprint(&variable->values) +
            (variable->copy.data ? wick_buffer_footprint(&variable->copy) : 0);
    }
    count_arena(&program->plan, bytes);
    measured->planned_bytes = runtime->allocated_bytes;
    bytes[WICK_USE_SCRATCH] =
        runtime->arena_bytes - bytes[WICK_USE_ACTIVATIONS] - bytes[WICK_USE_GRADIENTS];
    bytes[WICK_USE_RUNTIME] = runtime->allocated_bytes - runtime->arena_bytes -
                              bytes[WICK_USE_WEIGHTS] - bytes[WICK_USE_OPTIMIZER];
    int64_t used = 0;
    WICK_TRY(bytes_in_use(runtime, &used));
    bytes[WICK_USE_DRIVER] = wick_max(used - runtime->allocated_bytes, 0);
    return WICK_OK;
}

/* Running statistics that have barely moved may overflow 16 bits, so the step's state, which would
 * record that, is put back. */
static wick_status run_on_zeros(wick_runtime *runtime, const wick_step *step)
{
    const wick_tensor *inputs[] = {step->images, step->targets};
    for (int i = 0; i < WICK_LENGTH(inputs); i++) {
        wick_buffer input;
        WICK_TRY(wick_program_input(step->program, inputs[i], &input));
        WICK_TRY(runtime->device->set(runtime->device, input.data, 0, wick_buffer_bytes(&input)));
    }
    wick_step_state state;
    WICK_TRY(wick_runtime_read_state(runtime, &state));
    WICK_TRY(wick_run(step->program));
    WICK_TRY(runtime->device->wait(runtime->device));
    return wick_runtime_write_state(runtime, &state);
}

/* Runs the inference step that a run would compile beside its training step. Only whether it
 * fits matters, and tuning never changes that. */
static wick_status evaluate(wick_runtime *runtime, const wick_step_spec *training)
{
    wick_step_spec spec = *training;
    spec.mode = WICK_INFERENCE;
    WICK_TRY(wick_inference_fit(runtime, &spec));
    wick_step step;
    const unsigned stages = runtime->stages;
    runtime->stages &= ~(unsigned)WICK_STAGE_TUNE;
    const wick_status compiled = wick_step_compile(runtime, &spec, &step);
    runtime->stages = stages;
    WICK_TRY(compiled);
    const wick_status status = run_on_zeros(runtime, &step);
    wick_step_free(&step);
    return status;
}

/* Leaves the runtime as a fresh process has it, so that sizes give the same answers. */
static wick_status clear(wick_runtime *runtime, wick_step *step, wick_status status)
{
    wick_step_free(step);
    wick_variables_free(runtime);
    WICK_TRY(wick_runtime_resize_arena(runtime, 0));
    return status;
}

/* Sizes cannot tell whether every convolution finds the scratch that it needs; compiling can. */
static wick_status try_compiling(wick_runtime *runtime, const wick_step_spec *spec)
{
    wick_step step = {0};
    return clear(runtime, &step, wick_step_compile(runtime, spec, &step));
}

static wick_status run_steps(wick_runtime *runtime, const wick_step_spec *spec, bool evaluates,
                             wick_step *step, wick_measurement *measured)
{
    wick_runtime_notice(runtime, "running batch %" PRId64, spec->batch);
    WICK_TRY(wick_step_compile(runtime, spec, step));
    *measured = (wick_measurement){
        .batch = spec->batch, .recomputed_fraction = wick_plan_recomputed(&step->program->plan)};
    WICK_TRY(wick_bench_briefly(step, &measured->step_ms));
    measured->images_per_s = 1e3 * (double)spec->batch / measured->step_ms;
    if (evaluates && spec->mode == WICK_TRAINING)
        WICK_TRY(evaluate(runtime, spec));
    return count_bytes(step->program, measured);
}

/* With `evaluates`, an evaluation pass follows the training steps, as it does after an epoch. */
static wick_status measure(wick_runtime *runtime, const wick_step_spec *spec, bool evaluates,
                           wick_measurement *measured)
{
    wick_step step = {0};
    return clear(runtime, &step, run_steps(runtime, spec, evaluates, &step, measured));
}

/* ---- The largest batch ---- */

/* The spec's batch fits by its sizes, but lacks scratch. Lowers it until it compiles, or to 0.
 * Without the fallback that is the usual case, and the answer is only sought to within 0.5%. */
static wick_status step_down(wick_runtime *runtime, wick_step_spec *spec)
{
    const bool exact = runtime->stages & WICK_STAGE_FALLBACK;
    int64_t works = 0;
    int64_t fails = spec->batch;
    for (int64_t stride = 1 + fails / 64; fails - works > 1 + (exact ? 0 : works / 200);
         stride *= 3) {
        spec->batch = works ? (works + fails) / 2 : wick_max(fails - stride, fails / 2);
        wick_runtime_notice(runtime, "batch %" PRId64 " lacks scratch; trying %" PRId64, fails,
                            spec->batch);
        const wick_status status = try_compiling(runtime, spec);
        if (status != WICK_OK && status != WICK_NO_MEMORY && spec->batch > 1)
            return status;
        *(status == WICK_OK ? &works : &fails) = spec->batch;
        stride = wick_min(stride, fails);
    }
    spec->batch = works;
    return WICK_OK;
}

/* Runs the spec's batch, or the largest below it that finds its scratch. */
static wick_status prove(wick_runtime *runtime, wick_step_spec spec, bool evaluates,
                         wick_measurement *measured)
{
    const wick_status status = measure(runtime, &spec, evaluates, measured);
    if (status != WICK_NO_MEMORY)
        return status;
    const wick_text reason = wick_text_format("%s", wick_last_error());
    WICK_TRY(step_down(runtime, &spec));
    if (spec.batch == 0)
        return wick_fail(WICK_NO_MEMORY, "no batch fits: %s", reason.text);
    return measure(runtime, &spec, evaluates, measured);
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
    const wick_status status = measure(runtime, &spec, false, &measured);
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
    WICK_TRY(prove(runtime, *sized, true, &largest));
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

/* ---- The largest input ---- */

/* The spec's step on a copy of its model, whose longer side is `side`. */
static wick_step_spec resized(wick_step_spec spec, int64_t side, wick_model *copy)
{
    const int64_t longer = wick_max(spec.model->height, spec.model->width);
    *copy = *spec.model;
    spec.images.h = copy->height = wick_max((copy->height * side + longer / 2) / longer, 1);
    spec.images.w = copy->width = wick_max((copy->width * side + longer / 2) / longer, 1);
    spec.model = copy;
    return spec;
}

/* Sizes the step at that side or, as a model may refuse most, at the next below that it takes. The
 * side ends as `passed` if the model takes none above that. */
static wick_status fit_near(const wick_runtime *runtime, const wick_step_spec *spec, int64_t passed,
                            int64_t *side, wick_largest_step *step)
{
    for (; *side > passed; --*side) {
        wick_model model;
        const wick_step_spec sized = resized(*spec, *side, &model);
        *step =
            (wick_largest_step){.batch = spec->batch, .height = model.height, .width = model.width};
        const wick_status status = wick_step_fit(runtime, &sized, &step->fit);
        if (status != WICK_BAD_INPUT)
            return status;
    }
    return WICK_OK;
}

/* Doubles the model's own size until it fails, then halves the gap. */
static wick_status largest_size(const wick_runtime *runtime, const wick_step_spec *spec,
                                int64_t most, wick_largest_step *largest)
{
    const int64_t own = wick_max(spec->model->height, spec->model->width);
    *largest = (wick_largest_step){.batch = 0};
    for (int64_t passed = 0, failed = most + 1; failed - passed > 1;) {
        const int64_t next =
            failed > most ? wick_min(wick_max(2 * passed, own), most) : (passed + failed) / 2;
        int64_t side = next;
        wick_largest_step step = {.batch = 0};
        WICK_TRY(fit_near(runtime, spec, passed, &side, &step));
        if (side > passed && step.fit.fits)
            *largest = step;
        if (side > passed && !step.fit.fits)
            failed = side;
        else
            passed = next;
    }
    if (largest->batch == 0)
        return wick_fail(WICK_NO_MEMORY,
                         "%s fits in %s at no size with batch %" PRId64
                         "; allow more memory, or use a smaller batch",
                         spec->model->name, wick_text_bytes(runtime->options.memory_limit).text,
                         spec->batch);
    return WICK_OK;
}

wick_status wick_search_sizes(wick_runtime *runtime, wick_step_spec spec, bool proves,
                              wick_largest_step *largest)
{
    WICK_TRY(wick_step_fit(runtime, &spec, &largest->fit)); /* its own size must be valid */
    for (int64_t most = WICK_MAX_SIDE;;) {
        WICK_TRY(largest_size(runtime, &spec, most, largest));
        const int64_t side = wick_max(largest->height, largest->width);
        wick_model model;
        const wick_step_spec sized = resized(spec, side, &model);
        WICK_TRY(wick_step_best_fit(runtime, &sized, &largest->fit));
        if (!proves)
            return WICK_OK;
        wick_runtime_notice(runtime, "trying %" PRId64 "x%" PRId64, model.height, model.width);
        wick_measurement measured = {.batch = 0};
        const wick_status status = measure(runtime, &sized, true, &measured);
        largest->step_ms = measured.step_ms;
        if (status != WICK_NO_MEMORY)
            return status;
        most = side - 1 - side / 64; /* it lacks scratch */
    }
}

/* ---- Policies ---- */

static wick_status try_policy(wick_runtime *runtime, wick_step_spec spec, const wick_policy *policy,
                              wick_measurement *largest)
{
    wick_runtime_notice(runtime, "trying the %s policy", policy->name);
    WICK_TRY(wick_largest_batch(runtime, &spec, WICK_LARGEST_BATCH, &spec.batch));
    const wick_status status = spec.batch ? prove(runtime, spec, false, largest) : WICK_NO_MEMORY;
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
