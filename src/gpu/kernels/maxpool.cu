/* Max pooling and its gradient, alone or fused with the batch norm, ReLU and bias before it.
 *
 * Each kernel calls its body with constant sizes for the common windows. The loops then unroll, and
 * all of a window's loads are in flight at once. To allow that, a cell outside the image loads the
 * nearest one inside and ignores it. */
#include "gpu/kernels/batchnorm.cuh"
#include "gpu/kernels/pool.cuh"

typedef struct {
    void *data;
    bool wide; /* INT32 instead of UINT8 */
} winner_list;

static winner_list winners_of(const wick_buffer *buffer)
{
    const winner_list winners = {buffer->data, buffer->type == WICK_INT32};
    return winners;
}

DEVICE_FUNCTION bool is_square(const pooling *pool, int kernel, int stride)
{
    return pool->kernel.height == kernel && pool->kernel.width == kernel &&
           (!stride || (pool->stride.height == stride && pool->stride.width == stride));
}

DEVICE_FUNCTION int64_t nearest_index(int64_t image, int row, int column, wick_pair size)
{
    return index_of(image, min(max(row, 0), size.height - 1), min(max(column, 0), size.width - 1),
                    size);
}

/* Fuses a batch norm if norm.scale is set. */
typedef struct {
    matrix size;
    pooling pool;
    norm_operands norm;
    void *y, *winning_x;
    winner_list winners;
} pool_operands;

template <typename T, int V>
DEVICE_FUNCTION void pool_window(const pool_operands *p, const line<V> *normalise, wick_pair kernel,
                                 int64_t row)
{
    const pixel out = pixel_at(row, p->pool.out);
    const int top = out.row * p->pool.stride.height - p->pool.pad.height;
    const int left = out.column * p->pool.stride.width - p->pool.pad.width;
    pack<float, V> best;
    pack<float, V> best_x = {};
    pack<int, V> winner;
    UNROLLED
    for (int i = 0; i < V; i++) {
        best.at[i] = -INFINITY;
        winner.at[i] = max(-top, 0) * kernel.width + max(-left, 0);
    }
    UNROLLED
    for (int r = 0; r < kernel.height; r++) {
        UNROLLED
        for (int s = 0; s < kernel.width; s++) {
            const int64_t from = nearest_index(out.image, top + r, left + s, p->pool.in);
            const pack<float, V> x =
                load<T, V>(p->norm.x, from * p->size.packs + my_column(p->size));
            const bool inside = is_inside(top + r, left + s, p->pool.in);
            UNROLLED
            for (int i = 0; i < V; i++) {
                /* Rounded as if it had been stored, so that fusing breaks no tie differently. */
                const float value = normalise ? (float)(T)line_at(normalise, i, x.at[i]) : x.at[i];
                const bool wins = inside & (value > best.at[i] | isnan(value));
                best.at[i] = wins ? value : best.at[i];
                best_x.at[i] = wins ? x.at[i] : best_x.at[i];
                winner.at[i] = wins ? r * kernel.width + s : winner.at[i];
            }
        }
    }
    pack<uint8_t, V> narrow_winner;
    UNROLLED
    for (int i = 0; i < V; i++) {
        if (p->norm.relu && best.at[i] <= 0) {
            best.at[i] = 0;
            winner.at[i] = -1;
        }
        narrow_winner.at[i] = (uint8_t)winner.at[i];
    }
    const int64_t index = row * p->size.packs + my_column(p->size);
    store<T, V>(p->y, index, best);
    if (normalise && p->winning_x)
        store<T, V>(p->winning_x, index, best_x);
    if (p->winners.data && p->winners.wide)
        ((pack<int, V> *)p->winners.data)[index] = winner;
    else if (p->winners.data)
        ((pack<uint8_t, V> *)p->winners.data)[index] = narrow_winner;
}

template <typename T, int V>
DEVICE_FUNCTION void pool_rows(const pool_operands *p, const line<V> *normalise)
{
    FOR_EACH_ROW (first, p->size, 1) {
        /* Against the direction of the kernel before: statistics, or a convolution. */
        const int64_t row = normalise ? first : p->size.rows - 1 - first;
        if (is_square(&p->pool, 2, 0))
            pool_window<T, V>(p, normalise, {2, 2}, row);
        else if (is_square(&p->pool, 3, 0))
            pool_window<T, V>(p, normalise, {3, 3}, row);
        else
            pool_window<T, V>(p, normalise, p->pool.kernel, row);
    }
}

