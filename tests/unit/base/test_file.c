#include "support/support.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void check_content(const char *path, const char *expected)
{
    mt_error err;
    char *data;
    size_t size = 0;
    assert_ok(mt_read_file(path, 100, &data, &size, &err));
    assert_string_equal(data, expected);
    assert_int_equal(size, strlen(expected));
    free(data);
}

static void paths_split_and_are_bounded(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"a/b/c", "a/b", "c"}, {"c", ".", "c"}, {"/c", "/", "c"}};
    char path[MT_PATH_MAX];
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        mt_path_parent(path, cases[i][0]);
        assert_string_equal(path, cases[i][1]);
        assert_string_equal(mt_path_name(cases[i][0]), cases[i][2]);
    }
    mt_error err;
    assert_ok(mt_path(path, &err, "%*s", MT_PATH_MAX - 1, ""));
    assert_fails(mt_path(path, &err, "%*s", MT_PATH_MAX, ""), MT_ERR_INPUT, "longer than");
}

static void folders_are_made_on_the_way(void **state)
{
    (void)state;
    mt_error err;
    assert_ok(mt_make_folders("a/b/c", &err));
    assert_ok(mt_make_folders("a/b", &err));
    assert_true(mt_is_folder("a/b/c") && !mt_is_file("a/b/c"));
    write_text("a/file", "");
    assert_fails(mt_make_folders("a/file/d", &err), MT_ERR_IO, "a/file", "Not a directory");
}

static void only_regular_files_within_the_limit_are_read(void **state)
{
    (void)state;
    mt_error err;
    char *data;
    size_t size;
    write_text("five", "12345");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(mt_read_file("five", 4, &data, &size, &err), MT_ERR_INPUT, "five", "limit");
    assert_fails(mt_read_file("pipe", 9, &data, &size, &err), MT_ERR_INPUT, "not a regular file");
    assert_fails(mt_read_file(".", 9, &data, &size, &err), MT_ERR_INPUT, "a folder");
    assert_fails(mt_read_file("none", 9, &data, &size, &err), MT_ERR_INPUT, "none: cannot open");
    assert_null(data);
    check_content("five", "12345");
}

static void the_target_changes_only_at_commit(void **state)
{
    (void)state;
    mt_error err;
    mt_writer writer;
    assert_ok(mt_write_file("target", "old", 3, &err));
    for (int commit = 0; commit < 2; commit++) {
        const mt_status status = commit ? MT_OK : MT_ERR_IO;
        assert_ok(mt_writer_open(&writer, "target", &err));
        assert_ok(mt_writer_write(&writer, "new", 3, &err));
        check_content("target", "old");
        assert_int_equal(mt_writer_close(&writer, status, &err), status);
        check_content("target", commit ? "new" : "old");
        assert_int_not_equal(access(writer.temporary, F_OK), 0);
    }
    assert_fails(mt_write_file("no/target", "", 0, &err), MT_ERR_IO, "no/target: cannot write");
}

static void two_writers_of_one_target_never_share_a_file(void **state)
{
    (void)state;
    mt_error err;
    mt_writer first, second;
    assert_ok(mt_writer_open(&first, "target", &err));
    assert_ok(mt_writer_write(&first, "first", 5, &err));
    assert_ok(mt_writer_open(&second, "target", &err));
    assert_ok(mt_writer_close(&second, mt_writer_write(&second, "2", 1, &err), &err));
    assert_ok(mt_writer_close_keeping(&first, MT_OK, "earlier", &err));
    check_content("target", "first");
    check_content("earlier", "2");
}

static void a_trial_write_leaves_nothing(void **state)
{
    (void)state;
    mt_error err;
    assert_ok(mt_make_folders("out", &err));
    assert_ok(mt_check_writable("out/result", &err));
    assert_fails(mt_check_writable("out", &err), MT_ERR_INPUT, "out: is a folder");
    assert_int_equal(rmdir("out"), 0);
    assert_fails(mt_check_writable("out/result", &err), MT_ERR_INPUT, "out/result: cannot write");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_split_and_are_bounded),
        scratch_test(folders_are_made_on_the_way),
        scratch_test(only_regular_files_within_the_limit_are_read),
        scratch_test(the_target_changes_only_at_commit),
        scratch_test(two_writers_of_one_target_never_share_a_file),
        scratch_test(a_trial_write_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
