/* format_target.h: reads every split that a format finds in a file, strictly and as a check does.
 * Threads: one. */
#ifndef MT_TESTS_FUZZ_FORMAT_TARGET_H
#define MT_TESTS_FUZZ_FORMAT_TARGET_H

#include "fuzz.h"

#include "data/format.h"

/* So deep that the search for images stays in the scratch folder. */
#define FUZZ_LABEL_FOLDER "a/b"

/* NULL if it is refused. */
static inline mt_store *fuzz_read_split(const mt_split *split, bool collecting)
{
    mt_error err;
    mt_problems problems = {.log = fuzz_log(), .collecting = collecting};
    mt_store *store = NULL;
    const mt_status status = split->format->read(split, &problems, (mt_stop){0}, &store, &err);
    mt_problems_free(&problems);
    if (fuzz_accepted(status, &err, "fuzz-")) {
        fuzz_check_store(store);
        return store;
    }
    mt_store_free(store);
    return NULL;
}

/* What strict reading accepts, a check reads the same. */
static inline void fuzz_format(const mt_format *format, const char *name, const void *data,
                               size_t size)
{
    mt_error err;
    char path[MT_PATH_MAX];
    expect_ok(mt_make_folders(fuzz_scratch(FUZZ_LABEL_FOLDER).text, &err));
    expect_ok(mt_path(path, &err, FUZZ_LABEL_FOLDER "/%s", name));
    const fuzz_path file = fuzz_write(path, data, size);
    mt_layout layout = {0};
    const bool found =
        fuzz_accepted(format->find(file.text, (mt_stop){0}, &layout, &err), &err, name);
    for (size_t i = 0; found && i < layout.count; i++) {
        layout.splits[i].masks = size % 4 != 0;
        mt_store *strict = fuzz_read_split(&layout.splits[i], false);
        mt_store *checked = fuzz_read_split(&layout.splits[i], true);
        expect(!strict ||
               (checked && mt_store_fingerprint(strict) == mt_store_fingerprint(checked)));
        mt_store_free(strict);
        mt_store_free(checked);
    }
    mt_layout_free(&layout);
}

#endif
