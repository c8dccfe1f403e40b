/* The gradient of max pooling, alone or fused with that of the bias or batch norm before it.
 *
 * The padded input is cut into patches one stride in size. A thread writes one patch of dx, from
 * the few windows that reach it, so nothing is written twice and no atomics are needed. */
#include "gpu/kernels/maxpool.cuh"
#include "ops/concat.h"

typedef struct {
    matrix size;
    int64_t images;
    pooling pool;
    wick_pair patches;
    norm_operands norm;
    const void *dy, *argmax;
    void *dx, *dbias;
    bool wide_argmax;
    const void *addend; /* may be NULL, or have more packs in a row than dx */
    int64_t addend_packs;
} operands;

/* Where a thread is: its patch, and its pack's index where that image starts in each tensor. */
typedef struct {
    wick_pair kernel, stride;
    pixel patch;
    int64_t x_start, y_start, addend_start;
} position;

template <int V>
DEVICE_FUNCTION pack<int, V> argmax_at(const operands *p, int64_t index)
{
    pack<int, V> argmax;
    if constexpr (V == 1) {
        argmax.at[0] =
            p->wide_argmax ? ((const int *)p->argmax)[index] : ((const uint8_t *)p->argmax)[index];
    } else {
        const stored<uint8_t, V> bytes = fetch<uint8_t, V>(p->argmax, index);
        UNROLLED
        for (int i = 0; i < V; i++)
            argmax.at[i] = bytes.words.at[i / 4] >> i % 4 * 8 & 0xff;
    }
    return argmax;
}

/* The gradient that reaches the cell (r, s) of the patch. A window outside y loads the nearest one
 * inside and ignores it, so that the loops have no branches. */
template <typename T, int V>
DEVICE_FUNCTION pack<float, V> gather(const operands *p, const position *at, int r, int s)
{
    const wick_pair out = p->pool.out;
    pack<float, V> sum = {};
    UNROLLED
    for (int up = 0; up * at->stride.height + r < at->kernel.height; up++) {
        UNROLLED
        for (int back = 0; back * at->stride.width + s < at->kernel.width; back++) {
            const int row = at->patch.row - up;
            const int column = at->patch.column - back;
            const int64_t index =
                at->y_start + (clamp(row, out.height) * out.width + clamp(column, out.width)) *
                                  (int)p->size.packs;
            const int cell =
                is_inside(row, column, out)
                    ? (up * at->stride.height + r) * at->kernel.width + back * at->stride.width + s
                    : -2;
            const pack<float, V> dy = load<T, V>(p->dy, index);
            const pack<int, V> argmax = argmax_at<V>(p, index);
            UNROLLED
            for (int i = 0; i < V; i++)
                if (argmax.at[i] == cell)
                    sum.at[i] = up + back == 0 ? dy.at[i] : sum.at[i] + dy.at[i];
        }
    }
    return sum;
}

/* What a thread carries from patch to patch: batch norm's constants, or the bias's sums. */
template <int V>
struct carried {
    bool normalised;
    pack<float, V> slope;
    line<V> backward;
    pack<float, V> sums;
    bool adds;
};

/* Writes SIDE by SIDE cells of a patch, from (r, s) on. All loads come before any store. */
template <typename T, int V, int SIDE>
DEVICE_FUNCTION void write_cells(const operands *p, carried<V> *state, const position *at, int r,
                                 int s)
{
    const wick_pair in = p->pool.in;
    const int top = at->patch.row * at->stride.height + r - p->pool.pad.height;
    const int left = at->patch.column * at->stride.width + s - p->pool.pad.width;
    int offsets[SIDE * SIDE];
    stored<T, V> cells[SIDE * SIDE] = {};
    UNROLLED
    for (int k = 0; k < SIDE * SIDE; k++) {
        const int cell =
            clamp(top + k / SIDE, in.height) * in.width + clamp(left + k % SIDE, in.width);
        offsets[k] = cell * (int)p->size.packs;
        if (state->normalised)
            cells[k] = fetch<T, V>(p->norm.x, at->x_start + offsets[k]);
        else if (state->adds)
            cells[k] = fetch<T, V>(p->addend, at->addend_start + cell * p->addend_packs);
    }
    UNROLLED
    for (int k = 0; k < SIDE * SIDE; k++) {
        const pack<float, V> x = widen(cells[k]);
        pack<float, V> dx = gather<T, V>(p, at, r + k / SIDE, s + k % SIDE);
        UNROLLED
        for (int i = 0; i < V; i++) {
            if (state->normalised)
                dx.at[i] = state->slope.at[i] * dx.at[i] + line_at(&state->backward, i, x.at[i]);
            else if (state->adds)
                dx.at[i] += x.at[i];
            else
                state->sums.at[i] += dx.at[i];
        }
        cells[k] = narrow<T>(dx);
    }
    UNROLLED
    for (int k = 0; k < SIDE * SIDE; k++)
        if (is_inside(top + k / SIDE, left + k % SIDE, in))
            ((stored<T, V> *)p->dx + at->x_start)[offsets[k]] = cells[k];
}

