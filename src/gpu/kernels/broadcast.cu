/* Broadcast multiply and divide, and sums along any axes: a column reduction if over pixels. */
#include "gpu/kernels/columns.cuh"
#include "ops/broadcast.h"

typedef struct {
    const void *x, *factor, *addend;
    void *y;
    wick_strides factor_strides, addend_strides;
    int64_t images;
    unsigned width, packs, image_packs; /* pixels in a line; packs in a pixel, and in an image */
    float addend_scale;
    bool fp32_factor;
} mul_operands;

/* The pack that starts at that element or, for a factor without channels, copies of the element. */
template <typename T, int V>
DEVICE_FUNCTION pack<float, V> load_factor(const mul_operands *p, int64_t element)
{
    if (p->factor_strides.c)
        return load<T, V>((const T *)p->factor + element, 0);
    const float value = (float)((const T *)p->factor)[element];
    pack<float, V> copies;
    UNROLLED
    for (int i = 0; i < V; i++)
        copies.at[i] = value;
    return copies;
}

/* The grid's y counts images, so that positions within one take 32-bit divisions. */
template <typename T, int V, bool DIVIDES>
static __global__ void mul_kernel(mul_operands p)
{
    const unsigned inside = blockIdx.x * THREADS + threadIdx.x;
    if (inside >= p.image_packs)
        return;
    const unsigned pixel = inside / p.packs;
    const unsigned c = (inside - pixel * p.packs) * V;
    const unsigned h = pixel / p.width;
    const unsigned w = pixel - h * p.width;
    for (int64_t n = blockIdx.y; n < p.images; n += gridDim.y) {
        const int64_t index = n * p.image_packs + inside;
        const stored<T, V> xs = fetch<T, V>(p.x, index);
        stored<T, V> addends = {};
        if (p.addend)
            addends =
                fetch<T, V>((const T *)p.addend + wick_strided(p.addend_strides, n, h, w, c), 0);
        const int64_t element = wick_strided(p.factor_strides, n, h, w, c);
        const pack<float, V> factor =
            p.fp32_factor ? load_factor<float, V>(&p, element) : load_factor<T, V>(&p, element);
        const pack<float, V> addend = widen(addends);
        pack<float, V> values = widen(xs);
        UNROLLED
        for (int i = 0; i < V; i++)
            values.at[i] = DIVIDES ? values.at[i] / factor.at[i]
                                   : values.at[i] * factor.at[i] + p.addend_scale * addend.at[i];
        store<T, V>(p.y, index, values);
    }
}

template <bool DIVIDES>
static wick_status launch_mul(wick_device *device, const wick_call *call)
{
    const wick_shape shape = call->out[0].shape;
    const int64_t packs = shape.c % WIDE == 0 ? shape.c / WIDE : shape.c;
    if (shape.h * shape.w * shape.c > INT32_MAX)
        return wick_fail(WICK_BAD_INPUT, "a GPU multiplies or divides up to 2^31 values an image");
    const mul_operands p = {call->in[0].data,
                            call->in[1].data,
                            call->in[2].data,
                            call->out[0].data,
                            wick_broadcast_strides(call->in[1].shape),
                            wick_broadcast_strides(call->in[2].shape),
                            shape.n,
                            (unsigned)shape.w,
                            (unsigned)packs,
                            (unsigned)(shape.h * shape.w * packs),
                            ((const wick_mul_params *)call->params)->addend_scale,
                            call->in[1].type == WICK_FLOAT32};
    const dim3 grid(blocks_for(p.image_packs), (unsigned)wick_min(shape.n, MOST_IMAGES));
    WITH_PACK(call->out[0].type, shape.c,
              mul_kernel<T, V, DIVIDES><<<grid, THREADS, 0, stream_of(device)>>>(p));
    return launched();
}
WICK_GPU_KERNEL(mul, launch_mul<false>);
WICK_GPU_KERNEL(divide, launch_mul<true>);

typedef struct {
    const void *x, *other;
    void *result;
    float scale;
    bool fp32_result;
} sum_operands;

template <typename T, int V>
DEVICE_FUNCTION void store_sums(const sum_operands *p, int64_t index, pack<float, V> sums)
{
    UNROLLED
    for (int i = 0; i < V; i++)
        sums.at[i] *= p->scale;
    if (p->fp32_result)
        store<float, V>(p->result, index, sums);
    else
        store<T, V>(p->result, index, sums);
}

