/* The kernels of ops/move.h: flatten as a tiled transpose, pad, fill and fingerprint. */
#include "gpu/kernels/columns.cuh"
#include "ops/move.h"

enum { TILE = 32 };

/* Transposes each image's matrix through shared memory, so that both sides are read in rows. */
template <typename T>
static __global__ void transpose_kernel(const T *from, T *to, int64_t images, int64_t rows,
                                        int64_t columns)
{
    __shared__ T tile[TILE][TILE + 2]; /* padded, to spread a column over the banks */
    const int64_t across = wick_divide_up(columns, TILE);
    const int64_t tiles = across * wick_divide_up(rows, TILE);
    const int x = threadIdx.x % TILE;
    for (int64_t t = blockIdx.x; t < images * tiles; t += gridDim.x) {
        const int64_t start = t / tiles * rows * columns;
        const int64_t top = t % tiles / across * TILE;
        const int64_t left = t % tiles % across * TILE;
        UNROLLED
        for (int y = threadIdx.x / TILE, k = 0; k < TILE * TILE / THREADS; k++, y += THREADS / TILE)
            if (top + y < rows && left + x < columns)
                tile[y][x] = from[start + (top + y) * columns + left + x];
        __syncthreads();
        for (int y = threadIdx.x / TILE; y < TILE; y += THREADS / TILE)
            if (left + y < columns && top + x < rows)
                to[start + (left + y) * rows + top + x] = tile[x][y];
        __syncthreads();
    }
}

static wick_status transpose(wick_device *device, const wick_call *call, int64_t rows,
                             int64_t columns)
{
    const wick_buffer *to = &call->out[0];
    if (rows == 1 || columns == 1)
        return device->copy(device, to->data, call->in[0].data, wick_buffer_bytes(to));
    const int64_t tiles = to->shape.n * wick_divide_up(rows, TILE) * wick_divide_up(columns, TILE);
    WITH_TYPE(to->type,
              transpose_kernel<<<blocks_for(tiles * THREADS), THREADS, 0, stream_of(device)>>>(
                  (const T *)call->in[0].data, (T *)to->data, to->shape.n, rows, columns));
    return launched();
}

static wick_status launch_flatten(wick_device *device, const wick_call *call)
{
    const wick_shape x = call->in[0].shape;
    return transpose(device, call, x.h * x.w, x.c);
}
WICK_GPU_KERNEL(flatten, launch_flatten);

static wick_status launch_flatten_backward(wick_device *device, const wick_call *call)
{
    const wick_shape x = call->out[0].shape;
    return transpose(device, call, x.c, x.h * x.w);
}
WICK_GPU_KERNEL(flatten_backward, launch_flatten_backward);

/* Lines are counted in packs. */
template <typename T, int V>
static __global__ void pad_kernel(const void *x, void *y, int64_t x_height, int64_t x_line,
                                  int64_t height, int64_t line, int64_t count)
{
    FOR_EACH_INDEX (index, count) {
        const int64_t h = index / line % height;
        stored<T, V> values = {};
        if (h < x_height && index % line < x_line)
            values = fetch<T, V>(x, (index / line / height * x_height + h) * x_line + index % line);
        ((stored<T, V> *)y)[index] = values;
    }
}

static wick_status launch_pad(wick_device *device, const wick_call *call)
{
    const wick_shape x = call->in[0].shape;
    const wick_shape y = call->out[0].shape;
    const int64_t count = wick_shape_count(y);
    WITH_PACK(call->out[0].type, y.c,
              pad_kernel<T, V><<<blocks_for(count / V), THREADS, 0, stream_of(device)>>>(
                  call->in[0].data, call->out[0].data, x.h, x.w * x.c / V, y.h, y.w * y.c / V,
                  count / V));
    return launched();
}
WICK_GPU_KERNEL(pad, launch_pad);

template <typename T>
static __global__ void fill_kernel(T *y, int64_t count, wick_fill fill, uint64_t stream)
{
    FOR_EACH_INDEX (index, count)
        y[index] = (T)wick_fill_value(fill, stream, (uint64_t)index);
}

static wick_status launch_fill(wick_device *device, const wick_call *call)
{
    const wick_fill_params *params = (const wick_fill_params *)call->params;
    const int64_t count = wick_shape_count(call->out[0].shape);
    WITH_TYPE(call->out[0].type,
              fill_kernel<<<blocks_for(wick_divide_up(count, 8)), THREADS, 0, stream_of(device)>>>(
                  (T *)call->out[0].data, count, params->fill, params->stream));
    return launched();
}
WICK_GPU_KERNEL(fill, launch_fill);

template <typename T>
COLUMN_KERNEL fingerprint_kernel(matrix size, const T *x, int64_t count, void *fingerprint)
{
    pack<float, WIDE> sums = {};
    FOR_EACH_ROW (row, size, 1) {
        const int64_t start = stretch_at(size, row, false).index * WIDE;
        pack<float, WIDE> values = {};
        const bool whole = sizeof(T) > 1 && start + WIDE <= count;
        if constexpr (sizeof(T) > 1)
            if (whole)
                values = load<T, WIDE>(x, start / WIDE);
        UNROLLED
        for (int i = 0; i < WIDE; i++) {
            if (!whole && start + i < count)
                values.at[i] = (float)x[start + i];
            sums.at[i] += wick_fingerprint_sign(start | i) * values.at[i];
        }
    }
    if (sum_in_grid(&sums, size))
        store<float, WIDE>(fingerprint, my_column(size), sums);
}

template <typename T>
static wick_status fingerprint_of(wick_device *device, const wick_call *call)
{
    const int64_t count = wick_shape_count(call->in[0].shape);
    const column_launch launch = columns_of(device, wick_divide_up(count, WICK_FINGERPRINT_LENGTH),
                                            WICK_FINGERPRINT_LENGTH, 1);
    RUN_COLUMNS(launch, fingerprint_kernel<T>)
    (launch.size, (const T *)call->in[0].data, count, call->out[0].data);
    return launched();
}

static wick_status launch_fingerprint(wick_device *device, const wick_call *call)
{
    if (call->in[0].type == WICK_UINT8)
        return fingerprint_of<int8_t>(device, call);
    WITH_TYPE(call->in[0].type, return fingerprint_of<T>(device, call));
}
WICK_GPU_KERNEL(fingerprint, launch_fingerprint);
