/* Batch norm: two passes over the tensor each way, with its add and activation folded in. The first
 * of each pair runs backwards, so the second starts on what the cache still holds. */
#include "gpu/kernels/activation.cuh"
#include "gpu/kernels/batchnorm.cuh"

/* `sums` holds the V sums of distances, then the V sums of their squares. */
template <int V>
DEVICE_FUNCTION void add_distances(pack<float, V> values, pack<float, V> pivot,
                                   pack<float, 2 * V> *sums)
{
    UNROLLED
    for (int i = 0; i < V; i++) {
        const float distance = values.at[i] - pivot.at[i];
        sums->at[i] += distance;
        sums->at[V + i] += distance * distance;
    }
}

template <int V>
DEVICE_FUNCTION bool any_pivot_is_outlier(pack<float, 2 * V> sums, matrix size, float epsilon)
{
    const float weight = 1 / (float)size.rows;
    bool any = false;
    UNROLLED
    for (int i = 0; i < V; i++) {
        const float distance = sums.at[i] * weight;
        const float variance = sums.at[V + i] * weight - distance * distance;
        any |= wick_norm_pivot_is_outlier(distance, variance, epsilon);
    }
    return any;
}

/* The rare second pass, by the last block alone. Its threads share the mean through `means`. */
template <typename T, int V>
DEVICE_FUNCTION void sum_around_mean(matrix size, const void *x, float *means,
                                     pack<float, V> *pivot, pack<float, 2 * V> *sums)
{
    UNROLLED
    for (int i = 0; i < V; i++)
        pivot->at[i] += sums->at[i] / (float)size.rows;
    if (has_totals(size))
        store<float, V>(means, my_column(size), *pivot);
    __syncthreads();
    *pivot = ((const pack<float, V> *)means)[my_column(size)];
    *sums = {};
#pragma unroll 4
    for (int64_t row = threadIdx.y; row < size.rows; row += blockDim.y)
        add_distances(load<T, V>(x, row * size.packs + my_column(size)), *pivot, sums);
    sum_in_block(sums);
}

template <typename T, int V>
COLUMN_KERNEL statistics_kernel(matrix size, const void *x, float *statistics, float *running_mean,
                                float *running_variance, float epsilon, float momentum)
{
    /* Summing distances from the first row keeps a large mean from drowning a small variance. */
    pack<float, V> pivot = load<T, V>(x, my_column(size));
    pack<float, 2 *V> sums = {};
    FOR_EACH_ROW (first, size, 2 * DEPTH_OF(T)) {
        const stretch rows = stretch_at(size, first, true);
        stored<T, V> xs[2 * DEPTH_OF(T)];
        fetch_rows(x, rows, xs);
        FOR_EACH_DEPTH (d, rows, 2 * DEPTH_OF(T))
            add_distances(widen(xs[d]), pivot, &sums);
    }
    if (!sum_into_last_block(&sums, size))
        return;
    if (__syncthreads_or(has_totals(size) && any_pivot_is_outlier<V>(sums, size, epsilon)))
        sum_around_mean<T>(size, x, statistics, &pivot, &sums);
    if (!has_totals(size))
        return;
    const float rows = (float)size.rows;
    pack<float, V> mean;
    pack<float, V> rstd;
    pack<float, V> old_mean = {};
    pack<float, V> old_variance = {};
    if (running_mean) {
        old_mean = load<float, V>(running_mean, my_column(size));
        old_variance = load<float, V>(running_variance, my_column(size));
    }
    UNROLLED
    for (int i = 0; i < V; i++) {
        const float distance = sums.at[i] / rows;
        const float variance =
            wick_activate(WICK_RELU, sums.at[V + i] / rows - distance * distance);
        mean.at[i] = pivot.at[i] + distance;
        rstd.at[i] = 1 / sqrtf(variance + epsilon);
        old_mean.at[i] += momentum * (mean.at[i] - old_mean.at[i]);
        old_variance.at[i] += momentum * (variance * rows / (rows - 1) - old_variance.at[i]);
    }
    store<float, V>(statistics, my_column(size), mean);
    store<float, V>(statistics, size.packs + my_column(size), rstd);
    if (!running_mean)
        return;
    store<float, V>(running_mean, my_column(size), old_mean);
    store<float, V>(running_variance, my_column(size), old_variance);
}

static const wick_batchnorm_params *params_of(const wick_call *call)
{
    return (const wick_batchnorm_params *)call->params;
}

static norm_operands operands_of(const wick_call *call)
{
    return norm_operands_of(call, params_of(call)->activation.kind,
                            wick_norm_row_weight(params_of(call)));
}

/* An operand that may have more channels than x. */
typedef struct {
    void *data;
    int64_t channels;
} wider;

static wider wider_of(const wick_call *call, const wick_buffer *operand)
{
    return {wick_norm_channels_in(call, operand), operand->shape.c};
}

template <int V>
DEVICE_FUNCTION stretch stretch_in(wider operand, matrix size, int64_t first, bool backwards)
{
    size.packs = operand.channels / V;
    return stretch_at(size, first, backwards);
}

