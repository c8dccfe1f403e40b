/* The ops that fusion makes around a concatenation. Below, "norm" stands for the statistics, scale
 * and shift of ops/batchnorm.h. All but the last take wick_batchnorm_params.
 *
 * affine_concat(x, [norm], x, [norm], ...) -> y: concat of the parts, which have four slots each.
 *     One with statistics goes through batchnorm and the activation. One with only a shift, which
 *     then has x's type, goes through add_bias.
 * concat_batchnorm(a, norm, b, ...) -> batchnorm of concat(a, b, ...), and that concat itself.
 * batchnorm_join_channels(statistics, statistics, ...) -> statistics, [running_mean, running_var]:
 *     batchnorm_statistics of a concatenation, from those of its parts with the same epsilon.
 * maxpool_backward_add(dy, argmax, addend) -> maxpool_backward(dy, argmax), plus the addend's
 *     channels from `first_channel` on. If it has more than dx, these counts are multiples of 8. */
#ifndef WICK_OPS_CONCAT_H
#define WICK_OPS_CONCAT_H

#include "ops/batchnorm.h"

enum { WICK_PART_SLOTS = WICK_NORM_SHIFT + 1, WICK_UNPOOL_ADDEND = 2 };

typedef struct {
    wick_pool_params pool;
    int64_t first_channel;
} wick_unpool_add_params;

/* Where concat_batchnorm takes that part. */
static inline int wick_slot_of_part(int part)
{
    return part ? WICK_NORM_SHIFT + part : WICK_NORM_X;
}

/* Writes channel `first` + c of batchnorm_join_channels, from channel c of a part's statistics. */
WICK_FORMULA void wick_norm_store_part(const wick_batchnorm_params *params, wick_norm_outputs to,
                                       int64_t first, const float *part, int64_t channels,
                                       int64_t c)
{
    const double std = 1.0 / part[channels + c];
    const double variance = std * std - params->epsilon;
    wick_norm_store(params, to, first + c, (double)params->own_rows, part[c],
                    variance < 0 ? 0 : variance);
}

#endif
