#include "train/checkpoint.h"

#include <string.h>

#define FORMAT_VERSION "1"

/* The position is kept as scalar tensors, which lose no digits. */
#define FIELD(name, type, member)                                                                  \
    {                                                                                              \
        name, WICK_STORED_##type, offsetof(wick_position, member)                                  \
    }
static const struct {
    const char *name;
    wick_stored_type type;
    size_t offset;
} fields[] = {
    FIELD("#batch", I64, batch),
    FIELD("#accumulate", I64, accumulate),
    FIELD("#data", I64, data),
    FIELD("#scored", I64, scored),
    FIELD("#steps", I64, state.batches),
    FIELD("#updates", I64, state.updates),
    FIELD("#loss_scale", F32, state.loss_scale),
    FIELD("#steady_updates", I64, state.steady_updates),
    FIELD("#epoch.loss", F64, state.metrics.loss),
    FIELD("#epoch.correct", I64, state.metrics.correct),
    FIELD("#epoch.count", I64, state.metrics.count),
    FIELD("#best.epoch", I64, best.epoch),
    FIELD("#best.steps", I64, best.steps),
    FIELD("#best.loss", F64, best.val.loss),
    FIELD("#best.accuracy", F64, best.val.accuracy),
};

/* "fc.weight#first", but neither "#images" nor a master, which is saved as its weight. */
static bool is_optimizer_state(const wick_tensor *tensor)
{
    const char *mark = strchr(tensor->name, '#');
    return tensor->role == WICK_STATE && mark && mark != tensor->name &&
           strcmp(mark, "#master") != 0;
}

bool wick_checkpoint_holds(const wick_tensor *tensor)
{
    return tensor->role == WICK_WEIGHT || tensor->role == WICK_BUFFER || is_optimizer_state(tensor);
}

static wick_status list_extras(const wick_checkpoint *checkpoint, wick_safetensors *file)
{
    WICK_TRY(wick_safetensors_annotate(file, WICK_CHECKPOINT_KEY, FORMAT_VERSION));
    for (const wick_note *note = checkpoint->notes; note && note->key; note++)
        WICK_TRY(wick_safetensors_annotate(file, note->key, note->value));
    for (int i = 0; i < WICK_LENGTH(fields); i++) {
        const char *value = (const char *)&checkpoint->position + fields[i].offset;
        WICK_TRY(wick_safetensors_add(
            file, (wick_stored_tensor){fields[i].name, fields[i].type, .data = value}));
    }
    const wick_graph *graph = checkpoint->weights.graph;
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *tensor = graph->tensors[i];
        if (is_optimizer_state(tensor))
            WICK_TRY(wick_safetensors_add(
                file, wick_stored_like(tensor->name, WICK_STORED_F32, tensor->buffer.shape)));
    }
    return WICK_OK;
}

wick_status wick_checkpoint_save(const wick_checkpoint *checkpoint, const char *path)
{
    wick_safetensors extras = {0};
    wick_status status = list_extras(checkpoint, &extras);
    if (status == WICK_OK)
        status = wick_weights_save_with(&checkpoint->weights, &extras, path);
    wick_safetensors_close(&extras);
    return status;
}

static wick_status find(const wick_safetensors *file, wick_stored_tensor like,
                        const wick_stored_tensor **stored)
{
    *stored = wick_safetensors_find(file, like.name);
    if (*stored && (*stored)->type == like.type && wick_stored_same_shape(*stored, &like))
        return WICK_OK;
    return wick_fail(WICK_BAD_INPUT, "%s: \"%s\" is missing or damaged", file->path, like.name);
}

wick_status wick_checkpoint_position(const wick_safetensors *file, wick_position *position)
{
    const char *version = wick_safetensors_metadata(file, WICK_CHECKPOINT_KEY);
    if (!version)
        return wick_fail(WICK_BAD_INPUT, "%s is not a checkpoint; give it as --weights instead",
                         file->path);
    if (strcmp(version, FORMAT_VERSION) != 0)
        return wick_fail(WICK_BAD_INPUT,
                         "%s has format version %s, and this Wick reads version " FORMAT_VERSION,
                         file->path, version);
    *position = (wick_position){0};
    for (int i = 0; i < WICK_LENGTH(fields); i++) {
        const wick_stored_tensor *stored = NULL;
        WICK_TRY(find(file, (wick_stored_tensor){.name = fields[i].name, .type = fields[i].type},
                      &stored));
        memcpy((char *)position + fields[i].offset, stored->data,
               (size_t)wick_stored_bytes(stored));
    }
    if (position->batch < 1 || position->accumulate < 1 || position->scored < 0 ||
        position->state.batches < position->scored || !(position->state.loss_scale > 0))
        return wick_fail(WICK_BAD_INPUT, "%s: the run's position is damaged", file->path);
    return WICK_OK;
}

wick_status wick_checkpoint_restore(wick_runtime *runtime, const wick_graph *graph,
                                    const wick_safetensors *file, wick_position *position)
{
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *tensor = graph->tensors[i];
        const wick_stored_tensor *stored = NULL;
        if (!is_optimizer_state(tensor))
            continue;
        WICK_TRY(find(file, wick_stored_like(tensor->name, WICK_STORED_F32, tensor->buffer.shape),
                      &stored));
        WICK_TRY(wick_weights_load_tensor(runtime, stored));
    }
    wick_step_state *state = &position->state;
    state->seed = runtime->options.seed;
    /* Only fp16 scales the loss, and gradients that are being summed carry that scale. */
    if (runtime->options.precision != WICK_FP16 && state->loss_scale != 1) {
        if (state->batches % position->accumulate != 0)
            return wick_fail(WICK_BAD_INPUT, "%s is within an fp16 update; keep --precision fp16",
                             file->path);
        state->loss_scale = 1;
    }
    return wick_runtime_write_state(runtime, state);
}