/* Runs the statement with T, V and ANY. */
#define WITH_NORM(call, ...)                                                                       \
    WITH_ACTIVATION(params_of(call)->activation.kind, (call)->in[0].type, (call)->in[0].shape.c,   \
                    __VA_ARGS__)

static column_launch columns_of_x(wick_device *device, const wick_call *call, int depth)
{
    const wick_shape x = call->in[WICK_NORM_X].shape;
    return columns_of(device, wick_shape_rows(x), x.c, depth);
}

static wick_status launch_statistics(wick_device *device, const wick_call *call)
{
    const column_launch launch = columns_of_x(device, call, 2 * DEPTH);
    WITH_PACK(call->in[0].type, call->in[0].shape.c,
              RUN_COLUMNS(launch, statistics_kernel<T, V>)(
                  launch.size, call->in[0].data, (float *)call->out[0].data,
                  (float *)call->out[1].data, (float *)call->out[2].data, params_of(call)->epsilon,
                  params_of(call)->momentum));
    return launched();
}
WICK_GPU_KERNEL(batchnorm_statistics, launch_statistics);

static __global__ void running_statistics_kernel(const float *mean, const float *variance,
                                                 float *statistics, int64_t channels, float epsilon)
{
    FOR_EACH_INDEX (c, channels) {
        statistics[c] = mean[c];
        statistics[channels + c] = 1 / sqrtf(variance[c] + epsilon);
    }
}

static wick_status launch_running_statistics(wick_device *device, const wick_call *call)
{
    const int64_t channels = call->in[0].shape.c;
    running_statistics_kernel<<<blocks_for(channels), THREADS, 0, stream_of(device)>>>(
        (const float *)call->in[0].data, (const float *)call->in[1].data,
        (float *)call->out[0].data, channels, params_of(call)->epsilon);
    return launched();
}
WICK_GPU_KERNEL(batchnorm_running_statistics, launch_running_statistics);

template <typename T, int V, bool ANY>
COLUMN_KERNEL normalise_kernel(matrix size, norm_operands norm, wick_activation_params f,
                               const void *residual, wider y, uint8_t *mask)
{
    const line<V> forward = forward_line<V>(&norm, my_column(size));
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(size, first, false);
        stored<T, V> xs[DEPTH_OF(T)];
        stored<T, V> residuals[DEPTH_OF(T)] = {};
        fetch_rows(norm.x, rows, xs);
        if (residual)
            fetch_rows(residual, rows, residuals);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            const pack<float, V> x = widen(xs[d]);
            pack<float, V> values = widen(residuals[d]);
            unsigned positive = 0;
            UNROLLED
            for (int i = 0; i < V; i++) {
                values.at[i] += line_at(&forward, i, x.at[i]);
                positive |= values.at[i] > 0 ? 1U << i : 0;
                if (!ANY && norm.relu)
                    values.at[i] = wick_activate(WICK_RELU, values.at[i]);
            }
            if constexpr (ANY)
                values = activate(f, values);
            store<T, V>(y.data, pack_at(stretch_in<V>(y, size, first, false), d), values);
            if (!ANY && mask)
                mask[pack_at(rows, d)] = (uint8_t)positive;
        }
    }
}

static wick_status launch_normalise(wick_device *device, const wick_call *call)
{
    const column_launch launch = columns_of_x(device, call, DEPTH);
    WITH_NORM(call, RUN_COLUMNS(launch, normalise_kernel<T, V, ANY>)(
                        launch.size, operands_of(call), params_of(call)->activation,
                        call->in[WICK_NORM_RESIDUAL].data, wider_of(call, &call->out[0]),
                        (uint8_t *)call->out[1].data));
    return launched();
}
WICK_GPU_KERNEL(batchnorm, launch_normalise);

/* dy, passed back through the activation, whose input was batchnorm(x) + `residual`. */
template <bool ANY, int V>
DEVICE_FUNCTION pack<float, V> through_activation(wick_activation_params f, const line<V> *forward,
                                                  pack<float, V> x, pack<float, V> residual,
                                                  pack<float, V> dy)
{
    UNROLLED
    for (int i = 0; i < V; i++) {
        x.at[i] = line_at(forward, i, x.at[i]);
        if (ANY)
            x.at[i] += residual.at[i];
        else
            dy.at[i] = f.kind != WICK_RELU || x.at[i] > 0 ? dy.at[i] : 0;
    }
    if constexpr (ANY)
        dy = gradient_at(f, x, dy);
    return dy;
}

/* ReLU's mask is either read as bits or recomputed from x. `by_bits` is a constant in each inlined
 * copy, so that neither pays for the other's registers. */
