/* The gradients' norm, which clips them and finds fp16's overflows, must miss no element. */
#include "ops/update.h"
#include "support/network.h"

#include <math.h>
#include <stdlib.h>

/* Around the ends of packs and chunks. The last has more chunks than a GPU runs at once. */
static const int64_t counts[] = {1, 7, 8, 9, 2047, 2056, 8191, 8192, 8193, 16391, 5000003};
enum { GRADIENTS = WICK_UPDATE_GROUP, SO_FAR = 3 };

static wick_buffer allocate(wick_device *device, int64_t count, wick_type type)
{
    wick_buffer buffer = {wick_shape_vector(count), type, NULL};
    assert_ok(device->allocate(device, wick_buffer_footprint(&buffer), &buffer.data));
    return buffer;
}

/* Writes ones and twos, whose squares add up exactly in any order, and returns that sum. */
static float write_ending_in(wick_device *device, const wick_buffer *gradient, float last)
{
    const int64_t count = wick_shape_count(gradient->shape);
    float *values = malloc((size_t)count * sizeof(float));
    assert_non_null(values);
    float sum = 0;
    for (int64_t i = 0; i < count; i++) {
        values[i] = i == count - 1 ? last : (float)(1 + (i % 3 == 0));
        sum += values[i] * values[i];
    }
    assert_ok(wick_device_write(device, gradient, values));
    free(values);
    return sum;
}

static float squared_norm(wick_device *device, const wick_call *call)
{
    float result = 0;
    assert_ok(wick_device_call(device, "squared_norm", call));
    assert_ok(wick_device_read(device, call->out, &result));
    return result;
}

static void check_norm(wick_precision precision)
{
    wick_options options = test_options();
    options.precision = precision;
    wick_runtime *runtime = open_runtime(options, WICK_ALL_STAGES);
    wick_device *device = runtime->device;
    wick_buffer in[1 + GRADIENTS] = {allocate(device, 1, WICK_FLOAT32)};
    const wick_buffer out = allocate(device, 1, WICK_FLOAT32);
    const wick_call call = {.in = in, .out = &out, .in_count = 1 + GRADIENTS, .out_count = 1};
    assert_ok(wick_device_write(device, in, &(float){SO_FAR}));
    float expected = SO_FAR;
    for (int i = 0; i < GRADIENTS; i++) {
        in[1 + i] = allocate(device, i < WICK_LENGTH(counts) ? counts[i] : i,
                             i % 3 == 2 ? WICK_FLOAT32 : wick_precision_type(precision));
        expected += write_ending_in(device, &in[1 + i], 2);
    }
    assert_true(squared_norm(device, &call) == expected);
    device->release(device, in[0].data);
    in[0].data = NULL;
    assert_true(squared_norm(device, &call) == expected - SO_FAR);
    for (int i = 0; i < GRADIENTS; i++) {
        write_ending_in(device, &in[1 + i], i % 2 ? INFINITY : NAN);
        assert_false(isfinite(squared_norm(device, &call)));
        write_ending_in(device, &in[1 + i], 2);
    }
    for (int i = 1; i <= GRADIENTS; i++)
        device->release(device, in[i].data);
    device->release(device, out.data);
    wick_runtime_close(runtime);
}

static void each_element_counts_once_and_each_gradient_can_overflow(void **state)
{
    check_norm(WICK_FP32);
    if (on_gpu()) {
        check_norm(WICK_FP16);
        check_norm(WICK_BF16);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_element_counts_once_and_each_gradient_can_overflow)};
    return RUN_ON_EACH_DEVICE(tests);
}
