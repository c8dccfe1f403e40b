/* The batch search, its figures and its policies. */
#include "data/fixture.h"
#include "support/mock_device.h"
#include "tools/max_batch.h"
#include "train/fit.h"

/* Deep and narrow, so that both the layout and recomputation have much to gain. */
#define UNIT "conv out=8 kernel=3 pad=1\nbatchnorm\nrelu\n"
static const char text[] =
    "input channels=3 height=12 width=12 classes=4\n" UNIT UNIT UNIT UNIT UNIT UNIT
    "global_avgpool\nflatten\nlinear out=classes\n";

typedef struct {
    wick_model *model;
    wick_runtime *runtime;
    wick_step_spec spec;
    wick_batch_search search;
} subject;

static void open_in(subject *s, int64_t room)
{
    const wick_options options = options_under_test();
    assert_ok(wick_model_parse("deep.wick", text, &s->model));
    assert_ok(wick_runtime_open(&options, &s->runtime));
    s->runtime->options.memory_limit = s->runtime->allocated_bytes + room;
    s->spec = wick_step_standard(s->model, WICK_TRAINING, 1);
    s->spec.source = WICK_STREAMED;
}

static void search_in(subject *s, int64_t room, bool sweeps)
{
    open_in(s, room);
    assert_ok(wick_search_batches(s->runtime, &s->spec, sweeps, &s->search));
}

static void finish(subject *s)
{
    wick_runtime_close(s->runtime);
    wick_model_free(s->model);
}

static void the_figures_agree_with_each_other(void **state)
{
    (void)state;
    subject s;
    search_in(&s, 2 << 20, false);
    const wick_batch_search *search = &s.search;
    assert_in_range(search->timed_count, 2, 8);
    assert_true(search->largest.recomputed_fraction > 0);
    for (int i = 0; i < search->timed_count; i++) {
        const wick_measurement *measured = &search->timed[i];
        const bool fast = measured->images_per_s >= WICK_FAST_FRACTION * search->best.images_per_s;
        assert_true(measured->images_per_s <= search->best.images_per_s);
        assert_true(!fast || measured->batch <= search->largest_fast.batch);
        int64_t sum = 0;
        for (int use = 0; use < WICK_USE_DRIVER; use++) {
            assert_true(measured->bytes[use] >= 0);
            sum += measured->bytes[use];
        }
        assert_int_equal(sum, measured->planned_bytes);
        assert_true(sum <= s.runtime->options.memory_limit);
    }
    assert_true(search->largest_fast.images_per_s >=
                WICK_FAST_FRACTION * search->best.images_per_s);
    assert_true(search->recommended.batch <= search->best.batch);
    finish(&s);
}

/* Time per image on an H100 in 12 GiB, against that of the first batch, which recomputes nothing.
 */
typedef struct {
    int64_t batch;
    double time;
} point;

static void time_on(const point *curve, int64_t batch, uint64_t seed, wick_batch_search *search)
{
    while (curve[1].batch < batch)
        curve++;
    const double along =
        fmax((double)(batch - curve[0].batch) / (double)(curve[1].batch - curve[0].batch), 0);
    const double noise = 0.997 + 0.006 * wick_random_uniform(seed, (uint64_t)batch);
    const double time = curve[0].time + along * (curve[1].time - curve[0].time);
    wick_search_record(search, &(wick_measurement){batch, .images_per_s = noise / time});
}

static void noisy_timings_do_not_move_the_largest_fast_batch(void **state)
{
    (void)state;
    enum { POINTS = 4 };
    static const struct {
        point curve[POINTS];
        int64_t expected; /* the last multiple before 85% of the best speed */
        int64_t or_else;  /* if one is within the noise of that */
    } cases[] = {/* vgg16, and resnet50 without annealing, whose steep end is the harder case. */
                 {{{540, 1}, {1408, 1.135}, {1844, 1.178}, {2334, 1.332}}, 1792, 1664},
                 {{{300, 1}, {600, 1.06}, {1327, 1.141}, {2207, 1.454}}, 1408},
                 /* Made up: one that slows at once, and one that only lacks scratch at the end. */
                 {{{300, 1}, {500, 1.15}, {700, 1.2}, {2000, 1.3}}, 576},
                 {{{1000, 1}, {1001, 1}, {1002, 1.4}, {1003, 1.5}}, 992}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        const point *curve = cases[i].curve;
        for (uint64_t seed = 0; seed < 100; seed++) {
            wick_batch_search search = {.unrecomputed_batch = curve[0].batch,
                                        .largest.batch = curve[POINTS - 1].batch};
            time_on(curve, 256, seed, &search);
            for (int64_t batch = search.largest.batch; batch;
                 batch = wick_search_next_batch(&search))
                time_on(curve, batch, seed, &search);
            if (search.largest_fast.batch != cases[i].or_else)
                assert_int_equal(search.largest_fast.batch, cases[i].expected);
        }
    }
}

static void smaller_stored_images_change_no_size(void **state)
{
    (void)state;
    subject s;
    search_in(&s, 2 << 20, false);
    s.spec.batch = s.search.largest.batch;
    const wick_shape smaller[] = {wick_shape_images(1, 1, 5, 5), wick_shape_images(1, 3, 1, 1)};
    for (int i = 0; i < 2 * WICK_LENGTH(smaller); i++) {
        wick_step_spec spec = s.spec;
        spec.mode = i % 2 ? WICK_INFERENCE : WICK_TRAINING;
        wick_fit usual;
        wick_fit small;
        assert_ok(wick_step_fit(s.runtime, &spec, &usual));
        spec.images = smaller[i / 2];
        assert_ok(wick_step_fit(s.runtime, &spec, &small));
        assert_int_equal(small.needed_bytes, usual.needed_bytes);
    }
    finish(&s);
}