template <typename T, int V>
COLUMN_KERNEL maxpool_kernel(pool_operands p)
{
    pool_rows<T, V>(&p, NULL);
}

template <typename T, int V>
COLUMN_KERNEL batchnorm_pool_kernel(pool_operands p)
{
    const line<V> normalise = forward_line<V>(&p.norm, my_column(p.size));
    pool_rows<T, V>(&p, &normalise);
}

static wick_status launch_pool(wick_device *device, const wick_call *call)
{
    const wick_buffer *y = &call->out[0];
    const column_launch launch = columns_of(device, wick_shape_rows(y->shape), y->shape.c, 1);
    const pool_operands p = {launch.size,
                             pooling_of(call, call->in[0].shape, y->shape),
                             norm_operands_of(call),
                             y->data,
                             call->out[2].data,
                             winners_of(&call->out[1])};
    if (p.norm.scale)
        WITH_PACK(y->type, y->shape.c, RUN_COLUMNS(launch, batchnorm_pool_kernel<T, V>)(p));
    else
        WITH_PACK(y->type, y->shape.c, RUN_COLUMNS(launch, maxpool_kernel<T, V>)(p));
    return launched();
}
WICK_GPU_KERNEL(maxpool, launch_pool);
WICK_GPU_KERNEL(batchnorm_pool, launch_pool);

/* The padded input is cut into patches one stride in size. A thread writes one patch of dx, from
 * the few windows that reach it, so nothing is written twice and no atomics are needed. */
typedef struct {
    matrix size;
    pooling pool;
    wick_pair patches;
    norm_operands norm;
    const void *dy;
    winner_list winners;
    void *dx, *dbias;
} unpool_operands;

/* The gradient that reaches the cell (r, s) of a patch. */
template <typename T, int V>
DEVICE_FUNCTION pack<float, V> gather(const unpool_operands *p, wick_pair kernel, wick_pair stride,
                                      bool wide, pixel patch, int r, int s)
{
    pack<float, V> sum = {};
    UNROLLED
    for (int up = 0; up * stride.height + r < kernel.height; up++) {
        UNROLLED
        for (int back = 0; back * stride.width + s < kernel.width; back++) {
            const int row = patch.row - up;
            const int column = patch.column - back;
            const int64_t index =
                nearest_index(patch.image, row, column, p->pool.out) * p->size.packs +
                my_column(p->size);
            const int cell = is_inside(row, column, p->pool.out)
                                 ? (up * stride.height + r) * kernel.width + back * stride.width + s
                                 : -2;
            const pack<float, V> dy = load<T, V>(p->dy, index);
            const pack<uint8_t, V> bytes = ((const pack<uint8_t, V> *)p->winners.data)[index];
            UNROLLED
            for (int i = 0; i < V; i++) {
                const int winner =
                    wide ? ((const int *)p->winners.data)[index * V + i] : bytes.at[i];
                sum.at[i] += winner == cell ? dy.at[i] : 0;
            }
        }
    }
    return sum;
}

/* What a thread carries from patch to patch: batch norm's constants, or the bias's sums. */
template <int V>
struct unpool_state {
    bool normalised;
    pack<float, V> slope;
    line<V> backward;
    pack<float, V> sums;
};

/* Writes `count` by `count` cells of a patch, from (r, s) on. All loads come before any store. */
template <typename T, int V>
DEVICE_FUNCTION void unpool_cells(const unpool_operands *p, unpool_state<V> *state,
                                  wick_pair kernel, wick_pair stride, bool wide, pixel patch, int r,
                                  int s, int count)
{
    const int top = patch.row * stride.height + r - p->pool.pad.height;
    const int left = patch.column * stride.width + s - p->pool.pad.width;
    stored<T, V> results[4];
    UNROLLED
    for (int k = 0; k < count * count; k++) {
        pack<float, V> dx =
            gather<T, V>(p, kernel, stride, wide, patch, r + k / count, s + k % count);
        const int64_t at =
            nearest_index(patch.image, top + k / count, left + k % count, p->pool.in);
        pack<float, V> x = {};
        if (state->normalised)
            x = load<T, V>(p->norm.x, at * p->size.packs + my_column(p->size));
        UNROLLED
        for (int i = 0; i < V; i++) {
            if (state->normalised)
                dx.at[i] = state->slope.at[i] * dx.at[i] + line_at(&state->backward, i, x.at[i]);
            else
                state->sums.at[i] += dx.at[i];
        }
        results[k] = narrow<T>(dx);
    }
    UNROLLED
    for (int k = 0; k < count * count; k++) {
        const int64_t at = index_of(patch.image, top + k / count, left + k % count, p->pool.in);
        if (is_inside(top + k / count, left + k % count, p->pool.in))
            ((stored<T, V> *)p->dx)[at * p->size.packs + my_column(p->size)] = results[k];
    }
}

