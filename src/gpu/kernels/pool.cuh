/* The geometry that the pooling kernels share. */
#ifndef WICK_GPU_KERNELS_POOL_CUH
#define WICK_GPU_KERNELS_POOL_CUH

#include "gpu/kernels/kernel.cuh"

typedef struct {
    wick_pair in, out, kernel, stride, pad;
} pooling;

static inline pooling pooling_of(const wick_call *call, wick_shape x, wick_shape y)
{
    const wick_window *window = &call->attributes->window;
    const pooling pool = {
        {(int)x.h, (int)x.w}, {(int)y.h, (int)y.w}, window->kernel, window->stride, window->pad};
    return pool;
}

typedef struct {
    int64_t image;
    int row, column;
} pixel;

DEVICE_FUNCTION pixel pixel_at(int64_t index, wick_pair size)
{
    const uint64_t line = (uint64_t)index / (unsigned)size.width;
    const uint64_t image = line / (unsigned)size.height;
    const pixel result = {(int64_t)image, (int)(line - image * size.height),
                          (int)(index - line * size.width)};
    return result;
}

DEVICE_FUNCTION int64_t index_of(int64_t image, int row, int column, wick_pair size)
{
    return (image * size.height + row) * size.width + column;
}

DEVICE_FUNCTION bool is_inside(int row, int column, wick_pair size)
{
    return (unsigned)row < (unsigned)size.height && (unsigned)column < (unsigned)size.width;
}

#endif
