/* The runtime: opens a device, and counts every byte allocated on it against the limit. */
#include "runtime/runtime.h"

#include "ops/move.h"
#include "runtime/tuner.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The step's state and the tuner's fingerprint share one small allocation. */
enum {
    FINGERPRINT_OFFSET = WICK_ALIGNMENT,
    OWN_BYTES = FINGERPRINT_OFFSET + 4 * WICK_FINGERPRINT_LENGTH
};
_Static_assert(sizeof(wick_step_state) <= FINGERPRINT_OFFSET,
               "the state must end before the fingerprint");

wick_options wick_default_options(void)
{
    return (wick_options){.device = "auto",
                          .memory_limit = WICK_NO_LIMIT,
                          .workspace_limit = WICK_NO_LIMIT,
                          .recompute = true};
}

/* What a GPU keeps for its kernels' partial sums, on two streams. */
enum { GPU_OWN_BYTES = 2 * ((1 << 20) + (4 << 10)) };

static unsigned stages_of(const wick_options *options)
{
    /* Slices change the rounding, so a deterministic step has them only if nothing else fits. */
    return WICK_ALL_STAGES & ~(options->recompute ? 0U : WICK_STAGE_RECOMPUTE) &
           ~(options->deterministic ? WICK_STAGE_ANNEAL : 0U);
}

/* Reads "cuda" or "cuda:N". */
static bool parse_gpu(const char *name, int64_t *index)
{
    *index = 0;
    return strcmp(name, "cuda") == 0 ||
           (strncmp(name, "cuda:", 5) == 0 && wick_parse_integer(name + 5, index) && *index >= 0 &&
            *index <= INT32_MAX);
}

wick_status wick_runtime_on_paper(const wick_options *options, wick_runtime *runtime)
{
    const bool cpu = strcmp(options->device, "cpu") == 0;
    *runtime = (wick_runtime){.options = *options,
                              .stages = stages_of(options),
                              .allocated_bytes = OWN_BYTES + (cpu ? 0 : GPU_OWN_BYTES)};
    runtime->options.device = cpu ? "cpu" : "cuda";
    if (options->precision == WICK_FASTEST)
        runtime->options.precision = cpu ? WICK_FP32 : WICK_BF16;
    int64_t index = 0;
    if (!cpu && strcmp(options->device, "auto") != 0 && !parse_gpu(options->device, &index))
        return wick_fail(WICK_BAD_INPUT, "there is no device \"%s\"; plan for \"cuda\" or \"cpu\"",
                         options->device);
    if (cpu && runtime->options.precision != WICK_FP32)
        return wick_fail(WICK_BAD_INPUT,
                         "the CPU has only fp32; leave out --device to plan for a GPU");
    return WICK_OK;
}

static wick_status open_device(const wick_options *options, wick_device **device, wick_text *notice)
{
    static const char *const names[] = {"auto", "cpu", "cuda", "cuda:N"};
    const char *name = options->device ? options->device : "auto";
    int64_t index = 0;
    if (parse_gpu(name, &index))
        return wick_cuda_open((int)index, options->precision, device);
    if (strcmp(name, "auto") == 0) {
        const wick_status status = wick_cuda_open(0, options->precision, device);
        if (status != WICK_FAILED)
            return status;
        *notice = wick_text_format("%s", wick_last_error());
    } else if (strncasecmp(name, "gpu", 3) == 0) { /* the nearest word would be "cpu" */
        return wick_fail(WICK_BAD_INPUT,
                         "there is no device \"%s\"; a GPU is \"cuda\" or \"cuda:N\"", name);
    } else if (strcmp(name, "cpu") != 0) {
        return wick_fail(WICK_BAD_INPUT, "there is no device \"%s\"%s", name,
                         wick_text_suggest(name, names, WICK_LENGTH(names)).text);
    }
    return wick_cpu_open(options->precision, options->threads, device);
}

