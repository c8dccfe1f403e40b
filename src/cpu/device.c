/* The CPU as a device. There is no queue: each call has finished when it returns. */
#include "base/clock.h"
#include "base/host.h"
#include "cpu/conv.h"
#include "tensor/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

WICK_REGISTRY(wick_cpu_kernels, wick_cpu_kernel);

static void close_device(wick_device *device)
{
    free(((wick_cpu *)device)->stamps);
    free(device);
}

static wick_status memory(wick_device *device, int64_t *available, int64_t *total)
{
    (void)device;
    wick_host_memory("", available, total);
    return WICK_OK;
}

static wick_status allocate(wick_device *device, int64_t bytes, void **data)
{
    (void)device;
    const bool large = bytes >= 2 * (int64_t)HUGE_PAGE;
    *data = NULL;
    if (posix_memalign(data, large ? HUGE_PAGE : WICK_ALIGNMENT, (size_t)wick_max(bytes, 1)) != 0)
        return wick_fail(WICK_NO_MEMORY, "the host could not allocate %s",
                         wick_text_bytes(bytes).text);
#ifdef MADV_HUGEPAGE
    /* Only advice. Kernels stride through tensors, and would run out of TLB entries. */
    if (large)
        (void)madvise(*data, (size_t)(bytes - bytes % HUGE_PAGE), MADV_HUGEPAGE);
#endif
    return WICK_OK;
}

static void release(wick_device *device, void *data)
{
    (void)device;
    free(data);
}

static wick_status transfer(wick_device *device, void *to, const void *from, int64_t bytes)
{
    (void)device;
    if (bytes > 0)
        memmove(to, from, (size_t)bytes);
    return WICK_OK;
}

/* One core cannot use all of the memory's bandwidth, and a profile holds kernels against this. */
static wick_status copy(wick_device *device, void *to, const void *from, int64_t bytes)
{
    const int64_t piece = wick_round_up(wick_divide_up(bytes, wick_cpu_threads(device)), 1 << 16);
    const int64_t pieces = piece ? wick_divide_up(bytes, piece) : 0;
    WICK_PARALLEL_FOR(device, bytes - piece)
    for (int64_t i = 0; i < pieces; i++)
        transfer(device, (char *)to + i * piece, (const char *)from + i * piece,
                 wick_min(piece, bytes - i * piece));
    return WICK_OK;
}

static wick_status set(wick_device *device, void *to, int byte, int64_t bytes)
{
    (void)device;
    if (bytes > 0)
        memset(to, byte, (size_t)bytes);
    return WICK_OK;
}

static wick_status finish_work(wick_device *device)
{
    (void)device;
    return WICK_OK;
}

static wick_kernel *find_kernel(wick_device *device, const char *name)
{
    wick_kernel *plain = NULL;
    for (const wick_cpu_kernel **at = wick_cpu_kernels_begin; at < wick_cpu_kernels_end; at++) {
        if (strcmp((*at)->name, name) != 0)
            continue;
        if ((*at)->lanes == ((wick_cpu *)device)->lanes)
            return (*at)->run;
        if ((*at)->lanes == 0)
            plain = (*at)->run;
    }
    return plain;
}

static wick_status stamp(wick_device *device, int slot)
{
    wick_cpu *cpu = (wick_cpu *)device;
    if (slot >= cpu->stamp_count) {
        const int count = 2 * slot + 2;
        double *stamps = realloc(cpu->stamps, (size_t)count * sizeof *stamps);
        if (!stamps)
            return wick_fail_allocation();
        memset(stamps + cpu->stamp_count, 0, (size_t)(count - cpu->stamp_count) * sizeof *stamps);
        cpu->stamps = stamps;
        cpu->stamp_count = count;
    }
    cpu->stamps[slot] = wick_seconds() * 1e3;
    return WICK_OK;
}

static wick_status elapsed(wick_device *device, int from_slot, int to_slot, float *ms)
{
    const wick_cpu *cpu = (const wick_cpu *)device;
    if (wick_max(from_slot, to_slot) >= cpu->stamp_count)
        return wick_fail(WICK_FAILED, "the clock was never read into that slot");
    *ms = (float)(cpu->stamps[to_slot] - cpu->stamps[from_slot]);
    return WICK_OK;
}

static wick_status connect_ranks(wick_device *device, const wick_network *network,
                                 const wick_communicator_id *id)
{
    (void)id;
    ((wick_cpu *)device)->network = network;
    return WICK_OK;
}

static const wick_device interface = {
    .name = "cpu",
    .precision = WICK_FP32,
    .close = close_device,
    .memory = memory,
    .allocate = allocate,
    .release = release,
    .upload = transfer,
    .download = transfer,
    .copy = copy,
    .set = set,
    .wait = finish_work,
    .kernel = find_kernel,
    .stamp = stamp,
    .elapsed = elapsed,
    .connect = connect_ranks,
    .conv_list = wick_cpu_conv_list,
    .conv_prepare = wick_cpu_conv_prepare,
    .conv_run = wick_cpu_conv_run,
};

int wick_cpu_most_lanes(void)
{
#if defined(__x86_64__) && !defined(WICK_CORE_ONLY)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
        return 16;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return 8;
#endif
    return WICK_CPU_LEAST_LANES;
}

wick_status wick_cpu_open_with(int threads, int lanes, wick_device **device)
{
#ifdef _OPENMP
    WICK_TRY(wick_cpu_start_threads(threads));
#else
    threads = 1;
#endif
    wick_cpu *cpu = malloc(sizeof *cpu);
    if (!cpu)
        return wick_fail_allocation();
    *cpu = (wick_cpu){.device = interface, .threads = threads, .lanes = lanes};
    *device = &cpu->device;
    /* A host that is filled to the brim kills the process, which also needs stacks and staging. */
    int64_t available = 0;
    int64_t total = 0;
    wick_host_memory("", &available, &total);
    cpu->device.library_bytes = available / 16 + wick_min(available / 4, (int64_t)64 << 20);
    /* One multiply-add of a vector in each clock at 2 GHz, and a laptop's memory. A thread can lose
     * its core for milliseconds. */
    cpu->device.peak = (wick_peak){
        .flops_per_s = 4e9 * threads * (lanes ? lanes : 1), .bytes_per_s = 1e10, .latency_ms = 2};
    (void)snprintf(cpu->device.description, sizeof cpu->device.description, "%.100s",
                   wick_host_processor("").text);
    (void)snprintf(cpu->device.libraries, sizeof cpu->device.libraries,
                   "%d-bit vectors, %d thread%s", 32 * (lanes ? lanes : 1), threads,
                   threads == 1 ? "" : "s");
    return WICK_OK;
}

int wick_cpu_cores(void)
{
    return (int)wick_min(wick_host_cores(""), WICK_CPU_MAX_THREADS);
}

wick_status wick_cpu_open(wick_precision precision, int threads, wick_device **device)
{
    *device = NULL;
    if (precision != WICK_FASTEST && precision != WICK_FP32)
        return wick_fail(WICK_BAD_INPUT, "the CPU computes only in fp32; %s needs a GPU",
                         wick_precision_name(precision));
    if (threads < 0 || threads > WICK_CPU_MAX_THREADS)
        return wick_fail(WICK_BAD_INPUT, "threads must be from 1 to %d, or 0 for all cores",
                         WICK_CPU_MAX_THREADS);
    return wick_cpu_open_with(threads ? threads : wick_cpu_cores(), wick_cpu_most_lanes(), device);
}

wick_status wick_cpu_open_reference(wick_device **device)
{
    *device = NULL;
    return wick_cpu_open_with(1, 0, device);
}
