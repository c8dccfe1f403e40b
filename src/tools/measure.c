/* Runs a step for real, to prove that it fits and to measure its speed and memory. */
#include "tools/measure.h"

#include "tools/bench.h"
#include "train/fit.h"

#include <inttypes.h>
#include <sys/resource.h>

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

wick_status wick_measure_step(wick_runtime *runtime, const wick_step_spec *spec, bool evaluates,
                              wick_measurement *measured)
{
    wick_step step = {0};
    return clear(runtime, &step, run_steps(runtime, spec, evaluates, &step, measured));
}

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

wick_status wick_prove_batch(wick_runtime *runtime, wick_step_spec spec, bool evaluates,
                             wick_measurement *measured)
{
    const wick_status status = wick_measure_step(runtime, &spec, evaluates, measured);
    if (status != WICK_NO_MEMORY)
        return status;
    const wick_text reason = wick_text_format("%s", wick_last_error());
    WICK_TRY(step_down(runtime, &spec));
    if (spec.batch == 0)
        return wick_fail(WICK_NO_MEMORY, "no batch fits: %s", reason.text);
    return wick_measure_step(runtime, &spec, evaluates, measured);
}
