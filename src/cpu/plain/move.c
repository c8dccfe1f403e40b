/* The kernels of ops/move.h: flatten as a transpose, concat, slice, sums, fill and fingerprint. */
#include "ops/move.h"
#include "cpu/plain/plain.h"
#include "tensor/half.h"

#include <string.h>

/* Transposes each of `count` matrices. */
static void transpose(wick_device *device, const wick_call *call, int64_t count, int64_t rows,
                      int64_t columns)
{
    const float *from = call->in[0].data;
    float *to = call->out[0].data;
    WICK_PARALLEL_FOR(device, count * rows * columns)
    for (int64_t n = 0; n < count; n++)
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns; column++)
                to[(n * columns + column) * rows + row] = from[(n * rows + row) * columns + column];
}

static wick_status flatten(wick_device *device, const wick_call *call)
{
    const wick_shape x = call->in[0].shape;
    transpose(device, call, x.n, x.h * x.w, x.c);
    return WICK_OK;
}
WICK_CPU_KERNEL(flatten);

static wick_status flatten_backward(wick_device *device, const wick_call *call)
{
    const wick_shape x = call->out[0].shape;
    transpose(device, call, x.n, x.c, x.h * x.w);
    return WICK_OK;
}
WICK_CPU_KERNEL(flatten_backward);

static wick_status add_bias(wick_device *device, const wick_call *call)
{
    const wick_shape shape = call->in[0].shape;
    const float *x = call->in[0].data;
    const float *bias = call->in[1].data;
    float *y = call->out[0].data;
    WICK_PARALLEL_FOR(device, wick_shape_count(shape))
    for (int64_t row = 0; row < wick_shape_rows(shape); row++)
        for (int64_t c = 0; c < shape.c; c++)
            y[row * shape.c + c] = x[row * shape.c + c] + bias[c];
    return WICK_OK;
}
WICK_CPU_KERNEL(add_bias);

static wick_status concat(wick_device *device, const wick_call *call)
{
    const wick_shape y = call->out[0].shape;
    WICK_PARALLEL_FOR(device, wick_shape_count(y))
    for (int64_t row = 0; row < wick_shape_rows(y); row++) {
        float *to = (float *)call->out[0].data + row * y.c;
        for (int i = 0; i < call->in_count; i++) {
            const int64_t channels = call->in[i].shape.c;
            memcpy(to, (float *)call->in[i].data + row * channels, (size_t)channels * sizeof *to);
            to += channels;
        }
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(concat);

static wick_status slice(wick_device *device, const wick_call *call)
{
    const wick_slice_params *params = call->params;
    const float *x = (const float *)call->in[0].data + params->first_channel;
    const wick_shape y = call->out[0].shape;
    WICK_PARALLEL_FOR(device, wick_shape_count(y))
    for (int64_t row = 0; row < wick_shape_rows(y); row++)
        memcpy((float *)call->out[0].data + row * y.c, x + row * call->in[0].shape.c,
               (size_t)y.c * sizeof *x);
    if (!call->out[1].data)
        return WICK_OK;
    const wick_buffer in[WICK_INPUT_SLOTS] = {call->out[0]};
    const wick_buffer out[WICK_OUTPUT_SLOTS] = {call->out[1]};
    const wick_call sum = {NULL, in, out, 1, 1, .op = "bias_gradient"};
    return wick_device_call(device, sum.op, &sum);
}
WICK_CPU_KERNEL(slice);

static wick_status pad(wick_device *device, const wick_call *call)
{
    const wick_shape x = call->in[0].shape;
    const wick_shape y = call->out[0].shape;
    WICK_PARALLEL_FOR(device, wick_shape_count(y))
    for (int64_t line = 0; line < y.n * y.h; line++) {
        const int64_t h = line % y.h;
        const int64_t copied = h < x.h ? wick_min(x.w, y.w) * y.c : 0;
        const int64_t from = (line / y.h * x.h + h) * x.w * x.c;
        for (int64_t i = 0; i < y.w * y.c; i++)
            ((float *)call->out[0].data)[line * y.w * y.c + i] =
                i < copied ? ((const float *)call->in[0].data)[from + i] : 0;
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(pad);

void wick_plain_sum_channels(const wick_buffer *values, const wick_buffer *sums)
{
    const wick_shape shape = values->shape;
    for (int64_t c = 0; c < shape.c; c++) {
        double sum = 0;
        for (int64_t row = 0; row < wick_shape_rows(shape); row++)
            sum += ((const float *)values->data)[row * shape.c + c];
        ((float *)sums->data)[c] = (float)sum;
    }
}

static wick_status bias_gradient(wick_device *device, const wick_call *call)
{
    (void)device;
    wick_plain_sum_channels(&call->in[0], &call->out[0]);
    return WICK_OK;
}
WICK_CPU_KERNEL(bias_gradient);

static wick_status fill(wick_device *device, const wick_call *call)
{
    const wick_fill_params *params = call->params;
    const wick_buffer *out = &call->out[0];
    if (out->type != WICK_FLOAT32 && out->type != WICK_FLOAT16 && out->type != WICK_BFLOAT16)
        return wick_fail_type(out->type);
    const int64_t count = wick_shape_count(out->shape);
    WICK_PARALLEL_FOR(device, count)
    for (int64_t i = 0; i < count; i++) {
        const float value = wick_fill_value(params->fill, params->stream, (uint64_t)i);
        if (out->type == WICK_FLOAT32)
            ((float *)out->data)[i] = value;
        else
            ((uint16_t *)out->data)[i] =
                out->type == WICK_FLOAT16 ? wick_to_float16(value) : wick_to_bfloat16(value);
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(fill);

/* Each thread takes a band of the sums. */
static wick_status fingerprint(wick_device *device, const wick_call *call)
{
    enum { BAND = 16 };
    const bool of_bytes = call->in[0].type == WICK_UINT8;
    if (call->in[0].type != WICK_FLOAT32 && !of_bytes)
        return wick_fail_type(call->in[0].type);
    const float *x = call->in[0].data;
    const int8_t *bytes = call->in[0].data;
    const int64_t count = wick_shape_count(call->in[0].shape);
    WICK_PARALLEL_FOR(device, count)
    for (int first = 0; first < WICK_FINGERPRINT_LENGTH; first += BAND) {
        double sums[BAND] = {0};
        for (int64_t start = first; start < count; start += WICK_FINGERPRINT_LENGTH)
            for (int64_t i = start; i < wick_min(start + BAND, count); i++)
                sums[i - start] += (of_bytes ? (float)bytes[i] : x[i]) * wick_fingerprint_sign(i);
        for (int i = 0; i < BAND; i++)
            ((float *)call->out[0].data)[first + i] = (float)sums[i];
    }
    return WICK_OK;
}
WICK_CPU_KERNEL(fingerprint);
