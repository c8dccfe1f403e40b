/* Times steps in several windows, and waits for the device only at the end of each. */
#include "tools/bench.h"

#include "base/clock.h"
#include "train/fit.h"

#include <stdlib.h>

enum { WINDOWS = 7, MOST_BRIEF_STEPS = 64, NOISE_BYTES = 4 << 20 };
#define WINDOW_SECONDS 0.15
/* Long enough for a GPU's clock to settle, or a small batch would seem the faster. */
#define BRIEF_SECONDS 0.7
#define SLOW_STEP_SECONDS 1.0

static wick_status time_window(const wick_step *step, int64_t steps, double *seconds_each)
{
    wick_device *device = step->program->runtime->device;
    const double began = wick_seconds();
    for (int64_t i = 0; i < steps; i++)
        WICK_TRY(wick_run(step->program));
    WICK_TRY(device->wait(device));
    *seconds_each = (wick_seconds() - began) / (double)steps;
    return WICK_OK;
}

/* Runs until a CUDA graph is captured and the clock speed is up. Gives the steps in a window. */
static wick_status warm_up(const wick_step *step, int64_t *steps)
{
    *steps = 1;
    double spent = 0;
    while (spent < WINDOW_SECONDS) {
        double seconds = 0;
        WICK_TRY(time_window(step, *steps, &seconds));
        spent += seconds * (double)*steps;
        *steps = 1 + (int64_t)(WINDOW_SECONDS / fmax(seconds, 1e-6));
    }
    return WICK_OK;
}

static int ascending(const void *a, const void *b)
{
    const double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

/* Sorts the values. */
static double median_of(double *values, int64_t count)
{
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* A window holds whole rounds of `accumulate` steps, so that all have the same mix of updates. */
static wick_status time_steps(const wick_step *step, int64_t steps, int64_t accumulate,
                              wick_benchmark *result)
{
    int64_t window_steps = 0;
    WICK_TRY(warm_up(step, &window_steps));
    const int64_t rounds = steps ? wick_divide_up(steps, accumulate)
                                 : WINDOWS * wick_divide_up(window_steps, accumulate);
    const int64_t windows = wick_min(rounds, WINDOWS);
    double seconds[WINDOWS] = {0};
    for (int64_t i = 0; i < windows; i++)
        WICK_TRY(time_window(step, (rounds + i) / windows * accumulate, &seconds[i]));
    const double median = median_of(seconds, windows);

    float loss = 0;
    wick_step_state state;
    WICK_TRY(wick_read(step->program, step->loss, &loss));
    WICK_TRY(wick_runtime_read_state(step->program->runtime, &state));
    result->steps = rounds * accumulate;
    result->step_ms = 1e3 * median;
    result->relative_range = (seconds[windows - 1] - seconds[0]) / median;
    result->loss = loss;
    return wick_step_state_check(&state);
}

static wick_status run_first_step(const wick_step *step, const wick_model *model,
                                  wick_benchmark *result)
{
    double seconds = 0;
    WICK_TRY(wick_write_random_batch(step->program, step->images, step->targets, model));
    WICK_TRY(time_window(step, 1, &seconds));
    *result = (wick_benchmark){.ready_at = wick_seconds(),
                               .allocated_bytes = step->program->runtime->allocated_bytes};
    const wick_plan *plan = &step->program->plan;
    for (int i = 0; i < plan->instruction_count; i++)
        result->recomputed_ops += plan->instructions[i].recomputed;
    return WICK_OK;
}

wick_status wick_bench(wick_runtime *runtime, wick_step_spec *spec, int64_t steps,
                       wick_benchmark *result, wick_profile *profile)
{
    wick_step step = {0};
    WICK_TRY(wick_settle_batch(runtime, spec, WICK_LARGEST_BATCH));
    WICK_TRY(wick_step_compile(runtime, spec, &step));
    wick_status status = run_first_step(&step, spec->model, result);
    if (status == WICK_OK)
        status = time_steps(&step, steps, spec->optimizer.accumulate, result);
    if (status == WICK_OK && profile)
        status = wick_profile_instructions(step.program, profile);
    wick_step_free(&step);
    return status;
}

/* The images repeat one stretch of noise, so that the host need not hold a whole batch. */
static wick_status time_streamed(const wick_step *step, const uint8_t *noise, double *seconds)
{
    wick_device *device = step->program->runtime->device;
    wick_buffer images;
    WICK_TRY(wick_program_input(step->program, step->images, &images));
    const int64_t bytes = wick_buffer_bytes(&images);
    for (int64_t at = 0; at < bytes; at += NOISE_BYTES)
        WICK_TRY(device->upload(device, (char *)images.data + at, noise,
                                wick_min(NOISE_BYTES, bytes - at)));
    WICK_TRY(wick_write_random_targets(step->program, step->targets, step->model));
    WICK_TRY(device->wait(device));
    return time_window(step, 1, seconds);
}

static wick_status time_briefly(const wick_step *step, const uint8_t *noise, double *step_ms)
{
    wick_runtime *runtime = step->program->runtime;
    double seconds[MOST_BRIEF_STEPS] = {0};
    double spent = 0;
    int count = 0;
    for (bool enough = false; !enough && count < MOST_BRIEF_STEPS;) {
        WICK_TRY(time_streamed(step, noise, &seconds[count]));
        const bool slow = seconds[count] > SLOW_STEP_SECONDS;
        if (slow)
            wick_runtime_notice(runtime, "step %d took %.1f s", count + 1, seconds[count]);
        spent += seconds[count++];
        enough = count >= (slow ? 2 : 3) && spent >= BRIEF_SECONDS;
    }
    /* The first half of the runs is the warm-up. */
    *step_ms = 1e3 * median_of(seconds + count - count / 2, count / 2);
    wick_step_state state;
    WICK_TRY(wick_runtime_read_state(runtime, &state));
    return wick_step_state_check(&state);
}

wick_status wick_bench_briefly(const wick_step *step, double *step_ms)
{
    uint64_t *noise = malloc(NOISE_BYTES);
    if (!noise)
        return wick_fail_allocation();
    const uint64_t stream = wick_hash("images");
    for (size_t i = 0; i < NOISE_BYTES / sizeof *noise; i++)
        noise[i] = wick_random_bits(stream, i);
    const wick_status status = time_briefly(step, (const uint8_t *)noise, step_ms);
    free(noise);
    return status;
}
