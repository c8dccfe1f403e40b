/* The shapes and the cost that follow from a convolution's description. */
#ifndef WICK_TENSOR_CONV_H
#define WICK_TENSOR_CONV_H

#include "tensor/buffer.h"

static inline wick_shape wick_conv_x_shape(const wick_conv *conv)
{
    return wick_shape_images(conv->batch, conv->channels, conv->height, conv->width);
}

static inline wick_shape wick_conv_filter_shape(const wick_conv *conv)
{
    return wick_shape_images(conv->out_channels, conv->channels / conv->groups,
                             conv->window.kernel.height, conv->window.kernel.width);
}

static inline wick_shape wick_conv_y_shape(const wick_conv *conv)
{
    const wick_window *window = &conv->window;
    return wick_shape_images(
        conv->batch, conv->out_channels,
        wick_window_steps(conv->height, window->kernel.height, window->stride.height,
                          window->pad.height, window->dilation.height),
        wick_window_steps(conv->width, window->kernel.width, window->stride.width,
                          window->pad.width, window->dilation.width));
}

/* The operand that this pass writes. */
static inline const wick_buffer *wick_conv_result(const wick_conv *conv,
                                                  const wick_conv_operands *operands)
{
    if (conv->pass == WICK_FORWARD)
        return operands->y;
    return conv->pass == WICK_DATA_GRADIENT ? operands->x : operands->filter;
}

/* True if each pass is one matrix product on the operands as they lie. */
static inline bool wick_conv_is_matmul(const wick_conv *conv)
{
    const wick_window *window = &conv->window;
    return conv->groups == 1 && window->kernel.height == 1 && window->kernel.width == 1 &&
           window->stride.height == 1 && window->stride.width == 1 && window->pad.height == 0 &&
           window->pad.width == 0;
}

/* The same for all three passes. */
static inline double wick_conv_flops(const wick_conv *conv)
{
    return 2.0 * (double)wick_shape_rows(wick_conv_y_shape(conv)) *
           (double)wick_shape_count(wick_conv_filter_shape(conv));
}

#endif
