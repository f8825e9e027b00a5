#include "data/dataset.h"
#include "data/store_builder.h"
#include "math/philox.h"
#include "support/support.h"

static mt_store *finish(mt_builder *builder, const char *folder)
{
    mt_error err;
    mt_store *store;
    assert_ok(mt_builder_finish(builder, "val", folder, &store, &err));
    return store;
}

static void objects_are_grouped_in_file_order(void **state)
{
    (void)state;
    enum { IMAGES = 50, OBJECTS = 120 };
    mt_error err;
    mt_builder builder = {0};
    mt_random random = mt_random_open(1, MT_RANDOM_INIT, 0);
    uint32_t owners[OBJECTS];
    for (int i = 0; i < OBJECTS; i++) {
        owners[i] = mt_random_below(&random, IMAGES);
        assert_ok(mt_builder_add_object(&builder, (int64_t)owners[i] << 33, i % 2 ? 7 : -1,
                                        &(mt_object){.area = i}, &err));
    }
    for (int64_t i = IMAGES - 1; i >= 0; i--)
        assert_ok(mt_builder_add_image(&builder, i << 33, i ? "other" : "first", 8, 8, &err));
    assert_ok(mt_builder_add_class(&builder, 7, "odd", &err));
    assert_ok(mt_builder_add_class(&builder, -1, "even", &err));
    mt_store *store = finish(&builder, NULL);

    uint32_t next = 0;
    for (uint32_t image = 0; image < IMAGES; image++) {
        assert_int_equal(mt_store_find_image(store, (int64_t)image << 33), image);
        assert_int_equal(store->images[image].first_object, next);
        for (int i = 0; i < OBJECTS; i++) {
            if (owners[i] != image) continue;
            assert_int_equal(store->objects[next].area, i);
            assert_int_equal(store->objects[next++].class_index, i % 2);
        }
        assert_int_equal(store->images[image].object_count,
                         next - store->images[image].first_object);
    }
    assert_string_equal(mt_store_file_name(store, 0), "first");
    assert_true(mt_store_find_image(store, 1) == -1 && mt_store_find_class(store, 0) == -1);
    assert_true(mt_store_bytes(store) > OBJECTS * sizeof(mt_object));
    mt_store_free(store);
}

/* One image. Each letter is a class, and a capital one has an object. */
static mt_store *store_of(const char *letters, const char *folder)
{
    mt_error err;
    mt_builder builder = {0};
    assert_ok(mt_builder_add_image(&builder, 1, "a.jpg", 8, 8, &err));
    for (int i = 0; letters[i]; i++) {
        assert_ok(mt_builder_add_class(&builder, i, (char[]){letters[i] | 0x20, 0}, &err));
        if (letters[i] < 'a')
            assert_ok(mt_builder_add_object(&builder, 1, i, &(mt_object){.area = 1}, &err));
    }
    return finish(&builder, folder);
}

static void the_fingerprint_follows_content_and_not_place(void **state)
{
    (void)state;
    mt_store *original = store_of("AB", "here");
    for (int change = 0; change < 7; change++) {
        mt_store *store = store_of("AB", "there");
        if (change == 1) store->classes[1].name[0] = 'c';
        if (change == 2) store->strings[0] = 'b';
        if (change == 3) store->images[0].height++;
        if (change == 4) store->objects[1].box[3] += 1e-9;
        if (change == 5) store->objects[1].crowd = true;
        if (change == 6) store->objects[1].class_index = 0;
        assert_int_equal(mt_store_fingerprint(store) == mt_store_fingerprint(original), !change);
        mt_store_free(store);
    }
    mt_store_free(original);
}

static void classes_match_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *data, *model, *expected, *message;
    } cases[] = {{"ABC", "cxab", "2-01", ""},
                 {"aBA", "aba", "012", ""}, /* an unused parent named like a real class */
                 {"aBA", "ab", "21", ""},
                 {"AB", "aba", "010", ""},
                 {"ABcD", "a", "0", "2 in 2 classes, first \"b\""},
                 {"ab", "x", "-", ""},
                 {"AB", "x", NULL, "shares no class name"}};
    for (size_t c = 0; c < MT_COUNT(cases); c++) {
        mt_store *data = store_of(cases[c].data, NULL), *model = store_of(cases[c].model, NULL);
        mt_text lines = {0};
        const mt_log log = log_into(&lines);
        mt_error err;
        int32_t index[4];
        const mt_status status =
            mt_store_match_classes(data, model->classes, model->class_count, index, &log, &err);
        if (cases[c].expected) {
            assert_ok(status);
            for (size_t i = 0; i < model->class_count; i++)
                assert_int_equal(index[i] < 0 ? '-' : '0' + index[i], cases[c].expected[i]);
            assert_int_equal(lines.length > 0, cases[c].message[0] != 0);
            assert_contains(mt_text_string(&lines), cases[c].message);
        } else {
            assert_fails(status, MT_ERR_INPUT, cases[c].message);
        }
        mt_text_free(&lines);
        mt_store_free(data);
        mt_store_free(model);
    }
}

static void no_path_means_the_built_in_set(void **state)
{
    (void)state;
    const mt_data_config data = {.builtin_train = 5, .builtin_val = 3, .builtin_size = 128};
    mt_error err;
    mt_store *store;
    for (mt_split_role role = MT_SPLIT_TRAIN; role <= MT_SPLIT_EVAL; role++) {
        assert_ok(mt_dataset_read(&data, role, "", NULL, (mt_stop){0}, &store, &err));
        assert_int_equal(store->image_count, role == MT_SPLIT_TRAIN ? 5 : 3);
        mt_store_free(store);
    }
    assert_fails(mt_dataset_read(&data, MT_SPLIT_EVAL, "test", NULL, (mt_stop){0}, &store, &err),
                 MT_ERR_INPUT, "built-in", "train, val");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(objects_are_grouped_in_file_order),
        cmocka_unit_test(the_fingerprint_follows_content_and_not_place),
        cmocka_unit_test(classes_match_by_name),
        cmocka_unit_test(no_path_means_the_built_in_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
