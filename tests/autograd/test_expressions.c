/* Expressions: their errors, printing, evaluation without side effects, and their meeting with
 * layers. tests/parity/test_expressions.py holds their values against PyTorch's. */
#include "support/network.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const float six[] = {1, 2, 3, 4, 5, 6};
static const wick_optimizer sgd = {.rule = WICK_SGD, .learning_rate = 0.5F};

static wick_runtime *runtime;
static wick_graph *graph;
static wick_tensor *x; /* `six`, as 2x3 */

static void start_graph(void)
{
    graph = wick_graph_create(runtime, WICK_TRAINING);
    x = wick_input(graph, "x", WICK_SHAPE(2, 3), six);
}

static void start(wick_precision precision)
{
    wick_options options = test_options();
    options.precision = precision;
    runtime = open_runtime(options, WICK_ALL_STAGES & ~(unsigned)WICK_STAGE_TUNE);
    start_graph();
}

static void finish(void)
{
    if (graph->program)
        wick_program_free(graph->program);
    else
        wick_graph_free(graph);
    wick_runtime_close(runtime);
}

static wick_program *compile(void)
{
    wick_program *program = NULL;
    assert_ok(wick_compile(runtime, graph, &program));
    return program;
}

static void assert_near(const wick_tensor *tensor, const float *expected, int count, double error)
{
    float values[16];
    assert_int_equal(wick_tensor_count(tensor), count);
    assert_ok(wick_get(tensor, values));
    for (int i = 0; i < count; i++)
        if (!(fabsf(values[i] - expected[i]) <= error * fmax(1, fabsf(expected[i]))))
            fail_msg("value %d of %s is %g, not %g", i, tensor->name, values[i], expected[i]);
}

#define assert_values(tensor, ...)                                                                 \
    assert_near(tensor, (float[]){__VA_ARGS__}, WICK_LENGTH(((float[]){__VA_ARGS__})), 1e-6)

static wick_tensor *unset(wick_sizes shape)
{
    return wick_input(graph, "u", shape, NULL);
}

static void values_and_gradients_are_in_pytorchs_order(void **state)
{
    start(WICK_FP32);
    wick_tensor *column = wick_input(graph, "column", WICK_SHAPE(2, 1, 1), (float[]){1, -2});
    wick_tensor *y = wick_divide(x, column);
    assert_values(y, 1, 2, 3, 4, 5, 6, -0.5F, -1, -1.5F, -2, -2.5F, -3);
    assert_values(wick_transpose(wick_sum(y, 0), 0, -1), 0.5F, 2, 1, 2.5F, 1.5F, 3);
    wick_tensor *v = wick_parameter(graph, "v", WICK_SHAPE(3), (float[]){1, 0, -1});
    wick_tensor *product = wick_matmul(y, v);
    assert_values(product, -2, -2, 1, 1);
    wick_backward(graph, wick_mean(wick_pow(product, 2), WICK_ALL));
    assert_values(wick_gradient_of(product), -1, -1, 0.5F, 0.5F);
    assert_values(wick_gradient_of(column), -4, 0.5F);
    assert_values(wick_gradient(graph, "v"), -6.25F, -8.75F, -11.25F);
    assert_values(wick_gradient_of(x), -1.25F, 0, 1.25F, -1.25F, 0, 1.25F);
    finish();
}

/* The square of this softmax's denominator is beyond a float, either way. */
static void a_quotients_gradient_holds_for_extreme_divisors(void **state)
{
    for (int shift = -60; shift <= 60; shift += 120) {
        start(WICK_FP32);
        wick_tensor *powers = wick_exp(wick_add(x, wick_constant(graph, (float)shift)));
        wick_tensor *sums = wick_reshape(wick_sum(powers, 1), WICK_SHAPE(2, 1));
        wick_tensor *first = wick_input(graph, "first", WICK_SHAPE(2, 3), (float[6]){1});
        wick_backward(graph, wick_sum(wick_multiply(wick_divide(powers, sums), first), WICK_ALL));
        assert_values(wick_gradient_of(x), 0.08192507F, -0.02203304F, -0.05989202F, 0, 0, 0);
        finish();
    }
}

