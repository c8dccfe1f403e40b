/* Which ops may share a chain, from the shapes of their operands. */
#include "plan/chain.h"

/* Enough to make the inner tensors small, and few enough for each to keep a device busy. */
enum { SLICES = 16 };

static bool spans_batch(const wick_node *node, const wick_tensor *tensor)
{
    const wick_shape shape = tensor->buffer.shape;
    return node->op->by_sample && shape.rank >= 2 && shape.n == node->inputs[0]->buffer.shape.n;
}

bool wick_input_by_sample(const wick_node *node, int slot)
{
    return (node->op->by_sample & WICK_SLOT(wick_min(slot, 31))) &&
           spans_batch(node, node->inputs[slot]);
}

/* Statistics have two rows, so their shape alone would pass in a batch of two. */
bool wick_output_by_sample(const wick_node *node, int slot)
{
    const wick_tensor *output = node->outputs[slot];
    return !node->op->leads_to_update && spans_batch(node, output) &&
           !wick_is_byproduct(node, output);
}

static int64_t pixels_of(const wick_tensor *tensor)
{
    return tensor->buffer.shape.h * tensor->buffer.shape.w;
}

/* Notes an operand in the chain of its node alone. False if it has a third resolution. */
static bool note_operand(wick_chain *own, const wick_tensor *tensor)
{
    const int64_t pixels = pixels_of(tensor);
    const int64_t sample_bytes = wick_buffer_bytes(&tensor->buffer) / own->batch;
    while (own->multiple * sample_bytes % WICK_SLICE_ALIGNMENT)
        own->multiple *= 2;
    if (pixels == own->high || pixels == own->low)
        return true;
    if (own->low)
        return false;
    own->low = wick_min(pixels, own->high);
    own->high = wick_max(pixels, own->high);
    return true;
}

static void note_crossings(wick_chain *own, const wick_node *node)
{
    WICK_FOR_INPUTS (input, node)
        WICK_FOR_OUTPUTS (output, node)
            if (wick_input_by_sample(node, WICK_SLOT_OF(input)) &&
                wick_output_by_sample(node, WICK_SLOT_OF(output)) &&
                pixels_of(output) != pixels_of(input))
                *(pixels_of(output) < pixels_of(input) ? &own->down : &own->up) = 1U << node->phase;
}

wick_chain wick_chain_of(const wick_node *node)
{
    if (!node->op->by_sample || !wick_input_by_sample(node, 0))
        return (wick_chain){0};
    wick_chain own = {.batch = node->inputs[0]->buffer.shape.n, .multiple = 1};
    bool suits = true;
    WICK_FOR_INPUTS (input, node)
        if (wick_input_by_sample(node, WICK_SLOT_OF(input)))
            suits &= note_operand(&own, input);
    WICK_FOR_OUTPUTS (output, node) {
        suits &= wick_tensor_in_arena(output);
        /* Gradients add up over slices, but statistics do not. */
        suits &= wick_output_by_sample(node, WICK_SLOT_OF(output))
                     ? note_operand(&own, output)
                     : node->phase != WICK_PHASE_FORWARD;
    }
    note_crossings(&own, node);
    return suits && own.multiple < own.batch ? own : (wick_chain){0};
}

bool wick_chain_merge(wick_chain *chain, const wick_chain *other)
{
    if (!chain->batch || other->batch != chain->batch || other->high != chain->high ||
        (other->low && chain->low && other->low != chain->low) || (chain->down & other->up) ||
        (chain->up & other->down))
        return false;
    chain->down |= other->down;
    chain->up |= other->up;
    chain->low = wick_max(chain->low, other->low);
    chain->multiple = wick_max(chain->multiple, other->multiple);
    return true;
}

wick_slice wick_chain_first_slice(const wick_chain *chain)
{
    const int64_t samples = wick_round_up(wick_divide_up(chain->batch, SLICES), chain->multiple);
    return (wick_slice){0, samples, chain->batch};
}
