/* The two 16-bit float formats, on the host. Conversions round to nearest, ties to even. */
#ifndef WICK_TENSOR_HALF_H
#define WICK_TENSOR_HALF_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* bfloat16 is the upper half of a float: the same range, with 8 significant bits. */
static inline uint16_t wick_to_bfloat16(float value)
{
    if (isnan(value))
        return 0x7fc0;
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float wick_from_bfloat16(uint16_t half)
{
    const uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* float16 has 11 significant bits, ends at 65,504, and loses bits below 2^-14. */
static inline uint16_t wick_to_float16(float value)
{
    const int sign = signbit(value) ? 0x8000 : 0;
    const float size = fabsf(value);
    if (!(size < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    const int exponent = size < 0x1p-14F ? -14 : ilogbf(size);
    /* The significand's leading 1, or a carry out of it, adds to the exponent field. */
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)rintf(ldexpf(size, 10 - exponent))));
}

static inline float wick_from_float16(uint16_t half)
{
    const int exponent = half >> 10 & 31;
    const int fraction = half & 1023;
    float size = ldexpf((float)(fraction + 1024), exponent - 25);
    if (exponent == 0)
        size = (float)fraction * 0x1p-24F;
    else if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return half & 0x8000 ? -size : size;
}

#endif
