/* Finds the IDX files that make up a set. Contents tell images from labels; names tell the splits,
 * and the sets that share a folder, apart. */
#include "data/idx.h"

#include "io/embedded.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

enum { IMAGES, LABELS, NOT_IDX };

/* A file that is named as IDX counts even if it is damaged: decoding will say what is wrong. */
static int role_of(const char *path, const char *name)
{
    struct stat status;
    if (name[0] == '.' || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return NOT_IDX;
    uint8_t magic[4] = {1};
    gzFile file = gzopen(path, "rb");
    const bool has_magic = file && gzread(file, magic, 4) == 4 && !magic[0] && !magic[1] &&
                           magic[2] >= 0x08 && magic[2] <= 0x0e && magic[3] > 0;
    if (file)
        gzclose(file);
    if (has_magic)
        return magic[3] == 1 ? LABELS : IMAGES;
    const char *ending = strstr(name, "ubyte");
    if (!ending || !wick_is_among(ending, " ubyte ubyte.gz "))
        return NOT_IDX;
    return strcasestr(name, "label") ? LABELS : IMAGES;
}

typedef struct {
    char folder[PATH_MAX];
    const char *named;                    /* the file that the user gave, or NULL */
    wick_text first;                      /* the first file that counted: all must be of its set */
    wick_text names[WICK_SPLIT_COUNT][2]; /* by role; empty if there is none */
} listing;

typedef struct {
    char text[PATH_MAX + NAME_MAX + 2];
} full_path;

static full_path path_in(const listing *found, const char *name)
{
    full_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", found->folder, name);
    return path;
}

static wick_status consider(void *context, const char *name)
{
    listing *found = context;
    const wick_meaning file = wick_name_meaning(name);
    if (found->named && strcmp(file.set.text, wick_name_meaning(found->named).set.text) != 0)
        return WICK_OK;
    const int role = role_of(path_in(found, name).text, name);
    if (role == NOT_IDX)
        return WICK_OK;
    if (!*found->first.text)
        found->first = wick_text_format("%s", name);
    if (strcmp(file.set.text, wick_name_meaning(found->first.text).set.text) != 0)
        return wick_fail(WICK_BAD_INPUT,
                         "%s holds more than one data set, such as %s and %s; name a file of the "
                         "one that you want",
                         found->folder, found->first.text, name);
    wick_text *slot = &found->names[file.split][role];
    /* Of a file and its gzipped copy, the plain one sorts first. */
    if (!*slot->text || (found->named && strcmp(name, found->named) == 0))
        *slot = wick_text_format("%s", name);
    return WICK_OK;
}

static wick_status list_files(const wick_lead *lead, listing *found)
{
    found->named = lead->name;
    snprintf(found->folder, sizeof found->folder, "%s", lead->folder.text);
    if (lead->name && role_of(lead->path, lead->name) == NOT_IDX)
        return WICK_OK;
    return wick_each_name(found->folder, consider, found);
}

static wick_status load_split(const listing *found, const wick_text *names, wick_split *split)
{
    const bool has_images = *names[IMAGES].text;
    if (!has_images || !*names[LABELS].text)
        return wick_fail(WICK_BAD_INPUT, "%s has no file of %s beside it",
                         path_in(found, names[has_images ? IMAGES : LABELS].text).text,
                         has_images ? "labels" : "images");
    const full_path paths[] = {path_in(found, names[IMAGES].text),
                               path_in(found, names[LABELS].text)};
    wick_idx_file files[2] = {{0}};
    char *contents[2] = {NULL, NULL};
    wick_status status = WICK_OK;
    for (int role = IMAGES; role <= LABELS && status == WICK_OK; role++) {
        status = wick_file_read(paths[role].text, (size_t)WICK_MAX_ELEMENTS, &contents[role],
                                &files[role].size);
        files[role].name = paths[role].text;
        files[role].bytes = contents[role];
    }
    if (status == WICK_OK)
        status = wick_idx_decode(files[IMAGES], files[LABELS], split);
    free(contents[IMAGES]);
    free(contents[LABELS]);
    return status;
}

/* ---- EMNIST stores its images column by column, and counts its letters from 1 ---- */

static wick_status transpose(wick_split *split)
{
    const wick_shape shape = split->shape;
    const int64_t bytes = wick_split_image_bytes(split);
    uint8_t *stored = malloc((size_t)bytes);
    if (!stored)
        return wick_fail_allocation();
    for (uint8_t *image = split->images; image < split->images + shape.n * bytes; image += bytes) {
        memcpy(stored, image, (size_t)bytes);
        for (int64_t i = 0; i < bytes; i++)
            image[i % shape.w * shape.h + i / shape.w] = stored[i];
    }
    free(stored);
    split->shape = wick_shape_images(shape.n, 1, shape.w, shape.h);
    return WICK_OK;
}

static const char *emnist_characters(const char *set)
{
    if (strstr(set, "letters"))
        return "abcdefghijklmnopqrstuvwxyz";
    if (strstr(set, "byclass"))
        return "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    if (strstr(set, "balanced") || strstr(set, "bymerge"))
        return "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabdefghnqrt";
    return "";
}

static wick_status mend_emnist(const char *name, wick_dataset *set)
{
    const char *characters = emnist_characters(name);
    int first = *characters == 'a';
    int last = 0;
    for (wick_split *split = set->splits; split < set->splits + WICK_SPLIT_COUNT; split++) {
        if (split->shape.c == 1)
            WICK_TRY(transpose(split));
        for (int64_t i = 0; i < split->shape.n; i++) {
            first = (int)wick_min(first, split->labels[i]);
            last = (int)wick_max(last, split->labels[i]);
        }
    }
    for (wick_split *split = set->splits; split < set->splits + WICK_SPLIT_COUNT; split++)
        for (int64_t i = 0; i < split->shape.n; i++)
            split->labels[i] -= first;
    for (int i = 0; i <= last - first && last - first < (int)strlen(characters); i++)
        WICK_TRY(wick_dataset_add_class(set, (char[]){characters[i], '\0'}));
    return WICK_OK;
}

wick_status wick_idx_read(const wick_lead *lead, wick_dataset *set)
{
    listing found = {0};
    WICK_TRY(list_files(lead, &found));
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++)
        if (*found.names[kind][IMAGES].text || *found.names[kind][LABELS].text)
            WICK_TRY(load_split(&found, found.names[kind], &set->splits[kind]));
    const wick_text name = wick_name_meaning(found.first.text).set;
    return strstr(name.text, "emnist") == name.text ? mend_emnist(name.text, set) : WICK_OK;
}

static wick_idx_file embedded(const char *path)
{
    const wick_embedded_file *file = wick_embedded_find(path);
    return file ? (wick_idx_file){path, file->bytes, file->size} : (wick_idx_file){path, "", 0};
}

wick_status wick_idx_load_embedded(wick_split *splits)
{
    WICK_TRY(wick_idx_decode(embedded("data/train-images-idx3-ubyte.gz"),
                             embedded("data/train-labels-idx1-ubyte.gz"), &splits[WICK_TRAIN]));
    return wick_idx_decode(embedded("data/t10k-images-idx3-ubyte.gz"),
                           embedded("data/t10k-labels-idx1-ubyte.gz"), &splits[WICK_TEST]);
}
