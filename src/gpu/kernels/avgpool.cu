/* Average pooling and its gradient: a thread for each pack that is written. */
#include "gpu/kernels/pixel.cuh"

/* Like WITH_PACK, but an even length that is no multiple of 8 gets packs of two. The two channels
 * then share the index arithmetic that finds their window. */
#define WITH_PACK_OR_PAIR(type, length, ...)                                                       \
    do {                                                                                           \
        if ((length) % 2 == 0 && (length) % WIDE != 0) {                                           \
            const int V = 2;                                                                       \
            WITH_TYPE(type, __VA_ARGS__);                                                          \
        } else {                                                                                   \
            WITH_PACK(type, length, __VA_ARGS__);                                                  \
        }                                                                                          \
    } while (0)

/* One over the window's cells: those in the padding count, and those beyond it do not. */
DEVICE_FUNCTION float cell_weight(const pooling *pool, int row, int column)
{
    const int height = min(pool->kernel.height,
                           pool->in.height + 2 * pool->pad.height - row * pool->stride.height);
    const int width =
        min(pool->kernel.width, pool->in.width + 2 * pool->pad.width - column * pool->stride.width);
    return 1 / ((float)height * (float)width);
}

template <typename T, int V>
static __global__ void avgpool_kernel(pooling pool, const void *x, void *y, int64_t packs,
                                      int64_t count)
{
    FOR_EACH_INDEX (index, count) {
        const pixel out = pixel_at(index / packs, pool.out);
        const int top = out.row * pool.stride.height - pool.pad.height;
        const int left = out.column * pool.stride.width - pool.pad.width;
        const int bottom = min(top + pool.kernel.height, pool.in.height);
        const int right = min(left + pool.kernel.width, pool.in.width);
        const float weight = cell_weight(&pool, out.row, out.column);
        pack<float, V> mean = {};
        for (int row = max(top, 0); row < bottom; row++) {
            for (int column = max(left, 0); column < right; column++) {
                const pack<float, V> cell = load<T, V>(
                    x, index_of(out.image, row, column, pool.in) * packs + index % packs);
                UNROLLED
                for (int i = 0; i < V; i++)
                    mean.at[i] += weight * cell.at[i];
            }
        }
        store<T, V>(y, index, mean);
    }
}

/* The first window that reaches a position in the padded input. */
DEVICE_FUNCTION int first_window(int position, int kernel, int stride)
{
    return position < kernel ? 0 : (position - kernel) / stride + 1;
}

template <typename T, int V>
static __global__ void avgpool_backward_kernel(pooling pool, const void *dy, void *dx,
                                               int64_t packs, int64_t count)
{
    FOR_EACH_INDEX (index, count) {
        const pixel in = pixel_at(index / packs, pool.in);
        const int down = in.row + pool.pad.height;
        const int across = in.column + pool.pad.width;
        pack<float, V> sum = {};
        for (int row = first_window(down, pool.kernel.height, pool.stride.height);
             row < pool.out.height && row * pool.stride.height <= down; row++) {
            for (int column = first_window(across, pool.kernel.width, pool.stride.width);
                 column < pool.out.width && column * pool.stride.width <= across; column++) {
                const pack<float, V> window = load<T, V>(
                    dy, index_of(in.image, row, column, pool.out) * packs + index % packs);
                UNROLLED
                for (int i = 0; i < V; i++)
                    sum.at[i] += cell_weight(&pool, row, column) * window.at[i];
            }
        }
        store<T, V>(dx, index, sum);
    }
}

static wick_status launch_avgpool(wick_device *device, const wick_call *call)
{
    const wick_buffer *y = &call->out[0];
    const int64_t count = wick_shape_count(y->shape);
    WITH_PACK_OR_PAIR(
        y->type, y->shape.c,
        avgpool_kernel<T, V><<<blocks_for(count / V), THREADS, 0, stream_of(device)>>>(
            pooling_of((const wick_pool_params *)call->params, call->in[0].shape, y->shape),
            call->in[0].data, y->data, y->shape.c / V, count / V));
    return launched();
}
WICK_GPU_KERNEL(avgpool, launch_avgpool);

static wick_status launch_avgpool_backward(wick_device *device, const wick_call *call)
{
    const wick_buffer *dx = &call->out[0];
    const int64_t count = wick_shape_count(dx->shape);
    WITH_PACK_OR_PAIR(
        dx->type, dx->shape.c,
        avgpool_backward_kernel<T, V><<<blocks_for(count / V), THREADS, 0, stream_of(device)>>>(
            pooling_of((const wick_pool_params *)call->params, dx->shape, call->in[0].shape),
            call->in[0].data, dx->data, dx->shape.c / V, count / V));
    return launched();
}
WICK_GPU_KERNEL(avgpool_backward, launch_avgpool_backward);
