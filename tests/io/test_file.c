/* Reading with a limit, and writing that leaves either the old file or the new one. */
#include "support/check.h"
#include "support/workdir.h"

#include "io/file.h"

#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static void assert_holds(const char *path, const char *expected)
{
    char *contents = NULL;
    size_t size = 0;
    assert_ok(wick_file_read(path, 100, &contents, &size));
    assert_string_equal(contents, expected);
    free(contents);
}

static void assert_no_temporary_is_left(void)
{
    glob_t found;
    assert_int_equal(glob("*.partial", 0, NULL, &found), GLOB_NOMATCH);
}

static void the_limit_is_exact(void **state)
{
    const size_t sizes[] = {4, 1 << 16, 300000};
    float *values = random_floats(300000 / 4, 1);
    for (size_t i = 0; i < 3; i++) {
        char *contents = NULL;
        size_t size = 0;
        assert_ok(wick_file_write("large", values, sizes[i]));
        assert_fails(wick_file_read("large", sizes[i] - 1, &contents, &size), WICK_BAD_INPUT,
                     "limit");
        assert_ok(wick_file_read("large", sizes[i], &contents, &size));
        assert_int_equal(size, sizes[i]);
        assert_memory_equal(contents, values, size);
        free(contents);
    }
    free(values);
}

static void the_old_file_stays_until_the_new_one_is_whole(void **state)
{
    assert_ok(wick_file_write("file", "old", 3));
    wick_file file;
    assert_ok(wick_file_begin("file", &file));
    assert_ok(wick_file_append(&file, "new", 3));
    assert_int_equal(wick_file_finish(&file, WICK_NOT_FINITE), WICK_NOT_FINITE);
    assert_holds("file", "old");

    assert_ok(wick_file_begin("file", &file));
    assert_ok(wick_file_write("file", "other", 5));
    assert_ok(wick_file_append(&file, "new", 3));
    assert_holds("file", "other");
    assert_ok(wick_file_finish(&file, WICK_OK));
    assert_holds("file", "new");
    assert_no_temporary_is_left();
}

static void a_failed_write_loses_nothing(void **state)
{
    assert_ok(wick_file_write("file", "old", 3));
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, limit.rlim_max});
    const wick_status status = wick_file_write("file", "too long", 8);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_fails(status, WICK_FAILED, "cannot write");
    assert_holds("file", "old");
    assert_no_temporary_is_left();
}

static void only_ordinary_files_are_replaced(void **state)
{
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(wick_file_write("pipe", "x", 1), WICK_BAD_INPUT, "not an ordinary file");
    assert_fails(wick_file_write("none/file", "x", 1), WICK_BAD_INPUT, "cannot write none/file");
    assert_ok(wick_file_write("target", "old", 3));
    assert_int_equal(symlink("target", "link"), 0);
    assert_ok(wick_file_write("link", "new", 3));
    assert_holds("target", "new");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_limit_is_exact),
        cmocka_unit_test(the_old_file_stays_until_the_new_one_is_whole),
        cmocka_unit_test(a_failed_write_loses_nothing),
        cmocka_unit_test(only_ordinary_files_are_replaced),
    };
    return cmocka_run_group_tests(tests, enter_workdir, leave_workdir);
}