/* Each z of the grid sums the columns of its own matrix, and has its own room for partial sums. */
template <typename T, int V>
COLUMN_KERNEL sum_pixels_kernel(matrix size, sum_operands p, int64_t first_image)
{
    const int64_t image = first_image + gridDim.z - 1 - blockIdx.z;
    size.sums.partials += (size_t)blockIdx.z * gridDim.x * gridDim.y * blockDim.x * V;
    size.sums.counters += (size_t)blockIdx.z * gridDim.x;
    pack<float, V> sums = {};
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        stretch rows = stretch_at(size, first, true);
        rows.index += image * size.rows * size.packs;
        stored<T, V> xs[DEPTH_OF(T)];
        stored<T, V> others[DEPTH_OF(T)] = {};
        fetch_rows(p.x, rows, xs);
        if (p.other)
            fetch_rows(p.other, rows, others);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            const pack<float, V> x = widen(xs[d]);
            const pack<float, V> other = widen(others[d]);
            UNROLLED
            for (int i = 0; i < V; i++)
                sums.at[i] += x.at[i] * (p.other ? other.at[i] : 1);
        }
    }
    if (sum_in_grid(&sums, size))
        store_sums<T, V>(&p, image * size.packs + my_column(size), sums);
}

/* The images share the blocks that one matrix would get, so their partial sums fit. */
template <typename T, int V>
static void sum_pixels(wick_device *device, wick_shape x, int64_t images, sum_operands p)
{
    const column_launch all = columns_of(device, wick_shape_rows(x), x.c, DEPTH);
    const column_launch each = columns_of(device, wick_shape_rows(x) / images, x.c, DEPTH);
    dim3 grid = grid_for(&all, (const void *)sum_pixels_kernel<T, V>);
    grid.y = (unsigned)wick_max(wick_min(grid.y / images, each.down), 1);
    for (int64_t first = 0; first < images; first += MOST_IMAGES) {
        grid.z = (unsigned)wick_min(images - first, MOST_IMAGES);
        sum_pixels_kernel<T, V><<<grid, each.block, 0, stream_of(device)>>>(each.size, p, first);
    }
}

/* Any other sum: a warp for each element of the result. */
template <typename T>
static __global__ void sum_box_kernel(sum_operands p, wick_strides strides, wick_shape result,
                                      wick_shape box)
{
    FOR_EACH_INDEX (thread, wick_shape_count(result) * WARP) {
        const int64_t corner = wick_strided_index(strides, result, thread / WARP);
        pack<float, 1> sum = {};
        for (int64_t k = thread % WARP; k < wick_shape_count(box); k += WARP) {
            const int64_t at =
                corner + (wick_shape_rows(box) == 1 ? k : wick_strided_index(strides, box, k));
            sum.at[0] +=
                (float)((const T *)p.x)[at] * (p.other ? (float)((const T *)p.other)[at] : 1);
        }
        for (int distance = WARP / 2; distance > 0; distance /= 2)
            sum.at[0] += __shfl_xor_sync(~0U, sum.at[0], distance);
        if (thread % WARP == 0)
            store_sums<T, 1>(&p, thread / WARP, sum);
    }
}

static wick_status sum(wick_device *device, const wick_call *call, float scale)
{
    const wick_shape result = call->out[0].shape;
    wick_shape x = call->in[0].shape;
    if (wick_shape_count(result) == 1) /* as one long column, it is the whole GPU's work */
        x = wick_shape_matrix(wick_shape_count(x), 1);
    const sum_operands p = {call->in[0].data, call->in[1].data, call->out[0].data, scale,
                            call->out[0].type == WICK_FLOAT32};
    if (result.c == x.c && result.h * result.w == 1) {
        WITH_PACK(call->in[0].type, x.c, sum_pixels<T, V>(device, x, result.n, p));
    } else {
        WITH_TYPE(call->in[0].type, sum_box_kernel<T>
                  <<<blocks_for(wick_shape_count(result) * WARP), THREADS, 0, stream_of(device)>>>(
                      p, wick_broadcast_strides(x), result, wick_reduced_box(x, result)));
    }
    return launched();
}

static wick_status launch_sum(wick_device *device, const wick_call *call)
{
    return sum(device, call, 1);
}
WICK_GPU_KERNEL(sum, launch_sum);

static wick_status launch_global_avgpool(wick_device *device, const wick_call *call)
{
    return sum(device, call, 1 / (float)(call->in[0].shape.h * call->in[0].shape.w));
}
WICK_GPU_KERNEL(global_avgpool, launch_global_avgpool);
