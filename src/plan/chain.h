/* Chains: runs of ops that treat samples apart, and so can take the batch a slice at a time.
 *
 * The largest images of every op in a chain have one resolution, and all smaller ones have one
 * other. Forward ops cross between the two in one direction only, and so do gradients. So a chain
 * spans one change of resolution at most. What passes between chains exists for the whole batch. */
#ifndef WICK_PLAN_CHAIN_H
#define WICK_PLAN_CHAIN_H

#include "plan/plan.h"

/* In bytes: eight floats, a kernel's largest pack. More would give odd-sized samples large slices.
 */
enum { WICK_SLICE_ALIGNMENT = 32 };

/* What the ops of a chain have in common. */
typedef struct {
    int64_t batch;
    int64_t high, low; /* the two resolutions, in pixels; `low` is 0 until an op has it */
    int64_t multiple;  /* of samples at which every operand is aligned */
    unsigned down, up; /* a bit for each phase in which an op crosses that way */
} wick_chain;

/* Whether the operand has a part for each sample. Any other input is read whole by every slice, and
 * any other output is a sum over the batch. */
bool wick_input_by_sample(const wick_node *node, int slot);
bool wick_output_by_sample(const wick_node *node, int slot);

/* The chain of that node alone. Its batch is 0 if the node cannot run in slices. */
wick_chain wick_chain_of(const wick_node *node);
/* False, with the chain as it was, if the two cannot be one. */
bool wick_chain_merge(wick_chain *chain, const wick_chain *other);
/* All slices have this size, but for the last. */
wick_slice wick_chain_first_slice(const wick_chain *chain);

static inline int wick_slice_count(wick_slice first)
{
    return (int)wick_divide_up(first.batch, first.samples);
}

#endif
