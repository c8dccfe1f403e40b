/* IDX, MNIST's format: two zero bytes, a type, a rank, big-endian sizes, and then the values. A
 * split is one file of images and one of labels, each gzipped or not. */
#ifndef WICK_DATA_IDX_H
#define WICK_DATA_IDX_H

#include "data/reader.h"

/* One file's contents, and its name for messages. */
typedef struct {
    const char *name;
    const char *bytes;
    size_t size;
} wick_idx_file;

/* In both, the caller frees what the splits hold, even after a failure. */
wick_status wick_idx_decode(wick_idx_file images, wick_idx_file labels, wick_split *split);
wick_status wick_idx_load_embedded(wick_split *splits);

#endif
