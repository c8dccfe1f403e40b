/* Our Hopper kernels and `thin`, against the unfused sequence around `direct`, on random shapes.
 * The op cases give a block one tile. Here it gets many, so its rings wrap and its warpgroups take
 * turns. Operands are small integers, whose sums are exact in any order: results must be equal. */
#include "runtime/unfused.h"
#include "support/network.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 7, ELEMENTS = 1 << 22, ROOM = 8 * ELEMENTS, APART = 10007 };

static const struct {
    wick_conv_pass pass;
    bool unpool;
    wick_conv_epilogue epilogue;
} kinds[] = {
    {WICK_FORWARD, false, {.bias = false}},
    {WICK_FORWARD, false, {.bias = true, .activation = WICK_RELU}},
    {WICK_FORWARD, false, {.bias = true, .residual = true, .activation = WICK_RELU}},
    {WICK_FORWARD, false, {.statistics = true, .epsilon = 1e-5F}},
    {WICK_FORWARD, false, {.pool = true}},
    {WICK_FORWARD, false, {.pool = true, .argmax = true, .statistics = true, .epsilon = 1e-5F}},
    {WICK_FORWARD, false, {.bias = true, .activation = WICK_RELU, .pool = true, .argmax = true}},
    {WICK_DATA_GRADIENT, false, {.accumulate = true}},
    {WICK_DATA_GRADIENT, false, {.activation = WICK_RELU, .norm_sums = true}},
    {WICK_DATA_GRADIENT, false, {.activation = WICK_LEAKY_RELU, .slope = 2, .norm_sums = true}},
    {WICK_DATA_GRADIENT, false, {.accumulate = true, .mask = true, .norm_sums = true}},
    {WICK_DATA_GRADIENT, true, {.accumulate = false}},
    {WICK_DATA_GRADIENT, true, {.activation = WICK_RELU, .bias_gradient = true}},
    {WICK_FILTER_GRADIENT, false, {.accumulate = true}},
    {WICK_FILTER_GRADIENT, true, {.bias_gradient = true}},
};

static wick_conv_desc random_conv(int round, int kind, wick_type type)
{
    uint64_t counter = (uint64_t)(round * WICK_LENGTH(kinds) + kind) << 8;
    wick_conv_desc conv = {.pass = kinds[kind].pass, .groups = 1, .types = {type, type, type}};
    conv.prologue.unpool = kinds[kind].unpool;
    conv.epilogue = kinds[kind].epilogue;
    conv.pool = (wick_window){.kernel = {2, 2}, .stride = {2, 2}, .dilation = {1, 1}};
    wick_window *w = &conv.window;
    *w = (wick_window){.kernel = {3, 3}, .stride = {1, 1}, .pad = {1, 1}, .dilation = {1, 1}};
    if (round % 3 == 1 && !conv.prologue.unpool) {
        if (conv.pass != WICK_FILTER_GRADIENT)
            w->kernel = (wick_pair){draw_between(&counter, 1, 5), draw_between(&counter, 1, 5)};
        w->pad = (wick_pair){draw_between(&counter, 0, 3), draw_between(&counter, 0, 3)};
    } else if ((round % 3 == 2 || round > 5) && !conv.prologue.unpool &&
               conv.pass != WICK_FILTER_GRADIENT) {
        w->kernel = (wick_pair){1, 1};
        w->pad = (wick_pair){0, 0};
        if (round > 5 && (conv.pass == WICK_FORWARD || !wick_conv_is_fused(&conv)))
            w->stride = (wick_pair){draw_between(&counter, 1, 3), draw_between(&counter, 2, 3)};
    }
    /* In the first rounds, a whole filter stays in shared memory. */
    const int most_packs = round < 3 ? 8 : 26;
    conv.channels = 8 * (int64_t)draw_between(&counter, 1, most_packs);
    conv.out_channels = wick_round_up(8 * (int64_t)draw_between(&counter, 1, most_packs),
                                      conv.prologue.unpool ? 16 : 8);
    conv.height = draw_between(&counter, 6, 40);
    conv.width = draw_between(&counter, 6, 20);
    const wick_shape y = wick_conv_y_shape(&conv);
    conv.batch = ELEMENTS / wick_max(conv.channels * conv.height * conv.width, y.c * y.h * y.w);
    return conv;
}