/* With 1 / b in between, 41 / 41 would be 0.99999994. */
static void a_quotient_is_rounded_once(void **state)
{
    enum { COUNT = 24 * 41 };
    const wick_sizes divisors[] = {WICK_SHAPE(41, 24), WICK_SHAPE(24), WICK_SHAPE(41, 1),
                                   WICK_SCALAR};
    float *a = random_floats(COUNT, 1);
    float *b = random_floats(COUNT, 2);
    a[0] = b[0] = 41;
    a[1] = b[1] = 1e-40F; /* whose reciprocal is infinite */
    start(WICK_FP32);
    for (int k = 0; k < WICK_LENGTH(divisors); k++) {
        float y[COUNT];
        wick_tensor *dividend = wick_input(graph, "a", WICK_SHAPE(41, 24), a);
        assert_ok(wick_get(wick_divide(dividend, wick_input(graph, "b", divisors[k], b)), y));
        for (int i = 0; i < COUNT; i++) {
            const int places[] = {i, i % 24, i / 24, 0};
            assert_true(y[i] == a[i] / b[places[k]]);
        }
    }
    wick_tensor *ones = wick_exp(wick_parameter(graph, "zeros", WICK_SHAPE(41), NULL));
    assert_near(wick_mean(ones, WICK_ALL), (float[]){1}, 1, 0);
    finish();
    free(a);
    free(b);
}

/* In each column, b b, 1 / b, y / b or dy a is beyond a float, and no result is. */
static void a_quotients_gradient_keeps_its_range(void **state)
{
    start(WICK_FP32);
    const wick_sizes shape = WICK_SHAPE(4);
    wick_tensor *a = wick_input(graph, "a", shape, (float[]){0x1p100F, 0x1p-140F, 1, 0x1p-100F});
    wick_tensor *b =
        wick_input(graph, "b", shape, (float[]){0x1p90F, 0x1p-141F, 0x1p-80F, 0x1p-70F});
    wick_tensor *dy = wick_input(graph, "dy", shape, (float[]){1, 0x1p-20F, 0x1p-80F, 0x1p-60F});
    wick_backward(graph, wick_sum(wick_multiply(wick_divide(a, b), dy), WICK_ALL));
    assert_near(wick_gradient_of(a), (float[]){0x1p-90F, 0x1p121F, 1, 0x1p10F}, 4, 0);
    assert_near(wick_gradient_of(b), (float[]){-0x1p-80F, -0x1p122F, -0x1p80F, -0x1p-20F}, 4, 0);
    finish();
}

static void assert_refused(const wick_tensor *result, const char *words)
{
    float values[6];
    assert_null(result);
    assert_fails(wick_get(wick_exp(wick_add(x, (wick_tensor *)result)), values), WICK_BAD_INPUT,
                 words);
    wick_program *program = NULL;
    assert_fails(wick_compile(runtime, graph, &program), WICK_BAD_INPUT, words);
    start_graph();
}

static void a_mistake_is_named_and_outlasts_later_calls(void **state)
{
    start(WICK_FP32);
    assert_refused(wick_add(x, unset(WICK_SHAPE(2))), "cannot broadcast x (2x3) with u (2)");
    assert_refused(wick_matmul(x, x), "x (2x3) by x (2x3): the first must have as many columns");
    assert_refused(wick_matmul(unset(WICK_SHAPE(2, 1, 1)), unset(WICK_SHAPE(3, 1, 1))),
                   "broadcast");
    assert_refused(wick_matmul(x, wick_constant(graph, 2)), "use wick_multiply");
    assert_refused(wick_mse(unset(WICK_SHAPE(2, 1)), unset(WICK_SHAPE(2))), "u is 2x1 and u is 2");
    assert_refused(wick_sum(x, 2), "axis 2, but x (2x3) has 2");
    assert_refused(wick_transpose(x, 0, -3), "axis -3");
    assert_refused(wick_reshape(x, WICK_SHAPE(4, -1)), "cannot make 4x-1 of x (2x3)");
    assert_refused(wick_reshape(x, WICK_SHAPE(-1, -1)), "6 values");
    assert_refused(wick_reshape(x, WICK_SHAPE(3)), "6 values");
    assert_refused(unset(WICK_SHAPE(3, 0)), "u would be 3x0");
    assert_refused(unset((wick_sizes){5, {1, 1, 1, 1}}), "5 dimensions");
    assert_refused(wick_add(unset(WICK_SHAPE(1 << 30, 1)), unset(WICK_SHAPE(1 << 30))), "2^44");
    assert_refused(wick_parameter(graph, NULL, WICK_SCALAR, NULL), "needs a name");
    wick_parameter(graph, "w", WICK_SCALAR, six);
    assert_refused(wick_parameter(graph, "w", WICK_SCALAR, six), "already has a weight");
    assert_refused(wick_exp(wick_labels(graph, 2)), "cannot take labels");
    assert_refused(wick_gradient_of(x), "call wick_backward first");
    assert_refused(wick_layer(graph, NULL, "linear out=1", unset(WICK_SHAPE(2, 2, 2))),
                   "u is 2x2x2");
    wick_graph *other = wick_graph_create(runtime, WICK_TRAINING);
    assert_refused(wick_add(x, wick_constant(other, 1)), "from one graph");
    wick_graph_free(other);
    wick_backward(graph, wick_parameter(graph, "w", WICK_SCALAR, NULL));
    wick_optimize(graph, &sgd);
    assert_refused(wick_exp(x), "before wick_optimize");

    float values[6];
    wick_tensor *later = unset(WICK_SCALAR);
    assert_fails(wick_get(wick_exp(later), values), WICK_BAD_INPUT, "\"u\" has no values");
    assert_fails(wick_set(wick_exp(x), six), WICK_BAD_INPUT, "exp is computed");
    wick_program *program = compile();
    assert_fails(wick_get(wick_exp(x), values), WICK_BAD_INPUT, "before wick_compile");
    assert_ok(wick_set(later, six));
    assert_ok(wick_run(program));
    assert_values(later, 1);
    finish();
}