wick_status wick_runtime_open(const wick_options *options, wick_runtime **runtime)
{
    WICK_REFUSE_NULL(runtime);
    *runtime = NULL;
    const wick_options chosen = options ? *options : wick_default_options();
    if (chosen.precision > WICK_FP16 || chosen.threads < 0 || chosen.memory_limit <= 0 ||
        chosen.workspace_limit < 0)
        return wick_fail(WICK_BAD_INPUT, "a precision, thread count or limit is out of range; "
                                         "start from wick_default_options()");
    wick_device *device = NULL;
    wick_text notice = {""};
    WICK_TRY(open_device(&chosen, &device, &notice));
    WICK_TRY(wick_runtime_adopt(device, &chosen, runtime));
    (*runtime)->device_notice = notice;
    return WICK_OK;
}

static wick_status start(wick_runtime *runtime)
{
    wick_device *device = runtime->device;
    wick_options *options = &runtime->options;
    int64_t available = 0;
    int64_t total = 0;
    WICK_TRY(device->memory(device, &available, &total));
    options->device = device->name;
    options->precision = device->precision;
    options->memory_limit = wick_min(
        options->memory_limit, wick_max(available - device->library_bytes, 0) + device->own_bytes);
    runtime->allocated_bytes = device->own_bytes;
    runtime->stages = stages_of(options);

    /* Not checked against the limit: compiling reports a tiny one, with what the step needs. */
    void *memory = NULL;
    WICK_TRY(device->allocate(device, OWN_BYTES, &memory));
    runtime->allocated_bytes += OWN_BYTES;
    runtime->state = memory;
    runtime->fingerprint = (float *)memory + FINGERPRINT_OFFSET / sizeof(float);
    const float scale = device->precision == WICK_FP16 ? WICK_FIRST_LOSS_SCALE : 1;
    const wick_step_state state = {
        .seed = options->seed, .loss_scale = scale, .last_loss_scale = scale};
    return wick_runtime_write_state(runtime, &state);
}

wick_status wick_runtime_adopt(wick_device *device, const wick_options *options,
                               wick_runtime **runtime)
{
    *runtime = malloc(sizeof **runtime);
    if (!*runtime) {
        device->close(device);
        return wick_fail_allocation();
    }
    **runtime = (wick_runtime){.device = device, .options = *options};
    const wick_status status = start(*runtime);
    if (status != WICK_OK) {
        wick_runtime_close(*runtime);
        *runtime = NULL;
    }
    return status;
}

void wick_runtime_close(wick_runtime *runtime)
{
    if (!runtime)
        return;
    wick_variables_free(runtime);
    wick_tuner_free(runtime->tuner);
    wick_runtime_release(runtime, runtime->arena, runtime->arena_bytes);
    wick_runtime_release(runtime, runtime->state, OWN_BYTES);
    runtime->device->close(runtime->device);
    free(runtime);
}

/* The small matrices run at about the same rate, to the byte, on every GPU. */
static wick_costs gpu_costs(wick_peak peak, bool has_pointwise, bool tiles_pointwise)
{
    return (wick_costs){.flops_per_byte = peak.flops_per_s / peak.bytes_per_s,
                        .least_fused_sum = 1 << 20,
                        .small_flops_per_byte = 2.5,
                        .launch_bytes = peak.bytes_per_s * peak.latency_ms / 1e3,
                        .pointwise_depth = has_pointwise ? 128 : 0,
                        .tiled_depth = has_pointwise && tiles_pointwise ? 640 : 0};
}

/* A GPU on paper is an H100. */
static wick_costs paper_gpu_costs(wick_precision precision)
{
    static const double flops_per_s[] = {
        [WICK_FP32] = 66.9e12, [WICK_TF32] = 535e12, [WICK_BF16] = 1070e12, [WICK_FP16] = 1070e12};
    return gpu_costs((wick_peak){.flops_per_s = flops_per_s[precision],
                                 .bytes_per_s = 3.352e12,
                                 .latency_ms = 0.005},
                     precision == WICK_BF16 || precision == WICK_FP16, true);
}

/* The CPU's are measured. There a tensor that stays in the cache costs little, so only large
 * savings count. In a precision that it lacks, it can only be planning for a GPU. */
static wick_costs costs_of(const wick_runtime *runtime)
{
    wick_device *device = runtime->device;
    const char *name = runtime->options.device;
    if (!name || (device && device->peak.bytes_per_s <= 0))
        return (wick_costs){0};
    const bool cpu = strcmp(name, "cpu") == 0;
    if (cpu && runtime->options.precision == WICK_FP32)
        return (wick_costs){.flops_per_byte = 10, .small_flops_per_byte = 1, .launch_bytes = 1e6};
    return device && !cpu ? gpu_costs(device->peak, device->kernel(device, "pointwise") != NULL,
                                      device->tiles_pointwise)
                          : paper_gpu_costs(runtime->options.precision);
}

