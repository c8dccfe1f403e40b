/* Classifies image files with trained weights. */
#ifndef WICK_TRAIN_PREDICT_H
#define WICK_TRAIN_PREDICT_H

#include "train/tally.h"

typedef struct {
    const char *path;
    const char *error; /* "PATH: reason" if the file has no prediction; otherwise NULL */
    int count;         /* WICK_TOP, unless the classes are fewer */
    int32_t classes[WICK_TOP];
    float probabilities[WICK_TOP];
} wick_prediction;

typedef struct {
    const wick_weights_info *info;
    const wick_safetensors *weights;
    char *const *paths;
    int64_t count, batch;
    /* Hears of each file, in order. One that cannot be read does not stop the others. */
    void (*on_prediction)(void *context, const wick_prediction *prediction);
    void *context;
} wick_predicting;

wick_status wick_predict(wick_runtime *runtime, const wick_predicting *job);

#endif
