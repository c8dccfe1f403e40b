/* Broadcast multiply and divide, and sums over pixels, on vectors of channels. */
#include "ops/broadcast.h"
#include "cpu/fast/sweep.h"
#include "cpu/plain/plain.h"

static wick_status mul(wick_device *device, const wick_call *call)
{
    const wick_shape shape = call->out[0].shape;
    const wick_mul_params params = *(const wick_mul_params *)call->params;
    const wick_strides factor_strides = wick_broadcast_strides(call->in[1].shape);
    const wick_strides addend_strides = wick_broadcast_strides(call->in[2].shape);
    const float *x = call->in[0].data;
    const float *factors = call->in[1].data;
    const float *addends = call->in[2].data;
    float *result = call->out[0].data;
    WICK_PARALLEL_FOR(device, wick_shape_count(shape))
    for (int64_t line = 0; line < shape.n * shape.h; line++) {
        const int64_t n = line / shape.h;
        const int64_t h = line % shape.h;
        for (int64_t w = 0; w < shape.w; w++) {
            const float *factor = factors + wick_strided(factor_strides, n, h, w, 0);
            const int64_t addend = wick_strided(addend_strides, n, h, w, 0);
            for (int64_t c = 0; c < shape.c; c += WICK_LANES) {
                const int64_t i = (line * shape.w + w) * shape.c + c;
                const int64_t left = shape.c - c;
                wick_floats y = wick_load_some(x + i, left);
                if (params.divides)
                    y = factor_strides.c ? y / wick_load_some(factor + c, left) : y / *factor;
                else
                    y = factor_strides.c ? y * wick_load_some(factor + c, left) : y * *factor;
                if (addends)
                    y += params.addend_scale * wick_load_some(addends + addend + c, left);
                wick_store_some(result + i, y, left);
            }
        }
    }
    return WICK_OK;
}
WICK_FAST_KERNEL(mul);
WICK_CPU_REGISTER(divide, mul, WICK_LANES);

WICK_INLINE wick_floats product(const float *x, const float *other, int64_t i, int64_t left)
{
    const wick_floats values = wick_load_some(x + i, left);
    return other ? values * wick_load_some(other + i, left) : values;
}

/* A thread takes a band of one image's channels. Summing each line first keeps rounding small. */
static wick_status sum_each_image(wick_device *device, const wick_call *call, float scale)
{
    enum { VECTORS = 16, BAND = VECTORS * WICK_LANES };
    const wick_shape shape = call->in[0].shape;
    const float *x = call->in[0].data;
    const float *other = call->in[1].data;
    const int64_t bands = wick_divide_up(shape.c, BAND);
    WICK_PARALLEL_FOR(device, wick_shape_count(shape))
    for (int64_t task = 0; task < shape.n * bands; task++) {
        const int64_t n = task / bands;
        const int64_t first = task % bands * BAND;
        const int64_t end = wick_min(first + BAND, shape.c);
        wick_floats totals[VECTORS] = {0};
        for (int64_t line = n * shape.h; line < (n + 1) * shape.h; line++)
            for (int64_t v = 0, c = first; c < end; v++, c += WICK_LANES) {
                wick_floats total = {0};
                for (int64_t w = 0; w < shape.w; w++)
                    total += product(x, other, (line * shape.w + w) * shape.c + c, end - c);
                totals[v] += total;
            }
        for (int64_t v = 0, c = first; c < end; v++, c += WICK_LANES)
            wick_store_some((float *)call->out[0].data + n * shape.c + c, scale * totals[v],
                            end - c);
    }
    return WICK_OK;
}

static void sum_strip(const wick_call *call, wick_strip strip)
{
    const wick_shape shape = call->in[0].shape;
    const float *x = call->in[0].data;
    const float *other = call->in[1].data;
    WICK_FOR_STRIP (strip, shape)
        wick_strip_add(strip, 0, c, product(x, other, i, left));
}

static wick_status sum(wick_device *device, const wick_call *call)
{
    const wick_shape x = call->in[0].shape;
    const wick_shape result = call->out[0].shape;
    if (result.c != x.c || result.h * result.w > 1)
        return wick_plain_sum(device, call, 1);
    return result.n > 1 ? sum_each_image(device, call, 1)
                        : wick_sweep(device, call, x, sum_strip, wick_store_bias_gradient);
}
WICK_FAST_KERNEL(sum);
WICK_CPU_REGISTER(bias_gradient, sum, WICK_LANES);

static wick_status global_avgpool(wick_device *device, const wick_call *call)
{
    return sum_each_image(device, call, 1 / (float)(call->in[0].shape.h * call->in[0].shape.w));
}
WICK_FAST_KERNEL(global_avgpool);
