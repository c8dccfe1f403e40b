#include "faults/faults.h"

#include <cJSON.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic fault_kind armed;
static atomic_long calls_left;

static bool fails(fault_kind kind)
{
    if (armed != kind || calls_left-- != 0)
        return false;
    errno = kind == FAULT_WRITE ? ENOSPC : ENOMEM;
    return true;
}

void fault_arm(fault_kind kind, long number)
{
    cJSON_InitHooks(&(cJSON_Hooks){malloc, free});
    calls_left = number;
    armed = kind;
}

bool fault_disarm(void)
{
    armed = FAULT_NONE;
    return calls_left < 0;
}

/* What fits in a stream's buffer does not reach the disk yet. */
static bool write_fails(FILE *stream, size_t bytes)
{
    if (!stream || stream == stdout || stream == stderr ||
        __fpending(stream) + bytes < __fbufsize(stream) || !fails(FAULT_WRITE))
        return false;
    stream->_flags |= _IO_ERR_SEEN; /* what ferror reads */
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-*, bugprone-macro-parentheses): the linker's names
 */
#define WRAP(type, name, parameters, result)                                                       \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return result;                                                                             \
    }
#define NO_MEMORY fails(FAULT_ALLOCATION)
#define NO_SPACE fails(FAULT_WRITE)

WRAP(void *, malloc, (size_t size), NO_MEMORY ? NULL : __real_malloc(size))
WRAP(void *, calloc, (size_t count, size_t size), NO_MEMORY ? NULL : __real_calloc(count, size))
WRAP(void *, realloc, (void *old, size_t size), NO_MEMORY ? NULL : __real_realloc(old, size))
WRAP(char *, strdup, (const char *text), NO_MEMORY ? NULL : __real_strdup(text))
WRAP(int, posix_memalign, (void **to, size_t alignment, size_t size),
     NO_MEMORY ? ENOMEM : __real_posix_memalign(to, alignment, size))
WRAP(FILE *, open_memstream, (char **to, size_t *size),
     NO_MEMORY ? NULL : __real_open_memstream(to, size))
WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
     NO_MEMORY ? MAP_FAILED : __real_mmap(at, size, access, flags, file, offset))
WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *options, void *(*work)(void *), void *context),
     NO_MEMORY ? EAGAIN : __real_pthread_create(thread, options, work, context))

WRAP(FILE *, fopen, (const char *path, const char *mode),
     *mode != 'r' && NO_SPACE ? NULL : __real_fopen(path, mode))
/* A full disk takes what it can. */
WRAP(size_t, fwrite, (const void *data, size_t size, size_t count, FILE *stream),
     __real_fwrite(data, size, write_fails(stream, size *count) ? count / 2 : count, stream))
WRAP(ssize_t, write, (int file, const void *data, size_t size),
     __real_write(file, data, NO_SPACE ? size / 2 : size))
WRAP(int, fflush, (FILE * stream), write_fails(stream, INT_MAX) ? EOF : __real_fflush(stream))
WRAP(int, fclose, (FILE * stream), __real_fclose(stream) || NO_SPACE ? EOF : 0)
/* Really syncing thousands of times would only test the disk. */
WRAP(int, fsync, (int file), NO_SPACE || file < 0 ? -1 : 0)
WRAP(int, rename, (const char *from, const char *to), NO_SPACE ? -1 : __real_rename(from, to))
WRAP(int, link, (const char *from, const char *to), NO_SPACE ? -1 : __real_link(from, to))
WRAP(int, mkdir, (const char *path, mode_t mode), NO_SPACE ? -1 : __real_mkdir(path, mode))
/* NOLINTEND(bugprone-reserved-identifier, cert-*, bugprone-macro-parentheses) */
