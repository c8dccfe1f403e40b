/* Static memory planning. A plan is a list of instructions, and a place in one arena for each
 * tensor. It is made from sizes alone and touches no device, so whether a step fits is quick to ask
 * and never varies. Time is an index into the list. */
#ifndef WICK_PLAN_PLAN_H
#define WICK_PLAN_PLAN_H

#include "autograd/graph.h"
#include "tensor/conv.h"

/* The optimisations of a step. With none, it runs op by op, each tensor in memory of its own. */
typedef enum {
    WICK_STAGE_FUSE = 1 << 0,      /* operator fusion */
    WICK_STAGE_TUNE = 1 << 1,      /* time the algorithms, instead of taking the device's first */
    WICK_STAGE_FALLBACK = 1 << 2,  /* take a slower algorithm when the fastest does not fit */
    WICK_STAGE_REUSE = 1 << 3,     /* let tensors share memory, and update weights early */
    WICK_STAGE_RECOMPUTE = 1 << 4, /* when the step would not fit otherwise */
    WICK_STAGE_OVERLAP = 1 << 5,   /* run filter gradients and updates on a side stream */
    WICK_STAGE_REPLAY = 1 << 6,    /* record the step once, and replay it */
    WICK_STAGE_SLICE = 1 << 7,     /* run chains a slice at a time, when memory is short */
    WICK_STAGE_ANNEAL = 1 << 8,    /* search for the recomputation and slices that cost least */
    WICK_ALL_STAGES = (1 << 9) - 1,
    /* To show and to test them: fusion takes in the rules that a step applies only if they pay. */
    WICK_STAGE_FUSE_ALWAYS = 1 << 9,
} wick_stage;

/* A range of the arena, live from the instruction that writes it to the last that reads it. */
typedef struct {
    const wick_tensor *tensor; /* NULL for scratch */
    int first, last;
    int64_t offset, bytes;
    int overwrites;  /* for an op that works in place, the block of its input; otherwise -1 */
    int64_t samples; /* if it holds only a slice of its tensor, the most that a slice has; else 0 */
} wick_block;

/* The part of a tensor that an instruction reads or writes. */
typedef struct {
    int block;      /* -1 for a variable, which lies outside the arena, and for an empty slot */
    int64_t offset; /* bytes from the start of the block or variable to the tensor's sample 0 */
    int64_t first_sample, samples; /* the range of the batch */
} wick_operand;

/* The batch is a tensor's outermost dimension. For a vector, such as the labels, that is `c`. */
static inline int64_t *wick_shape_batch(wick_shape *shape)
{
    return shape->rank == 1 ? &shape->c : &shape->n;
}

/* A range of the batch. Zeros stand for all of it. */
typedef struct {
    int64_t first, samples, batch;
} wick_slice;

/* One run of a node. A node that is recomputed or sliced has several. */
typedef struct {
    const wick_node *node;
    wick_operand *inputs, *outputs; /* one for each slot of the node */
    bool recomputed;
    wick_slice slice;
    int chain_length; /* until wick_plan_unroll: the instructions of the chain that starts here */
    int next_run;     /* the next instruction that runs the same node on as many samples, or -1 */
    bool side_stream;
    int finish; /* the last instruction that may overlap this one; on the main stream, itself */
    /* For a convolution, the workspace pool sets these: */
    wick_algorithm algorithm;
    int64_t scratch_offset;
} wick_instruction;

typedef struct {
    wick_instruction *instructions;
    wick_operand *operands; /* those of all instructions */
    wick_block *blocks;     /* with room for the pool to add one for each instruction */
    int instruction_count, operand_count, block_count;
    int64_t arena_bytes;
    int64_t peak_bytes; /* the most that tensors hold at once: no arena could be smaller */
    int peak_time;
    bool sliced;
    struct wick_total *totals; /* the nodes that add up the slices' partial sums */
} wick_plan;

/* Rewrites the graph in place: fuses, drops what nothing reads, and moves updates early. */
wick_status wick_graph_rewrite(wick_graph *graph, unsigned stages);

/* A pass, and what a rule would make of it. */
typedef struct {
    wick_conv_desc before, fused;
} wick_pass_change;

/* Says whether those changes together would make a step faster. The unfused sequences of the new
 * passes move `extra_bytes` more than the graph does now. */
typedef struct wick_fusion_judge {
    bool (*pays)(struct wick_fusion_judge *judge, const wick_pass_change *changes, int count,
                 int64_t extra_bytes);
    bool memory_is_short; /* the step recomputes, or runs in slices */
} wick_fusion_judge;

typedef struct {
    wick_node **nodes;
    int count;
} wick_node_list;

/* Fuses work into a rewritten graph's convolutions, where the judge agrees. It works on copies of
 * the nodes, so a plan of the `earlier` ones stays valid, and wick_graph_restore can go back. */
wick_status wick_graph_fuse_passes(wick_graph *graph, wick_fusion_judge *judge,
                                   wick_node_list *earlier);
wick_status wick_graph_restore(wick_graph *graph, wick_node_list earlier);

/* Plans a rewritten graph, recomputing or slicing only if its arena would exceed `budget`. When
 * nothing fits, the result is still WICK_OK, with an arena over budget. Annealing takes longest,
 * and never changes whether it fits. */
wick_status wick_plan_create(const wick_graph *graph, unsigned stages, int64_t budget,
                             wick_plan *plan);
void wick_plan_free(wick_plan *plan);

/* A rough time for the node, as the bytes that a device could move meanwhile. */
double wick_node_cost(const wick_node *node);
/* The fraction of its node's work that an instruction does. */
static inline double wick_instruction_share(const wick_instruction *instruction)
{
    const wick_slice slice = instruction->slice;
    return slice.batch ? (double)slice.samples / (double)slice.batch : 1;
}
/* The cost of all instructions, or of the recomputed ones. */
double wick_plan_cost(const wick_plan *plan, bool recomputed_only);
/* The time that recomputation adds, as a fraction of the step without it. */
double wick_plan_recomputed(const wick_plan *plan);

/* ---- The passes of wick_plan_create ---- */

/* Appends an instruction on the main stream, with no operands yet. */
wick_status wick_plan_append(wick_plan *plan, const wick_node *node, bool recomputed);
/* Gives the instructions their operands, and each block its offset. It searches for longer if that
 * may bring the arena within `budget`. */
wick_status wick_plan_lay_out(const wick_graph *graph, bool reuse, int64_t budget, wick_plan *plan);
/* Part of that: sizes each chain's inner blocks for a slice, and keeps the rest live throughout. */
void wick_plan_size_chains(wick_plan *plan);
/* Repeats each chain of a laid-out plan for every slice, and then adds up its partial sums. */
wick_status wick_plan_unroll(wick_plan *plan);

/* Whether the node takes these statistics on the way to its result. A recomputed run is the same
 * pass, but writes them to scratch, so they are taken once and the running ones move once. */
bool wick_is_byproduct(const wick_node *node, const wick_tensor *output);

/* Whether the op allows that output to be written over that input. */
bool wick_node_may_overwrite(const wick_node *node, const wick_tensor *input,
                             const wick_tensor *output);

/* Whether the caller may use the tensor after the step, so that its memory is never reused. */
static inline bool wick_tensor_pinned(const wick_tensor *tensor)
{
    return tensor->kept || (tensor->role == WICK_INPUT && !tensor->one_use);
}

#endif
