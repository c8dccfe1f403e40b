/* The ops that only move, sum or make values.
 *
 * flatten(x) -> (n, c * h * w) in PyTorch's order, channels first. flatten_backward(dy) -> dx.
 * concat(a, b, ...) -> their channels, in turn.
 * slice(x) -> as many of its channels as the output has, [the bias_gradient of those].
 * pad(x) -> x, with rows of zeros below and columns to the right; or cropped, to a smaller size.
 * add_bias(x*, bias) -> x, plus each channel's bias.
 * bias_gradient(dy) -> each channel's sum, in fp32.
 *
 * The next two are called by name too, but outside any graph:
 * fill() -> wick_fill_value of its wick_fill_params, in any floating type.
 * fingerprint(x) -> a count sketch: element i, times wick_fingerprint_sign(i), is added to fp32 sum
 *     i % WICK_FINGERPRINT_LENGTH. Two tensors are about as far apart as their fingerprints.
 *     Bytes count as signed. */
#ifndef WICK_OPS_MOVE_H
#define WICK_OPS_MOVE_H

#include "tensor/kernel.h"
#include "tensor/random.h"

typedef struct {
    int64_t first_channel;
} wick_slice_params;

enum { WICK_FINGERPRINT_LENGTH = 256 };

WICK_FORMULA float wick_fingerprint_sign(int64_t index)
{
    return wick_random_bits(0, (uint64_t)index / 64) >> (uint64_t)index % 64 & 1 ? 1.0F : -1.0F;
}

#endif
