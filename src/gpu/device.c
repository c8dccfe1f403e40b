/* The CUDA device: opening and closing it, and its memory. */
#include "base/host.h"
#include "gpu/card.h"
#include "gpu/conv.h"
#include "gpu/cudnn_backend.h"
#include "gpu/kernels/pointwise.h"
#include "tensor/text.h"

#include <cublasLt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

WICK_REGISTRY(wick_gpu_kernels, wick_named_kernel);

/* Left free for kernels and graphs, which load when first used. See docs/memory.md. */
#define LIBRARY_BYTES ((int64_t)512 << 20)
#define SUMS_BYTES ((int64_t)(WICK_GPU_PARTIALS + WICK_GPU_COUNTERS) * 4)

wick_status wick_gpu_check(cudaError_t error, const char *what)
{
    if (error == cudaSuccess)
        return WICK_OK;
    cudaGetLastError(); /* clears it, so that the next launch is not blamed */
    return wick_fail(error == cudaErrorMemoryAllocation ? WICK_NO_MEMORY : WICK_FAILED,
                     "CUDA: %s (%.*s)", cudaGetErrorString(error), (int)strcspn(what, "("), what);
}

static wick_status memory(wick_device *device, int64_t *available, int64_t *total)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    WICK_CUDA(cudaSetDevice(wick_gpu_of(device)->index));
    WICK_CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    *available = (int64_t)free_bytes;
    *total = (int64_t)total_bytes;
    /* CUDA counts the page cache as used, though the system gives it up when memory is asked for.
     */
    if (wick_gpu_of(device)->shares_host_memory) {
        int64_t host_total = 0;
        wick_host_memory("", available, &host_total);
        *available = wick_min(*available, *total);
    }
    return WICK_OK;
}

static wick_status allocate(wick_device *device, int64_t bytes, void **data)
{
    WICK_CUDA(cudaSetDevice(wick_gpu_of(device)->index));
    const cudaError_t error = cudaMalloc(data, (size_t)bytes);
    if (wick_gpu_check(error, "cudaMalloc") != WICK_NO_MEMORY)
        return error == cudaSuccess ? WICK_OK : WICK_FAILED;
    return wick_fail(WICK_NO_MEMORY,
                     "%s refused %s that was free at the start; is another program using it?",
                     device->name, wick_text_bytes(bytes).text);
}

/* What frees or destroys has no status to return. If it fails, so does the next call that does. */
static void release(wick_device *device, void *data)
{
    (void)device;
    cudaFree(data);
}

static wick_kernel *find_kernel(wick_device *device, const char *name)
{
    if (strcmp(name, "pointwise") == 0 && !wick_gpu_has_pointwise(wick_gpu_of(device)))
        return NULL;
    for (const wick_named_kernel **kernel = wick_gpu_kernels_begin; kernel < wick_gpu_kernels_end;
         kernel++)
        if (strcmp((*kernel)->name, name) == 0)
            return (*kernel)->run;
    return NULL;
}

static void destroy_events(wick_gpu_events *list)
{
    for (int i = 0; i < list->count; i++)
        cudaEventDestroy(list->events[i]);
    free(list->events);
}

static void close_gpu(wick_device *device)
{
    wick_gpu *gpu = wick_gpu_of(device);
    cudaFree(gpu->queues[0].sums.partials); /* waits for all work */
    wick_gpu_disconnect(gpu);
    wick_gpu_conv_free(gpu);
    if (gpu->cudnn)
        cudnnDestroy(gpu->cudnn);
    if (gpu->cublas)
        cublasLtDestroy(gpu->cublas);
    destroy_events(&gpu->stamps);
    destroy_events(&gpu->tickets);
    destroy_events(&gpu->fences);
    for (int i = 0; i < WICK_LENGTH(gpu->queues); i++)
        if (gpu->queues[i].stream)
            cudaStreamDestroy(gpu->queues[i].stream);
    free(gpu);
}

static wick_status find_gpu(int index, struct cudaDeviceProp *properties)
{
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver)
        return wick_fail(WICK_FAILED, "the NVIDIA driver is too old for CUDA %d.%d; update it",
                         CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    if (error == cudaErrorNoDevice)
        return wick_fail(WICK_FAILED, "the NVIDIA driver sees no GPU; check nvidia-smi and "
                                      "CUDA_VISIBLE_DEVICES");
    if (error == cudaErrorInitializationError)
        return wick_fail(WICK_FAILED, "CUDA cannot start, as in a child that was forked after its "
                                      "parent used CUDA; fork first, or exec");
    if (error == cudaErrorMemoryAllocation)
        return wick_fail(WICK_FAILED, "CUDA cannot reserve its addresses; lift ulimit -v");
    WICK_TRY(wick_gpu_check(error, "cudaGetDeviceCount"));
    if (index >= count)
        return wick_fail(WICK_FAILED, "there is no cuda:%d; this machine has %d GPU%s", index,
                         count, count == 1 ? "" : "s");
    WICK_CUDA(cudaSetDevice(index));
    WICK_CUDA(cudaGetDeviceProperties(properties, index));
    return WICK_OK;
}

