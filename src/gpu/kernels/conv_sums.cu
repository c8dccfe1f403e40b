/* The last step of a pass that sums each channel, for batch norm or a bias. Its blocks have each
 * left partial sums, which are added in a fixed order, so the result never varies. */
#include "gpu/kernels/kernel.cuh"

#include "gpu/kernels/conv_kernels.h"
#include "ops/batchnorm.h"

enum { ACROSS = 8, DOWN = 128 }; /* a block's channels, and its threads for each */

/* All of a channel's threads get the totals. */
DEVICE_FUNCTION void sum_down(double (&sums)[2])
{
    enum { ROWS_IN_WARP = WARP / ACROSS, WARPS = DOWN / ROWS_IN_WARP };
    __shared__ double of_warp[2][WARPS][ACROSS];
    __syncthreads();
    UNROLLED
    for (int i = 0; i < 2; i++) {
        for (int lanes = ACROSS; lanes < WARP; lanes *= 2)
            sums[i] += __shfl_xor_sync(~0U, sums[i], lanes);
        of_warp[i][threadIdx.y / ROWS_IN_WARP][threadIdx.x] = sums[i];
    }
    __syncthreads();
    UNROLLED
    for (int i = 0; i < 2; i++) {
        sums[i] = 0;
        UNROLLED
        for (int warp = threadIdx.y % ROWS_IN_WARP; warp < WARPS; warp += ROWS_IN_WARP)
            sums[i] += of_warp[i][warp][threadIdx.x];
        for (int lanes = ACROSS; lanes < WARP; lanes *= 2)
            sums[i] += __shfl_xor_sync(~0U, sums[i], lanes);
    }
}

typedef struct {
    const float *values;
    int count, channels;
} partial_sums;

/* A thread past the last channel repeats it. */
DEVICE_FUNCTION int my_channel(partial_sums partials)
{
    return min((int)(blockIdx.x * ACROSS + threadIdx.x), partials.channels - 1);
}

DEVICE_FUNCTION bool writes_totals(partial_sums partials)
{
    return threadIdx.y == 0 && blockIdx.x * ACROSS + threadIdx.x < partials.channels;
}

DEVICE_FUNCTION void add_partials(partial_sums partials, double (&sums)[2])
{
    float mine[2] = {};
#pragma unroll 8
    for (int row = threadIdx.y; row < partials.count; row += DOWN) {
        const float *pair = partials.values + (int64_t)row * 2 * partials.channels;
        mine[0] += pair[my_channel(partials)];
        mine[1] += pair[partials.channels + my_channel(partials)];
    }
    sums[0] = mine[0];
    sums[1] = mine[1];
    sum_down(sums);
}

/* The partial sums are of y and its square, so their pivot is zero. */
template <typename T>
static __global__ __launch_bounds__(ACROSS *DOWN) void statistics_kernel(
    partial_sums partials, const T *y, wick_batchnorm_params params, wick_norm_outputs to)
{
    const int c = my_channel(partials);
    const double rows = (double)params.rows;
    double sums[2];
    add_partials(partials, sums);
    double mean = sums[0] / rows;
    double variance = sums[1] / rows - mean * mean;
    if (__syncthreads_or(wick_norm_pivot_is_outlier(mean, variance, params.epsilon))) {
        const float pivot = (float)mean;
        sums[0] = sums[1] = 0;
#pragma unroll 8
        for (int64_t row = threadIdx.y; row < params.rows; row += DOWN) {
            const float distance = (float)y[row * partials.channels + c] - pivot;
            sums[0] += distance;
            sums[1] += distance * distance;
        }
        sum_down(sums);
        mean = pivot + sums[0] / rows;
        variance = (sums[1] - sums[0] * sums[0] / rows) / rows;
    }
    if (writes_totals(partials))
        wick_norm_store(&params, to, c, rows, mean, variance < 0 ? 0 : variance);
}

static __global__ __launch_bounds__(ACROSS *DOWN) void gradients_kernel(partial_sums partials,
                                                                        const float *statistics,
                                                                        float *scale_gradient,
                                                                        float *shift_gradient)
{
    const int c = my_channel(partials);
    const float rstd = statistics ? statistics[partials.channels + c] : 0;
    double sums[2];
    add_partials(partials, sums);
    if (!writes_totals(partials))
        return;
    shift_gradient[c] = (float)sums[0];
    if (statistics)
        scale_gradient[c] = (float)sums[1] * rstd;
}

wick_status wick_gpu_finish_sums(wick_gpu *gpu, const wick_conv_desc *conv,
                                 const wick_conv_buffers *operands, const float *values, int count)
{
    const auto floats = [&](int slot) { return (float *)wick_used_data(conv, operands, slot); };
    const int64_t channels = conv->pass == WICK_DATA_GRADIENT ? conv->channels : conv->out_channels;
    const partial_sums partials = {values, count, (int)channels};
    const unsigned blocks = (unsigned)wick_divide_up(channels, ACROSS);
    const dim3 block(ACROSS, DOWN);
    if (conv->pass != WICK_FORWARD) {
        gradients_kernel<<<blocks, block, 0, gpu->queue->stream>>>(
            partials, conv->epilogue.norm_sums ? floats(WICK_SLOT_X_STATISTICS) : NULL,
            floats(WICK_SLOT_SCALE_GRADIENT), floats(WICK_SLOT_SHIFT_GRADIENT));
        return launched();
    }
    wick_batchnorm_params params = {};
    params.epsilon = conv->epilogue.epsilon;
    params.momentum = conv->epilogue.momentum;
    params.rows = wick_shape_rows(wick_conv_stored_y_shape(conv));
    const wick_norm_outputs to = {floats(WICK_SLOT_Y_STATISTICS), floats(WICK_SLOT_RUNNING_MEAN),
                                  floats(WICK_SLOT_RUNNING_VARIANCE), channels};
    WITH_TYPE(conv->types.y, statistics_kernel<<<blocks, block, 0, gpu->queue->stream>>>(
                                 partials, (const T *)operands->at[WICK_SLOT_Y].data, params, to));
    return launched();
}

/* The offset follows the rounded factor, or a large mean would magnify that rounding. */
static __global__ void line_kernel(const float *statistics, const float *scale, const float *shift,
                                   int64_t channels, __half *factor, __half *offset)
{
    FOR_EACH_INDEX (c, channels) {
        const __half rounded = (__half)(scale[c] * statistics[channels + c]);
        factor[c] = rounded;
        offset[c] = (__half)(shift[c] - statistics[c] * (float)rounded);
    }
}

wick_status wick_gpu_norm_as_line(wick_gpu *gpu, const wick_conv_buffers *operands, void *factor,
                                  void *offset)
{
    const wick_buffer *at = operands->at;
    const int64_t channels = at[WICK_SLOT_X].shape.c;
    line_kernel<<<blocks_for(channels), THREADS, 0, gpu->queue->stream>>>(
        (const float *)at[WICK_SLOT_X_STATISTICS].data, (const float *)at[WICK_SLOT_SCALE].data,
        (const float *)at[WICK_SLOT_SHIFT].data, channels, (__half *)factor, (__half *)offset);
    return launched();
}
