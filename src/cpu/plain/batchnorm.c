/* Batch normalisation and its gradient, alone and fused with an add, activation or pool. */
#include "cpu/plain/plain.h"

#include <string.h>

static const wick_batchnorm_params *params_of(const wick_call *call)
{
    return call->params;
}

static float input(const wick_call *call, int slot, int64_t index)
{
    return ((const float *)call->in[slot].data)[index];
}

/* What stands for x's element in an operand that may have more channels. */
static float *element_in(const wick_call *call, const wick_buffer *operand, int64_t index)
{
    const int64_t channels = call->in[WICK_NORM_X].shape.c;
    return (float *)wick_norm_channels_in(call, operand) + index / channels * operand->shape.c +
           index % channels;
}

void wick_plain_channel_statistics(const wick_call *call, int64_t c)
{
    const int64_t channels = call->in[0].shape.c;
    const int64_t rows = wick_shape_rows(call->in[0].shape);
    double mean = 0;
    double variance = 0;
    for (int64_t row = 0; row < rows; row++)
        mean += input(call, 0, row * channels + c);
    mean /= (double)rows;
    for (int64_t row = 0; row < rows; row++)
        variance += pow(input(call, 0, row * channels + c) - mean, 2) / (double)rows;
    wick_plain_store_statistics(call, c, mean, variance);
}

static wick_status batchnorm_statistics(wick_device *device, const wick_call *call)
{
    (void)device;
    for (int64_t c = 0; c < call->in[0].shape.c; c++)
        wick_plain_channel_statistics(call, c);
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm_statistics);

void wick_plain_store_statistics(const wick_call *call, int64_t c, double mean, double variance)
{
    const double rows = (double)wick_shape_rows(call->in[0].shape);
    wick_norm_store(call->params, wick_norm_outputs_of(call), c, rows, mean, variance);
}

static wick_status batchnorm_running_statistics(wick_device *device, const wick_call *call)
{
    (void)device;
    const int64_t channels = call->in[0].shape.c;
    float *statistics = call->out[0].data;
    for (int64_t c = 0; c < channels; c++) {
        statistics[c] = input(call, 0, c);
        statistics[channels + c] = 1 / sqrtf(input(call, 1, c) + params_of(call)->epsilon);
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm_running_statistics);

static float normalised(const wick_call *call, int64_t index)
{
    const int64_t channels = call->in[WICK_NORM_X].shape.c;
    const int64_t c = index % channels;
    return (input(call, WICK_NORM_X, index) - input(call, WICK_NORM_STATISTICS, c)) *
           input(call, WICK_NORM_STATISTICS, channels + c);
}

static float scaled_and_shifted(const wick_call *call, int64_t index)
{
    const int64_t c = index % call->in[WICK_NORM_X].shape.c;
    return normalised(call, index) * input(call, WICK_NORM_SCALE, c) +
           input(call, WICK_NORM_SHIFT, c);
}

static wick_status batchnorm(wick_device *device, const wick_call *call)
{
    (void)device;
    const int64_t count = wick_shape_count(call->in[WICK_NORM_X].shape);
    uint8_t *mask = call->out[1].data;
    if (mask)
        memset(mask, 0, (size_t)count / 8);
    for (int64_t i = 0; i < count; i++) {
        float y = scaled_and_shifted(call, i);
        if (call->in[WICK_NORM_RESIDUAL].data)
            y += input(call, WICK_NORM_RESIDUAL, i);
        *element_in(call, &call->out[0], i) =
            wick_activation_value(params_of(call)->activation, y, y);
        if (mask && y > 0)
            mask[i / 8] |= (uint8_t)(1 << i % 8);
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm);

static wick_status batchnorm_pool(wick_device *device, const wick_call *call)
{
    (void)device;
    wick_plain_maxpool(call, scaled_and_shifted);
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm_pool);

/* dy, passed back through the activation, whose input was batchnorm(x) + `residual`. */
static float through_activation(const wick_call *call, int64_t index, float residual)
{
    const uint8_t *mask = call->in[WICK_NORM_MASK].data;
    if (mask && !(mask[index / 8] >> index % 8 & 1))
        return 0;
    return wick_activation_gradient_at(params_of(call)->activation,
                                       scaled_and_shifted(call, index) + residual,
                                       *element_in(call, &call->in[WICK_NORM_DY], index));
}

static float activated_gradient(const wick_call *call, int64_t index)
{
    return through_activation(call, index, 0);
}

static float unpooled_gradient(const wick_call *call, int64_t index)
{
    const wick_batchnorm_pool_backward_params *params = call->params;
    return wick_plain_unpool(&params->pool.window, call->in[WICK_NORM_X].shape,
                             &call->in[WICK_NORM_DY], &call->in[WICK_NORM_ARGMAX], index);
}

static wick_status batchnorm_sums(wick_device *device, const wick_call *call)
{
    (void)device;
    const wick_shape shape = call->in[WICK_NORM_X].shape;
    const float *residual = call->in[WICK_NORM_SUMS_RESIDUAL].data;
    for (int64_t c = 0; c < shape.c; c++) {
        double scale_gradient = 0;
        double shift_gradient = 0;
        for (int64_t i = c; i < wick_shape_count(shape); i += shape.c) {
            const float g = through_activation(call, i, residual ? residual[i] : 0);
            scale_gradient += (double)g * normalised(call, i);
            shift_gradient += g;
            if (call->out[2].data)
                ((float *)call->out[2].data)[i] = g;
        }
        ((float *)call->out[0].data)[c] = (float)scale_gradient;
        ((float *)call->out[1].data)[c] = (float)shift_gradient;
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm_sums);

static void pass_back(const wick_call *call, const wick_batchnorm_params *params,
                      wick_plain_value *gradient)
{
    const wick_shape shape = call->in[WICK_NORM_X].shape;
    for (int64_t i = 0; i < wick_shape_count(shape); i++) {
        const int64_t c = i % shape.c;
        float g = gradient(call, i);
        if (!params->fixed_statistics)
            g -= (input(call, WICK_NORM_SHIFT_GRADIENT, c) +
                  normalised(call, i) * input(call, WICK_NORM_SCALE_GRADIENT, c)) *
                 wick_norm_row_weight(params);
        const wick_buffer *addend = &call->in[WICK_NORM_ADDEND];
        ((float *)call->out[0].data)[i] =
            g * input(call, WICK_NORM_SCALE, c) * input(call, WICK_NORM_STATISTICS, shape.c + c) +
            (addend->data ? *element_in(call, addend, i) : 0);
    }
}

static wick_status batchnorm_backward(wick_device *device, const wick_call *call)
{
    (void)device;
    pass_back(call, call->params, activated_gradient);
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm_backward);

static wick_status batchnorm_pool_backward(wick_device *device, const wick_call *call)
{
    (void)device;
    const wick_batchnorm_pool_backward_params *params = call->params;
    pass_back(call, &params->norm, unpooled_gradient);
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm_pool_backward);