static void a_compiled_graph_belongs_to_its_program(void **state)
{
    start(WICK_FP32);
    wick_tensor *y = wick_keep(wick_sum(x, 1));
    wick_program *program = compile();
    const int tensors = graph->tensor_count;
    assert_null(wick_layer(graph, NULL, "relu", x));
    assert_contains(wick_last_error(), "before wick_compile");
    assert_int_equal(graph->tensor_count, tensors);
    assert_fails(wick_compile(runtime, graph, &program), WICK_BAD_INPUT, "compiled already");
    wick_graph_free(graph);
    assert_ok(wick_run(program));
    assert_values(y, 6, 15);
    finish();
}

static void looking_changes_nothing(void **state)
{
    start(WICK_FP32);
    wick_tensor *labels = wick_labels(graph, 2);
    wick_tensor *logits = wick_layer(graph, "norm", "batchnorm", x);
    wick_tensor *loss = wick_cross_entropy(graph, logits, labels, 0);
    wick_backward(graph, loss);
    wick_optimize(graph, &sgd);
    float values[3];
    assert_ok(wick_set(labels, (float[]){0, 0.5F}));
    assert_fails(wick_get(loss, values), WICK_BAD_INPUT, "label 1 is 0.5");
    assert_ok(wick_set(labels, (float[]){0, 3}));
    assert_fails(wick_get(loss, values), WICK_BAD_INPUT, "there are 3 classes");
    assert_ok(wick_set(labels, (float[]){0, 2}));

    assert_values(loss, logf(3));
    assert_values(wick_gradient(graph, "norm.bias"), -1.0F / 6, 1.0F / 3, -1.0F / 6);
    assert_values(wick_graph_find(graph, "norm.running_mean"), 0, 0, 0);
    assert_values(wick_graph_find(graph, "norm.bias"), 0, 0, 0);
    wick_step_state step;
    assert_ok(wick_runtime_read_state(runtime, &step));
    assert_int_equal(step.batches + step.metrics.count, 0);

    assert_ok(wick_run(compile()));
    assert_values(loss, logf(3));
    assert_values(wick_graph_find(graph, "norm.running_mean"), 0.25F, 0.35F, 0.45F);
    assert_values(wick_graph_find(graph, "norm.bias"), 1.0F / 12, -1.0F / 6, 1.0F / 12);
    finish();
}

/* Otherwise a program would go back to them, unnoticed, once another had used the arena. */
static void first_values_serve_only_until_others_are_written(void **state)
{
    start(WICK_FP32);
    wick_tensor *sum = wick_keep(wick_sum(x, WICK_ALL));
    wick_program *program = compile();
    wick_graph *other = wick_graph_create(runtime, WICK_INFERENCE);
    for (int i = 0; i < 2; i++) {
        assert_ok(wick_run(program));
        assert_values(sum, 21);
        assert_values(wick_constant(other, 7), 7);
    }
    assert_ok(wick_set(x, (float[6]){4}));
    assert_ok(wick_run(program));
    assert_values(sum, 4);
    assert_values(wick_constant(other, 7), 7);
    assert_fails(wick_run(program), WICK_BAD_INPUT, "write \"x\" before running");
    wick_graph_free(other);
    finish();
}

