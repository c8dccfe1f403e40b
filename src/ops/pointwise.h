/* Pointwise (1x1) convolutions with short sums. They wait on memory, not on arithmetic, so each
 * does its neighbours' work as well. Channels come in eights, and the params are an activation's.
 *
 * pointwise(x, filter, bias, [addend*], no mask, [x2, filter2, bias2]) -> y, [mask].
 *     y = f(x filter^T + bias + x2 filter2^T + bias2 + addend). The mask is batch norm's: a bit for
 *     each element, set where y > 0.
 * pointwise_activation_backward(x, filter, bias, dy*) -> g, [the bias_gradient of g]. It recomputes
 *     what f was applied to: g = dy * f'(x filter^T + bias).
 * pointwise_data_gradient(dy, filter, [bias], [addend*], [mask], [x2, filter2]) -> dx, [the
 *     bias_gradient of dx]. dx = dy filter + x2 filter2 + bias + addend, times its bit of the mask.
 *     The addend may have half of dx's height and width. It then goes to the even rows and columns,
 *     as the gradient of a shortcut with stride 2 does. */
#ifndef WICK_OPS_POINTWISE_H
#define WICK_OPS_POINTWISE_H

#include "ops/activation.h"
#include "tensor/kernel.h"

enum {
    WICK_POINTWISE_FILTER = 1,
    WICK_POINTWISE_BIAS,
    WICK_POINTWISE_ADDEND,
    WICK_POINTWISE_DY = WICK_POINTWISE_ADDEND,
    WICK_POINTWISE_MASK,
    WICK_POINTWISE_X2,
    WICK_POINTWISE_FILTER2,
    WICK_POINTWISE_BIAS2,
};

/* The result's width if the addend has half of it, or else 0. */
static inline int wick_pointwise_strided_width(const wick_call *call)
{
    const wick_buffer *addend = &call->in[WICK_POINTWISE_ADDEND];
    return addend->data && addend->shape.w < call->out[0].shape.w ? (int)call->out[0].shape.w : 0;
}

/* Which pixel of such an addend goes to that pixel of the result, or -1. Both count through the
 * whole batch. */
WICK_FORMULA int wick_pointwise_strided_pixel(unsigned pixel, unsigned width)
{
    const unsigned row = pixel / width;
    const unsigned column = pixel - row * width;
    return (row | column) % 2 ? -1 : (int)((pixel + column) / 4);
}

#endif
