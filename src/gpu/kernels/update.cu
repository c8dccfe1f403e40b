/* The optimiser. One launch serves a group of weights, and writes their 16-bit copies too. */
#include "gpu/kernels/columns.cuh"
#include "ops/update.h"

/* Four floats are 16 bytes. A block takes one chunk of one weight. */
enum { QUAD = 4, CHUNK = 2 * THREADS * QUAD };
/* The norm reads only the gradient, so it needs longer chunks to keep memory busy. */
enum { NORM_CHUNK = DEPTH * THREADS * WIDE };

typedef struct {
    const void *gradient;
    void *weight, *copy, *first, *second;
    float *updates;
    int64_t count;
    bool fp32_gradient;
} member;

typedef struct {
    member members[WICK_UPDATE_GROUP];
    int first_chunks[WICK_UPDATE_GROUP]; /* side by side, as every block searches them */
    int size, chunks;
} group;

static group group_of(const wick_call *call, int chunk_size)
{
    group result = {};
    result.size = call->in_count - 1;
    for (int i = 0; i < result.size; i++) {
        const wick_buffer *gradient = &call->in[1 + i];
        member *next = &result.members[i];
        next->gradient = gradient->data;
        next->count = wick_shape_count(gradient->shape);
        next->fp32_gradient = gradient->type == WICK_FLOAT32;
        result.first_chunks[i] = result.chunks;
        result.chunks += (int)wick_divide_up(next->count, chunk_size);
    }
    return result;
}

DEVICE_FUNCTION int member_with(const group *weights, int chunk)
{
    int i = 0;
    while (i + 1 < weights->size && weights->first_chunks[i + 1] <= chunk)
        i++;
    return i;
}

template <typename T, int V>
DEVICE_FUNCTION pack<float, V> gradient_at(const member *m, int64_t index)
{
    return m->fp32_gradient ? load<float, V>(m->gradient, index) : load<T, V>(m->gradient, index);
}

/* False if a new weight is not finite. */
template <typename T, int V>
DEVICE_FUNCTION bool update_pack(const member *m, const wick_optimizer *optimizer,
                                 const wick_update_factors *factors, int64_t index)
{
    const pack<float, V> gradient = gradient_at<T, V>(m, index);
    pack<float, V> weight = load<float, V>(m->weight, index);
    pack<float, V> first = {};
    pack<float, V> second = {};
    if (m->first)
        first = load<float, V>(m->first, index);
    if (m->second)
        second = load<float, V>(m->second, index);
    bool finite = true;
    UNROLLED
    for (int i = 0; i < V; i++) {
        weight.at[i] = wick_update_weight(optimizer, factors, weight.at[i], gradient.at[i],
                                          &first.at[i], &second.at[i]);
        finite &= isfinite(weight.at[i]);
    }
    store<float, V>(m->weight, index, weight);
    if (m->copy)
        store<T, V>(m->copy, index, weight);
    if (m->first)
        store<float, V>(m->first, index, first);
    if (m->second)
        store<float, V>(m->second, index, second);
    return finite;
}

template <typename T>
static __global__ void update_kernel(const __grid_constant__ group weights,
                                     wick_update_options options, const float *squared_norm,
                                     wick_step_state *state)
{
    __shared__ wick_update_factors factors;
    const int which = member_with(&weights, blockIdx.x);
    const member m = weights.members[which];
    if (threadIdx.x == 0)
        factors = wick_update_prepare(&options, state, squared_norm ? *squared_norm : 0, m.updates);
    __syncthreads();
    if (factors.skip)
        return;
    const int64_t start = (int64_t)(blockIdx.x - weights.first_chunks[which]) * CHUNK;
    const int64_t end = wick_min(start + CHUNK, m.count);
    bool finite = true;
    for (int64_t quad = start / QUAD + threadIdx.x; quad < end / QUAD; quad += THREADS)
        finite &= update_pack<T, QUAD>(&m, &options.optimizer, &factors, quad);
    if (threadIdx.x < end % QUAD)
        finite &= update_pack<T, 1>(&m, &options.optimizer, &factors, end - 1 - threadIdx.x);
    if (!finite && !state->bad_weight_step)
        state->bad_weight_step = state->batches + 1;
}

/* A launch of its own, since every block of the update reads the count. A thread takes a weight. */
static __global__ void count_kernel(const __grid_constant__ group weights,
                                    wick_update_options options, const float *squared_norm,
                                    const wick_step_state *state)
{
    if (!wick_update_prepare(&options, state, squared_norm ? *squared_norm : 0, NULL).skip)
        *weights.members[threadIdx.x].updates += 1;
}

static const wick_update_options *options_of(const wick_call *call)
{
    return (const wick_update_options *)call->params;
}

