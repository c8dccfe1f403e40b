/* What every CUDA kernel uses: element types, wide loads and stores, and launching. */
#ifndef WICK_GPU_KERNELS_KERNEL_CUH
#define WICK_GPU_KERNELS_KERNEL_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define WICK_FORMULA static inline __host__ __device__
#include "gpu/gpu.h"

#define DEVICE_FUNCTION static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

enum { THREADS = 256, WARP = 32 };

/* WICK_GPU_KERNEL(relu, launch_relu); makes a launcher the kernel of the op with that name. */
#define WICK_GPU_KERNEL(op, launcher)                                                              \
    static const wick_named_kernel op##_record = {#op, launcher};                                  \
    WICK_REGISTER(wick_gpu_kernels, wick_named_kernel, op##_record)

/* Runs the statement with T as the element type. */
#define WITH_TYPE(type, ...)                                                                       \
    do {                                                                                           \
        if ((type) == WICK_BFLOAT16) {                                                             \
            typedef __nv_bfloat16 T;                                                               \
            __VA_ARGS__;                                                                           \
        } else if ((type) == WICK_FLOAT16) {                                                       \
            typedef __half T;                                                                      \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            typedef float T;                                                                       \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* Memory runs at full speed only for accesses of 16 bytes, so a thread takes a pack of V
 * neighbours: 8 where they divide evenly, otherwise 1. This runs the statement with both T and V.
 */
enum { WIDE = 8 };
#define WITH_PACK(type, length, ...)                                                               \
    do {                                                                                           \
        if ((length) % WIDE == 0) {                                                                \
            const int V = WIDE;                                                                    \
            WITH_TYPE(type, __VA_ARGS__);                                                          \
        } else {                                                                                   \
            const int V = 1;                                                                       \
            WITH_TYPE(type, __VA_ARGS__);                                                          \
        }                                                                                          \
    } while (0)

template <typename T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) pack {
    T at[V];
};

/* `index` counts packs. */
template <typename T, int V>
DEVICE_FUNCTION pack<T, V> load(const void *data, int64_t index)
{
    return ((const pack<T, V> *)data)[index];
}

template <typename T, int V>
DEVICE_FUNCTION pack<float, V> widen(pack<T, V> narrow)
{
    pack<float, V> wide;
    UNROLLED
    for (int i = 0; i < V; i++)
        wide.at[i] = (float)narrow.at[i];
    return wide;
}

template <typename T, int V>
DEVICE_FUNCTION void store(void *data, int64_t index, pack<float, V> wide)
{
    pack<T, V> narrow;
    UNROLLED
    for (int i = 0; i < V; i++)
        narrow.at[i] = (T)wide.at[i];
    ((pack<T, V> *)data)[index] = narrow;
}

/* Unlike fmaxf, this lets a NaN through. */
DEVICE_FUNCTION float rectify(float x)
{
    return x < 0 ? 0 : x;
}

#define FOR_EACH_INDEX(index, count)                                                               \
    for (int64_t index = (int64_t)blockIdx.x * THREADS + threadIdx.x; index < (count);             \
         index += (int64_t)gridDim.x * THREADS)

/* The grid for FOR_EACH_INDEX. */
static inline unsigned blocks_for(int64_t count)
{
    return (unsigned)wick_min(wick_divide_up(count, THREADS), 1 << 24);
}

static inline cudaStream_t stream_of(wick_device *device)
{
    return wick_gpu_of(device)->queue->stream;
}

static inline wick_status launched(void)
{
    return wick_gpu_check(cudaGetLastError(), "launching a kernel");
}

#endif
