/* Kernels that work channel by channel. A tensor is a matrix with a row for each pixel; each thread
 * keeps to one pack of columns, so their constants and sums stay in its registers, and walks down
 * the rows. Threads and blocks are numbered with x across the columns and y down the rows. */
#ifndef WICK_GPU_KERNELS_COLUMNS_CUH
#define WICK_GPU_KERNELS_COLUMNS_CUH

#include "gpu/kernels/kernel.cuh"

enum {
    BLOCKS_PER_PROCESSOR = 3,
    DEPTH = 4,           /* rows that a thread loads before it uses the first, to hide the wait */
    WIDEST_BLOCK = 16,   /* in packs; the last block's final sum grows with it */
    MOST_SUMS = 2 * WIDE /* for each thread */
};
#define COLUMN_KERNEL static __global__ __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR) void

typedef struct {
    int64_t rows, packs; /* packs in a row */
    wick_gpu_sums sums;
} matrix;

typedef struct {
    matrix size;
    dim3 grid, block;
    cudaStream_t stream;
} column_launch;

/* As many blocks as the GPU holds at once, or fewer if they would not get `depth` rows a thread. */
static inline column_launch columns_of(wick_device *device, int64_t rows, int64_t columns,
                                       int depth)
{
    const wick_gpu *gpu = wick_gpu_of(device);
    const int64_t packs = columns % WIDE == 0 ? columns / WIDE : columns;
    const int64_t across = wick_divide_up(packs, WIDEST_BLOCK);
    const int64_t width = wick_divide_up(packs, across);
    const int64_t height = THREADS / width;
    const int64_t most = wick_min(gpu->processors * BLOCKS_PER_PROCESSOR,
                                  WICK_GPU_PARTIALS / (WIDEST_BLOCK * MOST_SUMS));
    const int64_t down = wick_max(wick_min(most / across, wick_divide_up(rows, height * depth)), 1);
    const column_launch launch = {{rows, packs, gpu->queue->sums},
                                  dim3((unsigned)across, (unsigned)down),
                                  dim3((unsigned)width, (unsigned)height),
                                  gpu->queue->stream};
    return launch;
}

#define ON(launch) (launch).grid, (launch).block, 0, (launch).stream

/* A thread past the last column repeats it for reading constants, and gets no rows. */
DEVICE_FUNCTION int64_t my_column(matrix size)
{
    return wick_min((int64_t)blockIdx.x * blockDim.x + threadIdx.x, size.packs - 1);
}

DEVICE_FUNCTION bool has_column(matrix size)
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x < size.packs;
}

/* Gives the thread `depth` rows at a time: `first`, and those blockDim.y apart after it. */
#define FOR_EACH_ROW(first, size, depth)                                                           \
    for (int64_t first = has_column(size)                                                          \
                             ? (int64_t)blockIdx.y * blockDim.y * (depth) + threadIdx.y            \
                             : (size).rows;                                                        \
         first < (size).rows; first += (int64_t)gridDim.y * blockDim.y * (depth))

/* The index of the thread's pack in the d-th of those rows, or -1 past the end. A kernel that reads
 * what the one before has just written goes `backwards`: the end is what the cache still holds. */
DEVICE_FUNCTION int64_t pack_at(matrix size, int64_t first, int d, bool backwards)
{
    const int64_t row = first + d * blockDim.y;
    return row < size.rows ? (backwards ? size.rows - 1 - row : row) * size.packs + my_column(size)
                           : -1;
}

/* Sums over the block's y, into the threads with y = 0. */
template <int N>
DEVICE_FUNCTION void sum_in_block(pack<float, N> *sums)
{
    __shared__ float shared[N][THREADS];
    const unsigned me = threadIdx.y * blockDim.x + threadIdx.x;
    for (unsigned count = blockDim.y; count > 1;) {
        const unsigned kept = (count + 1) / 2;
        if (threadIdx.y >= kept && threadIdx.y < count) {
            UNROLLED
            for (int i = 0; i < N; i++)
                shared[i][me] = sums->at[i];
        }
        __syncthreads();
        if (threadIdx.y + kept < count) {
            UNROLLED
            for (int i = 0; i < N; i++)
                sums->at[i] += shared[i][me + kept * blockDim.x];
        }
        count = kept;
    }
}

/* Sums over the whole grid's y. All threads must call it. True for the one thread in each column
 * that ends up with the totals. */
template <int N>
DEVICE_FUNCTION bool sum_in_grid(pack<float, N> *sums, matrix size)
{
    sum_in_block(sums);
    if (gridDim.y > 1) {
        __shared__ bool last;
        pack<float, N> *partials = (pack<float, N> *)size.sums.partials +
                                   blockIdx.x * gridDim.y * blockDim.x + threadIdx.x;
        if (threadIdx.y == 0)
            partials[blockIdx.y * blockDim.x] = *sums;
        __threadfence();
        __syncthreads();
        /* The counter wraps to zero for the next kernel. */
        if (threadIdx.x == 0 && threadIdx.y == 0)
            last = atomicInc(&size.sums.counters[blockIdx.x], gridDim.y - 1) == gridDim.y - 1;
        __syncthreads();
        if (!last)
            return false;
        __threadfence();
        *sums = {};
#pragma unroll 4
        for (unsigned block = threadIdx.y; block < gridDim.y; block += blockDim.y) {
            const pack<float, N> partial = partials[block * blockDim.x];
            UNROLLED
            for (int i = 0; i < N; i++)
                sums->at[i] += partial.at[i];
        }
        sum_in_block(sums);
    }
    return threadIdx.y == 0 && has_column(size);
}

#endif
