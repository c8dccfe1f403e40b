/* IDX, MNIST's format: two zero bytes, a type, a rank, big-endian sizes, and then the values. A
 * split is one file of images and one of labels, each gzipped or not. */
#ifndef WICK_DATA_IDX_H
#define WICK_DATA_IDX_H

#include "data/dataset.h"

/* One file's contents, and its name for messages. */
typedef struct {
    const char *name;
    const char *bytes;
    size_t size;
} wick_idx_file;

/* In all three, the caller frees what the splits hold, even after a failure. */
wick_status wick_idx_decode(wick_idx_file images, wick_idx_file labels, wick_split *split);
/* Finds the set that a folder holds, or that a file belongs to. */
wick_status wick_idx_load(const char *path, wick_split *splits);
wick_status wick_idx_load_embedded(wick_split *splits);

#endif
