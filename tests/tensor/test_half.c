/* Conversions to and from both 16-bit formats, for every value and every tie between two. */
#include "support/check.h"
#include "tensor/half.h"

static void check_format(uint16_t (*narrow)(float), float (*widen)(uint16_t), uint16_t infinity)
{
    for (uint16_t bits = 0; bits < infinity; bits++) {
        const float value = widen(bits);
        assert_int_equal(narrow(value), bits);
        assert_int_equal(narrow(-value), bits | 0x8000);
        assert_true(widen(bits | 0x8000) == -value);
        const float gap = bits + 1 < infinity ? widen(bits + 1) - value : value - widen(bits - 1);
        const float tie = value + gap / 2;
        assert_int_equal(narrow(nextafterf(tie, 0)), bits);
        assert_int_equal(narrow(tie), bits + bits % 2);
        assert_int_equal(narrow(nextafterf(tie, INFINITY)), bits + 1);
    }
    assert_true(widen(infinity) == INFINITY);
    assert_int_equal(narrow(-INFINITY), infinity | 0x8000);
    assert_true(isnan(widen(narrow(NAN))) && isnan(widen(infinity + 1)));
}

static void bfloat16_rounds_to_nearest_even(void **state)
{
    assert_true(wick_from_bfloat16(0x3fc0) == 1.5F);
    check_format(wick_to_bfloat16, wick_from_bfloat16, 0x7f80);
}

static void float16_rounds_to_nearest_even(void **state)
{
    assert_true(wick_from_float16(0x3e00) == 1.5F);
    assert_true(wick_from_float16(0x7bff) == 65504 && wick_from_float16(1) == 0x1p-24F);
    check_format(wick_to_float16, wick_from_float16, 0x7c00);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bfloat16_rounds_to_nearest_even),
        cmocka_unit_test(float16_rounds_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
