/* Offers the CPU's convolution algorithms to the tuner, and runs the one that it names. */
#include "cpu/conv.h"

#include <stdio.h>
#include <string.h>

/* Best guess first. The last suits every convolution and needs no scratch. */
static const wick_conv_method *const methods[] = {&wick_conv_im2col, &wick_conv_plain};

static wick_conv_job describe(const wick_device *device, const wick_conv *conv)
{
    return (wick_conv_job){.device = device,
                           .conv = conv,
                           .x_shape = wick_conv_x_shape(conv),
                           .y_shape = wick_conv_y_shape(conv),
                           .group_in = conv->channels / conv->groups,
                           .group_out = conv->out_channels / conv->groups,
                           .cells =
                               (int64_t)conv->window.kernel.height * conv->window.kernel.width};
}

wick_status wick_cpu_conv_list(wick_device *device, const wick_conv *conv, bool thorough,
                               wick_conv_algorithm *candidates, int *count)
{
    const wick_conv_job job = describe(device, conv);
    const bool plain_only = ((const wick_cpu *)device)->plain_only;
    bool have_lean = false;
    *count = 0;
    for (int i = 0; i < WICK_LENGTH(methods); i++) {
        const int64_t scratch = methods[i]->scratch(&job);
        /* The plain one is slow even to time, so it is only a last resort. */
        const bool wanted = methods[i] == &wick_conv_plain
                                ? *count == 0 || (thorough && !have_lean)
                                : !plain_only && scratch != WICK_CONV_UNSUITED;
        if (!wanted)
            continue;
        have_lean |= scratch == 0;
        wick_conv_algorithm *candidate = &candidates[(*count)++];
        *candidate = (wick_conv_algorithm){.status = "ok"};
        (void)snprintf(candidate->name, sizeof candidate->name, "%s", methods[i]->name);
        WICK_TRY(wick_cpu_conv_prepare(device, conv, candidate));
    }
    return WICK_OK;
}

static wick_status find(const wick_conv_job *job, const char *name, const wick_conv_method **method)
{
    for (int i = 0; i < WICK_LENGTH(methods); i++) {
        *method = methods[i];
        if (strcmp(methods[i]->name, name) == 0 && methods[i]->scratch(job) != WICK_CONV_UNSUITED)
            return WICK_OK;
    }
    return wick_fail(WICK_BAD_INPUT, "the CPU has no algorithm \"%s\" for this convolution", name);
}

wick_status wick_cpu_conv_prepare(wick_device *device, const wick_conv *conv,
                                  wick_conv_algorithm *algorithm)
{
    const wick_conv_job job = describe(device, conv);
    const wick_conv_method *method = NULL;
    WICK_TRY(find(&job, algorithm->name, &method));
    algorithm->scratch_bytes = method->scratch(&job) * (int64_t)sizeof(float);
    algorithm->deterministic = true;
    return WICK_OK;
}

wick_status wick_cpu_conv_run(wick_device *device, const wick_conv *conv, const char *algorithm,
                              const wick_conv_operands *operands, void *scratch)
{
    wick_conv_job job = describe(device, conv);
    const wick_conv_method *method = NULL;
    WICK_TRY(find(&job, algorithm, &method));
    job.x = operands->x->data;
    job.filter = operands->filter->data;
    job.y = operands->y->data;
    job.bias = conv->bias ? operands->bias->data : NULL;
    job.scratch = scratch;
    method->run(&job);
    return WICK_OK;
}
