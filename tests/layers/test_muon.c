/* Muon against a float64 reference, on each device. */
#include "support/network.h"

#include <stdlib.h>
#include <string.h>

enum { STEPS = 4, MOST = 24 * 12 * 3 * 3 };
static const wick_optimizer muon = {.rule = WICK_MUON,
                                    .learning_rate = 0.24F,
                                    .momentum = 0.6F,
                                    .weight_decay = 0.1F,
                                    .schedule = WICK_LINEAR,
                                    .total_steps = STEPS};

/* The last two share a stack, in which one is padded. "tall" has more rows than columns. */
static const char layers[] = "tall: conv out=20 kernel=1\n gelu\n"
                             "odd: conv out=11 kernel=2 bias=false\n norm: batchnorm\n gelu\n"
                             "narrow: conv out=12 kernel=3 pad=1 bias=false\n gelu\n"
                             "wide: conv out=16 kernel=3 pad=1 bias=false";
static const char *const filters[] = {"tall.weight", "odd.weight", "narrow.weight", "wide.weight"};
enum { FILTERS = WICK_LENGTH(filters) };

typedef struct {
    const wick_tensor *gradient;
    int rows, columns;
    float before[MOST];
    double velocity[MOST];
} reference;

static double norm_of(const double *values, int count)
{
    double squares = 0;
    for (int i = 0; i < count; i++)
        squares += values[i] * values[i];
    return sqrt(squares);
}

/* product = x x^T y */
static void apply_gram(const double *x, const double *y, int rows, int columns, double *product)
{
    memset(product, 0, MOST * sizeof *product);
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < rows; j++) {
            double gram = 0;
            for (int k = 0; k < columns; k++)
                gram += x[i * columns + k] * x[j * columns + k];
            for (int k = 0; k < columns; k++)
                product[i * columns + k] += gram * y[j * columns + k];
        }
}

static void orthogonalise(double *x, int rows, int columns)
{
    const int count = rows * columns;
    const double norm = norm_of(x, count) + 1e-7;
    for (int i = 0; i < count; i++)
        x[i] /= norm;
    for (int iteration = 0; iteration < 3; iteration++) {
        double cube[MOST];
        double fifth[MOST];
        apply_gram(x, x, rows, columns, cube);
        apply_gram(x, cube, rows, columns, fifth);
        for (int i = 0; i < count; i++)
            x[i] = 3.4445 * x[i] - 4.7750 * cube[i] + 2.0315 * fifth[i];
    }
}

/* The error of the step itself, which is smaller than the weight. */
static double error_of_step(const network *net, const char *name, reference *filter, double rate)
{
    const int count = filter->rows * filter->columns;
    float gradient[MOST];
    float actual[MOST];
    assert_ok(wick_read(net->program, filter->gradient, gradient));
    assert_ok(wick_weight_read(net->program->runtime, name, actual, count));
    double step[MOST] = {0};
    double weight[MOST] = {0};
    for (int i = 0; i < count; i++) {
        filter->velocity[i] = 0.6 * filter->velocity[i] + gradient[i];
        step[i] = gradient[i] + 0.6 * filter->velocity[i];
        weight[i] = filter->before[i];
    }
    orthogonalise(step, filter->rows, filter->columns);
    const double factor = (1 - 0.1 * rate) * sqrt(filter->rows) / norm_of(weight, count);
    float expected[MOST];
    for (int i = 0; i < count; i++) {
        expected[i] = (float)step[i];
        actual[i] = (float)((factor * weight[i] - actual[i]) / rate);
    }
    return relative_error(actual, expected, count);
}

static network build(wick_precision precision, const wick_optimizer *optimizer,
                     reference *references)
{
    wick_options options = test_options();
    options.precision = precision;
    wick_runtime *runtime = open_runtime(options, WICK_ALL_STAGES & ~(unsigned)WICK_STAGE_TUNE);
    network net = network_from_text(wick_graph_create(runtime, WICK_TRAINING), layers,
                                    wick_shape_images(6, 3, 5, 5));
    wick_backward(net.graph, net.loss);
    for (int i = 0; references && i < FILTERS; i++) {
        const wick_tensor *gradient = references[i].gradient = wick_gradient(net.graph, filters[i]);
        references[i].rows = (int)gradient->buffer.shape.n;
        references[i].columns = (int)wick_tensor_count(gradient) / references[i].rows;
    }
    wick_optimize(net.graph, optimizer);
    network_compile(runtime, &net);
    return net;
}

static void finish(const network *net)
{
    wick_runtime *runtime = net->program->runtime;
    wick_program_free(net->program);
    wick_runtime_close(runtime);
}

static void set_loss_scale(const network *net, float scale)
{
    wick_step_state state;
    assert_ok(wick_runtime_read_state(net->program->runtime, &state));
    state.loss_scale = scale;
    assert_ok(wick_runtime_write_state(net->program->runtime, &state));
}

