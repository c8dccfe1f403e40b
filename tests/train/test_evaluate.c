/* Each sample's result, and the confusion matrix, against plain counting. */
#include "train/scored.h"

static wick_status (*real_download)(wick_device *, void *, const void *, int64_t);
static int downloads;

static wick_status count_download(wick_device *device, void *to, const void *from, int64_t bytes)
{
    downloads++;
    return real_download(device, to, from, bytes);
}

static void assert_results(const scored *job)
{
    const int64_t classes = job->info.model->classes;
    const wick_class_result *results = job->evaluation.results.items;
    int64_t correct = 0;
    double loss = 0;
    for (int64_t i = 0; i < job->split.shape.n; i++) {
        const uint8_t *row = job->split.images + i * classes;
        const int32_t label = job->split.labels[i];
        int predicted = 0;
        int rank = 0;
        double sum = 0;
        for (int c = 0; c < classes; c++) {
            predicted = row[c] > row[predicted] ? c : predicted;
            rank += c < label ? row[c] >= row[label] : row[c] > row[label];
            sum += exp(row[c] * LOGIT_STEP);
        }
        assert_int_equal(results[i].predicted, predicted);
        assert_int_equal(results[i].label, label);
        assert_int_equal(results[i].rank, rank);
        assert_float_equal(results[i].confidence, exp(row[predicted] * LOGIT_STEP) / sum, 1e-5);
        assert_float_equal(results[i].loss, log(sum) - row[label] * LOGIT_STEP, 1e-4);
        correct += rank == 0;
        loss += results[i].loss;
    }
    assert_int_equal(lround(job->evaluation.score.metric * job->evaluation.score.count), correct);
    assert_float_equal(job->evaluation.score.loss, loss / job->split.shape.n, 1e-4);
}

/* Returns how often the host waited for logits. */
static int check(int classes, int count, int batch, bool room, wick_options options)
{
    scored job;
    scored_create(&job, classes, count, "", options);
    scored_open(&job, batch);
    if (!room)
        job.runtime->options.memory_limit = job.runtime->allocated_bytes;
    real_download = job.runtime->device->download;
    job.runtime->device->download = count_download;
    downloads = -2; /* the step's state is read before and after */
    const int64_t allocated = job.runtime->allocated_bytes;
    scored_run(&job);
    assert_int_equal(job.runtime->allocated_bytes, allocated);
    assert_results(&job);
    scored_free(&job);
    return downloads;
}

static void logits_are_read_many_batches_at_a_time(void **state)
{
    (void)state;
    wick_options options = options_under_test();
    assert_int_equal(check(7, 100, 8, true, options), 1);
    assert_int_equal(check(7, 100, 500, true, options), 1);
    assert_int_equal(check(1, 3, 1, true, options), 1);
    assert_int_equal(check(1000, 4500, 64, true, options), 2);
    options.precision = WICK_FASTEST;
    assert_int_equal(check(7, 100, 8, true, options), 1);
}

static void with_no_memory_to_spare_they_are_read_batch_by_batch(void **state)
{
    (void)state;
    assert_int_equal(check(7, 100, 8, false, options_under_test()), 13);
}

static void the_confusion_matrix_counts_every_pair(void **state)
{
    (void)state;
    enum { MANY = 30, COUNT = 600 };
    scored job;
    scored_create(&job, MANY, COUNT, "", options_under_test());
    for (int i = 0; i < 9; i++) {
        job.split.labels[i] = MANY - 1;
        job.split.images[i * MANY + MANY - 2] = 255;
    }
    scored_open(&job, 64);
    scored_run(&job);
    const wick_class_result *results = job.evaluation.results.items;
    wick_confusion_matrix confusion;
    assert_ok(wick_confusion_count(results, COUNT, MANY, &confusion));
    int matrix[MANY][MANY] = {{0}};
    int near = 0;
    for (int i = 0; i < COUNT; i++) {
        matrix[job.split.labels[i]][results[i].predicted]++;
        near += results[i].rank <= 4;
    }
    assert_int_equal(lround(confusion.top5_accuracy * COUNT), near);
    for (int a = 0; a < MANY; a++) {
        for (int b = 0; b < MANY; b++) {
            assert_int_equal(wick_confusion_cell(&confusion, a, b), matrix[a][b]);
            confusion.classes[a].count -= matrix[a][b];
            confusion.classes[a].predicted -= matrix[b][a];
        }
        assert_true(confusion.classes[a].count == 0 && confusion.classes[a].predicted == 0);
    }
    assert_int_equal(confusion.shown_count, WICK_MOST_SHOWN_CLASSES);
    assert_int_equal(confusion.shown[confusion.shown_count - 2], MANY - 2);
    assert_int_equal(confusion.shown[confusion.shown_count - 1], MANY - 1);
    wick_confusion_free(&confusion);
    scored_free(&job);
}