/* loss = mean((images w^T)^2) / 1024 + sum(w^2) / 1024, with numbers that 16 bits hold exactly. */
static void expressions_meet_layers_in_every_precision(void **state)
{
    for (wick_precision p = WICK_FP32; p <= (on_gpu() ? WICK_FP16 : WICK_FP32); p++) {
        start(p);
        wick_tensor *images = wick_images(graph, 2, 3, 1, 1);
        wick_tensor *rows = wick_add(wick_reshape(images, WICK_SHAPE(2, 3)), x);
        wick_tensor *y = wick_layer(graph, "fc", "linear out=1 bias=false", rows);
        wick_tensor *w = wick_parameter(graph, "fc.weight", WICK_SHAPE(1, 3), NULL);
        wick_tensor *loss =
            wick_add(wick_mean(wick_pow(y, 2), WICK_ALL), wick_sum(wick_pow(w, 2), WICK_ALL));
        wick_tensor *scale = wick_constant(graph, 1024);
        wick_backward(graph, wick_divide(loss, scale));
        wick_tensor *dimages = wick_gradient_of(images);
        wick_tensor *dw = wick_keep(wick_multiply(wick_gradient_of(w), scale));
        wick_optimize(graph, &sgd);
        assert_ok(wick_set(images, (float[6]){0}));
        assert_ok(wick_set(w, (float[]){1, 0, -1}));
        for (int compiled = 0; compiled < 2; compiled++) {
            if (compiled)
                assert_ok(wick_run(compile()));
            assert_values(dimages, -0x1p-9F, 0, 0x1p-9F, -0x1p-9F, 0, 0x1p-9F);
            assert_values(dw, -8, -14, -20);
        }
        assert_values(w, 1 + 4.0F / 1024, 7.0F / 1024, -1 + 10.0F / 1024);
        finish();
    }
}

/* Broadcasts and sums along every axis, on images large enough to be recomputed and sliced. */
static outcome gradients_within(int64_t bytes, int64_t *needed)
{
    const wick_sizes shapes[] = {WICK_SHAPE(64, 4, 4, 4), WICK_SHAPE(1, 4, 4, 4),
                                 WICK_SHAPE(64, 1, 4, 1), WICK_SHAPE(4), WICK_SCALAR};
    wick_options options = test_options();
    options.memory_limit = bytes;
    runtime = open_runtime(options, WICK_ALL_STAGES);
    start_graph();
    wick_tensor *leaves[WICK_LENGTH(shapes)];
    float *values = random_floats(4096, 1);
    for (int i = 0; i < WICK_LENGTH(shapes); i++)
        leaves[i] = wick_input(graph, "leaf", shapes[i], values);
    wick_tensor *y = leaves[0];
    for (int i = 1; i < 13; i++)
        y = wick_tanh(wick_subtract(wick_multiply(y, leaves[1 + i % 4]), wick_abs(y)));
    wick_backward(graph, wick_sum(wick_pow(wick_mean(y, 0), 2), WICK_ALL));
    for (int i = 1; i < WICK_LENGTH(shapes); i++)
        leaves[i] = wick_gradient_of(leaves[i]);
    wick_fit fit;
    assert_ok(wick_graph_fit(runtime, graph, &fit));
    *needed = fit.needed_bytes;
    outcome result = {0};
    if (fit.fits) {
        const network net = {graph, compile()};
        assert_ok(wick_run(net.program));
        for (int i = 1; i < WICK_LENGTH(shapes); i++)
            outcome_add_tensor(&result, &net, leaves[i]);
    }
    free(values);
    finish();
    return result;
}

static void the_least_memory_gives_the_same_gradients(void **state)
{
    int64_t ample = 0;
    int64_t least = 0;
    const outcome expected = gradients_within(WICK_NO_LIMIT, &ample);
    gradients_within(1, &least);
    assert_true(least < ample);
    assert_true(outcome_error(gradients_within(least, &least), expected) < 1e-5);
    free(expected.values);
}

/* Fusion must leave whole any gradient that is asked for. wick_get's, before compiling, is unfused.
 */
