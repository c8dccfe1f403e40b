/* Outlines a graph in flat arrays, and reads a schedule's chains greedily: each takes in the joined
 * turns that follow until one does not suit it. */
#include "plan/schedule.h"

#include <stdlib.h>

/* Bounds the search for what a node reads from its own chain. */
enum { LONGEST_CHAIN = 256 };

/* What running in slices costs: for each further kernel, in the units of wick_node_cost, and as a
 * fraction of the work, for the processors that idle at each one's end. */
#define LAUNCH_COST 8e6
#define SLICED_SLOWDOWN 0.04

/* ---- Outlines ---- */

static bool can_recompute(const wick_node *node)
{
    WICK_FOR_OUTPUTS (output, node)
        if (!wick_is_byproduct(node, output) && (!wick_tensor_in_arena(output) || output->kept))
            return false;
    return node->phase == WICK_PHASE_FORWARD && !node->op->has_effects && !node->op->collective;
}

static const wick_tensor *output_in_place(const wick_node *node)
{
    WICK_FOR_OUTPUTS (output, node)
        WICK_FOR_INPUTS (input, node)
            if (wick_node_may_overwrite(node, input, output))
                return output;
    return NULL;
}

static bool made_by_sample(const wick_tensor *tensor)
{
    const wick_node *producer = tensor->producer;
    if (producer && producer->op->by_sample)
        WICK_FOR_OUTPUTS (output, producer)
            if (output == tensor)
                return wick_output_by_sample(producer, WICK_SLOT_OF(output));
    return !producer || producer->phase != WICK_PHASE_UPDATE;
}

/* A byproduct is tiny and is never made again, so the searches need not know of it. */
static bool has_ports(const wick_tensor *tensor)
{
    return wick_tensor_in_arena(tensor) &&
           !(tensor->producer && wick_is_byproduct(tensor->producer, tensor));
}

/* Returns the end of the node's ports. */
static wick_port *outline_node(const wick_node *node, wick_port *port, wick_outline_node *outlined)
{
    *outlined = (wick_outline_node){.source = node,
                                    .inputs = port,
                                    .cost = wick_node_cost(node),
                                    .chain = wick_chain_of(node),
                                    .is_update = node->phase == WICK_PHASE_UPDATE,
                                    .deadline = can_recompute(node) ? INT32_MAX : -1};
    const wick_tensor *in_place = node->op->overwrites ? output_in_place(node) : NULL;
    WICK_FOR_INPUTS (input, node)
        if (has_ports(input))
            *port++ = (wick_port){
                input->id, wick_input_by_sample(node, WICK_SLOT_OF(input)) && made_by_sample(input),
                in_place && wick_node_may_overwrite(node, input, in_place)};
    outlined->outputs = port;
    WICK_FOR_OUTPUTS (output, node)
        if (has_ports(output))
            *port++ = (wick_port){output->id, wick_output_by_sample(node, WICK_SLOT_OF(output)),
                                  output == in_place};
    outlined->end = port;
    return port;
}

/* A variable's producer is the first node that changes it. */
static void find_producers(wick_outline *outline)
{
    for (int i = outline->node_count - 1; i >= 0; i--)
        WICK_FOR_OUTPUTS (output, outline->nodes[i].source) {
            outline->tensors[output->id].producer = i;
            if (wick_tensor_in_arena(output))
                outline->tensors[output->id].bytes = wick_buffer_footprint(&output->buffer);
        }
    for (wick_outline_node *node = outline->nodes; node < outline->nodes + outline->node_count;
         node++)
        WICK_FOR_INPUTS (input, node->source) {
            const int changed_by = outline->tensors[input->id].producer;
            if (!wick_tensor_in_arena(input) && changed_by >= 0)
                node->deadline = (int)wick_min(node->deadline, changed_by);
        }
}

wick_status wick_outline_create(const wick_graph *graph, wick_outline *outline)
{
    size_t slots = (size_t)graph->tensor_count + 1;
    for (int i = 0; i < graph->node_count; i++)
        slots += (size_t)(graph->nodes[i]->input_slots + graph->nodes[i]->output_slots);
    *outline =
        (wick_outline){.nodes = calloc((size_t)graph->node_count + 1, sizeof *outline->nodes),
                       .tensors = calloc((size_t)graph->tensor_count + 1, sizeof *outline->tensors),
                       .ports = calloc(slots, sizeof *outline->ports),
                       .node_count = graph->node_count,
                       .tensor_count = graph->tensor_count};
    if (!outline->nodes || !outline->tensors || !outline->ports)
        return wick_fail_allocation();
    wick_port *port = outline->ports;
    for (int id = 0; id < graph->tensor_count; id++) {
        const wick_tensor *tensor = graph->tensors[id];
        outline->tensors[id] =
            (wick_outline_tensor){.producer = -1, .pinned = wick_tensor_pinned(tensor)};
        if (tensor->role == WICK_INPUT) {
            outline->tensors[id].bytes = wick_buffer_footprint(&tensor->buffer);
            *port++ = (wick_port){.id = id};
        }
    }
    for (int i = 0; i < graph->node_count; i++) {
        port = outline_node(graph->nodes[i], port, &outline->nodes[i]);
        outline->cost += outline->nodes[i].cost;
    }
    find_producers(outline);
    return WICK_OK;
}

