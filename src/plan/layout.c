/* Memory layout by liveness analysis and greedy first fit. Each tensor is live from its writer to
 * its last reader, and two share an address only if they are never live together. */
#include "layers/ops.h"
#include "plan/occupancy.h"

#include <stdlib.h>

/* What the walk through the instructions knows of a tensor. */
typedef struct {
    int block;          /* of its latest value: recomputing it opens another */
    int side_reads_end; /* from this time on, nothing on the side stream is reading it */
} liveness;

static void open_block(wick_plan *plan, liveness *tensors, const wick_tensor *tensor, int first,
                       int last)
{
    tensors[tensor->id].block = plan->block_count;
    plan->blocks[plan->block_count++] =
        (wick_block){.tensor = tensor,
                     .first = first,
                     .last = wick_tensor_pinned(tensor) ? plan->instruction_count : last,
                     .bytes = wick_buffer_footprint(&tensor->buffer),
                     .overwrites = -1};
}

/* Makes each slot's operand the whole of its tensor's latest value. Returns the end of the list. */
static wick_operand *list_operands(wick_operand *operands, wick_tensor *const *slots, int count,
                                   const liveness *tensors)
{
    for (int i = 0; i < count; i++)
        operands[i] = (wick_operand){
            .block = slots[i] && wick_tensor_in_arena(slots[i]) ? tensors[slots[i]->id].block : -1,
            .samples = slots[i] ? *wick_shape_batch(&slots[i]->buffer.shape) : 0};
    return operands + count;
}

bool wick_is_byproduct(const wick_node *node, const wick_tensor *output)
{
    for (int slot = WICK_CONV_OUT_STATISTICS;
         node->op == &wick_op_conv && slot < node->output_slots; slot++)
        if (node->outputs[slot] == output)
            return true;
    return false;
}

static void discard_byproducts(wick_plan *plan, int t)
{
    const wick_instruction *instruction = &plan->instructions[t];
    WICK_FOR_OUTPUTS (output, instruction->node) {
        if (!wick_is_byproduct(instruction->node, output))
            continue;
        instruction->outputs[WICK_SLOT_OF(output)].block = plan->block_count;
        plan->blocks[plan->block_count++] =
            (wick_block){.first = t,
                         .last = t,
                         .bytes = wick_buffer_footprint(&output->buffer),
                         .overwrites = -1};
    }
}

static void find_lifetimes(const wick_graph *graph, wick_plan *plan, liveness *tensors)
{
    for (int i = 0; i < graph->tensor_count; i++)
        if (graph->tensors[i]->role == WICK_INPUT)
            open_block(plan, tensors, graph->tensors[i], 0, 0);
    wick_operand *operands = plan->operands;
    for (int t = 0; t < plan->instruction_count; t++) {
        wick_instruction *instruction = &plan->instructions[t];
        const wick_node *node = instruction->node;
        instruction->inputs = operands;
        instruction->outputs = list_operands(operands, node->inputs, node->input_slots, tensors);
        WICK_FOR_INPUTS (input, node) {
            if (!wick_tensor_in_arena(input))
                continue;
            liveness *live = &tensors[input->id];
            wick_block *block = &plan->blocks[live->block];
            block->last = (int)wick_max(block->last, instruction->finish);
            if (instruction->side_stream)
                live->side_reads_end = (int)wick_max(live->side_reads_end, instruction->finish + 1);
        }
        if (instruction->recomputed) {
            const wick_block *earlier = &plan->blocks[tensors[node->outputs[0]->id].block];
            plan->instructions[earlier->first].next_run = t;
        }
        WICK_FOR_OUTPUTS (output, node)
            if (wick_tensor_in_arena(output) &&
                !(instruction->recomputed && wick_is_byproduct(node, output)))
                open_block(plan, tensors, output, t, instruction->finish);
        operands = list_operands(instruction->outputs, node->outputs, node->output_slots, tensors);
        if (instruction->recomputed)
            discard_byproducts(plan, t);
    }
}

bool wick_node_may_overwrite(const wick_node *node, const wick_tensor *input,
                             const wick_tensor *output)
{
    WICK_FOR_INPUTS (other, node)
        if (other == input && (WICK_SLOT_OF(other) >= WICK_INPUT_SLOTS ||
                               !(node->op->overwrites & WICK_SLOT(WICK_SLOT_OF(other)))))
            return false;
    return wick_tensor_in_arena(input) && input->buffer.type == output->buffer.type &&
           wick_shape_equal(input->buffer.shape, output->buffer.shape);
}

