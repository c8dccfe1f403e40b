/* Replays the fuzzers' corpus, with no need for libFuzzer. A file named good-* must be accepted,
 * and one named bad-* refused. Each is also tried cut short, and with a byte changed. */
#include "data/fixture.h"
#include "fuzz/targets.h"
#include "io/file.h"

#include <glob.h>

static char corpus[PATH_MAX];

static void replay(const fuzz_target *target, const char *path)
{
    char *contents = NULL;
    size_t size = 0;
    assert_ok(wick_file_read(path, 1 << 20, &contents, &size));
    uint8_t *bytes = (uint8_t *)contents;
    if (target->accepts(bytes, size) != (strncmp(strrchr(path, '/'), "/good-", 6) == 0))
        fail_msg("%s got the wrong verdict; the last error was: %s", path, wick_last_error());
    for (uint64_t i = 0; i < 40; i++) {
        const uint64_t random = wick_random_bits(size, i);
        const size_t place = random % (size < 1024 ? size : 1024);
        target->accepts(bytes, place);
        bytes[place] ^= random >> 56;
        target->accepts(bytes, size);
        bytes[place] ^= random >> 56;
    }
    free(contents);
}

static void each_file_gets_its_verdict(void **state)
{
    (void)state;
    for (const fuzz_target *target = fuzz_targets; target->name; target++) {
        char pattern[PATH_MAX + 32];
        glob_t files;
        snprintf(pattern, sizeof pattern, "%s/%s/*", corpus, target->name);
        assert_int_equal(glob(pattern, 0, NULL, &files), 0);
        for (size_t i = 0; i < files.gl_pathc; i++)
            replay(target, files.gl_pathv[i]);
        globfree(&files);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {IN_NEW_FOLDER(each_file_gets_its_verdict)};
    return realpath("tests/fuzz/corpus", corpus) ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
}
