/* Runs the built command, and checks its exit codes, messages and JSON. */
#ifndef WICK_TESTS_CLI_COMMAND_H
#define WICK_TESTS_CLI_COMMAND_H

#include "data/fixture.h"
#include "io/file.h"

#include <cJSON.h>
#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define ON_CPU " --device cpu --threads 1"
#define TRAIN "train tiny.wick --data set" ON_CPU

static char program[PATH_MAX + 16];
static char *output, *errors; /* of the latest command */
static cJSON *json;           /* the latest that was parsed */

static inline void read_into(char **text, const char *path)
{
    size_t size = 0;
    free(*text);
    *text = NULL;
    assert_ok(wick_file_read(path, 1 << 24, text, &size));
}

/* The line is split at its spaces. */
static inline pid_t start(const char *line)
{
    fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return child;
    char *words[64] = {program, strtok(strdup(line), " ")};
    for (int i = 1; words[i]; i++)
        words[i + 1] = strtok(NULL, " ");
    if (freopen("output", "w", stdout) && freopen("errors", "w", stderr))
        execv(program, words);
    _exit(127);
}

static inline void expect_end(pid_t child, const char *line, int code, const char *words)
{
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    read_into(&output, "output");
    read_into(&errors, "errors");
    if (!WIFEXITED(status) || WEXITSTATUS(status) != code)
        fail_msg("\"%s\" ended with status 0x%x instead of exit %d: %s", line, status, code,
                 errors);
    assert_contains(code == 0 ? output : errors, words);
}

/* The words must be in the output of a success, or in the errors of a failure. */
static inline void expect(const char *line, int code, const char *words)
{
    expect_end(start(line), line, code, words);
}

static inline void assert_keys(const cJSON *object, const char *keys)
{
    wick_text list = wick_text_format("%s", keys);
    for (char *key = strtok(list.text, " "); key; key = strtok(NULL, " "))
        if (!cJSON_HasObjectItem(object, key))
            fail_msg("%s lacks the key %s", output, key);
}

/* Every line of the output must be an object with these keys. Keeps the last, and counts them. */
static inline int parse_lines(const char *keys)
{
    int count = 0;
    for (const char *line = output; *line; line++, count++) {
        cJSON_Delete(json);
        json = cJSON_ParseWithOpts(line, &line, false);
        assert_true(json && *line == '\n');
        assert_keys(json, keys);
    }
    return count;
}

static inline double number(const cJSON *object, const char *key)
{
    const cJSON *item = cJSON_GetObjectItem(object, key);
    assert_true(cJSON_IsNumber(item));
    return item->valuedouble;
}

static inline void write_text(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text), false);
}

static inline int set_up(void **state)
{
    /* The command is built in the folder above this program's. */
    if (!realpath("/proc/self/exe", program))
        return -1;
    snprintf(strrchr(program, '/'), 16, "/../wick");
    if (enter_folder(state) || mkdir("set", 0700))
        return -1;
    write_split("set/train", 200);
    write_text("tiny.wick", "input channels=1 height=8 width=8 classes=99\n"
                            "a: conv out=4 kernel=3\nrelu\nb: conv out=4 kernel=3\nrelu\nflatten\n"
                            "c: linear out=classes\nrecipe epochs=2 batch=32 lr=0.05\n");
    return 0;
}

#define WITH_FILES(test) cmocka_unit_test_setup_teardown(test, set_up, remove_folder)

#endif