template <typename T, int V>
DEVICE_FUNCTION void unpool_rows(const unpool_operands *p, unpool_state<V> *state)
{
    const pooling *pool = &p->pool;
    FOR_EACH_ROW (first, p->size, 1) {
        const pixel patch = pixel_at(p->size.rows - 1 - first, p->patches);
        if (is_square(pool, 2, 2))
            unpool_cells<T, V>(p, state, {2, 2}, {2, 2}, false, patch, 0, 0, 2);
        else if (is_square(pool, 3, 2))
            unpool_cells<T, V>(p, state, {3, 3}, {2, 2}, false, patch, 0, 0, 2);
        else if (is_square(pool, 3, 1))
            unpool_cells<T, V>(p, state, {3, 3}, {1, 1}, false, patch, 0, 0, 1);
        else
            for (int r = 0; r < pool->stride.height; r++)
                for (int s = 0; s < pool->stride.width; s++)
                    unpool_cells<T, V>(p, state, pool->kernel, pool->stride, p->winners.wide, patch,
                                       r, s, 1);
    }
}

template <typename T, int V>
COLUMN_KERNEL maxpool_backward_kernel(unpool_operands p)
{
    unpool_state<V> state = {};
    unpool_rows<T, V>(&p, &state);
    if (p.dbias && sum_in_grid(&state.sums, p.size))
        store<float, V>(p.dbias, my_column(p.size), state.sums);
}

template <typename T, int V>
static __global__ __launch_bounds__(THREADS,
                                    2) void batchnorm_pool_backward_kernel(unpool_operands p)
{
    const line<V> forward = forward_line<V>(&p.norm, my_column(p.size));
    unpool_state<V> state = {
        true, forward.slope, backward_line(&p.norm, &forward, my_column(p.size)), {}};
    unpool_rows<T, V>(&p, &state);
}

static wick_status unpool(wick_device *device, const wick_call *call, const wick_buffer *dy,
                          const wick_buffer *winners, bool normalised)
{
    const wick_buffer *dx = &call->out[0];
    const pooling pool = pooling_of(call, dx->shape, dy->shape);
    const wick_pair patches = {
        (int)wick_divide_up(pool.in.height + pool.pad.height, pool.stride.height),
        (int)wick_divide_up(pool.in.width + pool.pad.width, pool.stride.width)};
    const column_launch launch =
        columns_of(device, dx->shape.n * patches.height * patches.width, dx->shape.c, 1);
    const unpool_operands p = {
        launch.size,         pool,     patches,          norm_operands_of(call), dy->data,
        winners_of(winners), dx->data, call->out[1].data};
    if (normalised) {
        WITH_PACK(dx->type, dx->shape.c,
                  RUN_COLUMNS(launch, batchnorm_pool_backward_kernel<T, V>)(p));
    } else {
        WITH_PACK(dx->type, dx->shape.c, RUN_COLUMNS(launch, maxpool_backward_kernel<T, V>)(p));
    }
    return launched();
}

static wick_status launch_maxpool_backward(wick_device *device, const wick_call *call)
{
    return unpool(device, call, &call->in[0], &call->in[1], false);
}
WICK_GPU_KERNEL(maxpool_backward, launch_maxpool_backward);

static wick_status launch_batchnorm_pool_backward(wick_device *device, const wick_call *call)
{
    return unpool(device, call, &call->in[WICK_NORM_DY], &call->in[WICK_NORM_GATE], true);
}
WICK_GPU_KERNEL(batchnorm_pool_backward, launch_batchnorm_pool_backward);
