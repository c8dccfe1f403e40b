/* The launchers of our own convolution kernels. */
#ifndef WICK_GPU_KERNELS_CONV_KERNELS_H
#define WICK_GPU_KERNELS_CONV_KERNELS_H

#include "gpu/gpu.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NULL if the pass has no use for that operand. */
static inline void *wick_used_data(const wick_conv_desc *conv, const wick_conv_buffers *operands,
                                   int slot)
{
    return wick_conv_use(conv, slot) ? operands->at[slot].data : NULL;
}

/* y = [relu](y + [bias]), after an algorithm that cannot do that itself. */
wick_status wick_gpu_epilogue(wick_gpu *gpu, const wick_buffer *y, const wick_buffer *bias,
                              bool relu);

/* Writes the per-channel outputs of a fused pass, from partials[count][2][channels]. The two rows
 * hold sums of y and y * y for statistics, or of g and g * (saved - mean) for norm_sums. A bias's
 * gradient uses only the first. Where a mean is too large for those squares, it reads y again. */
wick_status wick_gpu_finish_sums(wick_gpu *gpu, const wick_conv_desc *conv,
                                 const wick_conv_buffers *operands, const float *partials,
                                 int count);

/* Writes the pass's batch norm as x * factor + offset, in fp16, for an engine that takes it so. */
wick_status wick_gpu_norm_as_line(wick_gpu *gpu, const wick_conv_buffers *operands, void *factor,
                                  void *offset);

/* Any pass of any convolution, with no scratch, slowly. */
wick_status wick_gpu_direct_conv(wick_gpu *gpu, const wick_conv_desc *conv,
                                 const wick_conv_buffers *operands);

/* A first layer, with up to four input channels, on the tensor cores. The scratch it needs, or -1
 * if the convolution is not of that kind. */
int64_t wick_gpu_thin_scratch(const wick_gpu *gpu, const wick_conv_desc *conv);
bool wick_gpu_thin_fuses(const wick_conv_desc *conv);
wick_status wick_gpu_thin_conv(wick_gpu *gpu, const wick_conv_desc *conv,
                               const wick_conv_buffers *operands, void *scratch);

/* The same for a depthwise convolution: 3x3, 5x5 or 7x7, with a stride of 1 or 2. A block has at
 * most `width` threads across the channels: 16 or 32. */
int64_t wick_gpu_depthwise_scratch(const wick_gpu *gpu, const wick_conv_desc *conv, int width);
bool wick_gpu_depthwise_fuses(const wick_conv_desc *conv);
wick_status wick_gpu_depthwise_conv(wick_gpu *gpu, const wick_conv_desc *conv, int width,
                                    const wick_conv_buffers *operands, void *scratch);

static inline bool wick_pair_is(wick_pair pair, int both)
{
    return pair.height == both && pair.width == both;
}

/* The same on Hopper, in 16 bits: the forward pass or the data gradient, */
int64_t wick_gpu_hopper_scratch(const wick_gpu *gpu, const wick_conv_desc *conv);
wick_status wick_gpu_hopper_conv(wick_gpu *gpu, const wick_conv_desc *conv,
                                 const wick_conv_buffers *operands, void *scratch);
/* the op pointwise or pointwise_data_gradient, as that pass, */
bool wick_gpu_hopper_takes_pointwise(const wick_gpu *gpu, wick_conv_pass pass,
                                     const wick_call *call);
wick_status wick_gpu_hopper_pointwise(wick_gpu *gpu, wick_conv_pass pass, const wick_call *call);
/* and the gradient of a 3x3 filter. */
int64_t wick_gpu_hopper_filter_scratch(const wick_gpu *gpu, const wick_conv_desc *conv);
wick_status wick_gpu_hopper_filter_gradient(wick_gpu *gpu, const wick_conv_desc *conv,
                                            const wick_conv_buffers *operands, void *scratch);

#ifdef __cplusplus
}
#endif
#endif
