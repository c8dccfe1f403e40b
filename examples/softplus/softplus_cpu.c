/* The plain kernels of softplus. */
#include "cpu/cpu.h"

/* This form cannot overflow. */
static wick_status softplus(wick_device *device, const wick_call *call)
{
    const float beta = call->attributes->coefficients[0];
    const float *x = call->in[0].data;
    float *y = call->out[0].data;
    const int64_t count = wick_shape_count(call->out[0].shape);
    WICK_PARALLEL_FOR(device, count)
    for (int64_t i = 0; i < count; i++)
        y[i] = fmaxf(x[i], 0) + log1pf(expf(-beta * fabsf(x[i]))) / beta;
    return WICK_OK;
}
WICK_CPU_KERNEL(softplus);

static wick_status softplus_backward(wick_device *device, const wick_call *call)
{
    const float beta = call->attributes->coefficients[0];
    const float *y = call->in[0].data;
    const float *dy = call->in[1].data;
    float *dx = call->out[0].data;
    const int64_t count = wick_shape_count(call->out[0].shape);
    WICK_PARALLEL_FOR(device, count)
    for (int64_t i = 0; i < count; i++)
        dx[i] = dy[i] * -expm1f(-beta * y[i]);
    return WICK_OK;
}
WICK_CPU_KERNEL(softplus_backward);
