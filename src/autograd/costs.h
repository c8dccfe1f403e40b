/* What the rewrite rules must know of a device, to tell whether one pays. The figures are nominal
 * and ignore the number of threads, so the same step is always rewritten in the same way. */
#ifndef WICK_AUTOGRAD_COSTS_H
#define WICK_AUTOGRAD_COSTS_H

#include "base/common.h"

/* With zeros, none of those rules applies. */
typedef struct {
    /* What it does while one byte moves: in a convolution, and on a filter's small matrices. */
    double flops_per_byte, small_flops_per_byte;
    double launch_bytes; /* what could move in the time that even the smallest op takes */
    /* The longest sums for which the kernels of ops/pointwise.h are fast; 0 if they never are. */
    int64_t pointwise_depth;
    /* The same for Hopper's, which takes outputs in 64s, and no activation but ReLU. */
    int64_t tiled_depth;
    /* The fewest values that an activation's gradient must have to sum for a bias as well. */
    int64_t least_fused_sum;
} wick_costs;

#endif
