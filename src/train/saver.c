#include "train/saver.h"

#include <stdlib.h>
#include <string.h>

/* The checkpoint goes first: resuming saves again, and so repairs the others after a kill. */
static wick_status write_files(wick_saver *saver, const wick_run_folder *folder,
                               const wick_checkpoint *checkpoint)
{
    const wick_position *position = &checkpoint->position;
    WICK_TRY(wick_checkpoint_save(checkpoint, wick_run_checkpoint(folder->path.text).text));
    saver->saved_step = position->state.batches;
    return wick_run_folder_save(folder, &checkpoint->weights,
                                position->best.steps == position->state.batches);
}

static void *write_in_background(void *context)
{
    wick_saver *saver = context;
    saver->status = write_files(saver, saver->folder, &saver->checkpoint);
    /* The last error belongs to this thread. */
    snprintf(saver->error, sizeof saver->error, "%s", wick_last_error());
    saver->busy = false;
    return NULL;
}

static wick_status read_host(wick_device *device, void *to, const void *from, int64_t bytes)
{
    (void)device;
    memcpy(to, from, (size_t)bytes);
    return WICK_OK;
}

static void free_copy(wick_runtime *copy)
{
    for (int i = 0; i < copy->variable_count; i++)
        free(copy->variables[i].values.data);
    wick_names_free(&copy->variable_names);
    free(copy->variables);
    *copy = (wick_runtime){0};
}

/* The memory is kept from save to save, since fresh pages cost more than the copying. */
static bool allocate_copy(const wick_weights *weights, wick_runtime *copy)
{
    static wick_device host = {.name = "host", .download = read_host};
    const wick_graph *graph = weights->graph;
    copy->device = &host;
    copy->variables = calloc((size_t)graph->tensor_count, sizeof *copy->variables);
    for (int i = 0; copy->variables && i < graph->tensor_count; i++) {
        if (!wick_checkpoint_holds(graph->tensors[i]))
            continue;
        wick_variable *variable = &copy->variables[copy->variable_count++];
        *variable = *wick_variable_find(weights->runtime, graph->tensors[i]->name);
        variable->values.data = malloc((size_t)wick_buffer_bytes(&variable->values));
        if (!variable->values.data ||
            !wick_names_set(&copy->variable_names, variable->name, copy->variable_count - 1))
            free_copy(copy);
    }
    return copy->variables;
}

wick_status wick_saver_begin(wick_saver *saver, const wick_run_folder *folder,
                             const wick_checkpoint *checkpoint)
{
    wick_runtime *runtime = checkpoint->weights.runtime;
    wick_runtime *copy = &saver->copy;
    if (!saver->in_background || !(copy->variables || allocate_copy(&checkpoint->weights, copy)))
        return write_files(saver, folder, checkpoint);
    for (int i = 0; i < copy->variable_count; i++) {
        const wick_buffer *from = &wick_variable_find(runtime, copy->variables[i].name)->values;
        WICK_TRY(runtime->device->download(runtime->device, copy->variables[i].values.data,
                                           from->data, wick_buffer_bytes(from)));
    }
    saver->folder = folder;
    saver->checkpoint = *checkpoint;
    saver->checkpoint.weights.runtime = copy;
    saver->busy = true;
    saver->started = pthread_create(&saver->thread, NULL, write_in_background, saver) == 0;
    if (!saver->started)
        write_in_background(saver);
    return WICK_OK;
}

wick_status wick_saver_finish(wick_saver *saver)
{
    if (saver->started)
        pthread_join(saver->thread, NULL);
    saver->started = false;
    return saver->status == WICK_OK ? WICK_OK : wick_fail(saver->status, "%s", saver->error);
}

void wick_saver_close(wick_saver *saver)
{
    if (saver->started)
        pthread_join(saver->thread, NULL);
    free_copy(&saver->copy);
}
