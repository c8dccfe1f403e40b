/* Weights files: a PyTorch state_dict as safetensors, with metadata that makes the file enough on
 * its own. docs/files.md gives the format. */
#ifndef WICK_IO_WEIGHTS_H
#define WICK_IO_WEIGHTS_H

#include "io/model.h"
#include "io/safetensors.h"

enum { WICK_MAX_IMAGE_CHANNELS = 16 };

/* The network sees (pixel / 255 - mean) / deviation, for each channel. */
typedef struct {
    float mean[WICK_MAX_IMAGE_CHANNELS], deviation[WICK_MAX_IMAGE_CHANNELS];
} wick_standardization;

/* What a weights file says beside its tensors. */
typedef struct {
    wick_model *model;  /* with the size and class count that it was trained with */
    char **class_names; /* model->classes of them */
    wick_standardization standardization;
} wick_weights_info;

/* Reads the metadata. A file that Wick did not write has none, which is WICK_BAD_INPUT. */
wick_status wick_weights_info_read(const wick_safetensors *file, wick_weights_info *info);
/* Adds it to a file that is to be saved. */
wick_status wick_weights_info_write(const wick_weights_info *info, wick_safetensors *file);
/* Only for what wick_weights_info_read gave. Accepts a zeroed one. */
void wick_weights_info_free(wick_weights_info *info);

/* The functions below take the names and shapes from a graph that holds the model, and the values
 * from the runtime. Its variables must exist: compile the graph, or call wick_variables_create. */

/* The file must hold every weight and buffer, each in its shape and finite, and nothing else;
 * otherwise this is WICK_BAD_INPUT and the runtime is unchanged. */
wick_status wick_weights_load(wick_runtime *runtime, const wick_graph *graph,
                              const wick_safetensors *file);
/* The same checks alone, which need no runtime. */
wick_status wick_weights_check(const wick_graph *graph, const wick_safetensors *file);

/* Writes atomically. `batches` becomes each num_batches_tracked. If a value is not finite, this is
 * WICK_NOT_FINITE and any older file stays. */
wick_status wick_weights_save(wick_runtime *runtime, const wick_graph *graph,
                              const wick_weights_info *info, int64_t batches, const char *path);
/* What that saves with: it supplies each F32 tensor from the runtime's variable of the same name.
 */
wick_status wick_weights_source(void *runtime, const wick_stored_tensor *tensor, wick_file *output);

#endif
