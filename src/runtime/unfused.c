/* Runs a fused pass in steps. A prologue writes its result to scratch, the plain pass runs, and the
 * epilogue works on its result in place. */
#include "runtime/unfused.h"

#include "ops/batchnorm.h"

#include <stdio.h>

static const char prefix[] = "unfused:";
enum { PREFIX_LENGTH = sizeof prefix - 1 };

bool wick_algorithm_is_unfused(const char *name)
{
    return strncmp(name, prefix, PREFIX_LENGTH) == 0;
}

wick_conv_desc wick_unfused_pass(const wick_conv_desc *conv)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    const bool relu = conv->pass == WICK_FORWARD && e->activation == WICK_RELU && !e->residual;
    wick_conv_desc plain = *conv;
    plain.prologue = (wick_conv_prologue){.norm = false};
    plain.epilogue = (wick_conv_epilogue){.bias = e->bias,
                                          .accumulate = e->accumulate,
                                          .activation = relu ? WICK_RELU : WICK_IDENTITY};
    return plain;
}

static int64_t normalised_bytes(const wick_conv_desc *conv)
{
    const wick_buffer x = {wick_conv_x_shape(conv), conv->types.x, NULL};
    return conv->prologue.norm ? wick_buffer_footprint(&x) : 0;
}

static int64_t unpooled_bytes(const wick_conv_desc *conv)
{
    const wick_buffer y = {wick_conv_y_shape(conv), conv->types.y, NULL};
    return conv->prologue.unpool || conv->prologue.norm_gradient || conv->epilogue.pool
               ? wick_buffer_footprint(&y)
               : 0;
}

int64_t wick_unfused_bytes(const wick_conv_desc *conv)
{
    return normalised_bytes(conv) + unpooled_bytes(conv);
}

wick_algorithm wick_unfused_around(const wick_conv_desc *conv, wick_algorithm plain)
{
    wick_algorithm sequence = plain;
    snprintf(sequence.name, sizeof sequence.name, "%s%.*s", prefix,
             (int)(sizeof plain.name - sizeof prefix), plain.name);
    sequence.scratch_bytes += wick_unfused_bytes(conv);
    return sequence;
}

wick_status wick_algorithm_prepare(wick_device *device, const wick_conv_desc *conv,
                                   wick_algorithm *algorithm)
{
    if (!wick_conv_is_fused(conv) || !wick_algorithm_is_unfused(algorithm->name))
        return device->conv_prepare(device, conv, algorithm);
    const wick_conv_desc pass = wick_unfused_pass(conv);
    wick_algorithm plain = *algorithm;
    memmove(plain.name, plain.name + PREFIX_LENGTH, sizeof plain.name - PREFIX_LENGTH);
    WICK_TRY(device->conv_prepare(device, &pass, &plain));
    *algorithm = wick_unfused_around(conv, plain);
    return WICK_OK;
}

typedef struct {
    const char *kernel;
    const void *params;
    wick_buffer in[WICK_INPUT_SLOTS], out[WICK_OUTPUT_SLOTS];
} step;

static wick_status take(wick_device *device, const step *s)
{
    wick_call call = {.params = s->params, .in = s->in, .out = s->out, .op = s->kernel};
    for (int i = 0; i < WICK_INPUT_SLOTS; i++)
        call.in_count = s->in[i].data ? i + 1 : call.in_count;
    for (int i = 0; i < WICK_OUTPUT_SLOTS; i++)
        call.out_count = s->out[i].data ? i + 1 : call.out_count;
    return wick_device_call(device, s->kernel, &call);
}

static wick_status normalise(wick_device *device, const wick_conv_desc *conv, const wick_buffer *at,
                             wick_buffer normalised)
{
    const wick_batchnorm_params params = {
        .activation = {conv->prologue.activation, conv->prologue.slope}, .fixed_statistics = true};
    return take(device, &(step){"batchnorm", &params,
                                .in = {at[WICK_SLOT_X], at[WICK_SLOT_X_STATISTICS],
                                       at[WICK_SLOT_SCALE], at[WICK_SLOT_SHIFT]},
                                .out = {normalised}});
}

static wick_status unpool(wick_device *device, const wick_conv_desc *conv, const wick_buffer *at,
                          wick_buffer dy)
{
    const wick_pool_params params = {.window = conv->pool};
    step s = {"maxpool_backward", &params, .in = {at[WICK_SLOT_Y], at[WICK_SLOT_ARGMAX]},
              .out = {dy}};
    if (conv->pass == WICK_FILTER_GRADIENT)
        s.out[1] = at[WICK_SLOT_SHIFT_GRADIENT];
    return take(device, &s);
}

static wick_status differentiate_norm(wick_device *device, const wick_conv_desc *conv,
                                      const wick_buffer *at, wick_buffer dy)
{
    const int64_t rows = conv->prologue.norm_rows;
    const wick_batchnorm_pool_backward_params params = {
        {.fixed_statistics = rows == 0, .rows = rows}, {.window = conv->pool}};
    return take(device,
                &(step){conv->prologue.unpool ? "batchnorm_pool_backward" : "batchnorm_backward",
                        &params,
                        .in = {at[WICK_SLOT_SAVED], at[WICK_SLOT_X_STATISTICS], at[WICK_SLOT_SCALE],
                               at[WICK_SLOT_SHIFT], at[WICK_SLOT_Y], at[WICK_SLOT_ARGMAX],
                               at[WICK_SLOT_SCALE_GRADIENT], at[WICK_SLOT_SHIFT_GRADIENT]},
                        .out = {dy}});
}

