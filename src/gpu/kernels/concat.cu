/* Concatenation and slices, with the work of ops/concat.h that they take in. */
#include "gpu/kernels/activation.cuh"
#include "gpu/kernels/batchnorm.cuh"
#include "ops/concat.h"
#include "ops/move.h"

enum { MOST_PARTS = 8 }; /* in one launch */

typedef struct {
    const void *x, *mean, *rstd, *scale, *shift;
    int64_t channels, first;
} part;

typedef struct {
    part parts[MOST_PARTS];
    int64_t channels; /* of the results */
    void *y, *whole;
    wick_activation_params activation;
} joining;

template <typename T, int V>
DEVICE_FUNCTION line<V> line_of(const part *from, int64_t column)
{
    const norm_operands norm = {from->x, from->mean, from->rstd, from->scale, from->shift};
    if (from->mean)
        return forward_line<V>(&norm, column);
    line<V> f;
    UNROLLED
    for (int i = 0; i < V; i++) {
        f.slope.at[i] = 1;
        f.offset.at[i] = -0.0F; /* the only zero that changes no value */
    }
    if (from->shift)
        f.offset = load<T, V>(from->shift, column);
    return f;
}

/* The same rows of a matrix with that many packs in a row, at that one of them. */
DEVICE_FUNCTION stretch stretch_of(matrix size, int64_t first, int64_t packs, int64_t column)
{
    size.packs = packs;
    stretch rows = stretch_at(size, first, true);
    rows.index += column - my_column(size);
    return rows;
}

/* One launch for all parts writes whole lines of memory, even if each part has only half of one. */
template <typename T, int V>
COLUMN_KERNEL concat_kernel(matrix size, joining p)
{
    const int64_t column = p.parts[0].first / V + my_column(size);
    part from = p.parts[0];
    UNROLLED
    for (int i = 1; i < MOST_PARTS; i++)
        if (p.parts[i].x && p.parts[i].first <= column * V)
            from = p.parts[i];
    const line<V> f = line_of<T, V>(&from, column - from.first / V);
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        const stretch rows = stretch_of(size, first, p.channels / V, column);
        stored<T, V> xs[DEPTH_OF(T)];
        fetch_rows(from.x, stretch_of(size, first, from.channels / V, column - from.first / V), xs);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            pack<float, V> values = widen(xs[d]);
            UNROLLED
            for (int i = 0; i < V; i++)
                values.at[i] = line_at(&f, i, values.at[i]);
            if (from.mean)
                values = activate(p.activation, values);
            store<T, V>(p.y, pack_at(rows, d), values);
            if (p.whole)
                ((stored<T, V> *)p.whole)[pack_at(rows, d)] = xs[d];
        }
    }
}

/* `part_at(i, first)` describes the part that starts at that channel. */
template <typename F>
static wick_status join(wick_device *device, const wick_call *call, int count, F part_at)
{
    const wick_buffer *y = &call->out[0];
    int64_t widths = 0;
    for (int i = 0; i < count; i++)
        widths |= part_at(i, 0).channels;
    int64_t end = 0;
    for (int done = 0; done < count; done += MOST_PARTS) {
        joining p = {{}, y->shape.c, y->data, call->out[1].data};
        if (call->params)
            p.activation = ((const wick_batchnorm_params *)call->params)->activation;
        for (int i = 0; i < MOST_PARTS && done + i < count; end += p.parts[i++].channels) {
            p.parts[i] = part_at(done + i, end);
            p.parts[i].first = end;
        }
        WITH_PACK(y->type, widths, {
            const column_launch launch =
                packs_of(device, wick_shape_rows(y->shape), (end - p.parts[0].first) / V, DEPTH);
            RUN_COLUMNS(launch, concat_kernel<T, V>)(launch.size, p);
        });
    }
    return launched();
}

/* x, with the norm in those slots from that channel on. */
static part part_of(const wick_buffer *x, const wick_buffer *slots, int64_t first)
{
    const wick_buffer *statistics = &slots[WICK_NORM_STATISTICS];
    if (!statistics->data)
        return {x->data, NULL, NULL, NULL, slots[WICK_NORM_SHIFT].data, x->shape.c};
    const auto from_first = [&](int slot) { return (const float *)slots[slot].data + first; };
    return {x->data,
            from_first(WICK_NORM_STATISTICS),
            from_first(WICK_NORM_STATISTICS) + statistics->shape.c,
            from_first(WICK_NORM_SCALE),
            from_first(WICK_NORM_SHIFT),
            x->shape.c};
}

