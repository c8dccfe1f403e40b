/* The executor: binds each operand to an address once, then launches the instructions in order. If
 * the device can, it records those launches (a CUDA graph) and replays them. */
#include "runtime/program.h"
#include "runtime/tuner.h"

#include "layers/ops.h"

#include <stdlib.h>

struct wick_launch {
    wick_kernel *kernel; /* NULL for a convolution */
    wick_conv_desc conv;
    wick_call call;
};

static int slots_in_use(wick_tensor *const *slots, int count)
{
    while (count > 0 && !slots[count - 1])
        count--;
    return count;
}

wick_status wick_executor_create(wick_program *program)
{
    const wick_plan *plan = &program->plan;
    wick_device *device = program->runtime->device;
    program->buffers = calloc((size_t)plan->operand_count + 1, sizeof *program->buffers);
    program->launches = calloc((size_t)plan->instruction_count + 1, sizeof *program->launches);
    program->written = calloc((size_t)program->graph->tensor_count + 1, sizeof *program->written);
    if (!program->buffers || !program->launches || !program->written)
        return wick_fail_allocation();
    const wick_buffer *operands = program->buffers;
    for (int t = 0; t < plan->instruction_count; t++) {
        const wick_node *node = plan->instructions[t].node;
        struct wick_launch *launch = &program->launches[t];
        launch->call = (wick_call){.op = node->op->name,
                                   .params = node->params,
                                   .in = operands,
                                   .out = operands + node->input_slots,
                                   .in_count = slots_in_use(node->inputs, node->input_slots),
                                   .out_count = slots_in_use(node->outputs, node->output_slots),
                                   .state = program->runtime->state};
        operands += node->input_slots + node->output_slots;
        if (wick_conv_describe(node, &launch->conv))
            continue;
        launch->kernel =
            node->op->on_host ? node->op->on_host : device->kernel(device, node->op->name);
        program->needs_host |= node->op->on_host != NULL;
        if (!launch->kernel)
            return wick_fail(WICK_FAILED, "%s has no kernel for \"%s\", which %s needs",
                             device->name, node->op->name, node->layer);
    }
    return WICK_OK;
}

static void discard_recording(wick_program *program)
{
    if (program->recording)
        program->runtime->device->discard(program->runtime->device, program->recording);
    program->recording = NULL;
}

void wick_executor_free(wick_program *program)
{
    discard_recording(program);
    free(program->launches);
    free(program->buffers);
    free(program->written);
}

static wick_buffer bind_operand(const wick_program *program, const wick_tensor *tensor,
                                wick_operand operand)
{
    if (!tensor)
        return (wick_buffer){.data = NULL};
    wick_buffer buffer = tensor->buffer;
    char *start = operand.block < 0 ? buffer.data
                                    : (char *)program->runtime->arena +
                                          program->plan.blocks[operand.block].offset;
    int64_t *samples = wick_shape_batch(&buffer.shape);
    const int64_t sample_bytes = wick_buffer_bytes(&buffer) / wick_max(*samples, 1);
    buffer.data = start + operand.offset + operand.first_sample * sample_bytes;
    *samples = operand.samples;
    return buffer;
}

static void bind(wick_program *program)
{
    const wick_plan *plan = &program->plan;
    wick_buffer *buffer = program->buffers;
    for (int t = 0; t < plan->instruction_count; t++) {
        const wick_instruction *instruction = &plan->instructions[t];
        const wick_node *node = instruction->node;
        for (int i = 0; i < node->input_slots; i++)
            *buffer++ = bind_operand(program, node->inputs[i], instruction->inputs[i]);
        for (int i = 0; i < node->output_slots; i++)
            *buffer++ = bind_operand(program, node->outputs[i], instruction->outputs[i]);
        if (!program->launches[t].kernel) /* a convolution's first input is x or dy */
            program->launches[t].conv.batch = instruction->inputs[0].samples;
    }
    /* For the caller, who uses only inputs and kept tensors. Each of those has one block. */
    for (const wick_block *block = plan->blocks; block < plan->blocks + plan->block_count; block++)
        if (block->tensor)
            program->graph->tensors[block->tensor->id]->buffer.data =
                (char *)program->runtime->arena + block->offset;
}

