/* Finds the IDX files that make up a set. Contents tell images from labels; names tell the splits,
 * and the sets that share a folder, apart. */
#include "data/idx.h"

#include "io/embedded.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

enum { IMAGES, LABELS, NOT_IDX };

/* "emnist-digits-test-images-idx3-ubyte.gz" is the `test` split of the set "emnistdigits". */
typedef struct {
    wick_text set;
    wick_split_kind split;
} meaning;

static bool is_among(const char *word, const char *words)
{
    return strstr(words, wick_text_format(" %s ", word).text) != NULL;
}

static meaning read_name(const char *name)
{
    meaning result = {{""}, WICK_TRAIN};
    while (*name) {
        wick_text word = {""};
        for (; *name && !strchr("-_. ", *name); name++)
            wick_text_append(&word, "%c", tolower((unsigned char)*name));
        name += *name != 0;
        if (is_among(word.text, " test t10k testing "))
            result.split = WICK_TEST;
        else if (is_among(word.text, " val valid validation "))
            result.split = WICK_VAL;
        else if (!is_among(word.text, " train training images image labels label x y idx idx1 idx3 "
                                      "idx4 ubyte gz "))
            wick_text_append(&result.set, "%s", word.text);
    }
    return result;
}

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
    if (!ending || !is_among(ending, " ubyte ubyte.gz "))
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

static wick_status consider(listing *found, const char *name)
{
    const meaning file = read_name(name);
    if (found->named && strcmp(file.set.text, read_name(found->named).set.text) != 0)
        return WICK_OK;
    const int role = role_of(path_in(found, name).text, name);
    if (role == NOT_IDX)
        return WICK_OK;
    if (!*found->first.text)
        found->first = wick_text_format("%s", name);
    if (strcmp(file.set.text, read_name(found->first.text).set.text) != 0)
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

static wick_status list_files(const char *path, listing *found)
{
    struct stat status;
    snprintf(found->folder, sizeof found->folder, "%s", path);
    if (stat(path, &status) == 0 && !S_ISDIR(status.st_mode)) {
        const char *slash = strrchr(path, '/');
        found->named = slash ? slash + 1 : path;
        snprintf(found->folder, sizeof found->folder, "%.*s.", (int)(found->named - path), path);
        if (slash && slash > path)
            found->folder[slash - path] = 0;
        if (role_of(path, found->named) == NOT_IDX)
            return wick_fail(WICK_BAD_INPUT, "%s is not an IDX file", path);
    }
    struct dirent **entries = NULL;
    const int count = scandir(found->folder, &entries, NULL, alphasort);
    if (count < 0)
        return wick_fail(WICK_BAD_INPUT, "cannot list %s: %s", found->folder, strerror(errno));
    wick_status result = WICK_OK;
    for (int i = 0; i < count; i++) {
        if (result == WICK_OK)
            result = consider(found, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
    return result;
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

wick_status wick_idx_load(const char *path, wick_split *splits)
{
    listing found = {0};
    WICK_TRY(list_files(path, &found));
    bool any = false;
    for (int kind = 0; kind < WICK_SPLIT_COUNT; kind++) {
        if (*found.names[kind][IMAGES].text || *found.names[kind][LABELS].text) {
            WICK_TRY(load_split(&found, found.names[kind], &splits[kind]));
            any = true;
        }
    }
    if (!any)
        return wick_fail(WICK_BAD_INPUT,
                         "%s holds no data set that Wick reads; expected IDX files such as "
                         "train-images-idx3-ubyte.gz",
                         path);
    return WICK_OK;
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