static wick_status adapt_to_card(wick_gpu *gpu)
{
    wick_device *device = &gpu->device;
    wick_card card = {
        .name = device->description, .capability = gpu->capability, .processors = gpu->processors};
    WICK_CUDA(cudaDeviceGetAttribute(&card.clock_khz, cudaDevAttrClockRate, gpu->index));
    WICK_CUDA(
        cudaDeviceGetAttribute(&card.memory_clock_khz, cudaDevAttrMemoryClockRate, gpu->index));
    WICK_CUDA(
        cudaDeviceGetAttribute(&card.memory_bus_bits, cudaDevAttrGlobalMemoryBusWidth, gpu->index));
    WICK_TRY(wick_card_settle_precision(&card, &device->precision));
    device->peak = wick_card_peak(&card, device->precision);
    device->tiles_pointwise = gpu->capability == 90;
    if (!wick_card_may_overlap(&card, cublasLtGetVersion()))
        device->branch = NULL;
    return WICK_OK;
}

static wick_status create_streams(wick_gpu *gpu)
{
    char *sums = NULL;
    gpu->device.own_bytes = WICK_LENGTH(gpu->queues) * SUMS_BYTES;
    WICK_CUDA(cudaMalloc((void **)&sums, (size_t)gpu->device.own_bytes));
    for (int i = 0; i < WICK_LENGTH(gpu->queues); i++) {
        float *partials = (float *)(sums + i * SUMS_BYTES);
        gpu->queues[i].sums = (wick_gpu_sums){partials, (unsigned *)partials + WICK_GPU_PARTIALS};
    }
    /* The main stream is the critical path, so the side stream gets only what it leaves idle. */
    int lowest = 0;
    int highest = 0;
    WICK_CUDA(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    WICK_CUDA(cudaStreamCreateWithPriority(&gpu->queues[0].stream, cudaStreamNonBlocking, highest));
    WICK_CUDA(cudaStreamCreateWithPriority(&gpu->queues[1].stream, cudaStreamNonBlocking, lowest));
    gpu->queue = &gpu->queues[0];
    return gpu->device.set(&gpu->device, sums, 0, gpu->device.own_bytes);
}

static wick_status start(wick_gpu *gpu)
{
    wick_device *device = &gpu->device;
    struct cudaDeviceProp properties = {0};
    WICK_TRY(find_gpu(gpu->index, &properties));
    gpu->processors = properties.multiProcessorCount;
    gpu->capability = 10 * properties.major + properties.minor;
    gpu->shared_bytes = (int)properties.sharedMemPerBlockOptin;
    gpu->shares_host_memory = properties.integrated;
    snprintf(device->name, sizeof device->name, "cuda:%d", gpu->index);
    snprintf(device->description, sizeof device->description, "%.127s", properties.name);
    WICK_TRY(adapt_to_card(gpu));

    int runtime = 0;
    WICK_CUDA(cudaRuntimeGetVersion(&runtime));
    const size_t cudnn = cudnnGetVersion();
    const size_t cublas = cublasLtGetVersion();
    snprintf(device->libraries, sizeof device->libraries,
             "CUDA %d.%d, cuDNN %zu.%zu.%zu, cuBLASLt %zu.%zu.%zu", runtime / 1000,
             runtime % 1000 / 10, cudnn / 10000, cudnn % 10000 / 100, cudnn % 100, cublas / 10000,
             cublas % 10000 / 100, cublas % 100);
    if (cudnn / 10000 != CUDNN_MAJOR)
        return wick_fail(WICK_FAILED, "Wick was built for cuDNN %d, but version %zu was loaded",
                         CUDNN_MAJOR, cudnn);
    WICK_TRY(create_streams(gpu));
    WICK_TRY(wick_cudnn_check(cudnnCreate(&gpu->cudnn), "starting cuDNN"));
    WICK_TRY(wick_cudnn_check_install(gpu));
    return wick_cublas_check(cublasLtCreate(&gpu->cublas), "starting cuBLASLt");
}

wick_status wick_gpu_open(int index, wick_precision precision, wick_device **device)
{
    *device = NULL;
    wick_gpu *gpu = malloc(sizeof *gpu);
    if (!gpu)
        return wick_fail_allocation();
    *gpu = (wick_gpu){.index = index,
                      .device = {.precision = precision,
                                 .library_bytes = LIBRARY_BYTES,
                                 .close = close_gpu,
                                 .memory = memory,
                                 .allocate = allocate,
                                 .release = release,
                                 .kernel = find_kernel,
                                 .communicator_id = wick_gpu_communicator_id,
                                 .connect = wick_gpu_connect}};
    wick_gpu_queue_functions(&gpu->device);
    wick_gpu_conv_functions(&gpu->device);
    const wick_status status = start(gpu);
    if (status == WICK_OK)
        *device = &gpu->device;
    else
        close_gpu(&gpu->device);
    return status;
}