wick_status wick_executor_claim(wick_program *program)
{
    wick_runtime *runtime = program->runtime;
    if (runtime->arena_owner == program)
        return WICK_OK;
    WICK_TRY(wick_runtime_borrow_arena(runtime, runtime->arena_needed));
    runtime->arena_owner = program;
    program->has_run = false;
    for (int i = 0; i < program->graph->tensor_count; i++)
        program->written[i] = false;
    if (program->arena_generation != runtime->arena_generation) {
        program->arena_generation = runtime->arena_generation;
        program->runs = 0;
        discard_recording(program);
        bind(program);
    }
    return WICK_OK;
}

static wick_status launch_conv(wick_program *program, const wick_instruction *instruction,
                               const struct wick_launch *launch)
{
    wick_runtime *runtime = program->runtime;
    const wick_buffer *result = &launch->call.out[0];
    const wick_buffer *addend = &launch->call.in[WICK_CONV_ADDEND];
    /* The layout puts the result over the addend, unless something else still reads that. */
    if (launch->conv.epilogue.accumulate && addend->data != result->data)
        WICK_TRY(runtime->device->copy(runtime->device, result->data, addend->data,
                                       wick_buffer_bytes(result)));
    const wick_conv_buffers operands =
        wick_conv_pick_operands(&launch->conv, launch->call.in, launch->call.out);
    const wick_buffer scratch = {wick_shape_vector(instruction->algorithm.scratch_bytes),
                                 WICK_UINT8, (char *)runtime->arena + instruction->scratch_offset};
    return wick_conv_launch(runtime, &launch->conv, &operands, instruction->algorithm.name,
                            &scratch, NULL, NULL);
}

wick_status wick_program_run_instruction(wick_program *program, int t)
{
    const wick_instruction *instruction = &program->plan.instructions[t];
    const struct wick_launch *launch = &program->launches[t];
    const wick_status status = launch->kernel
                                   ? launch->kernel(program->runtime->device, &launch->call)
                                   : launch_conv(program, instruction, launch);
    if (status == WICK_OK)
        return WICK_OK;
    return wick_fail(status, "%s of %s: %s", instruction->node->op->name, instruction->node->layer,
                     wick_last_error());
}

/* Waits for the side stream's instructions that must end before time `t`; as a stream runs in
 * order, for the latest of them. `oldest` is the first that may still be running. */
static wick_status join_before(wick_program *program, int t, int *oldest)
{
    const wick_instruction *instructions = program->plan.instructions;
    int latest = -1;
    for (int i = *oldest; i < t; i++)
        if (instructions[i].side_stream && instructions[i].finish < t)
            latest = i;
    *oldest = (int)wick_max(*oldest, latest + 1);
    while (*oldest < t && !instructions[*oldest].side_stream)
        ++*oldest;
    return latest < 0 ? WICK_OK : program->runtime->device->join(program->runtime->device, latest);
}

static wick_status launch_all(wick_program *program)
{
    wick_device *device = program->runtime->device;
    int oldest = 0;
    for (int t = 0; t < program->plan.instruction_count; t++) {
        const bool side_stream = program->plan.instructions[t].side_stream;
        WICK_TRY(side_stream ? device->branch(device) : join_before(program, t, &oldest));
        const wick_status status = wick_program_run_instruction(program, t);
        if (side_stream)
            WICK_TRY(device->leave(device, t));
        WICK_TRY(status);
    }
    return join_before(program, program->plan.instruction_count, &oldest);
}

static wick_status record(wick_program *program, wick_status (*queue)(wick_program *),
                          void **recording)
{
    wick_device *device = program->runtime->device;
    WICK_TRY(device->record(device));
    return wick_device_finish(device, queue(program), recording);
}

