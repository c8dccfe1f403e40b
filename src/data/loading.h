/* Makes a data set ready for training on a thread of its own, since opening a GPU takes as long. */
#ifndef WICK_DATA_LOADING_H
#define WICK_DATA_LOADING_H

#include "data/dataset.h"

#include <pthread.h>

typedef struct {
    wick_dataset set;                     /* with a training and a held-out split */
    wick_standardization standardization; /* the training split's */

    const char *path;
    wick_data_options options;
    pthread_t thread;
    bool threaded;
    wick_status status;
    char error[2048];
} wick_loading;

/* Every `begin` needs its `finish`, after which the caller frees the set. */
void wick_loading_begin(wick_loading *loading, const char *path, wick_data_options options);
wick_status wick_loading_finish(wick_loading *loading);

#endif