static void each_policy_fits_at_least_as_much(void **state)
{
    (void)state;
    subject s;
    search_in(&s, 2 << 20, false);
    wick_measurement largest[WICK_POLICY_COUNT];
    assert_ok(wick_compare_policies(s.runtime, &s.spec, &s.search, largest));
    assert_int_equal(s.runtime->stages, WICK_ALL_STAGES);
    assert_true(largest[0].batch <= largest[1].batch);
    assert_true(largest[1].batch < largest[2].batch);
    assert_int_equal(largest[2].batch, s.search.unrecomputed_batch);
    assert_true(largest[2].batch < largest[3].batch);
    assert_true(largest[3].batch <= largest[4].batch);
    assert_int_equal(largest[4].batch, s.search.largest.batch);

    /* The baseline is given all that it can use. */
    s.runtime->stages &= ~wick_policies[WICK_POLICY_COUNT - 1].stages;
    s.spec.batch = largest[0].batch + 1;
    assert_int_equal(wick_step_compile(s.runtime, &s.spec, &(wick_step){0}), WICK_NO_MEMORY);
    finish(&s);
}

static void a_sweep_times_each_power_of_two(void **state)
{
    (void)state;
    subject s;
    search_in(&s, 1 << 20, true);
    int64_t next = 1;
    for (int i = 0; i < s.search.timed_count; i++) {
        assert_true(i == 0 || s.search.timed[i - 1].batch < s.search.timed[i].batch);
        next *= s.search.timed[i].batch == next ? 2 : 1;
    }
    assert_true(next >= s.search.largest.batch);
    finish(&s);
}

static void note_first_batch(void *first, const char *message)
{
    static const char lead[] = "running batch ";
    if (*(int64_t *)first == 0 && strncmp(message, lead, strlen(lead)) == 0)
        assert_true(wick_parse_integer(message + strlen(lead), first));
}

static void a_moderate_batch_runs_before_the_largest(void **state)
{
    (void)state;
    subject s;
    open_in(&s, 2 << 20);
    int64_t first = 0;
    s.runtime->options.notice = note_first_batch;
    s.runtime->options.notice_context = &first;
    assert_ok(wick_search_batches(s.runtime, &s.spec, false, &s.search));
    assert_int_equal(first, s.search.timed[0].batch);
    assert_in_range(first, 2, s.search.unrecomputed_batch);
    finish(&s);
}

static void want_of_scratch_lowers_the_largest_and_the_moderate_batch(void **state)
{
    (void)state;
    static const mock_algorithm hungry[] = {{"hungry", 1, 3 << 19}, {NULL}};
    subject s;
    open_in(&s, 2 << 20);
    s.runtime->stages &= ~(unsigned)WICK_STAGE_RECOMPUTE;
    mock_algorithms(s.runtime, hungry);
    assert_ok(wick_search_batches(s.runtime, &s.spec, false, &s.search));
    const wick_batch_search *search = &s.search;
    assert_int_equal(search->bound, WICK_BOUND_BY_SCRATCH);
    assert_true(2 * search->largest.batch < search->unrecomputed_batch);
    assert_true(search->timed[0].batch <= search->largest.batch * 7 / 8);
    assert_int_equal(search->timed[search->timed_count - 1].batch, search->largest.batch);
    finish(&s);
}

static void a_plan_on_paper_gives_the_device_s_own_batch(void **state)
{
    (void)state;
    subject s;
    search_in(&s, 1 << 20, false);
    wick_runtime paper;
    wick_largest_step largest;
    assert_ok(wick_runtime_on_paper(&s.runtime->options, &paper));
    assert_int_equal(paper.allocated_bytes, s.runtime->allocated_bytes);
    assert_ok(wick_plan_largest_batch(&paper, s.spec, &largest));
    assert_int_equal(largest.batch, s.search.largest.batch);
    finish(&s);
}

static void the_largest_input_runs_and_a_larger_one_does_not_fit(void **state)
{
    (void)state;
    /* One limit is too small for the model's own size. */
    for (int64_t room = 128 << 10; room <= 1 << 20; room *= 8) {
        subject s;
        open_in(&s, room);
        s.spec.batch = 2;
        s.spec.images.w = s.model->width = 48;
        s.spec.images.h = s.model->height = 24;
        wick_largest_step largest;
        assert_ok(wick_search_sizes(s.runtime, s.spec, true, &largest));
        assert_true(largest.step_ms > 0 && largest.fit.fits);
        assert_int_equal(largest.width > 48, room == 1 << 20);
        assert_int_equal(largest.height, (largest.width + 1) / 2);
        s.spec.images.w = s.model->width = largest.width + 1;
        s.spec.images.h = s.model->height = (largest.width + 2) / 2;
        wick_fit fit;
        assert_ok(wick_step_fit(s.runtime, &s.spec, &fit));
        assert_false(fit.fits);
        finish(&s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_figures_agree_with_each_other),
        cmocka_unit_test(noisy_timings_do_not_move_the_largest_fast_batch),
        cmocka_unit_test(smaller_stored_images_change_no_size),
        cmocka_unit_test(each_policy_fits_at_least_as_much),
        cmocka_unit_test(a_plan_on_paper_gives_the_device_s_own_batch),
        cmocka_unit_test(the_largest_input_runs_and_a_larger_one_does_not_fit),
        cmocka_unit_test(a_sweep_times_each_power_of_two),
        cmocka_unit_test(a_moderate_batch_runs_before_the_largest),
        cmocka_unit_test(want_of_scratch_lowers_the_largest_and_the_moderate_batch),
    };
    return RUN_ON_EACH_DEVICE(tests);
}
