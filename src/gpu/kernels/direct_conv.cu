/* Convolution straight from its definition. It is slow, but takes any shape and needs no scratch,
 * so every ladder has a last rung, and whether a step fits never depends on cuDNN. */
#include "gpu/kernels/columns.cuh"
#include "gpu/kernels/conv_kernels.h"

template <typename T>
struct problem {
    wick_conv conv;
    wick_shape x_shape, filter_shape, y_shape;
    T *x, *filter, *y;
    const T *bias;
};

typedef struct {
    int64_t n, h, w, c;
} place;

DEVICE_FUNCTION place place_of(int64_t index, wick_shape shape)
{
    const int64_t row = index / shape.c;
    const place result = {row / (shape.h * shape.w), row / shape.w % shape.h, row % shape.w,
                          index % shape.c};
    return result;
}

/* The index, or -1 outside the image. */
DEVICE_FUNCTION int64_t index_in(wick_shape shape, int64_t n, int64_t h, int64_t w, int64_t c)
{
    const bool inside = h >= 0 && h < shape.h && w >= 0 && w < shape.w;
    return inside ? ((n * shape.h + h) * shape.w + w) * shape.c + c : -1;
}

/* The element of x that meets the filter's (r, s, c) when y's element `out` is computed. */
template <typename T>
DEVICE_FUNCTION int64_t x_under(const problem<T> *p, place out, int64_t r, int64_t s, int64_t c)
{
    const wick_window *window = &p->conv.window;
    const int64_t group = out.c / (p->y_shape.c / p->conv.groups);
    return index_in(p->x_shape, out.n,
                    out.h * window->stride.height - window->pad.height +
                        r * window->dilation.height,
                    out.w * window->stride.width - window->pad.width + s * window->dilation.width,
                    group * p->filter_shape.c + c);
}

template <typename T>
static __global__ void forward_kernel(problem<T> p)
{
    FOR_EACH_INDEX (index, wick_shape_count(p.y_shape)) {
        const place out = place_of(index, p.y_shape);
        float sum = p.bias ? (float)p.bias[out.c] : 0;
        for (int r = 0; r < p.filter_shape.h; r++) {
            for (int s = 0; s < p.filter_shape.w; s++) {
                const int64_t x = x_under(&p, out, r, s, 0);
                const int64_t filter = index_in(p.filter_shape, out.c, r, s, 0);
                for (int c = 0; x >= 0 && c < p.filter_shape.c; c++)
                    sum += (float)p.x[x + c] * (float)p.filter[filter + c];
            }
        }
        p.y[index] = (T)(p.conv.relu ? rectify(sum) : sum);
    }
}

template <typename T>
static __global__ void data_gradient_kernel(problem<T> p)
{
    const wick_window *window = &p.conv.window;
    const int64_t outs = p.y_shape.c / p.conv.groups;
    FOR_EACH_INDEX (index, wick_shape_count(p.x_shape)) {
        const place in = place_of(index, p.x_shape);
        const int64_t first_out = in.c / p.filter_shape.c * outs;
        float sum = p.conv.accumulate ? (float)p.x[index] : 0;
        for (int r = 0; r < p.filter_shape.h; r++) {
            for (int s = 0; s < p.filter_shape.w; s++) {
                const int64_t down = in.h + window->pad.height - r * window->dilation.height;
                const int64_t across = in.w + window->pad.width - s * window->dilation.width;
                if (down % window->stride.height || across % window->stride.width)
                    continue;
                const int64_t y = index_in(p.y_shape, in.n, down / window->stride.height,
                                           across / window->stride.width, first_out);
                const int64_t c = in.c % p.filter_shape.c;
                for (int k = 0; y >= 0 && k < outs; k++)
                    sum += (float)p.y[y + k] *
                           (float)p.filter[index_in(p.filter_shape, first_out + k, r, s, c)];
            }
        }
        p.x[index] = (T)sum;
    }
}

/* Threads go across the filter's elements with x, and share out the pixels with y. */
template <typename T>
static __global__ void filter_gradient_kernel(problem<T> p)
{
    const int64_t index = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    const bool exists = index < wick_shape_count(p.filter_shape);
    const place tap = place_of(index, p.filter_shape);
    pack<float, 1> sum = {};
    for (int64_t row = threadIdx.y; exists && row < wick_shape_rows(p.y_shape); row += blockDim.y) {
        const int64_t y = row * p.y_shape.c + tap.n;
        const int64_t x = x_under(&p, place_of(y, p.y_shape), tap.h, tap.w, tap.c);
        if (x >= 0)
            sum.at[0] += (float)p.y[y] * (float)p.x[x];
    }
    sum_in_block(&sum);
    if (exists && threadIdx.y == 0)
        p.filter[index] = (T)(sum.at[0] + (p.conv.accumulate ? (float)p.filter[index] : 0));
}

template <typename T>
static void launch(cudaStream_t stream, const wick_conv *conv, const wick_conv_operands *operands)
{
    const problem<T> p = {*conv,
                          wick_conv_x_shape(conv),
                          wick_conv_filter_shape(conv),
                          wick_conv_y_shape(conv),
                          (T *)operands->x->data,
                          (T *)operands->filter->data,
                          (T *)operands->y->data,
                          conv->bias ? (const T *)operands->bias->data : NULL};
    const int64_t count = wick_shape_count(wick_conv_result(conv, operands)->shape);
    const dim3 block(4, THREADS / 4);
    if (conv->pass == WICK_FORWARD)
        forward_kernel<<<blocks_for(count), THREADS, 0, stream>>>(p);
    else if (conv->pass == WICK_DATA_GRADIENT)
        data_gradient_kernel<<<blocks_for(count), THREADS, 0, stream>>>(p);
    else
        filter_gradient_kernel<<<(unsigned)wick_divide_up(count, block.x), block, 0, stream>>>(p);
}

wick_status wick_gpu_direct_conv(wick_gpu *gpu, const wick_conv *conv,
                                 const wick_conv_operands *operands)
{
    WITH_TYPE(operands->x->type, launch<T>(gpu->queue->stream, conv, operands));
    return launched();
}
