/* Moves a model's weights and running statistics between a runtime and a file. */
#include "io/weights.h"

#include <stdlib.h>
#include <string.h>

/* PyTorch's batch norm counts its batches. Wick writes the count, but has no use for it. */
#define STATISTIC ".running_var"
#define COUNTER ".num_batches_tracked"

static bool is_saved(const wick_tensor *tensor)
{
    return tensor->role == WICK_WEIGHT || tensor->role == WICK_BUFFER;
}

/* The name of the counter that goes with this tensor; empty for all but one in each batch norm. */
static wick_text counter_name(const wick_tensor *tensor)
{
    const char *dot = strrchr(tensor->name, '.');
    if (tensor->role != WICK_BUFFER || !dot || strcmp(dot, STATISTIC) != 0)
        return (wick_text){""};
    return wick_text_format("%.*s" COUNTER, (int)(dot - tensor->name), tensor->name);
}

static wick_status check_tensor(const char *path, const wick_stored_tensor *stored,
                                const wick_tensor *tensor)
{
    const wick_stored_tensor wanted =
        wick_stored_like(tensor->name, WICK_STORED_F32, tensor->buffer.shape);
    if (!wick_stored_same_shape(stored, &wanted))
        return wick_fail(WICK_BAD_INPUT, "%s: %s is %s, but the model needs %s", path, stored->name,
                         wick_stored_shape(stored).text, wick_stored_shape(&wanted).text);
    if (!wick_stored_is_real(stored))
        return wick_fail(WICK_BAD_INPUT, "%s: %s is %s; expected F32, F16, BF16 or F64", path,
                         stored->name, wick_stored_type_name(stored->type));
    if (!wick_stored_is_finite(stored))
        return wick_fail(WICK_BAD_INPUT, "%s: %s has values that are not finite", path,
                         stored->name);
    return WICK_OK;
}

/* A name in the file that the model lacks, beside one that the file lacks, is likely a typo. */
static wick_status report_names(const char *path, const char *stray, const char **missing,
                                int missing_count)
{
    if (!stray && missing_count == 0)
        return WICK_OK;
    if (missing_count == 0)
        return wick_fail(WICK_BAD_INPUT, "%s has \"%s\", which the model does not", path, stray);
    wick_text lacks = wick_text_format("\"%s\"", missing[0]);
    if (missing_count > 1)
        wick_text_append(&lacks, " and %d more", missing_count - 1);
    if (!stray)
        return wick_fail(WICK_BAD_INPUT, "%s lacks %s", path, lacks.text);
    return wick_fail(WICK_BAD_INPUT, "%s lacks %s, and has \"%s\", which the model does not%s",
                     path, lacks.text, stray,
                     wick_text_suggest(stray, missing, missing_count).text);
}

static wick_status match(const wick_graph *graph, const wick_safetensors *file, bool *claimed,
                         const char **missing)
{
    int missing_count = 0;
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *tensor = graph->tensors[i];
        if (!is_saved(tensor))
            continue;
        const wick_stored_tensor *stored = wick_safetensors_find(file, tensor->name);
        const wick_stored_tensor *counter = wick_safetensors_find(file, counter_name(tensor).text);
        if (counter)
            claimed[counter - file->tensors] = true;
        if (stored) {
            WICK_TRY(check_tensor(file->path, stored, tensor));
            claimed[stored - file->tensors] = true;
        } else {
            missing[missing_count++] = tensor->name;
        }
    }
    const char *stray = NULL;
    for (int i = 0; i < file->count && !stray; i++)
        stray = claimed[i] ? NULL : file->tensors[i].name;
    return report_names(file->path, stray, missing, missing_count);
}

wick_status wick_weights_check(const wick_graph *graph, const wick_safetensors *file)
{
    bool *claimed = calloc((size_t)file->count + 1, sizeof *claimed);
    const char **missing = calloc((size_t)graph->tensor_count + 1, sizeof *missing);
    const wick_status status =
        claimed && missing ? match(graph, file, claimed, missing) : wick_fail_allocation();
    free(claimed);
    free(missing);
    return status;
}

static wick_status load_tensor(wick_runtime *runtime, const wick_stored_tensor *stored)
{
    const int64_t count = wick_stored_count(stored);
    float *values = malloc((size_t)count * sizeof *values);
    if (!values)
        return wick_fail_allocation();
    wick_stored_floats(stored, values);
    const wick_status status = wick_weight_write(runtime, stored->name, values, count);
    free(values);
    return status;
}

wick_status wick_weights_load(wick_runtime *runtime, const wick_graph *graph,
                              const wick_safetensors *file)
{
    WICK_TRY(wick_weights_check(graph, file));
    for (int i = 0; i < graph->tensor_count; i++)
        if (is_saved(graph->tensors[i]))
            WICK_TRY(load_tensor(runtime, wick_safetensors_find(file, graph->tensors[i]->name)));
    return WICK_OK;
}

wick_status wick_weights_source(void *runtime, const wick_stored_tensor *tensor, wick_file *output)
{
    const int64_t count = wick_stored_count(tensor);
    float *values = malloc((size_t)count * sizeof *values);
    if (!values)
        return wick_fail_allocation();
    wick_stored_tensor filled = *tensor;
    filled.data = values;
    wick_status status = wick_weight_read(runtime, tensor->name, values, count);
    if (status == WICK_OK && !wick_stored_is_finite(&filled))
        status = wick_fail(WICK_NOT_FINITE, "%s is no longer finite, so %s was not written",
                           tensor->name, output->path);
    if (status == WICK_OK)
        status = wick_file_append(output, values, (size_t)count * sizeof *values);
    free(values);
    return status;
}

static wick_status list_tensors(const wick_graph *graph, const int64_t *batches,
                                wick_safetensors *file)
{
    for (int i = 0; i < graph->tensor_count; i++) {
        const wick_tensor *tensor = graph->tensors[i];
        const wick_text counter = counter_name(tensor);
        if (is_saved(tensor))
            WICK_TRY(wick_safetensors_add(
                file, wick_stored_like(tensor->name, WICK_STORED_F32, tensor->buffer.shape)));
        if (*counter.text)
            WICK_TRY(wick_safetensors_add(
                file, (wick_stored_tensor){counter.text, WICK_STORED_I64, .data = batches}));
    }
    return WICK_OK;
}

wick_status wick_weights_save(wick_runtime *runtime, const wick_graph *graph,
                              const wick_weights_info *info, int64_t batches, const char *path)
{
    wick_safetensors file = {0};
    wick_status status = wick_weights_info_write(info, &file);
    if (status == WICK_OK)
        status = list_tensors(graph, &batches, &file);
    if (status == WICK_OK)
        status = wick_safetensors_save(&file, path, wick_weights_source, runtime);
    wick_safetensors_close(&file);
    return status;
}