template <typename T, int V, bool ANY>
DEVICE_FUNCTION void sum_rows(matrix size, const norm_operands *norm, wick_activation_params f,
                              wider dy, const void *residual, bool by_bits, void *masked,
                              pack<float, 2 * V> *sums)
{
    const line<V> forward = forward_line<V>(norm, my_column(size));
    const pack<float, V> mean = load<float, V>(norm->mean, my_column(size));
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(size, first, true);
        stored<T, V> xs[DEPTH_OF(T)];
        stored<T, V> dys[DEPTH_OF(T)];
        stored<T, V> residuals[DEPTH_OF(T)] = {};
        stored<uint8_t, 1> bits[DEPTH_OF(T)] = {};
        fetch_rows(norm->x, rows, xs);
        fetch_rows(dy.data, stretch_in<V>(dy, size, first, true), dys);
        if (ANY && residual)
            fetch_rows(residual, rows, residuals);
        if (by_bits)
            fetch_rows(norm->mask, rows, bits);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            const pack<float, V> x = widen(xs[d]);
            pack<float, V> g = widen(dys[d]);
            if (!by_bits)
                g = through_activation<ANY>(f, &forward, x, widen(residuals[d]), g);
            UNROLLED
            for (int i = 0; i < V; i++) {
                g.at[i] = !by_bits || bits[d].value >> i & 1 ? g.at[i] : 0;
                sums->at[i] += g.at[i] * (x.at[i] - mean.at[i]);
                sums->at[V + i] += g.at[i];
            }
            if (masked)
                store<T, V>(masked, pack_at(rows, d), g);
        }
    }
}

template <typename T, int V, bool ANY>
COLUMN_KERNEL sums_kernel(matrix size, norm_operands norm, wick_activation_params f, wider dy,
                          const void *residual, void *scale_gradient, void *shift_gradient,
                          void *masked)
{
    pack<float, 2 *V> sums = {};
    if (!ANY && norm.mask)
        sum_rows<T, V, ANY>(size, &norm, f, dy, NULL, true, masked, &sums);
    else
        sum_rows<T, V, ANY>(size, &norm, f, dy, residual, false, masked, &sums);
    if (!sum_in_grid(&sums, size))
        return;
    pack<float, V> dscale = load<float, V>(norm.rstd, my_column(size));
    pack<float, V> dshift;
    UNROLLED
    for (int i = 0; i < V; i++) {
        dscale.at[i] *= sums.at[i];
        dshift.at[i] = sums.at[V + i];
    }
    store<float, V>(scale_gradient, my_column(size), dscale);
    store<float, V>(shift_gradient, my_column(size), dshift);
}

static wick_status launch_sums(wick_device *device, const wick_call *call)
{
    const column_launch launch = columns_of_x(device, call, DEPTH);
    WITH_NORM(call,
              RUN_COLUMNS(launch, sums_kernel<T, V, ANY>)(
                  launch.size, operands_of(call), params_of(call)->activation,
                  wider_of(call, &call->in[WICK_NORM_DY]), call->in[WICK_NORM_SUMS_RESIDUAL].data,
                  call->out[0].data, call->out[1].data, call->out[2].data));
    return launched();
}
WICK_GPU_KERNEL(batchnorm_sums, launch_sums);

template <typename T, int V, bool ANY>
COLUMN_KERNEL backward_kernel(matrix size, norm_operands norm, wick_activation_params f, wider dy,
                              wider addend, void *dx)
{
    const line<V> forward = forward_line<V>(&norm, my_column(size));
    const line<V> backward = backward_line(&norm, &forward, my_column(size));
    FOR_EACH_ROW (first, size, DEPTH_OF(T)) {
        const stretch rows = stretch_at(size, first, false);
        stored<T, V> xs[DEPTH_OF(T)];
        stored<T, V> dys[DEPTH_OF(T)];
        fetch_rows(norm.x, rows, xs);
        fetch_rows(dy.data, stretch_in<V>(dy, size, first, false), dys);
        stored<T, V> addends[DEPTH_OF(T)] = {};
        if (!ANY && addend.data)
            fetch_rows(addend.data, stretch_in<V>(addend, size, first, false), addends);
        FOR_EACH_DEPTH (d, rows, DEPTH_OF(T)) {
            const pack<float, V> x = widen(xs[d]);
            pack<float, V> values = through_activation<ANY>(f, &forward, x, {}, widen(dys[d]));
            const pack<float, V> other = widen(addends[d]);
            UNROLLED
            for (int i = 0; i < V; i++) {
                values.at[i] = forward.slope.at[i] * values.at[i] + line_at(&backward, i, x.at[i]);
                values.at[i] += ANY ? 0 : other.at[i];
            }
            store<T, V>(dx, pack_at(rows, d), values);
        }
    }
}

static wick_status launch_backward(wick_device *device, const wick_call *call)
{
    const column_launch launch = columns_of_x(device, call, DEPTH);
    WITH_NORM(call, RUN_COLUMNS(launch, backward_kernel<T, V, ANY>)(
                        launch.size, operands_of(call), params_of(call)->activation,
                        wider_of(call, &call->in[WICK_NORM_DY]),
                        wider_of(call, &call->in[WICK_NORM_ADDEND]), call->out[0].data));
    return launched();
}
WICK_GPU_KERNEL(batchnorm_backward, launch_backward);
