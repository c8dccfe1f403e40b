/* Broadcast multiply and divide, and sums along any axes, an element of the result at a time. */
#include "ops/broadcast.h"
#include "cpu/plain/plain.h"

/* The operand's value at element `index` of a tensor of that shape. */
static float broadcast(const wick_buffer *operand, wick_shape shape, int64_t index)
{
    const wick_strides strides = wick_broadcast_strides(operand->shape);
    return ((const float *)operand->data)[wick_strided_index(strides, shape, index)];
}

static wick_status mul(wick_device *device, const wick_call *call)
{
    const wick_mul_params *params = call->params;
    const wick_shape shape = call->out[0].shape;
    WICK_PARALLEL_FOR(device, wick_shape_count(shape))
    for (int64_t i = 0; i < wick_shape_count(shape); i++) {
        const float x = ((const float *)call->in[0].data)[i];
        const float factor = broadcast(&call->in[1], shape, i);
        float y = params->divides ? x / factor : x * factor;
        if (call->in[2].data)
            y += params->addend_scale * broadcast(&call->in[2], shape, i);
        ((float *)call->out[0].data)[i] = y;
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(mul);
WICK_CPU_REGISTER(divide, mul, 0);

wick_status wick_plain_sum(wick_device *device, const wick_call *call, float scale)
{
    const float *x = call->in[0].data;
    const float *other = call->in[1].data;
    const wick_shape result = call->out[0].shape;
    const wick_shape box = wick_reduced_box(call->in[0].shape, result);
    const wick_strides strides = wick_broadcast_strides(call->in[0].shape);
    WICK_PARALLEL_FOR(device, wick_shape_count(call->in[0].shape))
    for (int64_t i = 0; i < wick_shape_count(result); i++) {
        const int64_t corner = wick_strided_index(strides, result, i);
        double total = 0;
        for (int64_t n = 0; n < box.n; n++)
            for (int64_t h = 0; h < box.h; h++)
                for (int64_t w = 0; w < box.w; w++)
                    for (int64_t c = 0; c < box.c; c++) {
                        const int64_t at = corner + wick_strided(strides, n, h, w, c);
                        total += (double)x[at] * (other ? other[at] : 1);
                    }
        ((float *)call->out[0].data)[i] = (float)(scale * total);
    }
    return WICK_OK;
}

static wick_status sum(wick_device *device, const wick_call *call)
{
    return wick_plain_sum(device, call, 1);
}
WICK_CPU_KERNEL(sum);

static wick_status global_avgpool(wick_device *device, const wick_call *call)
{
    return wick_plain_sum(device, call, 1 / (float)(call->in[0].shape.h * call->in[0].shape.w));
}
WICK_CPU_KERNEL(global_avgpool);
