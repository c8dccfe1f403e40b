/* A checkpoint: a weights file that also holds the optimiser's state, how far the run has come, and
 * its flags. Nothing in it depends on the device or the clock. docs/files.md gives the format. */
#ifndef WICK_TRAIN_CHECKPOINT_H
#define WICK_TRAIN_CHECKPOINT_H

#include "train/run_folder.h"

typedef struct {
    int64_t batch, accumulate; /* as settled, which "max" may not be twice */
    int64_t data;              /* a hash of the training labels */
    int64_t scored;            /* the step at which the last epoch was evaluated */
    wick_step_state state;
    wick_epoch best; /* of those that were saved; a file keeps only its place and held-out score */
} wick_position;

/* Text that a run keeps for whoever resumes it. A list of these ends with {0}. */
typedef struct {
    const char *key, *value;
} wick_note;

typedef struct {
    wick_weights weights; /* of a training step */
    wick_position position;
    const wick_note *notes; /* may be NULL */
} wick_checkpoint;

/* Whether a checkpoint holds this tensor of a training step. */
bool wick_checkpoint_holds(const wick_tensor *tensor);
wick_status wick_checkpoint_save(const wick_checkpoint *checkpoint, const char *path);

/* A file that is no checkpoint, or has another version, is WICK_BAD_INPUT. */
wick_status wick_checkpoint_position(const wick_safetensors *file, wick_position *position);
/* Loads the optimiser's variables and the step's state. wick_weights_load takes the rest. */
wick_status wick_checkpoint_restore(wick_runtime *runtime, const wick_graph *graph,
                                    const wick_safetensors *file, wick_position *position);

#endif
