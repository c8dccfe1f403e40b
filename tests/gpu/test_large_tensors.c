/* Tensors beyond 2^31 and 2^32 elements. A batch made of copies of a small one has the same mean
 * loss and batch statistics, so it must give the small one's gradients. */
#include "support/network.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* An activation has 6 x 64 x 224 x 224 elements for each copy. That does not divide 2^31, so an
 * index that wraps reads other values. A power of two of copies scales gradients without rounding.
 */
enum { SMALL = 6, SIDE = 224, PAST_2_31 = 128, PAST_2_32 = 256 };
#define MEMORY_LIMIT ((int64_t)64 << 30)

/* Two algorithms may round a value apart in bf16, and so change the winner of a pooling window.
 * Sums hardly notice, but the gradient of single pixels does. A wrong index puts that off by
 * about 1. */
#define SUM_TOLERANCE 0.03
#define PIXEL_TOLERANCE 0.25

static const char plain[] = "first: conv out=64 kernel=3 pad=1\n relu\n"
                            "second: conv out=64 kernel=3 pad=1\n relu\n"
                            "maxpool kernel=2\n global_avgpool";
static const char normalised[] =
    "first: conv out=64 kernel=3 pad=1 bias=false\n batchnorm\n relu\n"
    "second: conv out=64 kernel=3 pad=1 bias=false\n batchnorm\n relu\n"
    "maxpool kernel=3 stride=2 pad=1\n global_avgpool";
static const char residual[] = "first: conv out=64 kernel=3 pad=1\n a: relu\n"
                               "second: conv out=64 kernel=1 bias=false\n b: batchnorm\n"
                               "add in=a,b\n relu\n global_avgpool";

typedef struct {
    wick_text name;
    outcome values;
    double tolerance;
} result;

enum { MOST_RESULTS = 16 };

static wick_buffer one_copy(wick_buffer whole, int copies, int index)
{
    whole.data = (char *)whole.data + wick_buffer_bytes(&whole) / copies * index;
    whole.shape.n = SMALL;
    return whole;
}

static void feed_copies(const network *net, int copies)
{
    wick_device *device = net->program->runtime->device;
    wick_buffer images;
    assert_ok(wick_program_input(net->program, net->images, &images));
    const wick_buffer first = one_copy(images, copies, 0);
    /* Each plane has a level of its own, so that the gradients are more than sums of noise. */
    float *values = random_floats(wick_shape_count(first.shape), 1);
    float *levels = random_floats(first.shape.n * first.shape.c, 2);
    for (int64_t i = 0; i < wick_shape_count(first.shape); i++)
        values[i] += levels[i / SIDE / SIDE];
    assert_ok(wick_device_write(device, &first, values));
    free(values);
    free(levels);
    for (int i = 1; i < copies; i++)
        assert_ok(device->copy(device, one_copy(images, copies, i).data, first.data,
                               wick_buffer_bytes(&first)));
    int32_t labels[SMALL * PAST_2_32];
    for (int i = 0; i < WICK_LENGTH(labels); i++)
        labels[i] = i % SMALL % 4;
    assert_ok(wick_write_labels(net->program, net->labels, labels));
}

static outcome last_copy(const network *net, const wick_tensor *tensor, int copies, float factor)
{
    const wick_buffer last = one_copy(tensor->buffer, copies, copies - 1);
    outcome read = {.count = wick_shape_count(last.shape)};
    read.values = calloc((size_t)read.count, sizeof(float));
    assert_ok(wick_device_read(net->program->runtime->device, &last, read.values));
    for (int64_t i = 0; i < read.count; i++)
        read.values[i] *= factor;
    return read;
}

/* Returns the number of results: 0 if memory is short. */
static int differentiate(wick_runtime *runtime, const char *layers, int copies, result *results)
{
    wick_graph *graph = wick_graph_create(runtime, WICK_TRAINING);
    network net =
        network_from_text(graph, layers, wick_shape_images((int64_t)SMALL * copies, 3, SIDE, SIDE));
    net.images->needs_gradient = true;
    wick_backward(graph, net.loss);
    wick_keep(net.logits);
    for (int i = 0; i < graph->tensor_count; i++)
        if (graph->tensors[i]->role != WICK_COMPUTED)
            wick_keep(graph->tensors[i]->gradient);
    const wick_status status = wick_compile(runtime, graph, &net.program);
    if (status == WICK_NO_MEMORY) {
        printf("%s\n", wick_last_error());
        return 0;
    }
    assert_ok(status);
    feed_copies(&net, copies);
    assert_ok(wick_run(net.program));
    int count = 0;
    results[count++] = (result){{"logits"}, last_copy(&net, net.logits, copies, 1), SUM_TOLERANCE};
    results[count++] = (result){
        {"images"}, last_copy(&net, net.images->gradient, copies, (float)copies), PIXEL_TOLERANCE};
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *weight = graph->tensors[i];
        if (weight->role != WICK_WEIGHT)
            continue;
        results[count] = (result){wick_text_format("%s", weight->name), {0}, SUM_TOLERANCE};
        outcome_add_tensor(&results[count++].values, &net, weight->gradient);
    }
    wick_program_free(net.program);
    return count;
}

static void check(const char *layers, unsigned stages)
{
    wick_options options = test_options();
    options.precision = WICK_BF16;
    options.memory_limit = MEMORY_LIMIT;
    wick_runtime *runtime = open_runtime(options, stages | WICK_STAGE_REUSE | WICK_STAGE_FALLBACK);
    result expected[MOST_RESULTS];
    result actual[MOST_RESULTS];
    const int count = differentiate(runtime, layers, 1, expected);
    int wrong = 0;
    int copies = PAST_2_31;
    for (; copies <= PAST_2_32 && differentiate(runtime, layers, copies, actual); copies *= 2) {
        printf("%" PRId64 " elements, in %s:", (int64_t)copies * SMALL * 64 * SIDE * SIDE,
               wick_text_bytes(runtime->allocated_bytes).text);
        for (int i = 0; i < count; i++) {
            const double error = outcome_error(actual[i].values, expected[i].values);
            printf(" %s %.1e", expected[i].name.text, error);
            wrong += error > expected[i].tolerance;
        }
        printf("\n");
    }
    for (int i = 0; i < count; i++)
        free(expected[i].values.values);
    wick_runtime_close(runtime);
    assert_int_equal(wrong, 0);
    if (copies <= PAST_2_32)
        skip_because("the GPU has too little memory for 2^32 elements");
}

static void conv_relu_and_pool(void **state)
{
    check(plain, WICK_STAGE_FUSE);
}

/* Each slice of such a pass has its own part of a bias's or a batch norm's gradient. */
static void fused_passes(void **state)
{
    check(plain, WICK_STAGE_FUSE | WICK_STAGE_FUSE_ALWAYS);
    check(normalised, WICK_STAGE_FUSE | WICK_STAGE_FUSE_ALWAYS);
}

static void batch_norm_and_pool(void **state)
{
    check(normalised, WICK_STAGE_FUSE);
}

static void batch_norm_and_pool_unfused(void **state)
{
    check(normalised, 0);
}

static void residual_block(void **state)
{
    check(residual, WICK_STAGE_FUSE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(conv_relu_and_pool),  cmocka_unit_test(fused_passes),
        cmocka_unit_test(batch_norm_and_pool), cmocka_unit_test(batch_norm_and_pool_unfused),
        cmocka_unit_test(residual_block),
    };
    return exit_code(RUN_ON("cuda", tests));
}
