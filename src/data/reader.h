/* What the readers of each kind of data set share. */
#ifndef WICK_DATA_READER_H
#define WICK_DATA_READER_H

#include "data/dataset.h"

/* What is known of a path before any reader looks at it. */
typedef struct {
    const char *path;
    wick_path folder; /* the path itself, or the folder that holds the file */
    const char *name; /* the file's; NULL for a folder */
    char head[512];   /* the file's first bytes, and then zeros */
    bool binary;      /* those have a zero byte, and are not UTF-16 */
    const wick_data_options *options;
} wick_lead;

/* A reader fills the splits, and names the classes if it can. It leaves the set as it is if the
 * path is not of its kind. The caller frees the set. */
typedef wick_status wick_reader(const wick_lead *lead, wick_dataset *set);
wick_reader wick_packed_read, wick_npz_read, wick_idx_read, wick_cifar_read, wick_csv_read,
    wick_folders_read;

wick_status wick_dataset_add_class(wick_dataset *set, const char *name);
wick_status wick_dataset_skip(wick_dataset *set, const char *path, const char *reason, bool bad);
void wick_dataset_note_size(wick_dataset *set, wick_shape shape);
/* The limits on an array of images, and on its labels. `name` is for the message. */
wick_status wick_check_stored_shape(const char *name, wick_shape shape);
wick_status wick_check_label(const char *name, int64_t label);

/* ---- Sets of image files ---- */

typedef struct {
    char *path, *label;
    wick_split_kind split;
    wick_shape shape; /* once checked */
    char *fault;      /* likewise */
} wick_listed;

typedef struct {
    wick_listed *files;
    int64_t count;
} wick_listing;

wick_status wick_listing_add(wick_listing *listing, const char *path, const char *label,
                             wick_split_kind split);
/* If `status` is WICK_OK, checks each file and makes the sound ones the set's samples, in the
 * listing's order. Frees the listing in any case. */
wick_status wick_listing_finish(wick_listing *listing, wick_status status,
                                const wick_data_options *options, wick_dataset *set);

/* ---- Names ---- */

/* `words` has a space before and after each. Case is ignored. */
bool wick_is_among(const char *word, const char *words);
/* The split that a word such as "valid" stands for, or -1. */
int wick_split_named(const char *word);
bool wick_has_image_extension(const char *name);

/* "emnist-digits-test-images-idx3-ubyte.gz" is images of the set "emnistdigits", for `test`. */
typedef struct {
    wick_text set;
    wick_split_kind split;
    bool images, labels;
} wick_meaning;

wick_meaning wick_name_meaning(const char *name);

/* Visits a folder's entries in bytewise order, but for hidden ones and what systems leave. */
wick_status wick_each_name(const char *folder, wick_status (*visit)(void *, const char *),
                           void *context);
/* Replaces text that is UTF-16 with a mark, or is not UTF-8 and so is taken for Windows-1252. */
wick_status wick_make_utf8(char **text, size_t *size);
/* By its byte order mark. */
bool wick_is_utf16(const char *text);
/* For qsort and bsearch, on anything that begins with a string. */
int wick_compare_names(const void *a, const void *b);

/* Makes room for one more in a list, which doubles whenever it reaches a power of 2. */
#define WICK_GROW(list, count) wick_grow((void **)&(list), count, sizeof *(list))
wick_status wick_grow(void **list, int64_t count, size_t size);

#endif
