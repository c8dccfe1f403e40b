/* Our depthwise kernels against `direct`, on random shapes. The op cases are so small that each
 * thread gets a row or two. Here it gets many, which begin and end anywhere in an image. A fused
 * pass is held against its unfused sequence. */
#include "ops/move.h"
#include "runtime/unfused.h"
#include "support/network.h"

#include <stdio.h>
#include <stdlib.h>

enum { SHAPES = 48, ELEMENTS = 1 << 23 };

/* Every twelve cover each size and stride, with both an even and an odd number of channels. */
static wick_conv_desc random_conv(int number, wick_conv_pass pass, wick_type type)
{
    uint64_t counter = (uint64_t)number << 8;
    const int size = 3 + 2 * (number % 3);
    const int stride = 1 + number / 3 % 2;
    wick_conv_desc conv = {.pass = pass, .types = {type, type, type}};
    conv.window = (wick_window){.kernel = {size, size}, .stride = {stride, stride}};
    conv.window.dilation = (wick_pair){1, 1};
    conv.window.pad.height = draw_between(&counter, 0, size);
    conv.window.pad.width = draw_between(&counter, 0, size);
    conv.channels = conv.out_channels = conv.groups =
        2 * draw_between(&counter, 1, 150) + number / 6 % 2;
    conv.height = draw_between(&counter, (int)wick_max(size - 2 * conv.window.pad.height, 1), 40);
    conv.width = draw_between(&counter, (int)wick_max(size - 2 * conv.window.pad.width, 1), 20);
    const int64_t images = ELEMENTS / (conv.channels * (conv.height + 4) * (conv.width + 4));
    conv.batch = draw_between(&counter, 1, (int)images);
    if (pass == WICK_FORWARD) {
        conv.epilogue.bias = draw_between(&counter, 0, 1);
        conv.epilogue.activation = draw_between(&counter, 0, 1) ? WICK_RELU : WICK_IDENTITY;
    } else {
        conv.epilogue.accumulate = draw_between(&counter, 0, 1);
    }
    return conv;
}

/* Every fusion meets every activation. */
static wick_conv_desc with_fusion(wick_conv_desc conv, int number)
{
    static const wick_activation kinds[] = {WICK_RELU6, WICK_HARDSWISH, WICK_SILU, WICK_RELU,
                                            WICK_IDENTITY};
    const wick_activation f = kinds[number % WICK_LENGTH(kinds)];
    const bool has_norm = number % 7 < 5 || f <= WICK_RELU;
    wick_conv_epilogue *epilogue = &conv.epilogue;
    if (conv.pass == WICK_DATA_GRADIENT) {
        *epilogue = (wick_conv_epilogue){
            .activation = f, .norm_sums = has_norm, .bias_gradient = !has_norm && number % 2};
        return conv;
    }
    if (has_norm || conv.pass == WICK_FILTER_GRADIENT)
        conv.prologue = (wick_conv_prologue){.norm = true, .activation = f};
    if (conv.pass == WICK_FORWARD) {
        epilogue->activation = has_norm ? WICK_IDENTITY : f;
        epilogue->statistics = number % 7 != 4;
        epilogue->running = epilogue->statistics && number % 2;
        epilogue->epsilon = 1e-5F;
        epilogue->momentum = 0.9F;
    }
    return conv;
}

typedef float fingerprints[WICK_CONV_SLOTS][WICK_FINGERPRINT_LENGTH];

/* Runs the pass on the same random operands each time, and sums up its outputs. */
static void fingerprint(wick_runtime *runtime, const wick_conv_desc *conv, wick_algorithm algorithm,
                        char *memory, fingerprints sums)
{
    wick_device *device = runtime->device;
    wick_conv_buffers operands = wick_conv_layout(conv);
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++) {
        if (!wick_conv_use(conv, slot))
            continue;
        operands.at[slot].data = memory;
        memory += wick_buffer_footprint(&operands.at[slot]);
        /* Such a mean would drown the variance in a sum of squares. */
        const bool large = slot == WICK_SLOT_BIAS && conv->epilogue.running;
        assert_ok(wick_device_fill(device, &operands.at[slot],
                                   (wick_fill){.mean = large ? 2000 : 0, .scale = 1},
                                   wick_random_stream(0, (uint64_t)slot)));
    }
    assert_ok(wick_algorithm_prepare(device, conv, &algorithm));
    assert_ok(wick_algorithm_run(device, conv, algorithm.name, &operands, memory));
    const wick_buffer out = {wick_shape_vector(WICK_FINGERPRINT_LENGTH), WICK_FLOAT32,
                             runtime->fingerprint};
    for (int slot = 0; slot < WICK_CONV_SLOTS; slot++) {
        if (!(wick_conv_use(conv, slot) & WICK_CONV_WRITES))
            continue;
        const wick_call call = {
            .in = &operands.at[slot], .out = &out, .in_count = 1, .out_count = 1};
        assert_ok(wick_device_call(device, "fingerprint", &call));
        assert_ok(device->download(device, sums[slot], out.data, wick_buffer_bytes(&out)));
    }
}

