/* Queueing work on the GPU: copies, time stamps, CUDA graphs, and the side stream. */
#include "base/clock.h"
#include "gpu/gpu.h"

#include <stdlib.h>

static cudaStream_t stream_of(wick_device *device)
{
    return wick_gpu_of(device)->queue->stream;
}

static wick_status wait(wick_device *device)
{
    WICK_CUDA(cudaStreamSynchronize(stream_of(device)));
    return WICK_OK;
}

static wick_status copy(wick_device *device, void *to, const void *from, int64_t bytes)
{
    WICK_CUDA(cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, stream_of(device)));
    return WICK_OK;
}

/* CUDA usually takes its own copy of memory that is not pinned, but does not promise to. */
static wick_status upload(wick_device *device, void *to, const void *from, int64_t bytes)
{
    struct cudaPointerAttributes source;
    WICK_CUDA(cudaPointerGetAttributes(&source, from));
    WICK_TRY(copy(device, to, from, bytes));
    return source.type == cudaMemoryTypeUnregistered ? wait(device) : WICK_OK;
}

static wick_status download(wick_device *device, void *to, const void *from, int64_t bytes)
{
    WICK_TRY(copy(device, to, from, bytes));
    return wait(device);
}

static wick_status set(wick_device *device, void *to, int byte, int64_t bytes)
{
    WICK_CUDA(cudaMemsetAsync(to, byte, (size_t)bytes, stream_of(device)));
    return WICK_OK;
}

/* Makes sure that the list has an event in that slot. */
static wick_status reach(wick_gpu_events *list, int slot, unsigned flags)
{
    if (slot < list->count)
        return WICK_OK;
    cudaEvent_t *events = realloc(list->events, ((size_t)slot + 1) * sizeof(cudaEvent_t));
    if (!events)
        return wick_fail_allocation();
    list->events = events;
    for (; list->count <= slot; list->count++)
        WICK_CUDA(cudaEventCreateWithFlags(&events[list->count], flags));
    return WICK_OK;
}

static wick_status stamp(wick_device *device, int slot)
{
    wick_gpu *gpu = wick_gpu_of(device);
    WICK_TRY(reach(&gpu->stamps, slot, cudaEventDefault));
    /* In a graph, an ordinary event only orders nodes; an external one really reads the clock. */
    WICK_CUDA(cudaEventRecordWithFlags(gpu->stamps.events[slot], stream_of(device),
                                       gpu->recording ? cudaEventRecordExternal
                                                      : cudaEventRecordDefault));
    return WICK_OK;
}

static wick_status elapsed(wick_device *device, int from_slot, int to_slot, float *ms)
{
    const cudaEvent_t *events = wick_gpu_of(device)->stamps.events;
    const double start = wick_seconds();
    WICK_TRY(wait(device));
    device->waited_ms = (float)((wick_seconds() - start) * 1e3);
    WICK_CUDA(cudaEventElapsedTime(ms, events[from_slot], events[to_slot]));
    return WICK_OK;
}

static wick_status pin(wick_device *device, int64_t bytes, void **data)
{
    (void)device;
    WICK_CUDA(cudaMallocHost(data, (size_t)bytes));
    return WICK_OK;
}

static void unpin(wick_device *device, void *data)
{
    wait(device);
    cudaFreeHost(data);
}

/* The host sleeps at a fence, since the threads that decode images need its core. */
static wick_status fence(wick_device *device, int slot)
{
    wick_gpu *gpu = wick_gpu_of(device);
    WICK_TRY(reach(&gpu->fences, slot, cudaEventDisableTiming | cudaEventBlockingSync));
    WICK_CUDA(cudaEventRecord(gpu->fences.events[slot], stream_of(device)));
    return WICK_OK;
}

static wick_status await(wick_device *device, int slot)
{
    WICK_CUDA(cudaEventSynchronize(wick_gpu_of(device)->fences.events[slot]));
    return WICK_OK;
}

static wick_status record(wick_device *device)
{
    WICK_CUDA(cudaStreamBeginCapture(stream_of(device), cudaStreamCaptureModeRelaxed));
    wick_gpu_of(device)->recording = true;
    return WICK_OK;
}

static wick_status finish(wick_device *device, void **recording)
{
    wick_gpu_of(device)->recording = false;
    cudaGraph_t graph = NULL;
    WICK_CUDA(cudaStreamEndCapture(stream_of(device), &graph));
    cudaGraphExec_t ready = NULL;
    const cudaError_t error =
        cudaGraphInstantiateWithFlags(&ready, graph, cudaGraphInstantiateFlagUseNodePriority);
    *recording = ready;
    WICK_CUDA(cudaGraphDestroy(graph));
    return wick_gpu_check(error, "cudaGraphInstantiate");
}

static wick_status replay(wick_device *device, void *recording)
{
    WICK_CUDA(cudaGraphLaunch(recording, stream_of(device)));
    return WICK_OK;
}

static void discard(wick_device *device, void *recording)
{
    (void)device;
    cudaGraphExecDestroy(recording);
}

/* Slot 0 marks where the side stream branches off; the tickets follow. */
static wick_status mark(wick_gpu *gpu, int slot)
{
    WICK_TRY(reach(&gpu->tickets, slot, cudaEventDisableTiming));
    WICK_CUDA(cudaEventRecord(gpu->tickets.events[slot], gpu->queue->stream));
    return WICK_OK;
}

static wick_status branch(wick_device *device)
{
    wick_gpu *gpu = wick_gpu_of(device);
    WICK_TRY(mark(gpu, 0));
    WICK_CUDA(cudaStreamWaitEvent(gpu->queues[1].stream, gpu->tickets.events[0], 0));
    gpu->queue = &gpu->queues[1];
    return WICK_OK;
}

static wick_status leave(wick_device *device, int ticket)
{
    wick_gpu *gpu = wick_gpu_of(device);
    const wick_status status = mark(gpu, 1 + ticket);
    gpu->queue = &gpu->queues[0];
    return status;
}

static wick_status join(wick_device *device, int ticket)
{
    const wick_gpu *gpu = wick_gpu_of(device);
    WICK_CUDA(cudaStreamWaitEvent(gpu->queues[0].stream, gpu->tickets.events[1 + ticket], 0));
    return WICK_OK;
}

void wick_gpu_queue_functions(wick_device *device)
{
    device->upload = upload;
    device->download = download;
    device->copy = copy;
    device->set = set;
    device->wait = wait;
    device->stamp = stamp;
    device->elapsed = elapsed;
    device->pin = pin;
    device->unpin = unpin;
    device->fence = fence;
    device->await = await;
    device->record = record;
    device->finish = finish;
    device->replay = replay;
    device->discard = discard;
    device->branch = branch;
    device->leave = leave;
    device->join = join;
}
