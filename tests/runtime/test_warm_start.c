/* What the timings at one batch say about another. */
#include "runtime/tuner.h"
#include "support/check.h"

/* Each letter names an algorithm. The first takes `ms`, and each other `gap` more than the last. */
static wick_algorithm_list spaced(const char *letters, float ms, float gap)
{
    wick_algorithm_list list = {.count = 0};
    for (; letters[list.count]; list.count++)
        list.algorithms[list.count] = (wick_algorithm){.name = {letters[list.count]},
                                                       .status = WICK_ALGORITHM_OK,
                                                       .ms = ms + gap * (float)list.count};
    return list;
}

static wick_algorithm_list ranked(const char *letters, float ms)
{
    return spaced(letters, ms, ms / 100);
}

static wick_conv_desc pass_over(int64_t batch, int64_t side)
{
    return (wick_conv_desc){.batch = batch,
                            .channels = 64,
                            .height = side,
                            .width = side,
                            .out_channels = 64,
                            .groups = 1,
                            .window = {{1, 1}, {1, 1}, {0, 0}, {1, 1}}};
}

static void only_a_busy_batch_warm_starts_one_that_is_not_similar(void **state)
{
    static const struct {
        int64_t known_batch, batch, side;
        float ms;
        bool suits;
    } cases[] = {{8, 4, 7, 1, true},       {8, 16, 7, 0.001F, true}, {8, 17, 7, 1, false},
                 {64, 9000, 7, 1, true},   {63, 9000, 7, 1, false},  {64, 9000, 7, 0.01F, false},
                 {9000, 64, 7, 100, true}, {9000, 64, 7, 1, false},  {256, 16, 7, 1, false},
                 {256, 16, 64, 1, true},   {64, 64, 7, 1, false}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        const wick_algorithm_list known = ranked("ab", cases[i].ms);
        const wick_conv_desc conv = pass_over(cases[i].batch, cases[i].side);
        assert_int_equal(
            wick_warm_start_suits((wick_warm_start){&known, cases[i].known_batch}, &conv),
            cases[i].suits);
    }
    const wick_algorithm_list none = ranked("", 1);
    const wick_conv_desc conv = pass_over(65, 7);
    assert_false(wick_warm_start_suits((wick_warm_start){&none, 64}, &conv));
}

static void only_a_long_pass_over_many_images_is_rehearsed(void **state)
{
    static const int64_t cases[][3] = {
        {511, 112, 0}, {512, 112, 128}, {9000, 112, 128}, {9000, 28, 1024}, {4000, 28, 0}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        const wick_conv_desc conv = pass_over(cases[i][0], cases[i][1]);
        assert_int_equal(wick_warm_start_rehearsal((wick_peak){1e15, 3e12, 0}, &conv), cases[i][2]);
        assert_int_equal(wick_warm_start_rehearsal((wick_peak){0}, &conv), 0);
    }
}

static void expected_times_grow_with_the_batch(void **state)
{
    const wick_algorithm_list known = spaced("ab", 1, 1);
    assert_true(wick_warm_start_expected_ms((wick_warm_start){&known, 64}, "b", 640) == 20);
    assert_true(wick_warm_start_expected_ms((wick_warm_start){&known, 64}, "x", 640) == 0);
    assert_true(wick_warm_start_expected_ms((wick_warm_start){NULL, 0}, "b", 640) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_long_pass_over_many_images_is_rehearsed),
        cmocka_unit_test(only_a_busy_batch_warm_starts_one_that_is_not_similar),
        cmocka_unit_test(expected_times_grow_with_the_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
