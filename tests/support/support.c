#include "support/support.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void check_contains(const char *text, const char *const *parts)
{
    for (; *parts; parts++)
        if (!strstr(text, *parts)) fail_msg("\"%s\" is not in \"%s\"", *parts, text);
}

int enter_scratch_folder(void **state)
{
    const char *temporary = getenv("TMPDIR");
    char folder[MT_PATH_MAX];
    snprintf(folder, sizeof folder, "%s/mtrain-test-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(folder) || chdir(folder) != 0) return -1;
    *state = strdup(folder);
    return *state ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

int leave_scratch_folder(void **state)
{
    const int result = chdir("/") | nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

void write_bytes(const char *path, const void *data, size_t size)
{
    mt_error err;
    char parent[MT_PATH_MAX];
    mt_path_parent(parent, path);
    assert_ok(mt_make_folders(parent, &err));
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text));
}

test_path shared_data(const char *relative)
{
    const char *root = getenv("MTRAIN_TEST_DATA");
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", root ? root : MT_SOURCE_DIR "/../shared/data",
             relative);
    if (access(path.text, R_OK) != 0) {
        print_message("skipped: %s is absent\n", path.text);
        skip();
    }
    return path;
}

static void collect(void *lines, mt_log_level level, const char *line)
{
    mt_text_printf(lines, "%s: %s\n", level == MT_LOG_WARNING ? "warning" : "info", line);
}

mt_log log_into(mt_text *lines)
{
    return (mt_log){.message = collect, .user = lines};
}
