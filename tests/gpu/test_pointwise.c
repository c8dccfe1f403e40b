/* The GPU's kernels of ops/pointwise.h against the CPU's, on random shapes. On Hopper, those with
 * whole multiples of 64 channels take its kernel. Operands are small integers, so results must be
 * equal. */
#include "ops/pointwise.h"
#include "support/network.h"

#include <stdlib.h>

enum { ROUNDS = 16, INPUTS = WICK_POINTWISE_BIAS2 + 1, OPERANDS = INPUTS + 2 };

/* The inputs' shapes, then the outputs'. One that is absent has rank 0. */
static void draw_shapes(int round, bool forward, wick_shape *shapes)
{
    uint64_t counter = (uint64_t)(2 * round + forward) << 8;
    const bool large = round >= ROUNDS - 2; /* so that blocks take several tiles */
    const int64_t n = large ? 81 : draw_between(&counter, 1, 5);
    const int64_t h = large ? 14 : 2 * (int64_t)draw_between(&counter, 1, 9);
    const int64_t w = large ? 18 : 2 * (int64_t)draw_between(&counter, 1, 9);
    const int64_t c = large       ? 256
                      : round % 2 ? 64 * (int64_t)draw_between(&counter, 1, 3)
                                  : 8 * (int64_t)draw_between(&counter, 1, 23);
    const bool two_terms = round & 2;
    for (int first = 0; first <= two_terms * WICK_POINTWISE_X2; first += WICK_POINTWISE_X2) {
        const int64_t depth = large ? 72 - 8 * first : 8 * (int64_t)draw_between(&counter, 1, 24);
        shapes[first] = wick_shape_images(n, depth, h, w);
        shapes[first + WICK_POINTWISE_FILTER] =
            forward ? wick_shape_matrix(c, depth) : wick_shape_matrix(depth, c);
        if (forward || (two_terms && !first))
            shapes[first + WICK_POINTWISE_BIAS] = wick_shape_vector(c);
    }
    const int shrink = !forward && round % 3 != 1 ? 2 : 1;
    if (round & 4)
        shapes[WICK_POINTWISE_ADDEND] = wick_shape_images(n, c, h / shrink, w / shrink);
    shapes[INPUTS] = wick_shape_images(n, c, h, w);
    if (round & 8) {
        shapes[forward ? INPUTS + 1 : WICK_POINTWISE_MASK] = wick_shape_images(n, c / 8, h, w);
        if (!forward)
            shapes[INPUTS + 1] = wick_shape_vector(c);
    }
}

static wick_buffer flat(wick_buffer buffer)
{
    buffer.shape = wick_shape_vector(wick_shape_count(buffer.shape));
    return buffer;
}

static void fill(wick_device *device, wick_buffer buffer, uint64_t stream)
{
    const int64_t count = wick_shape_count(buffer.shape);
    float *integers = malloc((size_t)count * sizeof *integers);
    uint8_t *bytes = malloc((size_t)count);
    for (int64_t i = 0; i < count; i++) {
        bytes[i] = (uint8_t)wick_random_bits(stream, (uint64_t)i);
        integers[i] = (float)(bytes[i] % 3) - 1;
    }
    buffer = flat(buffer);
    assert_ok(buffer.type == WICK_UINT8 ? device->upload(device, buffer.data, bytes, count)
                                        : wick_device_write(device, &buffer, integers));
    free(integers);
    free(bytes);
}

static void run(wick_device *device, int round, bool forward, outcome *results)
{
    wick_shape shapes[OPERANDS] = {0};
    wick_buffer at[OPERANDS] = {0};
    draw_shapes(round, forward, shapes);
    for (int i = 0; i < OPERANDS; i++) {
        if (!shapes[i].rank)
            continue;
        at[i] = (wick_buffer){shapes[i], wick_precision_type(device->precision), NULL};
        if (i == WICK_POINTWISE_MASK || i == INPUTS + 1)
            at[i].type = shapes[i].rank == 1 ? WICK_FLOAT32 : WICK_UINT8;
        assert_ok(device->allocate(device, wick_buffer_bytes(&at[i]), &at[i].data));
        fill(device, at[i], wick_random_stream((uint64_t)round, (uint64_t)i));
    }
    const wick_activation_params f = {forward && round & 8 ? WICK_RELU : WICK_IDENTITY, 0};
    const wick_call call = {&f, at, at + INPUTS, INPUTS, 2};
    assert_ok(wick_device_call(device, forward ? "pointwise" : "pointwise_data_gradient", &call));
    for (int i = 0; i < 2 && call.out[i].data; i++) {
        const wick_buffer output = flat(call.out[i]);
        const int64_t count = wick_shape_count(output.shape);
        results[i] = (outcome){malloc((size_t)count * sizeof(float)), count};
        assert_ok(wick_device_read(device, &output, results[i].values));
    }
    for (int i = 0; i < OPERANDS; i++)
        if (at[i].data)
            device->release(device, at[i].data);
}

static void results_are_the_cpus(void **state)
{
    wick_device *cpu = NULL;
    wick_device *gpus[2] = {NULL};
    if (wick_cuda_open(0, WICK_BF16, &gpus[0]) != WICK_OK)
        skip_because(wick_last_error());
    assert_ok(wick_cuda_open(0, WICK_FP16, &gpus[1]));
    assert_ok(wick_cpu_open_reference(&cpu));
    for (int i = 0; i < 2 * ROUNDS && gpus[0]->kernel(gpus[0], "pointwise"); i++) {
        outcome expected[2] = {0};
        run(cpu, i / 2, i % 2, expected);
        for (int k = 0; k < WICK_LENGTH(gpus); k++) {
            outcome actual[2] = {0};
            run(gpus[k], i / 2, i % 2, actual);
            for (int output = 0; output < 2 && expected[output].values; output++)
                if (outcome_error(actual[output], expected[output]) != 0)
                    fail_msg("case %d: output %d differs in %s", i, output,
                             wick_precision_name(gpus[k]->precision));
        }
        free(expected[0].values);
        free(expected[1].values);
    }
    cpu->close(cpu);
    gpus[0]->close(gpus[0]);
    gpus[1]->close(gpus[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(results_are_the_cpus)};
    return exit_code(RUN_ON("cuda", tests));
}