/* An op that reads a tensor for the last time may write one of its outputs over it. */
static void work_in_place(wick_plan *plan, int t, const liveness *tensors)
{
    const wick_instruction *instruction = &plan->instructions[t];
    WICK_FOR_OUTPUTS (output, instruction->node) {
        if (!wick_tensor_in_arena(output))
            continue;
        wick_block *written = &plan->blocks[instruction->outputs[WICK_SLOT_OF(output)].block];
        WICK_FOR_INPUTS (input, instruction->node) {
            const int read = instruction->inputs[WICK_SLOT_OF(input)].block;
            if (wick_node_may_overwrite(instruction->node, input, output) &&
                plan->blocks[read].last == t && tensors[input->id].side_reads_end <= t)
                written->overwrites = read;
        }
        if (written->overwrites >= 0)
            return;
    }
}

/* Blocks that overwrite each other in turn are placed as one box, of time by bytes. */
typedef struct {
    int block, first, last;
    int64_t bytes, offset;
    double priority;
} box;

static int gather_boxes(const wick_plan *plan, box *boxes, int *box_of)
{
    int count = 0;
    for (int b = 0; b < plan->block_count; b++) {
        const wick_block *block = &plan->blocks[b];
        box_of[b] = block->overwrites < 0 ? count++ : box_of[block->overwrites];
        if (block->overwrites < 0)
            boxes[box_of[b]] = (box){.block = b, .first = block->first, .bytes = block->bytes};
        boxes[box_of[b]].last = block->last;
    }
    return count;
}

static void find_peak(wick_plan *plan, const box *boxes, int count, int64_t *change)
{
    for (int i = 0; i < count; i++) {
        change[boxes[i].first] += boxes[i].bytes;
        change[boxes[i].last + 1] -= boxes[i].bytes;
    }
    int64_t live = 0;
    for (int t = 0; t < wick_max(plan->instruction_count, 1); t++) {
        live += change[t];
        if (live > plan->peak_bytes) {
            plan->peak_bytes = live;
            plan->peak_time = t;
        }
    }
}

static int by_priority(const void *a, const void *b)
{
    const box *first = a;
    const box *second = b;
    if (first->priority != second->priority)
        return first->priority > second->priority ? -1 : 1;
    if (first->last != second->last)
        return second->last - first->last;
    return first->block - second->block;
}

/* First fit: each box in turn takes the lowest address that is free for its whole life. Once the
 * large ones have passed the plan's arena, the many small ones are left out of the `count`. */
static wick_status pack(const wick_plan *plan, box *boxes, int *count, wick_occupancy *occupancy,
                        int64_t *top)
{
    wick_occupancy_clear(occupancy);
    for (box *next = boxes; next < boxes + *count; next++) {
        if (*top >= plan->arena_bytes && next->priority < (double)plan->peak_bytes / 256) {
            *count = (int)(next - boxes);
            break;
        }
        wick_block place = wick_occupancy_find(occupancy, next->first, next->last, next->bytes);
        place.bytes = next->bytes;
        WICK_TRY(wick_occupancy_add(occupancy, &place));
        next->offset = place.offset;
        *top = wick_max(*top, next->offset + next->bytes);
    }
    return WICK_OK;
}

/* Whether to stop searching. Fragmentation of 0.2% is accepted, unless it alone keeps the step from
 * fitting. After 32 rounds, 4% is. Sliced plans have many holes, and only ask whether they fit. */
static bool is_tight(const wick_plan *plan, int64_t budget, int round)
{
    const int64_t holes = plan->arena_bytes - plan->peak_bytes;
    if (plan->sliced && round > 0 && (plan->arena_bytes <= budget || plan->peak_bytes > budget))
        return true;
    if (round >= 32)
        return holes <= plan->peak_bytes / 25;
    return holes <= plan->peak_bytes / 512 &&
           (plan->arena_bytes <= budget || plan->peak_bytes > budget);
}

/* Largest first is nearly always best. If it leaves holes, the boxes that ended above the peak gain
 * priority, and all are packed again. Random restarts keep that from going in circles. */