static wick_status launch_update(wick_device *device, const wick_call *call)
{
    group weights = group_of(call, CHUNK);
    for (int i = 0; i < weights.size; i++) {
        const wick_buffer *slots = &call->out[i * WICK_UPDATE_SLOTS];
        weights.members[i].weight = slots[WICK_UPDATE_WEIGHT].data;
        weights.members[i].copy = slots[WICK_UPDATE_COPY].data;
        weights.members[i].first = slots[WICK_UPDATE_FIRST].data;
        weights.members[i].second = slots[WICK_UPDATE_SECOND].data;
        weights.members[i].updates = (float *)slots[WICK_UPDATE_COUNT].data;
    }
    WITH_TYPE(wick_precision_type(device->precision),
              update_kernel<T><<<weights.chunks, THREADS, 0, stream_of(device)>>>(
                  weights, *options_of(call), (const float *)call->in[0].data, call->state));
    if (weights.members[0].updates)
        count_kernel<<<1, weights.size, 0, stream_of(device)>>>(
            weights, *options_of(call), (const float *)call->in[0].data, call->state);
    return launched();
}
WICK_GPU_KERNEL(update, launch_update);

/* This thread's share of a chunk's squares. The first chunk also takes what fills no pack. */
template <typename T>
DEVICE_FUNCTION float squares_in(const member *m, int chunk)
{
    stored<T, WIDE> packs[DEPTH] = {};
    UNROLLED
    for (int d = 0; d < DEPTH; d++) {
        const int64_t index = ((int64_t)chunk * DEPTH + d) * THREADS + threadIdx.y;
        if (index < m->count / WIDE)
            packs[d] = fetch<T, WIDE>(m->gradient, index);
    }
    float sum = 0;
    if (chunk == 0 && threadIdx.y < m->count % WIDE) {
        const float value = load<T, 1>(m->gradient, m->count - 1 - threadIdx.y).at[0];
        sum = value * value;
    }
    UNROLLED
    for (int d = 0; d < DEPTH; d++) {
        const pack<float, WIDE> values = widen(packs[d]);
        UNROLLED
        for (int i = 0; i < WIDE; i++)
            sum += values.at[i] * values.at[i];
    }
    return sum;
}

/* One column, so threadIdx.y numbers the block's threads. It goes backwards, since the cache still
 * holds the end of the last gradient. */
template <typename T>
COLUMN_KERNEL squared_norm_kernel(matrix size, const __grid_constant__ group weights,
                                  const float *so_far, float *result)
{
    pack<float, 1> sum = {};
    for (int chunk = weights.chunks - 1 - (int)blockIdx.y; chunk >= 0; chunk -= (int)gridDim.y) {
        const int which = member_with(&weights, chunk);
        const member *m = &weights.members[which];
        const int own_chunk = chunk - weights.first_chunks[which];
        sum.at[0] +=
            m->fp32_gradient ? squares_in<float>(m, own_chunk) : squares_in<T>(m, own_chunk);
    }
    if (sum_in_grid(&sum, size))
        *result = sum.at[0] + (so_far ? *so_far : 0);
}

static wick_status launch_squared_norm(wick_device *device, const wick_call *call)
{
    const group weights = group_of(call, NORM_CHUNK);
    const column_launch launch = columns_of(device, (int64_t)weights.chunks * THREADS, 1, 1);
    WITH_TYPE(wick_precision_type(device->precision),
              RUN_COLUMNS(launch, squared_norm_kernel<T>)(launch.size, weights,
                                                          (const float *)call->in[0].data,
                                                          (float *)call->out[0].data));
    return launched();
}
WICK_GPU_KERNEL(squared_norm, launch_squared_norm);

template <typename T>
static __global__ void accumulate_kernel(const T *gradient, float *total, int64_t count,
                                         int64_t batches_per_update, const wick_step_state *state)
{
    const bool starts = state->batches % batches_per_update == 0;
    FOR_EACH_INDEX (index, count)
        total[index] = (starts ? 0 : total[index]) + (float)gradient[index];
}

static wick_status launch_accumulate(wick_device *device, const wick_call *call)
{
    const int64_t count = wick_shape_count(call->in[0].shape);
    WITH_TYPE(call->in[0].type, accumulate_kernel<<<blocks_for(wick_divide_up(count, QUAD)),
                                                    THREADS, 0, stream_of(device)>>>(
                                    (const T *)call->in[0].data, (float *)call->out[0].data, count,
                                    options_of(call)->optimizer.accumulate, call->state));
    return launched();
}
WICK_GPU_KERNEL(accumulate, launch_accumulate);

static __global__ void advance_kernel(wick_update_options options, const float *squared_norm,
                                      wick_step_state *state)
{
    wick_step_advance(&options, state, squared_norm ? *squared_norm : 0);
}

static wick_status launch_advance(wick_device *device, const wick_call *call)
{
    advance_kernel<<<1, 1, 0, stream_of(device)>>>(*options_of(call),
                                                   (const float *)call->in[0].data, call->state);
    return launched();
}
WICK_GPU_KERNEL(advance, launch_advance);
