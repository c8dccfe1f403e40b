/* A run's folder: weights.safetensors, best.safetensors, metrics.csv, and run.json, which names
 * the data set so that the weights need not carry a path. */
#ifndef WICK_TRAIN_RUN_FOLDER_H
#define WICK_TRAIN_RUN_FOLDER_H

#include "train/evaluate.h"

#include <limits.h>

typedef struct {
    char text[PATH_MAX];
} wick_path;

typedef struct {
    int64_t epoch; /* from 1 */
    int64_t steps; /* since the run began */
    wick_score train, val;
    double learning_rate; /* of the epoch's last update */
    double seconds;       /* of training and evaluation */
} wick_epoch;

typedef struct {
    wick_path path;
    const char *data; /* the data set's path */
    bool claimed;     /* an older run's files are gone */
} wick_run_folder;

/* Refuses a path that cannot be written, or that holds a run unless `overwrite`. Changes nothing.
 * Without a path, it is "runs" that must be writable. */
wick_status wick_run_folder_check(const char *path, bool overwrite);
/* Without a path, makes a new one: runs/NAME-1, runs/NAME-2 and so on. An older run's files stay
 * until there is something to put in their place. */
wick_status wick_run_folder_create(const char *path, const char *name, const char *data,
                                   wick_run_folder *folder);

wick_status wick_run_folder_record(wick_run_folder *folder, const wick_epoch *epoch);
wick_status wick_run_folder_save(wick_run_folder *folder, const wick_program *program,
                                 const wick_weights_info *info, int64_t steps, bool best);

/* The weights file of a RUN: the folder's last weights, or the file itself. */
wick_path wick_run_weights(const char *run);
/* The data set that a weights file was trained on. False if it is no longer in its run's folder. */
bool wick_run_data(const char *weights, wick_path *data);

#endif
