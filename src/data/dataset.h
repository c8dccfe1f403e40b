/* A data set on the host: labelled images as bytes, in up to three splits. */
#ifndef WICK_DATA_DATASET_H
#define WICK_DATA_DATASET_H

#include "io/weights.h"

/* Samples are numbered in 32 bits. */
#define WICK_MAX_SAMPLES ((int64_t)1 << 30)

typedef enum { WICK_TRAIN, WICK_VAL, WICK_TEST } wick_split_kind;
enum { WICK_SPLIT_COUNT = 3 };
extern const char *const wick_split_names[WICK_SPLIT_COUNT];

typedef struct {
    wick_shape shape; /* n is the count, and 0 if the set has no such split */
    uint8_t *images;  /* NULL if they stream from their files */
    int32_t *labels;
    char **files; /* each sample's path; NULL if the samples are not files */
    bool resized; /* `shape` is not the files' own, so a crop must be taken from them */
} wick_split;

typedef struct {
    char *path; /* absolute; empty for the embedded set */
    wick_split splits[WICK_SPLIT_COUNT];
    int64_t classes;
    char **class_names; /* "0", "1", ... if the set gives none */
} wick_dataset;

/* How a set of image files is read. Other sets come as they are stored. */
typedef struct {
    wick_shape shape;    /* the model's input */
    bool crops;          /* training takes random crops, so it needs the whole images */
    bool skip_bad;       /* leave out a file that cannot be decoded, rather than fail */
    int64_t cache_bytes; /* the images are decoded once and kept if they take no more */
    int threads;         /* 0 for all cores */
} wick_data_options;

wick_data_options wick_data_options_for(const wick_model *model);

/* Takes a folder or one file of the set; NULL or "" is the embedded set. A set that has only one
 * split gets it as `train`. After a failure there is nothing to free. */
wick_status wick_dataset_load(const char *path, const wick_data_options *options,
                              wick_dataset *set);
/* Renumbers the labels as a trained model's classes, by name. A class that the model lacks is
 * WICK_BAD_INPUT. A set with only numbers for names may also match by position. */
wick_status wick_dataset_match_classes(wick_dataset *set, char *const *names, int64_t count);
/* Accepts a zeroed one. */
void wick_dataset_free(wick_dataset *set);

/* If there is neither `val` nor `test`, moves a tenth of each class from `train` to `val`: the same
 * samples every time, so that runs can be compared, and scored again later. */
wick_status wick_dataset_hold_out(wick_dataset *set);
/* `val`, else `test`, else `train`. */
wick_split_kind wick_dataset_held_out(const wick_dataset *set);

static inline int64_t wick_split_image_bytes(const wick_split *split)
{
    return split->shape.h * split->shape.w * split->shape.c;
}

/* A sample in the split's shape. `crop` and `stream` are wick_batch_box's, for a resized split. */
wick_status wick_split_read(const wick_split *split, int64_t index, float crop, uint64_t stream,
                            uint8_t *pixels);
/* A sample as evaluation shows it to a model of that shape, from any kind of set. */
wick_status wick_split_image(const wick_split *split, int64_t index, wick_shape shape,
                             uint8_t *pixels);
/* The sample's path, or "#12" if it is not a file. A path too long for the text keeps its end. */
wick_text wick_split_name(const wick_split *split, int64_t index);

/* Each channel's mean and deviation, once the images are converted to that many channels. */
wick_status wick_split_statistics(const wick_split *split, int64_t channels,
                                  wick_standardization *standardization);

/* An order is a list of `length` entries for the batch op: each of `count` samples once, then
 * padding. It starts as 0, 1, 2, ..., and can be shuffled by any random stream. */
void wick_order_plain(int32_t *order, int64_t count, int64_t length);
void wick_order_shuffled(int32_t *order, int64_t count, int64_t length, uint64_t stream);

#endif