static wick_status finish_forward(wick_device *device, const wick_conv_desc *conv,
                                  const wick_buffer *at, wick_buffer y)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    const wick_activation_params activation = {e->activation, e->slope};
    const wick_batchnorm_params norm = {.epsilon = e->epsilon, .momentum = e->momentum};
    const wick_pool_params pool = {e->activation == WICK_RELU ? WICK_RELU : WICK_IDENTITY,
                                   conv->pool};
    if (e->residual)
        WICK_TRY(take(device, &(step){"add", .in = {y, at[WICK_SLOT_RESIDUAL]}, .out = {y}}));
    if (e->activation != wick_unfused_pass(conv).epilogue.activation)
        WICK_TRY(take(device, &(step){e->activation == WICK_RELU ? "relu" : "activation",
                                      &activation, .in = {y}, .out = {y}}));
    if (e->pool)
        WICK_TRY(take(device, &(step){"maxpool", &pool, .in = {y},
                                      .out = {at[WICK_SLOT_Y], at[WICK_SLOT_ARGMAX]}}));
    if (e->statistics)
        WICK_TRY(
            take(device, &(step){"batchnorm_statistics", &norm, .in = {at[WICK_SLOT_Y]},
                                 .out = {at[WICK_SLOT_Y_STATISTICS], at[WICK_SLOT_RUNNING_MEAN],
                                         at[WICK_SLOT_RUNNING_VARIANCE]}}));
    return WICK_OK;
}

static wick_status finish_data_gradient(wick_device *device, const wick_conv_desc *conv,
                                        const wick_buffer *at)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    const wick_batchnorm_params norm = {.activation = {e->activation, e->slope},
                                        .fixed_statistics = true};
    const wick_buffer dx = at[WICK_SLOT_X];
    const wick_buffer sum = at[WICK_SLOT_SHIFT_GRADIENT];
    if (e->norm_sums)
        return take(device, &(step){"batchnorm_sums", &norm,
                                    .in = {at[WICK_SLOT_SAVED], at[WICK_SLOT_X_STATISTICS],
                                           at[WICK_SLOT_SCALE], at[WICK_SLOT_SHIFT], dx,
                                           at[WICK_SLOT_MASK]},
                                    .out = {at[WICK_SLOT_SCALE_GRADIENT], sum, dx}});
    if (e->activation)
        return take(device,
                    &(step){e->activation == WICK_RELU ? "relu_backward" : "activation_backward",
                            &norm.activation, .in = {at[WICK_SLOT_SAVED], dx}, .out = {dx, sum}});
    return sum.data ? take(device, &(step){"bias_gradient", .in = {dx}, .out = {sum}}) : WICK_OK;
}

static wick_status run_sequence(wick_device *device, const wick_conv_desc *conv, const char *plain,
                                const wick_conv_buffers *given, char *scratch)
{
    wick_conv_buffers inner = {0};
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++)
        if (wick_conv_use(conv, slot))
            inner.at[slot] = given->at[slot];
    const wick_conv_buffers outer = inner;
    wick_buffer *x = &inner.at[WICK_SLOT_X];
    wick_buffer *y = &inner.at[WICK_SLOT_Y];
    if (conv->prologue.norm) {
        x->data = scratch;
        scratch += normalised_bytes(conv);
        WICK_TRY(normalise(device, conv, outer.at, *x));
    }
    if (unpooled_bytes(conv)) {
        *y = (wick_buffer){wick_conv_y_shape(conv), y->type, scratch};
        scratch += unpooled_bytes(conv);
    }
    if (conv->prologue.norm_gradient)
        WICK_TRY(differentiate_norm(device, conv, outer.at, *y));
    else if (conv->prologue.unpool)
        WICK_TRY(unpool(device, conv, outer.at, *y));

    const wick_conv_desc pass = wick_unfused_pass(conv);
    WICK_TRY(device->conv_run(device, &pass, plain, &inner, scratch));
    if (conv->pass == WICK_FORWARD)
        return finish_forward(device, conv, outer.at, *y);
    if (conv->pass == WICK_DATA_GRADIENT)
        return finish_data_gradient(device, conv, outer.at);
    if (!conv->epilogue.bias_gradient || conv->prologue.unpool)
        return WICK_OK;
    return take(device,
                &(step){"bias_gradient", .in = {*y}, .out = {outer.at[WICK_SLOT_SHIFT_GRADIENT]}});
}

wick_status wick_algorithm_run(wick_device *device, const wick_conv_desc *conv, const char *name,
                               const wick_conv_buffers *operands, void *scratch)
{
    if (wick_conv_is_fused(conv) && wick_algorithm_is_unfused(name))
        return run_sequence(device, conv, name + PREFIX_LENGTH, operands, scratch);
    return device->conv_run(device, conv, name, operands, scratch);
}