static void fusion_keeps_the_gradient_of_each_layer(void **state)
{
    static const char *const layers[] = {"conv out=8 kernel=3 pad=1",
                                         "relu",
                                         "conv out=32 kernel=1 bias=false",
                                         "batchnorm",
                                         "relu6",
                                         "conv out=32 kernel=3 pad=1 groups=32",
                                         "batchnorm",
                                         "relu",
                                         "maxpool kernel=2",
                                         "conv out=8 kernel=3 pad=1",
                                         "relu",
                                         "maxpool kernel=2",
                                         "flatten",
                                         "linear out=3"};
    enum { MOST = 16 * 32 * 8 * 8 };
    float *pixels = random_floats(MOST, 1);
    float *unfused = random_floats(MOST, 2);
    float *fused = random_floats(MOST, 3);
    for (int chosen = 0; chosen <= WICK_LENGTH(layers); chosen++) {
        start(WICK_FP32);
        runtime->stages |= WICK_STAGE_FUSE_ALWAYS;
        wick_tensor *y[1 + WICK_LENGTH(layers)] = {wick_images(graph, 16, 3, 8, 8)};
        for (int i = 0; i < WICK_LENGTH(layers); i++)
            y[i + 1] = wick_layer(graph, NULL, layers[i], y[i]);
        wick_tensor *labels = wick_labels(graph, 16);
        wick_backward(graph, wick_cross_entropy(graph, y[WICK_LENGTH(layers)], labels, 0));
        const wick_tensor *gradient = wick_gradient_of(y[chosen]);
        wick_optimize(graph, &sgd);
        assert_ok(wick_set(y[0], pixels));
        assert_ok(wick_set(labels, (float[16]){1, 2, 1, 2}));
        assert_ok(wick_get(gradient, unfused));
        assert_ok(wick_run(compile()));
        assert_ok(wick_get(gradient, fused));
        const double error = relative_error(fused, unfused, wick_tensor_count(gradient));
        if (!(error < 1e-4))
            fail_msg("the gradient of %s is off by %g", y[chosen]->name, error);
        finish();
    }
    free(pixels);
    free(unfused);
    free(fused);
}

static void assert_printed(const wick_tensor *tensor, const char *expected)
{
    char text[512] = "";
    FILE *file = tmpfile();
    fflush(stdout);
    const int terminal = dup(STDOUT_FILENO);
    dup2(fileno(file), STDOUT_FILENO);
    const wick_status status = wick_print("t", tensor);
    dup2(terminal, STDOUT_FILENO);
    close(terminal);
    rewind(file);
    assert_true(fread(text, 1, sizeof text - 1, file) > 0);
    fclose(file);
    assert_ok(status);
    assert_string_equal(text, expected);
}

static void tensors_print_as_in_numpy(void **state)
{
    start(WICK_FP32);
    assert_printed(wick_mean(x, WICK_ALL), "t = 3.5\n");
    assert_printed(wick_sum(x, 1), "t = [6, 15]\n");
    assert_printed(wick_pow(x, 2), "t (2x3) =\n[[ 1,  4,  9],\n [16, 25, 36]]\n");
    assert_printed(wick_reshape(x, WICK_SHAPE(3, 1, 2)),
                   "t (3x1x2) =\n[[[1, 2]],\n\n [[3, 4]],\n\n [[5, 6]]]\n");
    wick_tensor *zeros = wick_parameter(graph, "zeros", WICK_SHAPE(600), NULL);
    assert_printed(
        wick_add(wick_reshape(wick_sum(x, 1), WICK_SHAPE(2, 1)), zeros),
        "t (2x600) =\n[[ 6,  6,  6, ...,  6,  6,  6],\n [15, 15, 15, ..., 15, 15, 15]]\n");
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_and_gradients_are_in_pytorchs_order),
        cmocka_unit_test(a_quotients_gradient_holds_for_extreme_divisors),
        cmocka_unit_test(a_quotient_is_rounded_once),
        cmocka_unit_test(a_quotients_gradient_keeps_its_range),
        cmocka_unit_test(a_mistake_is_named_and_outlasts_later_calls),
        cmocka_unit_test(a_compiled_graph_belongs_to_its_program),
        cmocka_unit_test(looking_changes_nothing),
        cmocka_unit_test(first_values_serve_only_until_others_are_written),
        cmocka_unit_test(expressions_meet_layers_in_every_precision),
        cmocka_unit_test(the_least_memory_gives_the_same_gradients),
        cmocka_unit_test(tensors_print_as_in_numpy),
    };
    /* The rules are the same on every device. */
    const struct CMUnitTest rules[] = {cmocka_unit_test(fusion_keeps_the_gradient_of_each_layer)};
    return RUN_ON("cpu", rules) ? EXIT_FAILURE : RUN_ON_EACH_DEVICE(tests);
}