static wick_status launch_concat(wick_device *device, const wick_call *call)
{
    return join(device, call, call->in_count, [&](int i, int64_t) {
        return part{call->in[i].data, NULL, NULL, NULL, NULL, call->in[i].shape.c};
    });
}
WICK_GPU_KERNEL(concat, launch_concat);

static wick_status launch_affine_concat(wick_device *device, const wick_call *call)
{
    const int count = (int)wick_divide_up(call->in_count, WICK_PART_SLOTS);
    return join(device, call, count, [&](int i, int64_t) {
        return part_of(&call->in[i * WICK_PART_SLOTS], &call->in[i * WICK_PART_SLOTS], 0);
    });
}
WICK_GPU_KERNEL(affine_concat, launch_affine_concat);

static wick_status launch_concat_batchnorm(wick_device *device, const wick_call *call)
{
    return join(device, call, call->in_count - WICK_NORM_SHIFT, [&](int i, int64_t first) {
        return part_of(&call->in[wick_slot_of_part(i)], call->in, first);
    });
}
WICK_GPU_KERNEL(concat_batchnorm, launch_concat_batchnorm);

typedef struct {
    const float *values[WICK_INPUT_SLOTS];
    int64_t first[WICK_INPUT_SLOTS + 1];
} part_statistics;

/* A grid's y counts the parts. */
static __global__ void join_channels_kernel(const __grid_constant__ part_statistics parts,
                                            wick_batchnorm_params params, wick_norm_outputs to)
{
    const int64_t first = parts.first[blockIdx.y];
    const int64_t channels = parts.first[blockIdx.y + 1] - first;
    FOR_EACH_INDEX (c, channels)
        wick_norm_store_part(&params, to, first, parts.values[blockIdx.y], channels, c);
}

static wick_status launch_join_channels(wick_device *device, const wick_call *call)
{
    part_statistics parts = {};
    for (int i = 0; i < call->in_count; i++) {
        parts.values[i] = (const float *)call->in[i].data;
        parts.first[i + 1] = parts.first[i] + call->in[i].shape.c;
    }
    const dim3 grid(blocks_for(call->out[0].shape.c), call->in_count);
    join_channels_kernel<<<grid, THREADS, 0, stream_of(device)>>>(
        parts, *(const wick_batchnorm_params *)call->params, wick_norm_outputs_of(call));
    return launched();
}
WICK_GPU_KERNEL(batchnorm_join_channels, launch_join_channels);

template <typename T, int V>
COLUMN_KERNEL slice_kernel(matrix size, const T *x, int64_t x_packs, void *y, void *dbias)
{
    pack<float, V> sums = {};
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(size, first, true);
        stored<T, V> xs[DEPTH_OF(T)];
        fetch_rows(x, stretch_of(size, first, x_packs, my_column(size)), xs);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            ((stored<T, V> *)y)[pack_at(rows, d)] = xs[d];
            UNROLLED
            for (int i = 0; i < V; i++)
                sums.at[i] += widen(xs[d]).at[i];
        }
    }
    if (dbias && sum_in_grid(&sums, size))
        store<float, V>(dbias, my_column(size), sums);
}

static wick_status launch_slice(wick_device *device, const wick_call *call)
{
    const int64_t first = ((const wick_slice_params *)call->params)->first_channel;
    const wick_buffer *x = &call->in[0];
    const wick_buffer *y = &call->out[0];
    WITH_PACK(y->type, first | x->shape.c | y->shape.c, {
        const column_launch launch =
            packs_of(device, wick_shape_rows(y->shape), y->shape.c / V, DEPTH);
        RUN_COLUMNS(launch, slice_kernel<T, V>)
        (launch.size, (const T *)x->data + first, x->shape.c / V, y->data, call->out[1].data);
    });
    return launched();
}
WICK_GPU_KERNEL(slice, launch_slice);