static void check_steps(wick_precision precision, double tolerance)
{
    reference *references = calloc(FILTERS, sizeof *references);
    assert_non_null(references);
    const network net = build(precision, &muon, references);
    assert_in_range(count_nodes(net.graph, "muon_update"), 2, FILTERS - 1);
    if (precision == WICK_FP16)
        set_loss_scale(&net, 256); /* so that no step overflows */
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < FILTERS; i++)
            assert_ok(wick_weight_read(net.program->runtime, filters[i], references[i].before,
                                       wick_tensor_count(references[i].gradient)));
        network_feed(&net, (uint64_t)step);
        assert_ok(wick_run(net.program));
        for (int i = 0; i < FILTERS; i++) {
            const double rate = 0.24 * (STEPS - step) / STEPS;
            const double error = error_of_step(&net, filters[i], &references[i], rate);
            if (!(error < tolerance))
                fail_msg("step %d of %s is off by %g", step, filters[i], error);
        }
    }
    finish(&net);
    free(references);
}

/* In 16 bits, ten results are rounded in turn, and the iteration magnifies the early errors. */
static void steps_match_the_float64_reference(void **state)
{
    check_steps(WICK_FP32, 2e-5);
    if (on_gpu()) {
        check_steps(WICK_FP16, 16 * 0x1p-11);
        check_steps(WICK_BF16, 16 * 0x1p-8);
    }
}

static void other_weights_follow_sgd(void **state)
{
    float shifts[2][11];
    for (int i = 0; i < 2; i++) {
        wick_optimizer optimizer = muon;
        optimizer.rule = i ? WICK_SGD : WICK_MUON;
        const network net = build(WICK_FP32, &optimizer, NULL);
        network_feed(&net, 0);
        assert_ok(wick_run(net.program));
        assert_ok(wick_weight_read(net.program->runtime, "norm.bias", shifts[i], 11));
        finish(&net);
    }
    assert_true(relative_error(shifts[0], shifts[1], 11) < 1e-5);
}

/* The first of two accumulated batches is skipped, just as an overflow in fp16 is. */
static void a_skipped_update_changes_nothing(void **state)
{
    wick_optimizer optimizer = muon;
    optimizer.accumulate = 2;
    const network net = build(WICK_FP32, &optimizer, NULL);
    wick_runtime *runtime = net.program->runtime;
    float before[20 * 3];
    float after[20 * 3];
    const int count = WICK_LENGTH(before);
    assert_ok(wick_weight_read(runtime, "tall.weight", before, count));
    for (int batch = 0; batch < 2; batch++) {
        network_feed(&net, (uint64_t)batch);
        assert_ok(wick_run(net.program));
        assert_ok(wick_weight_read(runtime, "tall.weight", after, count));
        assert_int_equal(relative_error(after, before, count) > 0, batch);
        assert_ok(wick_weight_read(runtime, "tall.weight#muon", after, count));
        assert_int_equal(after[0] != 0, batch);
    }
    finish(&net);
}

/* With blank images, "tall" has no gradient. Subnormal numbers would slow a CPU's products, so it
 * drops what is that small. A GPU is as fast with them, and follows the formula. */
static void a_dead_filters_velocity_decays(void **state)
{
    const network net = build(WICK_FP32, &muon, NULL);
    wick_runtime *runtime = net.program->runtime;
    const float blank[6 * 3 * 5 * 5] = {0};
    float velocity[20 * 3] = {1, [4] = 1e-20F, [8] = 1.5e-38F};
    float weight[20 * 3] = {1};
    const int count = WICK_LENGTH(weight);
    assert_ok(wick_weight_write(runtime, "tall.weight#muon", velocity, count));
    assert_ok(wick_weight_write(runtime, "tall.weight", weight, count));
    network_feed(&net, 0);
    assert_ok(wick_write(net.program, net.images, blank));
    assert_ok(wick_run(net.program));
    assert_ok(wick_weight_read(runtime, "tall.weight#muon", velocity, count));
    assert_ok(wick_weight_read(runtime, "tall.weight", weight, count));
    assert_true(velocity[0] == 0.6F && velocity[4] == 0.6F * 1e-20F);
    assert_true(velocity[8] == (on_gpu() ? 0.6F * 1.5e-38F : 0));
    /* So small a singular value meets only the linear term of each iteration. */
    const float stepped = on_gpu() ? -0.24F * powf(3.4445F, 3) * 1e-20F : 0;
    assert_true(relative_error(&weight[4], &stepped, 1) < 2e-5);
    finish(&net);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_match_the_float64_reference),
        cmocka_unit_test(other_weights_follow_sgd),
        cmocka_unit_test(a_skipped_update_changes_nothing),
        cmocka_unit_test(a_dead_filters_velocity_decays),
    };
    return RUN_ON_EACH_DEVICE(tests);
}