static int count_wrong(wick_runtime *runtime, const wick_conv_desc *conv, char *memory,
                       double tolerance)
{
    static const wick_algorithm ours[] = {{.name = "depthwise:16"}, {.name = "depthwise:32"}};
    static const wick_algorithm references[] = {{.name = "direct"},
                                                {.name = "unfused:depthwise:32"}};
    fingerprints expected;
    fingerprints actual;
    fingerprint(runtime, conv, references[wick_conv_is_fused(conv)], memory, expected);
    int wrong = 0;
    for (int i = 0; i < WICK_LENGTH(ours); i++) {
        fingerprint(runtime, conv, ours[i], memory, actual);
        for (int slot = 0; slot < WICK_CONV_SLOTS; slot++) {
            if (!(wick_conv_use(conv, slot) & WICK_CONV_WRITES))
                continue;
            const double error =
                relative_error(actual[slot], expected[slot], WICK_FINGERPRINT_LENGTH);
            if (error <= tolerance)
                continue;
            printf("%s is off by %.2g in slot %d of %s\n", ours[i].name, error, slot,
                   wick_conv_key(conv).text);
            wrong++;
        }
    }
    return wrong;
}

static void check(wick_precision precision, double tolerance)
{
    static const wick_conv_pass passes[] = {WICK_FORWARD, WICK_DATA_GRADIENT, WICK_FILTER_GRADIENT};
    wick_options options = test_options();
    options.precision = precision;
    wick_runtime *runtime = NULL;
    if (wick_runtime_open(&options, &runtime) != WICK_OK)
        skip_because(wick_last_error());
    void *memory = NULL;
    assert_ok(runtime->device->allocate(runtime->device, (int64_t)ELEMENTS * 32, &memory));
    int wrong = 0;
    for (int number = 0; number < SHAPES; number++)
        for (int i = 0; i < WICK_LENGTH(passes); i++) {
            const wick_conv_desc conv =
                random_conv(number, passes[i], wick_precision_type(precision));
            wrong += count_wrong(runtime, &conv, memory, tolerance);
            /* The unfused sequence rounds once more, between its steps. */
            const wick_conv_desc fused = with_fusion(conv, number);
            if (conv.window.kernel.width < 7)
                wrong += count_wrong(runtime, &fused, memory, 2 * tolerance);
        }
    runtime->device->release(runtime->device, memory);
    wick_runtime_close(runtime);
    assert_int_equal(wrong, 0);
}

static void in_fp32(void **state)
{
    check(WICK_FP32, 1e-4);
}

/* Both sum in fp32, so at worst they round apart. */
static void in_bf16(void **state)
{
    check(WICK_BF16, 0x1p-8);
}

static void in_fp16(void **state)
{
    check(WICK_FP16, 0x1p-11);
}

/* Three steps of a network whose depthwise layers can take in two of its three batch norms. */
static outcome train(unsigned stages, int norms_left)
{
    static const char layers[] = "conv out=8 kernel=3 pad=1\n batchnorm\n silu\n"
                                 "conv out=8 groups=8 kernel=3 pad=1\n batchnorm\n hardswish\n"
                                 "conv out=8 groups=8 kernel=5 stride=2 pad=2\n batchnorm";
    wick_options options = test_options();
    options.deterministic = true;
    wick_runtime *runtime = open_runtime(options, stages);
    network net = network_from_text(wick_graph_create(runtime, WICK_TRAINING), layers,
                                    wick_shape_images(16, 3, 20, 18));
    network_add_training(&net, &momentum_sgd);
    network_compile(runtime, &net);
    assert_int_equal(count_nodes(net.graph, "batchnorm_statistics"), norms_left);
    assert_int_equal(count_nodes(net.graph, "batchnorm"), norms_left);
    assert_int_equal(count_nodes(net.graph, "batchnorm_sums"), norms_left);
    const outcome result = network_train(&net, 3, wick_run);
    wick_runtime_close(runtime);
    return result;
}

static void a_fused_step_matches_the_unfused_and_repeats_its_bits(void **state)
{
    const outcome fused = train(WICK_ALL_STAGES, 1);
    assert_true(outcome_error(train(0, 3), fused) < 1e-5);
    assert_true(outcome_error(train(WICK_ALL_STAGES, 1), fused) == 0);
    free(fused.values);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fused_step_matches_the_unfused_and_repeats_its_bits),
        cmocka_unit_test(in_fp32),
        cmocka_unit_test(in_bf16),
        cmocka_unit_test(in_fp16),
    };
    return exit_code(RUN_ON("cuda", tests));
}
