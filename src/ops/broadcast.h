/* Broadcasting, and the reduction that is its gradient. Along any of n, h, w and c, a broadcast
 * operand may have size 1, and then stands for every position.
 *
 * mul(x*, factor*, [addend*]) -> x * factor + addend_scale * addend, in x's shape. The factor is
 *     broadcast, and may be fp32. So is the addend broadcast, but not along c.
 * divide(x*, divisor*) -> x / divisor, by the same kernel.
 * sum(x, [other]) -> the sum of x * other along each axis on which the result has size 1. Both have
 *     one shape. The result may be fp32.
 * global_avgpool(x) -> the sum along h and w, over h * w. */
#ifndef WICK_OPS_BROADCAST_H
#define WICK_OPS_BROADCAST_H

#include "tensor/kernel.h"

typedef struct {
    float addend_scale;
    bool divides;
} wick_mul_params;

/* The elements from one position to the next, along each axis; 0 where it is broadcast. */
typedef struct {
    int64_t n, h, w, c;
} wick_strides;

static inline wick_strides wick_broadcast_strides(wick_shape shape)
{
    const wick_strides strides = {shape.n > 1 ? shape.h * shape.w * shape.c : 0,
                                  shape.h > 1 ? shape.w * shape.c : 0, shape.w > 1 ? shape.c : 0,
                                  shape.c > 1};
    return strides;
}

WICK_FORMULA int64_t wick_strided(wick_strides strides, int64_t n, int64_t h, int64_t w, int64_t c)
{
    return n * strides.n + h * strides.h + w * strides.w + c * strides.c;
}

/* Where element `index` of a tensor of that shape is, in an operand with these strides. */
WICK_FORMULA int64_t wick_strided_index(wick_strides strides, wick_shape shape, int64_t index)
{
    const int64_t row = index / shape.c;
    const int64_t line = row / shape.w;
    return wick_strided(strides, line / shape.h, line % shape.h, row % shape.w, index % shape.c);
}

static inline bool wick_broadcasts_to(wick_shape from, wick_shape to)
{
    return (from.n == to.n || from.n == 1) && (from.h == to.h || from.h == 1) &&
           (from.w == to.w || from.w == 1) && (from.c == to.c || from.c == 1);
}

/* The box of x's elements that each element of the result sums. */
static inline wick_shape wick_reduced_box(wick_shape x, wick_shape result)
{
    return wick_shape_images(x.n / result.n, x.c / result.c, x.h / result.h, x.w / result.w);
}

#endif