/* Its filter gradient, behind a batch norm and each kind of pool. */
static wick_conv_desc random_first_layer(int round, wick_type type)
{
    uint64_t counter = (uint64_t)round << 32;
    const int pool = round % 3 + 1;
    const int side = 2 * draw_between(&counter, 0, 3) + 1;
    const int stride = draw_between(&counter, 1, 2);
    wick_conv_desc conv = {
        .pass = WICK_FILTER_GRADIENT,
        .groups = 1,
        .window = {{side, side}, {stride, stride}, {side / 2, side / 2}, {1, 1}},
        .types = {type, type, type},
        .prologue = {.unpool = pool > 1, .norm_gradient = true, .norm_rows = round % 4 ? 2 : 0},
        .pool = {{pool, pool}, {2, 2}, {pool / 3, pool / 3}, {1, 1}}};
    conv.channels = draw_between(&counter, 1, 4);
    conv.out_channels = 8 * (int64_t)draw_between(&counter, 1, 12);
    conv.height = draw_between(&counter, 6, 70);
    conv.width = draw_between(&counter, 6, 70);
    conv.batch = ELEMENTS / (conv.out_channels * conv.height * conv.width);
    return conv;
}

/* The passes of a first layer whose filters do not come in eights. */
static wick_conv_desc with_any_filters(int round, wick_type type)
{
    static const wick_conv_epilogue epilogues[] = {{.accumulate = true},
                                                   {.bias = true, .activation = WICK_RELU},
                                                   {.activation = WICK_RELU6},
                                                   {.statistics = true, .epsilon = 1e-5F}};
    static const int filters[] = {1, 6, 13, 70};
    wick_conv_desc conv = random_first_layer(round, type);
    conv.prologue = (wick_conv_prologue){0};
    conv.epilogue = epilogues[round % WICK_LENGTH(epilogues)];
    conv.pass = conv.epilogue.accumulate ? WICK_FILTER_GRADIENT : WICK_FORWARD;
    conv.out_channels = filters[round / WICK_LENGTH(epilogues)];
    conv.batch = ELEMENTS / (wick_max(conv.channels, conv.out_channels) * conv.height * conv.width);
    return conv;
}

typedef struct {
    wick_device *device;
    char *memory, *stored_integers;
    float *integers, *expected, *actual;
    uint8_t *bytes, *cells, *wide_cells; /* of windows of 2x2 and 3x3 */
} bench;

static void fill(const bench *b, const wick_conv_desc *conv, int slot, const wick_buffer *buffer)
{
    const int64_t first = (int64_t)slot * APART;
    const uint8_t *cells = conv->pool.kernel.height == 3 ? b->wide_cells : b->cells;
    const uint8_t *bytes = slot == WICK_SLOT_ARGMAX ? cells : b->bytes;
    if (buffer->type == WICK_UINT8)
        assert_ok(b->device->upload(b->device, buffer->data, bytes, wick_buffer_bytes(buffer)));
    else if (buffer->type == WICK_FLOAT32)
        assert_ok(wick_device_write(b->device, buffer, b->integers + first));
    else
        assert_ok(b->device->copy(b->device, buffer->data, b->stored_integers + 2 * first,
                                  wick_buffer_bytes(buffer)));
}

static wick_conv_buffers run(const bench *b, const wick_conv_desc *conv, wick_algorithm algorithm,
                             char *memory)
{
    wick_conv_buffers operands = wick_conv_layout(conv);
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++) {
        if (!wick_conv_use(conv, slot))
            continue;
        operands.at[slot].data = memory;
        memory += wick_buffer_footprint(&operands.at[slot]);
        fill(b, conv, slot, &operands.at[slot]);
    }
    assert_ok(wick_algorithm_prepare(b->device, conv, &algorithm));
    assert_ok(wick_algorithm_run(b->device, conv, algorithm.name, &operands, memory));
    return operands;
}

static void read_flat(wick_device *device, wick_buffer buffer, float *values)
{
    buffer.shape = wick_shape_vector(wick_shape_count(buffer.shape));
    assert_ok(wick_device_read(device, &buffer, values));
}

