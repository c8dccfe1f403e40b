/* The CUDA device's state, shared by its host code and its kernels' launchers. */
#ifndef WICK_GPU_GPU_H
#define WICK_GPU_GPU_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "tensor/device.h"

/* A kernel that sums over its whole grid leaves each block's partial sum in `partials`, and the
 * last block to finish adds them up in a fixed order. So sums need no atomics, and never vary. */
enum { WICK_GPU_PARTIALS = 1 << 18, WICK_GPU_COUNTERS = 1 << 10 };
typedef struct {
    float *partials;
    unsigned *counters; /* of finished blocks; zero between kernels */
} wick_gpu_sums;

typedef struct {
    cudaStream_t stream;
    wick_gpu_sums sums;
} wick_gpu_queue;

typedef struct {
    cudaEvent_t *events;
    int count;
} wick_gpu_events;

enum { WICK_GPU_CHAINS = 4093 };

typedef struct {
    wick_device device;
    int index;
    int processors;   /* streaming multiprocessors */
    int capability;   /* 90 for compute capability 9.0 */
    int shared_bytes; /* the most shared memory that one block may ask for */
    bool shares_host_memory;

    wick_gpu_queue queues[2];
    const wick_gpu_queue *queue; /* where work goes now */
    bool recording;
    wick_gpu_events stamps, tickets, fences;

    struct cudnnContext *cudnn;
    void *cudnn_properties; /* instead of that handle: a description of a GPU, to plan without it */
    struct cublasLtContext *cublas;
    struct ncclComm *nccl; /* once connected */
    /* Those made ready so far, in a hash table: tuning makes thousands, and finding one counts as
     * part of its time. */
    struct wick_gpu_algorithm *algorithms[WICK_GPU_CHAINS];
    struct wick_cudnn_kept_graph *cudnn_graphs;
} wick_gpu;

static inline wick_gpu *wick_gpu_of(wick_device *device)
{
    return (wick_gpu *)device;
}

wick_status wick_gpu_open(int index, wick_precision precision, wick_device **device);

/* Turns a CUDA status into ours. `what` names the call. */
wick_status wick_gpu_check(cudaError_t error, const char *what);
#define WICK_CUDA(call) WICK_TRY(wick_gpu_check(call, #call))

/* Fills in the device's functions that queue and order work. */
void wick_gpu_queue_functions(wick_device *device);

wick_status wick_gpu_communicator_id(wick_device *device, wick_communicator_id *id);
wick_status wick_gpu_connect(wick_device *device, const wick_network *network,
                             const wick_communicator_id *id);
void wick_gpu_disconnect(wick_gpu *gpu);
/* Queues the sum of each buffer over all ranks, in place. Its bytes are floats or doubles. */
wick_status wick_gpu_sum(wick_device *device, const wick_buffer *buffers, int count,
                         wick_sum_type type);

#ifdef __cplusplus
}
#endif
#endif