void wick_outline_free(wick_outline *outline)
{
    free(outline->nodes);
    free(outline->tensors);
    free(outline->ports);
}

/* ---- Schedules ---- */

wick_status wick_schedule_reserve(wick_op_schedule *schedule, int count)
{
    if (count <= schedule->capacity)
        return WICK_OK;
    wick_turn *turns = realloc(schedule->turns, 2 * (size_t)count * sizeof *turns);
    if (!turns)
        return wick_fail_allocation();
    schedule->turns = turns;
    schedule->capacity = 2 * count;
    return WICK_OK;
}

wick_status wick_schedule_append(wick_op_schedule *schedule, wick_turn turn)
{
    WICK_TRY(wick_schedule_reserve(schedule, schedule->count + 1));
    schedule->turns[schedule->count++] = turn;
    return WICK_OK;
}

void wick_schedule_free(wick_op_schedule *schedule)
{
    free(schedule->turns);
    *schedule = (wick_op_schedule){0};
}

/* Whether the node reads whole what one of these turns makes. */
static bool needs_all_slices(const wick_outline *outline, const wick_outline_node *node,
                             const wick_turn *turns, int count)
{
    for (const wick_port *input = node->inputs; input < node->outputs; input++)
        for (int t = 0; !input->by_sample && t < count; t++)
            if (turns[t].node == outline->tensors[input->id].producer)
                return true;
    return false;
}

int wick_schedule_chain_at(const wick_outline *outline, const wick_op_schedule *schedule, int first,
                           wick_slice *slice)
{
    const wick_turn *turns = schedule->turns + first;
    const int64_t most = wick_min(schedule->count - first, LONGEST_CHAIN);
    wick_chain chain = outline->nodes[turns[0].node].chain;
    int length = 1;
    for (int t = 1; t < most && turns[t].joined && chain.batch; t++) {
        const wick_outline_node *node = &outline->nodes[turns[t].node];
        if (node->is_update)
            continue;
        if (needs_all_slices(outline, node, turns, t) || !wick_chain_merge(&chain, &node->chain))
            break;
        length = t + 1;
    }
    *slice = length > 1 ? wick_chain_first_slice(&chain) : (wick_slice){0};
    return length;
}

static wick_status list_chain(const wick_outline *outline, const wick_turn *turns, int length,
                              wick_slice slice, wick_plan *plan)
{
    const int first = plan->instruction_count;
    for (int t = 0; t < length; t++) {
        const wick_outline_node *node = &outline->nodes[turns[t].node];
        if (node->is_update)
            continue;
        WICK_TRY(wick_plan_append(plan, node->source, turns[t].recomputed));
        plan->instructions[plan->instruction_count - 1].slice = slice;
        plan->instructions[first].chain_length++;
    }
    for (int t = 0; t < length; t++)
        if (outline->nodes[turns[t].node].is_update)
            WICK_TRY(wick_plan_append(plan, outline->nodes[turns[t].node].source, false));
    return WICK_OK;
}

wick_status wick_schedule_list(const wick_outline *outline, const wick_op_schedule *schedule,
                               wick_plan *plan)
{
    for (int t = 0, length = 0; t < schedule->count; t += length) {
        const wick_turn *turn = &schedule->turns[t];
        wick_slice slice;
        length = wick_schedule_chain_at(outline, schedule, t, &slice);
        if (length > 1)
            WICK_TRY(list_chain(outline, turn, length, slice, plan));
        else
            WICK_TRY(wick_plan_append(plan, outline->nodes[turn->node].source, turn->recomputed));
    }
    return WICK_OK;
}

double wick_schedule_waste(const wick_outline *outline, const wick_op_schedule *schedule)
{
    double waste = 0;
    for (int t = 0; t < schedule->count;) {
        wick_slice slice;
        const int end = t + wick_schedule_chain_at(outline, schedule, t, &slice);
        const double launches = slice.batch ? wick_slice_count(slice) - 1 : 0;
        for (; t < end; t++) {
            const wick_outline_node *node = &outline->nodes[schedule->turns[t].node];
            waste += schedule->turns[t].recomputed ? node->cost : 0;
            if (slice.batch && !node->is_update)
                waste += launches * LAUNCH_COST + SLICED_SLOWDOWN * node->cost;
        }
    }
    return waste / outline->cost;
}
