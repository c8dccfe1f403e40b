/* The kernels of ops/pointwise.h, an element at a time. Only tests run them: on the CPU, the tuned
 * convolutions are faster. */
#include "ops/pointwise.h"
#include "cpu/plain/plain.h"

/* The product of one row of an input with `weights`, which are `step` apart. */
static float dot(const wick_buffer *input, int64_t row, const float *weights, int64_t step)
{
    const float *values = (const float *)input->data + row * input->shape.c;
    double sum = 0;
    for (int64_t k = 0; k < input->shape.c; k++)
        sum += (double)values[k] * weights[k * step];
    return (float)sum;
}

static float optional(const wick_call *call, int slot, int64_t index)
{
    return call->in[slot].data ? ((const float *)call->in[slot].data)[index] : 0;
}

/* Element i of x filter^T + bias. Those three are the inputs from slot `first` on. */
static float convolved(const wick_call *call, int first, int64_t i)
{
    const int64_t channels = call->out[0].shape.c;
    const wick_buffer *x = &call->in[first];
    const float *filter = call->in[first + WICK_POINTWISE_FILTER].data;
    return dot(x, i / channels, filter + i % channels * x->shape.c, 1) +
           optional(call, first + WICK_POINTWISE_BIAS, i % channels);
}

static float addend_at(const wick_call *call, int64_t i)
{
    const int64_t channels = call->out[0].shape.c;
    const unsigned width = (unsigned)wick_pointwise_strided_width(call);
    const int64_t pixel =
        width ? wick_pointwise_strided_pixel((unsigned)(i / channels), width) : i / channels;
    return pixel < 0 ? 0 : optional(call, WICK_POINTWISE_ADDEND, pixel * channels + i % channels);
}

static wick_status pointwise(wick_device *device, const wick_call *call)
{
    (void)device;
    const wick_activation_params *f = call->params;
    uint8_t *mask = call->out[1].data;
    for (int64_t i = 0; i < wick_shape_count(call->out[0].shape); i++) {
        float sum = convolved(call, 0, i) + addend_at(call, i);
        if (call->in[WICK_POINTWISE_X2].data)
            sum += convolved(call, WICK_POINTWISE_X2, i);
        ((float *)call->out[0].data)[i] = wick_activation_value(*f, sum, sum);
        if (mask)
            mask[i / 8] = (uint8_t)((i % 8 ? mask[i / 8] : 0) | (sum > 0) << i % 8);
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(pointwise);

static wick_status pointwise_activation_backward(wick_device *device, const wick_call *call)
{
    (void)device;
    const wick_activation_params *f = call->params;
    for (int64_t i = 0; i < wick_shape_count(call->out[0].shape); i++)
        ((float *)call->out[0].data)[i] = wick_activation_gradient_at(
            *f, convolved(call, 0, i), optional(call, WICK_POINTWISE_DY, i));
    if (call->out[1].data)
        wick_plain_sum_channels(&call->out[0], &call->out[1]);
    return WICK_OK;
}
WICK_CPU_KERNEL(pointwise_activation_backward);

static wick_status pointwise_data_gradient(wick_device *device, const wick_call *call)
{
    (void)device;
    const int64_t channels = call->out[0].shape.c;
    const float *filter = call->in[WICK_POINTWISE_FILTER].data;
    const float *filter2 = call->in[WICK_POINTWISE_FILTER2].data;
    const uint8_t *mask = call->in[WICK_POINTWISE_MASK].data;
    for (int64_t i = 0; i < wick_shape_count(call->out[0].shape); i++) {
        const int64_t c = i % channels;
        float sum = dot(&call->in[0], i / channels, filter + c, channels) +
                    optional(call, WICK_POINTWISE_BIAS, c) + addend_at(call, i);
        if (filter2)
            sum += dot(&call->in[WICK_POINTWISE_X2], i / channels, filter2 + c, channels);
        ((float *)call->out[0].data)[i] = !mask || mask[i / 8] >> i % 8 & 1 ? sum : 0;
    }
    if (call->out[1].data)
        wick_plain_sum_channels(&call->out[0], &call->out[1]);
    return WICK_OK;
}
WICK_CPU_KERNEL(pointwise_data_gradient);