static wick_status place_boxes(wick_plan *plan, int64_t budget, box *boxes, int count,
                               wick_occupancy *occupancy)
{
    enum { MOST_ROUNDS = 1024, RESTART_EVERY = 8, MOST_COMPARISONS = 1 << 24 };
    int64_t affordable = 2 * count + MOST_COMPARISONS / (count + 1); /* boxes to place */
    plan->arena_bytes = INT64_MAX;
    for (int round = 0; round < MOST_ROUNDS && affordable > 0 && !is_tight(plan, budget, round);
         round++) {
        for (int i = 0; i < count && round % RESTART_EVERY == 0; i++) {
            const float noise = wick_random_uniform((uint64_t)round, (uint64_t)boxes[i].block);
            boxes[i].priority = (double)boxes[i].bytes * (round ? pow(16, noise) : 1);
        }
        qsort(boxes, (size_t)count, sizeof *boxes, by_priority);
        int64_t top = 0;
        int placed = count;
        WICK_TRY(pack(plan, boxes, &placed, occupancy, &top));
        affordable -= placed;
        for (int i = 0; i < placed; i++) {
            if (top < plan->arena_bytes)
                plan->blocks[boxes[i].block].offset = boxes[i].offset;
            if (boxes[i].offset + boxes[i].bytes > plan->peak_bytes)
                boxes[i].priority *= 1.5;
        }
        plan->arena_bytes = wick_min(plan->arena_bytes, top);
    }
    for (int b = 0; b < plan->block_count; b++)
        if (plan->blocks[b].overwrites >= 0)
            plan->blocks[b].offset = plan->blocks[plan->blocks[b].overwrites].offset;
    return WICK_OK;
}

/* What a framework without a planner does: each tensor has memory of its own, all the time. */
static void place_apart(wick_plan *plan)
{
    for (int b = 0; b < plan->block_count; b++) {
        wick_block *block = &plan->blocks[b];
        block->first = 0;
        block->last = plan->instruction_count;
        block->offset = plan->arena_bytes;
        plan->arena_bytes += block->bytes;
    }
    plan->peak_bytes = plan->arena_bytes;
}

static wick_status place_together(wick_plan *plan, int64_t budget)
{
    const size_t most = (size_t)plan->block_count + 1;
    box *boxes = calloc(most, sizeof *boxes);
    int *box_of = calloc(most, sizeof *box_of);
    int64_t *change = calloc((size_t)plan->instruction_count + 2, sizeof *change);
    wick_occupancy occupancy = {0};
    wick_status status = boxes && box_of && change ? wick_occupancy_create(plan, &occupancy)
                                                   : wick_fail_allocation();
    if (status == WICK_OK) {
        const int count = gather_boxes(plan, boxes, box_of);
        find_peak(plan, boxes, count, change);
        status = place_boxes(plan, budget, boxes, count, &occupancy);
    }
    wick_occupancy_free(&occupancy);
    free(boxes);
    free(box_of);
    free(change);
    return status;
}

wick_status wick_plan_lay_out(const wick_graph *graph, bool reuse, int64_t budget, wick_plan *plan)
{
    /* A block for each tensor, each recomputed output, and each instruction's scratch. */
    size_t most = (size_t)graph->tensor_count + (size_t)plan->instruction_count + 1;
    for (int t = 0; t < plan->instruction_count; t++)
        if (plan->instructions[t].recomputed)
            most += (size_t)plan->instructions[t].node->output_slots;
    plan->blocks = calloc(most, sizeof *plan->blocks);
    plan->operands = calloc((size_t)plan->operand_count + 1, sizeof *plan->operands);
    liveness *tensors = calloc((size_t)graph->tensor_count + 1, sizeof *tensors);
    const bool allocated = plan->blocks && plan->operands && tensors;
    if (allocated)
        find_lifetimes(graph, plan, tensors);
    for (int t = 0; allocated && reuse && t < plan->instruction_count; t++)
        work_in_place(plan, t, tensors);
    free(tensors);
    if (!allocated)
        return wick_fail_allocation();
    wick_plan_size_chains(plan);
    if (reuse)
        return place_together(plan, budget);
    place_apart(plan);
    return WICK_OK;
}
