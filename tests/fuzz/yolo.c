/* The input as one of a YOLO data set's files: the one that its first line names, or else a label
 * file. */
#include "fuzz.h"

#include "data/layout.h"
#include "data/lines.h"
#include "data/yolo_config.h"

#include <unistd.h>

/* Deep enough for the search above a data set to stay in the scratch folder. */
#define SET "x/y/z/set/"

static void make_data_set(void)
{
    static const char *const files[] = {SET "images/train/a.jpg", SET "labels/train/a.txt",
                                        SET "images/val/B.png",   SET "labels/val/b.txt",
                                        SET "obj/c.jpg",          SET "obj/c.txt"};
    static bool made;
    for (size_t i = 0; i < MT_COUNT(files) && !made; i++) {
        mt_error err;
        char folder[MT_PATH_MAX];
        mt_path_parent(folder, fuzz_scratch(files[i]).text);
        expect_ok(mt_make_folders(folder, &err));
        fuzz_write(files[i], "0 .5 .5 1 1", 11);
    }
    made = true;
}

static bool leaves(const char *path)
{
    path += strspn(path, "\"");
    return *path == '/' || *path == '\\' || strstr(path, "..") || strcasestr(path, "%2e");
}

/* Such a file is parsed, but its paths are not followed. */
static bool may_leave_the_folder(const char *path)
{
    mt_error err;
    mt_yolo_config config = {0};
    mt_lines lines = {0};
    bool may = false;
    if (mt_is_yolo_config(path))
        fuzz_accepted(mt_yolo_read_config(path, &config, &err), &err, path);
    if (mt_ends_with(path, "train.txt")) mt_lines_open(&lines, path, SIZE_MAX, &err);
    for (const char *line; (line = mt_lines_next(&lines));)
        may |= leaves(line);
    for (size_t i = 0; i < MT_YOLO_SPLITS; i++)
        for (size_t k = 0; k < config.splits[i].sources.count; k++)
            may |= leaves(config.splits[i].sources.items[k]);
    may |= leaves(config.root) || leaves(config.names_file);
    mt_lines_free(&lines);
    mt_yolo_config_free(&config);
    return may;
}

static void read_data_set(bool collecting)
{
    mt_error err;
    mt_layout layout = {0};
    const bool found = fuzz_accepted(
        mt_layout_find(fuzz_scratch(SET).text, (mt_stop){0}, &layout, &err), &err, "");
    for (size_t i = 0; found && i < layout.count; i++) {
        mt_split *split = &layout.splits[i];
        split->masks = true;
        mt_problems problems = {.log = fuzz_log(), .collecting = collecting};
        mt_store *store = NULL;
        if (fuzz_accepted(split->format->read(split, &problems, (mt_stop){0}, &store, &err), &err,
                          "z/set"))
            fuzz_check_store(store);
        expect_ok(mt_problems_flush(&problems, &err));
        mt_store_free(store);
    }
    mt_layout_free(&layout);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const files[] = {SET "data.yaml",  SET "obj.data",
                                        SET "train.txt",  SET "classes.txt",
                                        SET "notes.json", SET "labels/val/b.txt"};
    make_data_set();
    const uint8_t *end = memchr(data, '\n', size);
    const size_t first_line = end ? (size_t)(end + 1 - data) : 0;
    size_t kind = 0;
    for (; kind + 1 < MT_COUNT(files); kind++) {
        const char *name = mt_path_name(files[kind]);
        if (!memmem(data, first_line, name, strlen(name))) continue;
        data += first_line;
        size -= first_line;
        break;
    }
    const fuzz_path path = fuzz_write(files[kind], data, size);
    if (!may_leave_the_folder(path.text)) read_data_set(size % 2);
    unlink(path.text);
    return 0;
}
