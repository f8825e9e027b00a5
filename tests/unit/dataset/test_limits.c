/* The limits of docs/limits.md on a data set's files and counts. */
#include "data/dataset.h"
#include "data/store_builder.h"
#include "support/support.h"

#include <stdio.h>
#include <unistd.h>

/* The files are sparse, and a message about their size shows that they were not read. */
static void oversized_files_are_refused_unread(void **state)
{
    (void)state;
    static const struct {
        const char *data, *file, *start;
        off_t limit;
        const char *message;
    } cases[] = {{"a", "a/x.xml", "<", 100000000, "the limit is 100 MB"},
                 {"b", "b/ImageSets/train.txt", "x", 1000000000, "the limit is 1.0 GB"},
                 {"c/x.json", "c/x.json", "\xff\xfe", 1000000000, "the limit is 1.0 GB"},
                 {"d", "d/x.jpg", "\xff\xd8", 2000000000, "limit"}};
    write_text("d/x.xml", "<annotation/>");
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        mt_error err;
        mt_store *store;
        mt_data_config data = {0};
        assert_ok(mt_path(data.path, &err, "%s", cases[i].data));
        write_text(cases[i].file, cases[i].start);
        assert_int_equal(truncate(cases[i].file, cases[i].limit + 1), 0);
        assert_fails(mt_dataset_read(&data, MT_SPLIT_TRAIN, "", NULL, (mt_stop){0}, &store, &err),
                     MT_ERR_INPUT, cases[i].file, cases[i].message);
    }
}

static void names_and_classes_fit_up_to_the_limit(void **state)
{
    (void)state;
    mt_error err;
    mt_store *store;
    for (int over = 0; over < 2; over++) {
        mt_text name = {0}, classes = {0};
        mt_text_printf(&name, "{\"images\":[{\"id\":1,\"file_name\":\"%*s\"}]}", 4095 + over, "");
        mt_text_printf(&classes, "{\"images\":[],\"categories\":[{\"id\":0}");
        for (int i = 1; i < 100000 + over; i++)
            mt_text_printf(&classes, ",{\"id\":%d}", i);
        mt_text_printf(&classes, "]}");
        mt_text *const files[] = {&name, &classes};
        const char *const messages[] = {"at most 4095 bytes", "limit of 100000 classes"};
        for (size_t i = 0; i < MT_COUNT(files); i++) {
            write_text("x.json", files[i]->data);
            const mt_status status = mt_dataset_read_truth("x.json", "", NULL, &store, &err);
            if (over)
                assert_fails(status, MT_ERR_INPUT, "x.json:1:", messages[i]);
            else
                assert_ok(status);
            mt_store_free(store);
            mt_text_free(files[i]);
        }
    }
}

/* The real thing would take 50 GB, so the builder only claims to be full. */
static void a_full_builder_takes_no_more(void **state)
{
    (void)state;
    mt_error err;
    mt_builder full = {.store = {.image_count = 100000000, .object_count = 1000000000}};
    assert_fails(mt_builder_add_image(&full, 1, "a", 1, 1, &err), MT_ERR_INPUT, "100000000 images");
    assert_fails(mt_builder_add_object(&full, 1, 1, &(mt_object){0}, &err), MT_ERR_INPUT,
                 "1000000000 objects");
    full.store = (mt_store){.string_bytes = UINT32_MAX - 1};
    assert_fails(mt_builder_add_image(&full, 1, "a", 1, 1, &err), MT_ERR_INPUT, "of file names");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(oversized_files_are_refused_unread),
        scratch_test(names_and_classes_fit_up_to_the_limit),
        cmocka_unit_test(a_full_builder_takes_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