wick_graph *wick_graph_create(const wick_runtime *runtime, wick_mode mode)
{
    wick_graph *graph = wick_graph_new(runtime ? runtime->options.precision : WICK_FP32, mode);
    if (!runtime)
        wick_graph_fail(graph, "wick_graph_create was given NULL as its runtime");
    if (graph) /* no runtime is itself const, and the released signature must stay */
        graph->runtime = (wick_runtime *)runtime;
    if (graph && runtime)
        graph->costs = costs_of(runtime);
    return graph;
}

bool wick_runs_on_cpu(const wick_runtime *runtime)
{
    return strcmp(runtime->device->name, "cpu") == 0;
}

void wick_runtime_notice(const wick_runtime *runtime, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (runtime->options.notice)
        runtime->options.notice(runtime->options.notice_context, message);
}

static wick_status allocate(wick_runtime *runtime, int64_t bytes, void **data)
{
    if (bytes > runtime->options.memory_limit - runtime->allocated_bytes)
        return wick_fail(WICK_NO_MEMORY, "%s is needed on %s, and %s is allowed",
                         wick_text_bytes(runtime->allocated_bytes + bytes).text,
                         runtime->device->name,
                         wick_text_bytes(runtime->options.memory_limit).text);
    WICK_TRY(runtime->device->allocate(runtime->device, bytes, data));
    runtime->allocated_bytes += bytes;
    runtime->allocation_count++;
    return WICK_OK;
}

wick_status wick_runtime_allocate(wick_runtime *runtime, int64_t bytes, void **data)
{
    if (bytes > runtime->options.memory_limit - runtime->allocated_bytes)
        WICK_TRY(wick_runtime_resize_arena(runtime, runtime->arena_needed));
    return allocate(runtime, bytes, data);
}

void wick_runtime_release(wick_runtime *runtime, void *data, int64_t bytes)
{
    if (data) {
        runtime->device->release(runtime->device, data);
        runtime->allocated_bytes -= bytes;
    }
}

int64_t wick_runtime_arena_room(const wick_runtime *runtime)
{
    return runtime->options.memory_limit - (runtime->allocated_bytes - runtime->arena_bytes);
}

wick_status wick_runtime_resize_arena(wick_runtime *runtime, int64_t bytes)
{
    if (bytes == runtime->arena_bytes)
        return WICK_OK;
    wick_runtime_release(runtime, runtime->arena, runtime->arena_bytes);
    runtime->arena = NULL;
    runtime->arena_bytes = 0;
    runtime->arena_owner = NULL;
    runtime->arena_generation++;
    if (bytes > 0)
        WICK_TRY(allocate(runtime, bytes, &runtime->arena));
    runtime->arena_bytes = bytes;
    return WICK_OK;
}

wick_status wick_runtime_borrow_arena(wick_runtime *runtime, int64_t bytes)
{
    runtime->arena_owner = NULL;
    return wick_runtime_resize_arena(runtime, wick_max(bytes, runtime->arena_bytes));
}

wick_status wick_runtime_read_state(wick_runtime *runtime, wick_step_state *state)
{
    return runtime->device->download(runtime->device, state, runtime->state, sizeof *state);
}

wick_status wick_runtime_write_state(wick_runtime *runtime, const wick_step_state *state)
{
    return runtime->device->upload(runtime->device, runtime->state, state, sizeof *state);
}

wick_status wick_step_state_check(const wick_step_state *state)
{
    const int64_t loss = state->bad_loss_step;
    const int64_t weight = state->bad_weight_step;
    if (!loss && !weight)
        return WICK_OK;
    const bool loss_first = loss && (!weight || loss <= weight);
    return wick_fail(WICK_NOT_FINITE,
                     "%s is not finite at step %" PRId64
                     "; try a lower learning rate, a warm-up or gradient clipping",
                     loss_first ? "the loss" : "a weight or its gradient",
                     loss_first ? loss : weight);
}