/* `cells` is a confusion matrix of two classes, row by row. The model has a third. */
static wick_confusion_matrix matrix_of(const int *cells)
{
    wick_class_result results[1000];
    int count = 0;
    for (int cell = 0; cell < 4; cell++)
        for (int i = 0; i < cells[cell]; i++)
            results[count++] = (wick_class_result){.label = cell / 2, .predicted = cell % 2};
    wick_confusion_matrix matrix;
    assert_ok(wick_confusion_count(results, count, 3, &matrix));
    return matrix;
}

static void averages_leave_out_absent_classes(void **state)
{
    (void)state;
    wick_confusion_matrix matrix = matrix_of((int[]){8, 2, 1, 1});
    assert_float_equal(matrix.balanced_accuracy, (0.8 + 0.5) / 2, 1e-6);
    assert_float_equal(matrix.macro_f1, (16.0 / 19 + 2.0 / 5) / 2, 1e-6);
    assert_true(isnan(wick_recall(&matrix.classes[2])));
    wick_confusion_free(&matrix);
    /* A class that is only predicted has no recall, but an F1 of 0. */
    matrix = matrix_of((int[]){3, 1, 0, 0});
    assert_float_equal(matrix.balanced_accuracy, 0.75, 1e-6);
    assert_float_equal(matrix.macro_f1, 3.0 / 7, 1e-6);
    wick_confusion_free(&matrix);
}

static void a_score_that_says_little_gets_a_warning(void **state)
{
    (void)state;
    static const struct {
        int cells[4], rare;
        bool guesses, misses;
    } cases[] = {
        {{490, 0, 10, 0}, 1, true, true},     {{26, 24, 23, 27}, -1, true, false},
        {{490, 0, 6, 4}, 1, false, true},     {{440, 50, 2, 8}, -1, false, false},
        {{40, 10, 10, 40}, -1, false, false}, {{9, 1, 0, 0}, 1, false, false},
    };
    const wick_weights_info info = {.model = &(wick_model){.classes = 3},
                                    .class_names = (char *[]){"tee", "shirt", "coat"}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        wick_confusion_matrix matrix = matrix_of(cases[i].cells);
        const wick_text warning = wick_confusion_warning(&matrix, &info, cases[i].rare);
        assert_int_equal(strstr(warning.text, "commonest class, \"tee\"") != NULL,
                         cases[i].guesses);
        assert_int_equal(strstr(warning.text, "\"shirt\"; train with --balance") != NULL,
                         cases[i].misses);
        wick_confusion_free(&matrix);
    }
}

/* The logits are the pixels of a 3x4 image, so they show the views themselves. */
static void tta_averages_mirrored_and_shifted_views(void **state)
{
    enum { HEIGHT = 3, WIDTH = 4, PIXELS = HEIGHT * WIDTH, COUNT = 5 };
    static const int rows[3][HEIGHT] = {{0, 1, 2}, {1, 0, 1}, {1, 2, 1}};
    static const int columns[3][WIDTH] = {{0, 1, 2, 3}, {1, 0, 1, 2}, {1, 2, 3, 2}};
    wick_options options = options_under_test();
    options.precision = WICK_FASTEST;
    scored job;
    scored_create(&job, PIXELS, COUNT, "", options);
    job.info.model->height = job.split.shape.h = HEIGHT;
    job.info.model->width = job.split.shape.w = WIDTH;
    assert_ok(wick_evaluation_open(job.runtime, NULL, &job.info, &job.split, COUNT, true,
                                   &job.evaluation));
    scored_run(&job);
    float logits[COUNT * PIXELS];
    const wick_step *step = &job.evaluation.loader.step;
    assert_ok(wick_read(step->program, step->outputs, logits));
    for (int i = 0; i < COUNT * PIXELS; i++) {
        double expected = 0;
        for (int view = 0; view < 6; view++) {
            const int row = rows[view / 2][i / WIDTH % HEIGHT];
            const int column = columns[view / 2][view % 2 ? WIDTH - 1 - i % WIDTH : i % WIDTH];
            expected += job.split.images[i - i % PIXELS + row * WIDTH + column] * LOGIT_STEP /
                        (view < 2 ? 4 : 8);
        }
        assert_float_equal(logits[i], expected, 1e-4);
    }
    scored_free(&job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(averages_leave_out_absent_classes),
        cmocka_unit_test(a_score_that_says_little_gets_a_warning),
        cmocka_unit_test(logits_are_read_many_batches_at_a_time),
        cmocka_unit_test(with_no_memory_to_spare_they_are_read_batch_by_batch),
        cmocka_unit_test(the_confusion_matrix_counts_every_pair),
        cmocka_unit_test(tta_averages_mirrored_and_shifted_views),
    };
    return RUN_ON_EACH_DEVICE(tests);
}
