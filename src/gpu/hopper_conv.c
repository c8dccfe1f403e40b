/* Our own family of one algorithm, "hopper", for convolutions on that architecture. */
#include "gpu/conv.h"
#include "gpu/kernels/conv_kernels.h"

#include <stdlib.h>

#define NAME "hopper"

static int64_t scratch_of(const wick_gpu *gpu, const wick_conv_desc *conv)
{
    return conv->pass == WICK_FILTER_GRADIENT ? wick_gpu_hopper_filter_scratch(gpu, conv)
                                              : wick_gpu_hopper_scratch(gpu, conv);
}

/* Tiles are 8 pixels wide and 64 channels deep, and a 1x1 layer reads its input again for each 64.
 * Where that wastes much it cannot win, and a deterministic run would take it untimed. */
static bool is_promising(const wick_conv_desc *conv)
{
    const wick_shape result = wick_conv_layout(conv).at[wick_conv_result_slot(conv)].shape;
    if (result.c < 24)
        return false;
    if (wick_conv_is_matmul(conv))
        return conv->width > 1 && wick_min(conv->channels, conv->out_channels) <= 512;
    const bool strided = !wick_pair_is(conv->window.stride, 1);
    if (strided && conv->channels > 256)
        return false;
    const int64_t width = strided ? wick_conv_y_shape(conv).w : conv->width;
    return 4 * width >= 3 * wick_round_up(width, 8);
}

static wick_status list(wick_gpu *gpu, const wick_conv_desc *conv, wick_gpu_offers *offers)
{
    if (scratch_of(gpu, conv) >= 0 && is_promising(conv))
        wick_algorithm_add(offers->list, NAME);
    return WICK_OK;
}

static wick_status prepare(wick_gpu *gpu, const char *variant, wick_gpu_algorithm *algorithm)
{
    algorithm->about.scratch_bytes = scratch_of(gpu, &algorithm->conv);
    if (*variant || algorithm->about.scratch_bytes < 0)
        return wick_fail(WICK_BAD_INPUT, NAME "%s does not take this convolution", variant);
    return WICK_OK;
}

static wick_status run(wick_gpu *gpu, const wick_gpu_algorithm *algorithm,
                       const wick_conv_buffers *operands, void *scratch)
{
    const wick_conv_desc *conv = &algorithm->conv;
    return conv->pass == WICK_FILTER_GRADIENT
               ? wick_gpu_hopper_filter_gradient(gpu, conv, operands, scratch)
               : wick_gpu_hopper_conv(gpu, conv, operands, scratch);
}

static bool fuses(const wick_conv_desc *conv)
{
    const wick_conv_epilogue *e = &conv->epilogue;
    const wick_window *pool = &conv->pool;
    const bool unpool = conv->prologue.unpool;
    const bool halves = wick_pair_is(pool->kernel, 2) && wick_pair_is(pool->stride, 2) &&
                        wick_pair_is(pool->pad, 0);
    if (conv->prologue.norm || ((e->pool || unpool) && !halves))
        return false;
    /* TMA steps through argmax in units of 16 bytes. */
    if (conv->pass == WICK_FILTER_GRADIENT)
        return unpool && conv->out_channels % 16 == 0;
    if (unpool && !(wick_pair_is(conv->window.kernel, 3) && wick_pair_is(conv->window.pad, 1)))
        return false;
    return (e->activation == WICK_IDENTITY || e->activation == WICK_RELU || e->norm_sums) &&
           !(e->pool && e->residual);
}

const wick_gpu_family wick_gpu_hopper = {NAME, list, prepare, run, free, fuses};