template <typename T, int V, int KERNEL, int STRIDE>
DEVICE_FUNCTION void write_patches(const operands *p, carried<V> *state)
{
    enum { SIDE = STRIDE ? STRIDE : 1 };
    FOR_EACH_PIXEL (patch, has_column(p->size) ? p->images : 0, p->patches) {
        /* Backwards, so that the convolution after it starts on what the cache holds. */
        const int64_t image = p->images - 1 - patch.image;
        const position at = {either(KERNEL, p->pool.kernel),
                             either(STRIDE, p->pool.stride),
                             patch,
                             image_start(p->size, image, p->pool.in),
                             image_start(p->size, image, p->pool.out),
                             image * p->pool.in.height * p->pool.in.width * p->addend_packs +
                                 my_column(p->size)};
        for (int r = 0; r < at.stride.height; r += SIDE)
            for (int s = 0; s < at.stride.width; s += SIDE)
                write_cells<T, V, SIDE>(p, state, &at, r, s);
    }
}

template <typename T, int V, int KERNEL, int STRIDE, bool ADDS = false>
COLUMN_KERNEL maxpool_backward_kernel(operands p)
{
    carried<V> state = {};
    state.adds = ADDS;
    write_patches<T, V, KERNEL, STRIDE>(&p, &state);
    if (!ADDS && p.dbias && sum_in_grid(&state.sums, p.size))
        store<float, V>(p.dbias, my_column(p.size), state.sums);
}

template <typename T, int V, int KERNEL, int STRIDE>
COLUMN_KERNEL batchnorm_pool_backward_kernel(operands p)
{
    const line<V> forward = forward_line<V>(&p.norm, my_column(p.size));
    carried<V> state = {
        true, forward.slope, backward_line(&p.norm, &forward, my_column(p.size)), {}};
    write_patches<T, V, KERNEL, STRIDE>(&p, &state);
}

static wick_status launch(wick_device *device, const wick_call *call, const wick_buffer *dy,
                          const wick_buffer *argmax, const wick_pool_params *params,
                          const wick_batchnorm_params *norm, wick_buffer addend = {})
{
    const float row_weight = norm ? wick_norm_row_weight(norm) : 0;
    const wick_buffer *dx = &call->out[0];
    WICK_TRY(check_image_size(dx->shape, dy->shape));
    const pooling pool = pooling_of(params, dx->shape, dy->shape);
    const wick_pair patches = {
        (int)wick_divide_up(pool.in.height + pool.pad.height, pool.stride.height),
        (int)wick_divide_up(pool.in.width + pool.pad.width, pool.stride.width)};
    const bool packed = is_packed(dx, argmax);
    const column_launch columns = packs_of(device, dx->shape.n * patches.height * patches.width,
                                           dx->shape.c / (packed ? WIDE : 1), 1);
    const operands p = {columns.size,
                        dx->shape.n,
                        pool,
                        patches,
                        norm_operands_of(call, WICK_IDENTITY, row_weight),
                        dy->data,
                        argmax->data,
                        dx->data,
                        call->out[1].data,
                        argmax->type == WICK_INT32,
                        addend.data,
                        addend.shape.c / (packed ? WIDE : 1)};
    if (norm)
        WITH_WINDOW(&pool, dx->type, packed,
                    RUN_COLUMNS(columns, batchnorm_pool_backward_kernel<T, V, KERNEL, STRIDE>)(p));
    else if (p.addend)
        WITH_WINDOW(&pool, dx->type, packed,
                    RUN_COLUMNS(columns, maxpool_backward_kernel<T, V, KERNEL, STRIDE, true>)(p));
    else
        WITH_WINDOW(&pool, dx->type, packed,
                    RUN_COLUMNS(columns, maxpool_backward_kernel<T, V, KERNEL, STRIDE>)(p));
    return launched();
}

static wick_status launch_maxpool_backward(wick_device *device, const wick_call *call)
{
    return launch(device, call, &call->in[0], &call->in[1], (const wick_pool_params *)call->params,
                  NULL);
}
WICK_GPU_KERNEL(maxpool_backward, launch_maxpool_backward);

static wick_status launch_maxpool_backward_add(wick_device *device, const wick_call *call)
{
    const wick_unpool_add_params *params = (const wick_unpool_add_params *)call->params;
    wick_buffer addend = call->in[WICK_UNPOOL_ADDEND];
    addend.data = (char *)addend.data + params->first_channel * wick_type_bytes(addend.type);
    return launch(device, call, &call->in[0], &call->in[1], &params->pool, NULL, addend);
}
WICK_GPU_KERNEL(maxpool_backward_add, launch_maxpool_backward_add);

static wick_status launch_batchnorm_pool_backward(wick_device *device, const wick_call *call)
{
    const wick_batchnorm_pool_backward_params *params =
        (const wick_batchnorm_pool_backward_params *)call->params;
    return launch(device, call, &call->in[WICK_NORM_DY], &call->in[WICK_NORM_ARGMAX], &params->pool,
                  &params->norm);
}
WICK_GPU_KERNEL(batchnorm_pool_backward, launch_batchnorm_pool_backward);
