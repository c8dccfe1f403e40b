/* What can be done on any device: calling a kernel by name, ending a recording, and moving floats
 * in and out. */
#include "tensor/device.h"

#include "base/text.h"
#include "tensor/half.h"

#include <stdlib.h>

wick_status wick_device_call(wick_device *device, const char *name, const wick_call *call)
{
    wick_kernel *kernel = device->kernel(device, name);
    if (!kernel)
        return wick_fail(WICK_FAILED, "%s has no kernel for \"%s\"", device->name, name);
    return kernel(device, call);
}

wick_status wick_device_fill(wick_device *device, const wick_buffer *buffer, wick_fill fill,
                             uint64_t stream)
{
    const wick_fill_params params = {fill, stream};
    const wick_call call = {.params = &params, .out = buffer, .out_count = 1};
    return wick_device_call(device, "fill", &call);
}

wick_status wick_device_finish(wick_device *device, wick_status queued, void **recording)
{
    if (queued == WICK_OK)
        return device->finish(device, recording);
    const wick_text cause = wick_text_format("%s", wick_last_error());
    void *unfinished = NULL;
    if (device->finish(device, &unfinished) == WICK_OK)
        device->discard(device, unfinished);
    return wick_fail(queued, "%s", cause.text);
}

static void store(void *elements, wick_type type, int64_t index, float value)
{
    switch (type) {
    case WICK_FLOAT32:
        ((float *)elements)[index] = value;
        break;
    case WICK_BFLOAT16:
        ((uint16_t *)elements)[index] = wick_to_bfloat16(value);
        break;
    case WICK_FLOAT16:
        ((uint16_t *)elements)[index] = wick_to_float16(value);
        break;
    case WICK_INT32:
        ((int32_t *)elements)[index] = (int32_t)value;
        break;
    case WICK_UINT8:
        ((uint8_t *)elements)[index] = (uint8_t)value;
        break;
    }
}

static float load(const void *elements, wick_type type, int64_t index)
{
    switch (type) {
    case WICK_BFLOAT16:
        return wick_from_bfloat16(((const uint16_t *)elements)[index]);
    case WICK_FLOAT16:
        return wick_from_float16(((const uint16_t *)elements)[index]);
    case WICK_INT32:
        return (float)((const int32_t *)elements)[index];
    case WICK_UINT8:
        return ((const uint8_t *)elements)[index];
    case WICK_FLOAT32:
        return ((const float *)elements)[index];
    }
    return NAN;
}

static bool needs_no_conversion(const wick_buffer *buffer)
{
    const wick_shape shape = buffer->shape;
    return buffer->type == WICK_FLOAT32 && (shape.h * shape.w == 1 || shape.c == 1);
}

/* Where PyTorch keeps channel 0 of a row; its other channels follow h * w apart. */
static int64_t outer_position(wick_shape shape, int64_t row)
{
    const int64_t pixels = shape.h * shape.w;
    return row / pixels * pixels * shape.c + row % pixels;
}

wick_status wick_device_write(wick_device *device, const wick_buffer *buffer, const float *values)
{
    const wick_shape shape = buffer->shape;
    const int64_t bytes = wick_buffer_bytes(buffer);
    if (!wick_type_bytes(buffer->type))
        return wick_fail_type(buffer->type);
    if (needs_no_conversion(buffer))
        return device->upload(device, buffer->data, values, bytes);
    void *elements = malloc((size_t)bytes);
    if (!elements)
        return wick_fail_allocation();
    for (int64_t row = 0; row < wick_shape_rows(shape); row++) {
        const float *from = values + outer_position(shape, row);
        for (int64_t c = 0; c < shape.c; c++)
            store(elements, buffer->type, row * shape.c + c, from[c * shape.h * shape.w]);
    }
    const wick_status status = device->upload(device, buffer->data, elements, bytes);
    free(elements);
    return status;
}

void wick_buffer_floats(const wick_buffer *host, float *values)
{
    const wick_shape shape = host->shape;
    for (int64_t row = 0; row < wick_shape_rows(shape); row++) {
        float *to = values + outer_position(shape, row);
        for (int64_t c = 0; c < shape.c; c++)
            to[c * shape.h * shape.w] = load(host->data, host->type, row * shape.c + c);
    }
}

wick_status wick_device_read(wick_device *device, const wick_buffer *buffer, float *values)
{
    const wick_shape shape = buffer->shape;
    const int64_t bytes = wick_buffer_bytes(buffer);
    if (!wick_type_bytes(buffer->type))
        return wick_fail_type(buffer->type);
    if (needs_no_conversion(buffer))
        return device->download(device, values, buffer->data, bytes);
    void *elements = malloc((size_t)bytes);
    if (!elements)
        return wick_fail_allocation();
    const wick_status status = device->download(device, elements, buffer->data, bytes);
    if (status == WICK_OK)
        wick_buffer_floats(&(wick_buffer){shape, buffer->type, elements}, values);
    free(elements);
    return status;
}
