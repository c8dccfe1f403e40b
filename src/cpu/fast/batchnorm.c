/* Batch normalisation on SIMD vectors of channels, in one pass over memory for each op. */
#include "cpu/fast/activation.h"
#include "cpu/fast/norm.h"
#include "cpu/plain/plain.h"

/* Sums are of the distance from the first pixel: squares of x itself would lose the variance of a
 * channel whose mean is large. */
static void sum_moments(const wick_call *call, wick_strip strip)
{
    const wick_shape shape = call->in[0].shape;
    const float *x = call->in[0].data;
    WICK_FOR_STRIP (strip, shape) {
        const wick_floats distance = wick_load_some(x + i, left) - wick_load_some(x + c, left);
        wick_strip_add(strip, 0, c, distance);
        wick_strip_add(strip, 1, c, distance * distance);
    }
}

static void store_statistics(const wick_call *call, int64_t c, double sum, double squares)
{
    const double rows = (double)wick_shape_rows(call->in[0].shape);
    const double variance = squares / rows - sum / rows * sum / rows;
    const wick_batchnorm_params *params = call->params;
    if (wick_norm_pivot_is_outlier((float)(sum / rows), (float)variance, params->epsilon))
        wick_plain_channel_statistics(call, c);
    else
        wick_plain_store_statistics(call, c, ((const float *)call->in[0].data)[c] + sum / rows,
                                    variance < 0 ? 0 : variance);
}

static wick_status batchnorm_statistics(wick_device *device, const wick_call *call)
{
    return wick_sweep(device, call, call->in[0].shape, sum_moments, store_statistics);
}
WICK_FAST_KERNEL(batchnorm_statistics);

/* With a mask, channels come in eights, so a vector's bits are half a byte, one byte or two. */
WICK_INLINE void store_mask(uint8_t *mask, int64_t i, int64_t left, wick_ints positive)
{
    const unsigned bits = wick_to_bits(positive);
    mask[i >> 3] = (uint8_t)(WICK_LANES < 8 && i & 4 ? mask[i >> 3] | bits << 4 : bits);
    if (WICK_LANES > 8 && left > 8)
        mask[(i >> 3) + 1] = (uint8_t)(bits >> 8);
}

WICK_INLINE wick_ints load_mask(const uint8_t *mask, int64_t i, int64_t left)
{
    const unsigned high = WICK_LANES > 8 && left > 8 ? mask[(i >> 3) + 1] : 0;
    return wick_from_bits((mask[i >> 3] | high << 8) >> (i & 4));
}

static wick_activation_params activation_of(const wick_call *call)
{
    return ((const wick_batchnorm_params *)call->params)->activation;
}

WICK_INLINE void normalise(const wick_call *call, wick_strip strip, wick_activation_params f)
{
    const wick_shape shape = call->in[WICK_NORM_X].shape;
    const wick_batchnorm_params *params = call->params;
    const wick_norm norm = wick_norm_of(call, wick_norm_row_weight(params));
    const float *residual = call->in[WICK_NORM_RESIDUAL].data;
    float *result = wick_norm_channels_in(call, &call->out[0]);
    const int64_t result_row = call->out[0].shape.c;
    uint8_t *mask = call->out[1].data;
    WICK_FOR_STRIP (strip, shape) {
        const wick_floats x = wick_load_some(norm.x + i, left);
        wick_floats y = wick_scale_and_shift(&norm, wick_normalise(&norm, x, c, left), c, left);
        if (residual)
            y += wick_load_some(residual + i, left);
        wick_store_some(result + pixel * result_row + c, wick_activation_values(f, y), left);
        if (mask)
            store_mask(mask, i, left, y > 0);
    }
}

static void normalise_strip(const wick_call *call, wick_strip strip)
{
    WICK_WITH_ACTIVATION(activation_of(call), normalise(call, strip, known));
}

static wick_status batchnorm(wick_device *device, const wick_call *call)
{
    return wick_sweep(device, call, call->in[WICK_NORM_X].shape, normalise_strip, NULL);
}
WICK_FAST_KERNEL(batchnorm);

/* Both ops of the gradient start from the same g: one sums it, and the other makes dx. */
WICK_INLINE void pass_back(const wick_call *call, wick_strip strip, bool sums,
                           wick_activation_params f)
{
    const wick_shape shape = call->in[WICK_NORM_X].shape;
    const wick_batchnorm_params *params = call->params;
    const wick_norm norm = wick_norm_of(call, wick_norm_row_weight(params));
    const float *dy = wick_norm_channels_in(call, &call->in[WICK_NORM_DY]);
    const float *addend = wick_norm_channels_in(call, &call->in[WICK_NORM_ADDEND]);
    const int64_t dy_row = call->in[WICK_NORM_DY].shape.c;
    const int64_t addend_row = call->in[WICK_NORM_ADDEND].shape.c;
    const uint8_t *mask = call->in[WICK_NORM_MASK].data;
    const float *residual = sums ? call->in[WICK_NORM_SUMS_RESIDUAL].data : NULL;
    float *result = call->out[sums ? 2 : 0].data;
    WICK_FOR_STRIP (strip, shape) {
        const wick_floats normalised =
            wick_normalise(&norm, wick_load_some(norm.x + i, left), c, left);
        wick_floats g = wick_load_some(dy + pixel * dy_row + c, left);
        if (mask)
            g = wick_where(load_mask(mask, i, left), g);
        if (f.kind != WICK_IDENTITY) {
            wick_floats y = wick_scale_and_shift(&norm, normalised, c, left);
            if (residual)
                y += wick_load_some(residual + i, left);
            g = wick_activation_gradients(f, y, false, g);
        }
        if (sums) {
            wick_strip_add(strip, 0, c, g * normalised);
            wick_strip_add(strip, 1, c, g);
        } else {
            g = wick_norm_dx(&norm, normalised, g, c, left);
        }
        if (addend)
            g += wick_load_some(addend + pixel * addend_row + c, left);
        if (result)
            wick_store_some(result + i, g, left);
    }
}

static void sum_gradients(const wick_call *call, wick_strip strip)
{
    WICK_WITH_ACTIVATION(activation_of(call), pass_back(call, strip, true, known));
}

static wick_status batchnorm_sums(wick_device *device, const wick_call *call)
{
    return wick_sweep(device, call, call->in[WICK_NORM_X].shape, sum_gradients,
                      wick_store_norm_gradients);
}
WICK_FAST_KERNEL(batchnorm_sums);

static void make_dx(const wick_call *call, wick_strip strip)
{
    WICK_WITH_ACTIVATION(activation_of(call), pass_back(call, strip, false, known));
}

static wick_status batchnorm_backward(wick_device *device, const wick_call *call)
{
    return wick_sweep(device, call, call->out[0].shape, make_dx, NULL);
}
WICK_FAST_KERNEL(batchnorm_backward);
