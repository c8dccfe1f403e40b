/* The kernels of ops/concat.h, by the device's kernels for the ops that they stand for. */
#include "ops/concat.h"
#include "cpu/plain/plain.h"

/* Copies x, plus the bias if there is one, to y's channels from `first` on. */
static void place(wick_device *device, const wick_buffer *x, const float *bias,
                  const wick_buffer *y, int64_t first)
{
    const int64_t channels = x->shape.c;
    WICK_PARALLEL_FOR(device, wick_shape_count(x->shape))
    for (int64_t row = 0; row < wick_shape_rows(x->shape); row++) {
        float *to = (float *)y->data + row * y->shape.c + first;
        memcpy(to, (const float *)x->data + row * channels, (size_t)channels * sizeof *to);
        for (int64_t c = 0; bias && c < channels; c++)
            to[c] += bias[c];
    }
}

/* batchnorm(x, with the norm in those slots) -> y's channels from `first` on. */
static wick_status normalise(wick_device *device, const wick_call *call, wick_buffer x,
                             const wick_buffer *slots, int64_t first)
{
    wick_batchnorm_params params = *(const wick_batchnorm_params *)call->params;
    params.first_channel = first;
    const wick_buffer in[WICK_INPUT_SLOTS] = {x, slots[WICK_NORM_STATISTICS],
                                              slots[WICK_NORM_SCALE], slots[WICK_NORM_SHIFT]};
    const wick_buffer out[WICK_OUTPUT_SLOTS] = {call->out[0]};
    const wick_call norm = {&params, in, out, WICK_PART_SLOTS, 1, .op = "batchnorm"};
    return wick_device_call(device, norm.op, &norm);
}

static wick_status affine_concat(wick_device *device, const wick_call *call)
{
    int64_t first = 0;
    for (const wick_buffer *part = call->in; part < call->in + call->in_count;
         first += part->shape.c, part += WICK_PART_SLOTS)
        if (part[WICK_NORM_STATISTICS].data)
            WICK_TRY(normalise(device, call, *part, part, first));
        else
            place(device, part, part[WICK_NORM_SHIFT].data, &call->out[0], first);
    return WICK_OK;
}
WICK_CPU_KERNEL(affine_concat);

static wick_status concat_batchnorm(wick_device *device, const wick_call *call)
{
    int64_t first = 0;
    for (int i = 0; wick_slot_of_part(i) < call->in_count; i++) {
        const wick_buffer *part = &call->in[wick_slot_of_part(i)];
        place(device, part, NULL, &call->out[1], first);
        first += part->shape.c;
    }
    return normalise(device, call, call->out[1], call->in, 0);
}
WICK_CPU_KERNEL(concat_batchnorm);

static wick_status batchnorm_join_channels(wick_device *device, const wick_call *call)
{
    (void)device;
    int64_t first = 0;
    for (int i = 0; i < call->in_count; first += call->in[i++].shape.c)
        for (int64_t c = 0; c < call->in[i].shape.c; c++)
            wick_norm_store_part(call->params, wick_norm_outputs_of(call), first, call->in[i].data,
                                 call->in[i].shape.c, c);
    return WICK_OK;
}
WICK_CPU_KERNEL(batchnorm_join_channels);

static wick_status maxpool_backward_add(wick_device *device, const wick_call *call)
{
    const wick_unpool_add_params *params = call->params;
    const wick_buffer *addend = &call->in[WICK_UNPOOL_ADDEND];
    const wick_shape dx = call->out[0].shape;
    const wick_call unpool = {&params->pool, call->in, call->out, 2, 1, .op = "maxpool_backward"};
    WICK_TRY(wick_device_call(device, unpool.op, &unpool));
    WICK_PARALLEL_FOR(device, wick_shape_count(dx))
    for (int64_t row = 0; row < wick_shape_rows(dx); row++)
        for (int64_t c = 0; c < dx.c; c++)
            ((float *)call->out[0].data)[row * dx.c + c] +=
                ((const float *)addend->data)[row * addend->shape.c + params->first_channel + c];
    return WICK_OK;
}
WICK_CPU_KERNEL(maxpool_backward_add);