static wick_status begin_step(wick_program *program)
{
    WICK_TRY(wick_executor_claim(program));
    const wick_graph *graph = program->graph;
    for (int id = 0; id < graph->tensor_count; id++) {
        wick_tensor *input = graph->tensors[id];
        if (input->role == WICK_INPUT && input->given && !program->written[id])
            WICK_TRY(wick_program_write_given(program, input));
        if (input->role == WICK_INPUT && input->readers && !program->written[id])
            return wick_fail(WICK_BAD_INPUT,
                             "write \"%s\" before running: it was never written, or another "
                             "program has used the arena since",
                             input->name);
    }
    for (int id = 0; id < graph->tensor_count; id++)
        program->written[id] = program->written[id] && !graph->tensors[id]->one_use;
    program->has_run = true;
    return WICK_OK;
}

static bool can_replay(const wick_program *program)
{
    const wick_runtime *runtime = program->runtime;
    return runtime->device->record && (runtime->stages & WICK_STAGE_REPLAY) && !program->needs_host;
}

static wick_status launch_with_hook(wick_program *program)
{
    for (int t = 0; t < program->plan.instruction_count; t++) {
        WICK_TRY(wick_program_run_instruction(program, t));
        WICK_TRY(program->hook(program->hook_context, t, &program->launches[t].call));
    }
    return WICK_OK;
}

wick_status wick_run(wick_program *program)
{
    WICK_REFUSE_NULL(program);
    WICK_TRY(begin_step(program));
    if (program->hook)
        return launch_with_hook(program);
    /* The first step runs directly: libraries load their code then, which cannot be recorded. */
    if (program->runs++ == 0 || !can_replay(program))
        return launch_all(program);
    if (!program->recording)
        WICK_TRY(record(program, launch_all, &program->recording));
    return program->runtime->device->replay(program->runtime->device, program->recording);
}

static wick_status launch_with_stamps(wick_program *program)
{
    wick_device *device = program->runtime->device;
    for (int t = 0; t < program->plan.instruction_count; t++) {
        WICK_TRY(device->stamp(device, t));
        WICK_TRY(wick_program_run_instruction(program, t));
    }
    return device->stamp(device, program->plan.instruction_count);
}

enum { PROFILED_STEPS = 5 };

/* Fills in each instruction's times, in rising order. */
static wick_status time_steps(wick_program *program, void *recording,
                              float (*times)[PROFILED_STEPS])
{
    wick_device *device = program->runtime->device;
    for (int step = 0; step < PROFILED_STEPS; step++) {
        WICK_TRY(begin_step(program));
        WICK_TRY(recording ? device->replay(device, recording) : launch_with_stamps(program));
        for (int t = 0; t < program->plan.instruction_count; t++) {
            float ms = 0;
            WICK_TRY(device->elapsed(device, t, t + 1, &ms));
            int place = step;
            for (; place > 0 && times[t][place - 1] > ms; place--)
                times[t][place] = times[t][place - 1];
            times[t][place] = ms;
        }
    }
    return WICK_OK;
}

wick_status wick_program_profile(wick_program *program, float *ms)
{
    WICK_TRY(wick_run(program));
    /* Replayed where possible, so that the time to launch a kernel is not taken for its own. */
    void *recording = NULL;
    if (can_replay(program))
        WICK_TRY(record(program, launch_with_stamps, &recording));
    float(*times)[PROFILED_STEPS] =
        calloc((size_t)program->plan.instruction_count + 1, sizeof *times);
    const wick_status status =
        times ? time_steps(program, recording, times) : wick_fail_allocation();
    for (int t = 0; status == WICK_OK && t < program->plan.instruction_count; t++)
        ms[t] = times[t][PROFILED_STEPS / 2];
    free(times);
    if (recording)
        program->runtime->device->discard(program->runtime->device, recording);
    return status;
}