static int count_wrong(const bench *b, const wick_conv_desc *conv, wick_algorithm ours)
{
    const wick_algorithm direct = {.name = "direct"};
    const wick_conv_buffers expected = run(
        b, conv, wick_conv_is_fused(conv) ? wick_unfused_around(conv, direct) : direct, b->memory);
    const wick_conv_buffers actual = run(b, conv, ours, b->memory + 2 * (int64_t)ROOM);
    int wrong = 0;
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++) {
        if (!(wick_conv_use(conv, slot) & WICK_CONV_WRITES))
            continue;
        read_flat(b->device, expected.at[slot], b->expected);
        read_flat(b->device, actual.at[slot], b->actual);
        const double error =
            relative_error(b->actual, b->expected, wick_shape_count(actual.at[slot].shape));
        /* Sums over a whole channel outgrow fp32's integers. */
        if (error <= (actual.at[slot].type == WICK_FLOAT32 ? 1e-5 : 0))
            continue;
        printf("slot %d is off by %.2g on %s\n", slot, error, wick_conv_key(conv).text);
        wrong++;
    }
    return wrong;
}

/* Integers from -1 to 1 keep every sum that an epilogue adds to within bf16's integers. */
static bench open_bench(wick_device *device)
{
    enum { COUNT = ELEMENTS + WICK_CONV_SLOTS * APART };
    bench b = {device,
               NULL,
               NULL,
               calloc(COUNT, sizeof(float)),
               calloc(COUNT, sizeof(float)),
               calloc(COUNT, sizeof(float)),
               malloc(COUNT),
               malloc(COUNT),
               malloc(COUNT)};
    for (int i = 0; i < COUNT; i++) {
        const uint64_t bits = wick_random_bits(2, (uint64_t)i);
        b.integers[i] = (float)(bits % 3) - 1;
        b.bytes[i] = (uint8_t)(bits >> 8);
        b.cells[i] = (uint8_t)(bits % 5 == 4 ? UINT8_MAX : bits % 5);
        b.wide_cells[i] = (uint8_t)(bits % 10 - 1);
    }
    assert_ok(device->allocate(device, 5 * (int64_t)ROOM, (void **)&b.memory));
    b.stored_integers = b.memory + 4 * (int64_t)ROOM;
    const wick_buffer stored = {wick_shape_vector(COUNT), wick_precision_type(device->precision),
                                b.stored_integers};
    assert_ok(wick_device_write(device, &stored, b.integers));
    return b;
}

static void close_bench(bench *b)
{
    b->device->release(b->device, b->memory);
    free(b->integers);
    free(b->expected);
    free(b->actual);
    free(b->bytes);
    free(b->cells);
    free(b->wide_cells);
}

static void check(wick_precision precision)
{
    wick_options options = test_options();
    options.precision = precision;
    wick_runtime *runtime = NULL;
    if (wick_runtime_open(&options, &runtime) != WICK_OK)
        skip_because(wick_last_error());
    const wick_type type = wick_precision_type(precision);
    const wick_conv_desc plain = random_conv(0, 0, type);
    if (runtime->device->conv_prepare(runtime->device, &plain,
                                      &(wick_algorithm){.name = "hopper"}) != WICK_OK) {
        wick_runtime_close(runtime);
        skip_because("the GPU is not a Hopper");
    }
    bench b = open_bench(runtime->device);
    int wrong = 0;
    for (int round = 0; round < ROUNDS; round++)
        for (int kind = 0; kind < WICK_LENGTH(kinds); kind++) {
            const wick_conv_desc conv = random_conv(round, kind, type);
            wrong += count_wrong(&b, &conv, (wick_algorithm){.name = "hopper"});
        }
    for (int round = 0; round < 12; round++) {
        const wick_conv_desc conv = random_first_layer(round, type);
        wrong += count_wrong(&b, &conv, (wick_algorithm){.name = "thin"});
    }
    for (int round = 0; round < 16; round++) {
        const wick_conv_desc conv = with_any_filters(round, type);
        wrong += count_wrong(&b, &conv, (wick_algorithm){.name = "thin"});
    }
    wick_conv_desc behind_norm = random_first_layer(1, type);
    behind_norm.out_channels = 6;
    assert_int_equal(
        wick_algorithm_prepare(b.device, &behind_norm, &(wick_algorithm){.name = "thin"}),
        WICK_BAD_INPUT);
    close_bench(&b);
    wick_runtime_close(runtime);
    assert_int_equal(wrong, 0);
}

static void in_bf16(void **state)
{
    check(WICK_BF16);
}

static void in_fp16(void **state)
{
    check(WICK_FP16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_bf16),
        cmocka_unit_test(in_fp16),
    };
    return exit_code(RUN_ON("cuda", tests));
}
