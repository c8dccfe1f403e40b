/* What every CUDA kernel uses: element types, wide loads and stores, and launching. */
#ifndef WICK_GPU_KERNELS_KERNEL_CUH
#define WICK_GPU_KERNELS_KERNEL_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#define WICK_FORMULA static inline __host__ __device__
/* With the C library's functions, an activation would take longer than reading its input. */
#ifdef __CUDA_ARCH__
#define WICK_FAST_MATH
#define WICK_EXP(x) __expf(x)
#define WICK_RECIPROCAL(x) __fdividef(1, x)
#endif
#include "gpu/gpu.h"
#include "ops/step.h"
#include "tensor/activation.h"

#define DEVICE_FUNCTION static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

enum { THREADS = 256, WARP = 32 };

/* Two values in a word, which one instruction adds or compares. */
template <typename T>
using two = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

/* WICK_GPU_KERNEL(relu, launch_relu); makes a launcher the kernel of the op with that name. */
#define WICK_GPU_KERNEL(op, launcher)                                                              \
    static const wick_named_kernel op##_record = {#op, launcher};                                  \
    WICK_REGISTER(wick_gpu_kernels, wick_named_kernel, op##_record)

/* Runs the statement with T as the element type. For any other type, its function fails. */
#define WITH_TYPE(type, ...)                                                                       \
    do {                                                                                           \
        if ((type) == WICK_BFLOAT16) {                                                             \
            typedef __nv_bfloat16 T;                                                               \
            __VA_ARGS__;                                                                           \
        } else if ((type) == WICK_FLOAT16) {                                                       \
            typedef __half T;                                                                      \
            __VA_ARGS__;                                                                           \
        } else if ((type) == WICK_FLOAT32) {                                                       \
            typedef float T;                                                                       \
            __VA_ARGS__;                                                                           \
        } else {                                                                                   \
            return wick_fail_type(type);                                                           \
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

/* A pack as it lies in memory. Held as whole words, two 16-bit values share a register; held as
 * elements, each would take its own. */
template <typename T, int V>
struct stored {
    pack<unsigned, V * sizeof(T) / 4> words;
};
template <typename T>
struct stored<T, 1> {
    T value;
};

/* `index` counts packs. */
template <typename T, int V>
DEVICE_FUNCTION stored<T, V> fetch(const void *data, int64_t index)
{
    return ((const stored<T, V> *)data)[index];
}

/* The values in a word, and the word for some values. The pointer's type picks the format. */
DEVICE_FUNCTION void split(const float *, unsigned word, float *values)
{
    values[0] = __uint_as_float(word);
}

DEVICE_FUNCTION void split(const __nv_bfloat16 *, unsigned word, float *values)
{
    values[0] = __uint_as_float(word << 16);
    values[1] = __uint_as_float(word & 0xffff0000U);
}

DEVICE_FUNCTION void split(const __half *, unsigned word, float *values)
{
    values[0] = __low2float(*(const __half2 *)&word);
    values[1] = __high2float(*(const __half2 *)&word);
}

DEVICE_FUNCTION unsigned word_of(const float *, const float *values)
{
    return __float_as_uint(values[0]);
}

DEVICE_FUNCTION unsigned word_of(const __nv_bfloat16 *, const float *values)
{
    const __nv_bfloat162 both = __floats2bfloat162_rn(values[0], values[1]);
    return *(const unsigned *)&both;
}

DEVICE_FUNCTION unsigned word_of(const __half *, const float *values)
{
    const __half2 both = __floats2half2_rn(values[0], values[1]);
    return *(const unsigned *)&both;
}

template <typename T, int V>
DEVICE_FUNCTION pack<float, V> widen(stored<T, V> narrow)
{
    pack<float, V> wide;
    if constexpr (V == 1) {
        wide.at[0] = (float)narrow.value;
    } else {
        UNROLLED
        for (int i = 0; i < V; i += 4 / sizeof(T))
            split((const T *)NULL, narrow.words.at[i * sizeof(T) / 4], &wide.at[i]);
    }
    return wide;
}

template <typename T, int V>
DEVICE_FUNCTION stored<T, V> narrow(pack<float, V> wide)
{
    stored<T, V> result;
    if constexpr (V == 1) {
        result.value = (T)wide.at[0];
    } else {
        UNROLLED
        for (int i = 0; i < V; i += 4 / sizeof(T))
            result.words.at[i * sizeof(T) / 4] = word_of((const T *)NULL, &wide.at[i]);
    }
    return result;
}

template <typename T, int V>
DEVICE_FUNCTION pack<float, V> load(const void *data, int64_t index)
{
    return widen(fetch<T, V>(data, index));
}

template <typename T, int V>
DEVICE_FUNCTION void store(void *data, int64_t index, pack<float, V> wide)
{
    ((stored<T, V> *)data)[index] = narrow<T>(wide);
}

/* Unlike fmaxf, this lets a NaN through. */
DEVICE_FUNCTION float apply_relu(float x)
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
