/* cmocka, and the assertions that most tests need. */
#ifndef WICK_TESTS_CHECK_H
#define WICK_TESTS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <wick/wick.h>

/* The exit code that CTest counts as skipped. */
enum { SKIPPED = 77 };

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != WICK_OK)                                                                     \
            fail_msg("%s: %s", #call, wick_last_error());                                          \
    } while (0)

/* The call fails with that status, and a message that contains the words. */
#define assert_fails(call, status, words)                                                          \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(wick_last_error(), words);                                                 \
    } while (0)

void assert_contains(const char *text, const char *words);

/* |actual - expected| / |expected|, over all values. NaN gives infinity. */
double relative_error(const float *actual, const float *expected, int64_t count);

/* Normally distributed; the caller frees them. */
float *random_floats(int64_t count, uint64_t seed);

/* Whether a CUDA device opens. Prints the reason if not. */
bool have_gpu(void);

#endif
