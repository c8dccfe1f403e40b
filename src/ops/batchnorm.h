/* Batch normalisation: y = (x - mean) * rstd * scale + shift, for each channel.
 *
 * Statistics, scale, shift and their gradients are fp32. `statistics` is (2, c): the means, then
 * rstd = 1 / sqrt(variance + epsilon). Below, "..." stands for statistics, scale and shift.
 *
 * batchnorm_statistics(x) -> statistics, [running_mean, running_var]. The last two move by
 *     `momentum` towards the batch's mean and unbiased variance.
 * batchnorm_running_statistics(running_mean, running_var) -> statistics.
 * batchnorm_join_ranks(statistics) -> statistics, running_mean, running_var, moments. From each
 *     rank's own statistics, it gives those of the whole batch. `moments` is room for 2c doubles.
 * batchnorm(x*, ..., [residual*]) -> y, [mask]. Adds the residual, then applies the activation. The
 *     mask has a bit for each element (i % 8 of byte i / 8), set where y > 0; c % 8 is then 0.
 * batchnorm_sums(x, ..., dy*, [mask], [residual]) -> scale_gradient, shift_gradient, [g]. These are
 *     the sums of g * normalised x and of g. Here g is dy times the activation's derivative at
 *     batchnorm(x) + residual or, with a mask, times its bit.
 * batchnorm_backward(x*, ..., dy*, no mask, scale_gradient, shift_gradient, [addend]) -> dx, with g
 *     as above, plus the addend. That needs c % 8 to be 0, and no activation but ReLU.
 *
 * Around a concatenation, one of y, dy and the addend may have more channels than x. Those of x
 * then start at `first_channel`. On a GPU, all these counts are multiples of 8.
 *
 * Fused with max pooling:
 * batchnorm_pool(x, ...) -> y, [argmax], [argmax_x]: maxpool(batchnorm(x)), with the pool's
 *     params. argmax_x has y's shape, and holds the x behind each maximum.
 * batchnorm_pool_backward(x*, ..., dy, argmax, scale_gradient, shift_gradient) -> dx:
 *     batchnorm_backward, whose g is maxpool_backward(dy, argmax). */
#ifndef WICK_OPS_BATCHNORM_H
#define WICK_OPS_BATCHNORM_H

#include "ops/activation.h"
#include "ops/pool.h"

#include <math.h>
#include <string.h>

enum {
    WICK_NORM_X,
    WICK_NORM_STATISTICS,
    WICK_NORM_SCALE,
    WICK_NORM_SHIFT,
    WICK_NORM_DY,
    WICK_NORM_RESIDUAL = WICK_NORM_DY,
    WICK_NORM_MASK,
    WICK_NORM_ARGMAX = WICK_NORM_MASK,
    WICK_NORM_SCALE_GRADIENT,
    WICK_NORM_SUMS_RESIDUAL = WICK_NORM_SCALE_GRADIENT,
    WICK_NORM_SHIFT_GRADIENT,
    WICK_NORM_ADDEND,
};

typedef struct {
    wick_activation_params activation;
    float epsilon, momentum;
    bool fixed_statistics;  /* the running ones, which do not depend on x */
    bool joint_statistics;  /* they cover all ranks, as must the sums that dx is made from */
    int64_t rows, own_rows; /* values of each channel: in the statistics, and on this rank */
    int64_t first_channel;
} wick_batchnorm_params;

typedef struct {
    wick_batchnorm_params norm;
    wick_pool_params pool;
} wick_batchnorm_pool_backward_params;

/* Where x's channels start in an operand that may have more. */
static inline void *wick_norm_channels_in(const wick_call *call, const wick_buffer *operand)
{
    if (operand->shape.c <= call->in[WICK_NORM_X].shape.c)
        return operand->data;
    return (char *)operand->data + ((const wick_batchnorm_params *)call->params)->first_channel *
                                       wick_type_bytes(operand->type);
}

/* How much each row of x counts in the statistics. */
static inline float wick_norm_row_weight(const wick_batchnorm_params *params)
{
    return params->fixed_statistics ? 0 : 1 / (float)params->rows;
}

/* The fast kernels take one pass, and sum distances from the first row, the pivot. Their rounding
 * error grows with the square of its distance from the mean. Beyond 32 standard deviations it would
 * pass 1 in 10,000, and they take a second pass around the mean. */
WICK_FORMULA bool wick_norm_pivot_is_outlier(float distance, float variance, float epsilon)
{
    return distance * distance > 32 * 32 * (variance + epsilon);
}

/* Channel c's two moments, weighted by this rank's fraction of the batch: the mean, and the mean
 * square plus epsilon. They are doubles because the variance is their small difference. */
WICK_FORMULA void wick_norm_moments(const wick_batchnorm_params *params, const float *statistics,
                                    int64_t channels, int64_t c, double *moments)
{
    const double weight = (double)params->own_rows / (double)params->rows;
    const double mean = statistics[c];
    const double std = 1.0 / statistics[channels + c];
    moments[c] = weight * mean;
    moments[channels + c] = weight * (mean * mean + std * std);
}

/* Where batchnorm_statistics and batchnorm_join_ranks write. */
typedef struct {
    float *statistics, *running_mean, *running_variance;
    int64_t channels;
} wick_norm_outputs;

static inline wick_norm_outputs wick_norm_outputs_of(const wick_call *call)
{
    const wick_norm_outputs to = {(float *)call->out[0].data, (float *)call->out[1].data,
                                  (float *)call->out[2].data, call->out[0].shape.c};
    return to;
}

/* Writes channel c, from the mean and the biased variance of `rows` values. */
WICK_FORMULA void wick_norm_store(const wick_batchnorm_params *params, wick_norm_outputs to,
                                  int64_t c, double rows, double mean, double variance)
{
    to.statistics[c] = (float)mean;
    to.statistics[to.channels + c] = (float)(1 / sqrt(variance + params->epsilon));
    if (!to.running_mean)
        return;
    to.running_mean[c] += params->momentum * ((float)mean - to.running_mean[c]);
    to.running_variance[c] +=
        params->momentum * ((float)(variance * rows / (rows - 1)) - to.running_variance[c]);
}

/* The same, from the moments summed over all ranks. */
WICK_FORMULA void wick_norm_store_joint(const wick_batchnorm_params *params, wick_norm_outputs to,
                                        int64_t c, const double *moments)
{
    const double variance = moments[to.channels + c] - moments[c] * moments[c] - params->epsilon;
    wick_norm_store(params, to, c, (double)params->rows, moments[c], variance < 0 ? 0 : variance);
}

#endif
