/* The tuning cache: one small text file for each convolution, in the user's cache folder.
 *
 *     CHECKSUM of the rest
 *     KEY
 *     quick, lean or thorough: the breadth of the list
 *     NAME  SCRATCH_BYTES  NANOSECONDS  DETERMINISTIC  STATUS  REASON     (tabs between; one line
 * each)
 *
 * A file appears by renaming, so processes that tune at once never see half of one. */
#include "runtime/tuner.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER "wick/tuning-6" /* a new number discards what earlier versions found */
enum { LARGEST_FILE = 16384, CHECKSUM_BYTES = 17 };

static const char *const breadths[] = {
    [WICK_LIST_LIKELY] = "quick", [WICK_LIST_LEAN] = "lean", [WICK_LIST_ALL] = "thorough"};

wick_tune_key wick_tune_key_for(const wick_device *device, const char *subject)
{
    wick_tune_key key;
    snprintf(key.text, sizeof key.text, "wick %s | %s | %s | %s | %s", wick_version(),
             device->description, device->libraries, wick_precision_name(device->precision),
             subject);
    return key;
}

static bool path_of(const char *key, char path[PATH_MAX])
{
    const char *cache = getenv("XDG_CACHE_HOME");
    const bool chosen = cache && cache[0] == '/'; /* the standard says to ignore a relative one */
    const char *base = chosen ? cache : getenv("HOME");
    return base && *base &&
           snprintf(path, PATH_MAX, "%s/%s" FOLDER "/%016" PRIx64, base, chosen ? "" : ".cache/",
                    wick_hash(key)) < PATH_MAX;
}

static bool parse_count(char **line, int64_t *value)
{
    const char *field = strsep(line, "\t");
    return *line && wick_parse_integer(field, value) && *value >= 0;
}

static bool parse_algorithm(char *line, wick_algorithm *algorithm)
{
    const char *name = strsep(&line, "\t");
    int64_t nanoseconds = 0;
    int64_t deterministic = 0;
    int64_t status = 0;
    if (strlen(name) >= sizeof algorithm->name || !parse_count(&line, &algorithm->scratch_bytes) ||
        !parse_count(&line, &nanoseconds) || !parse_count(&line, &deterministic) ||
        !parse_count(&line, &status) || status > WICK_ALGORITHM_FAILED)
        return false;
    snprintf(algorithm->name, sizeof algorithm->name, "%s", name);
    snprintf(algorithm->reason, sizeof algorithm->reason, "%s", line);
    algorithm->ms = (float)((double)nanoseconds / 1e6);
    algorithm->deterministic = deterministic;
    algorithm->status = (wick_algorithm_status)status;
    return true;
}

static bool parse(char *text, const char *key, wick_algorithm_list *list)
{
    const char *checksum = strsep(&text, "\n");
    if (!text || strcmp(checksum, wick_text_format("%016" PRIx64, wick_hash(text)).text) != 0 ||
        strcmp(strsep(&text, "\n"), key) != 0 || !text)
        return false;
    const char *breadth = strsep(&text, "\n");
    for (wick_breadth each = WICK_LIST_LIKELY; each <= WICK_LIST_ALL; each++)
        if (strcmp(breadth, breadths[each]) == 0)
            list->breadth = each;
    while (text && *text)
        if (list->count == WICK_MAX_ALGORITHMS ||
            !parse_algorithm(strsep(&text, "\n"), &list->algorithms[list->count++]))
            return false;
    return true;
}

bool wick_tune_cache_load(const char *key, wick_algorithm_list *list)
{
    char path[PATH_MAX];
    struct stat about;
    FILE *file = path_of(key, path) && stat(path, &about) == 0 && S_ISREG(about.st_mode)
                     ? fopen(path, "r")
                     : NULL;
    if (!file)
        return false;
    char text[LARGEST_FILE];
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    wick_algorithm_list loaded = {.count = 0};
    if (!parse(text, key, &loaded))
        return false;
    *list = loaded;
    return true;
}

static void format(const char *key, const wick_algorithm_list *list, char text[LARGEST_FILE])
{
    char *body = text + CHECKSUM_BYTES;
    const size_t room = LARGEST_FILE - CHECKSUM_BYTES;
    snprintf(body, room, "%s\n%s\n", key, breadths[list->breadth]);
    for (int i = 0; i < list->count; i++) {
        const wick_algorithm *algorithm = &list->algorithms[i];
        const size_t length = strlen(body);
        snprintf(body + length, room - length, "%s\t%" PRId64 "\t%.0f\t%d\t%d\t%s\n",
                 algorithm->name, algorithm->scratch_bytes, (double)algorithm->ms * 1e6,
                 algorithm->deterministic, (int)algorithm->status, algorithm->reason);
    }
    memcpy(text, wick_text_format("%016" PRIx64 "\n", wick_hash(body)).text, CHECKSUM_BYTES);
}

static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

bool wick_tune_cache_save(const char *key, const wick_algorithm_list *list)
{
    char path[PATH_MAX];
    char temporary[PATH_MAX + 8];
    if (!path_of(key, path))
        return false;
    make_parents(path);
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    const int file = mkstemp(temporary);
    if (file < 0)
        return false;
    char text[LARGEST_FILE];
    format(key, list, text);
    const bool written = write(file, text, strlen(text)) == (ssize_t)strlen(text);
    const bool saved = close(file) == 0 && written && rename(temporary, path) == 0;
    if (!saved)
        unlink(temporary);
    return saved;
}
