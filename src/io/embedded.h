/* The files of models/ and data/, compiled into the library by cmake/embed.cmake. */
#ifndef WICK_IO_EMBEDDED_H
#define WICK_IO_EMBEDDED_H

#include <stddef.h>
#include <string.h>

typedef struct {
    const char *path;  /* as in the source tree: "models/vgg11.wick" */
    const char *bytes; /* followed by a zero byte that `size` does not count */
    size_t size;
} wick_embedded_file;

/* Sorted by path, and ended by an entry with none. */
extern const wick_embedded_file wick_embedded_files[];

/* NULL if there is none. */
static inline const wick_embedded_file *wick_embedded_find(const char *path)
{
    for (const wick_embedded_file *file = wick_embedded_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}

#endif
