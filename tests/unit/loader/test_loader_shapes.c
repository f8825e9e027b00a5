#include "fixtures.h"

#include "data/loader.h"

static mt_config resolved(mt_config config, const mt_size *sizes, size_t count)
{
    mt_error err;
    mt_store *store = store_of_sizes(sizes, count);
    assert_ok(mt_loader_resolve(&config, store, &err));
    mt_store_free(store);
    return config;
}

static int auto_min_size(const char *max_size, mt_size middle)
{
    const mt_size sizes[] = {{5000, 4000}, middle, {10, 10}};
    const mt_config config = resolved(config_with("data.min_size=auto", max_size), sizes, 3);
    assert_int_equal(config.data.min_size.count, 1);
    assert_int_equal(config.eval.min_size, config.data.min_size.values[0]);
    return config.eval.min_size;
}

static void min_size_is_the_clamped_median(void **state)
{
    (void)state;
    assert_int_equal(auto_min_size("data.max_size=1333", (mt_size){640, 480}), 480);
    assert_int_equal(auto_min_size("data.max_size=1333", (mt_size){427, 640}), 427);
    assert_int_equal(auto_min_size("data.max_size=1333", (mt_size){64, 64}), 320);
    assert_int_equal(auto_min_size("data.max_size=1333", (mt_size){1920, 1080}), 800);
    assert_int_equal(auto_min_size("data.max_size=256", (mt_size){640, 480}), 256);
}

static void given_values_stay(void **state)
{
    (void)state;
    const mt_size size = {640, 480};
    mt_config config =
        resolved(config_with("data.min_size=96, 200, 128", "data.pad_to=96"), &size, 1);
    assert_int_equal(config.data.min_size.count, 3);
    assert_int_equal(config.data.pad_to, 96);
    assert_int_equal(config.eval.min_size, 200);
    assert_int_equal(resolved(config_with("eval.min_size=64"), &size, 1).eval.min_size, 64);
}

/* Short side 32 and long sides 64, 96, ...: `landscapes` of them lying, `portraits` standing. */
static int auto_pad(const char *micro_batch, const char *grouping, int landscapes, int portraits)
{
    mt_size sizes[300];
    for (int i = 0; i < landscapes; i++)
        sizes[i] = (mt_size){64 + 32 * i, 32};
    for (int i = 0; i < portraits; i++)
        sizes[landscapes + i] = (mt_size){32, 64 + 32 * i};
    const mt_config config =
        config_with("data.min_size=32", "data.max_size=8000", micro_batch, grouping);
    return resolved(config, sizes, (size_t)landscapes + (size_t)portraits).data.pad_to;
}

static void padding_keeps_the_shapes_few(void **state)
{
    (void)state;
    const char *one = "train.micro_batch=1", *two = "train.micro_batch=2";
    const char *grouped = "data.aspect_grouping=true", *mixed = "data.aspect_grouping=false";
    assert_int_equal(auto_pad(one, grouped, 16, 16), 32);
    assert_int_equal(auto_pad(one, grouped, 17, 16), 64);
    assert_int_equal(auto_pad(one, grouped, 100, 0), 128);
    assert_int_equal(auto_pad(one, grouped, 150, 150), 256);
    assert_int_equal(auto_pad(two, grouped, 16, 16), 32);
    assert_int_equal(auto_pad(two, grouped, 17, 16), 64);
    assert_int_equal(auto_pad(two, mixed, 4, 4), 32); /* 8 alone and 16 in pairs */
    assert_int_equal(auto_pad(two, mixed, 5, 5), 64); /* 10 and 25 */
}

static void check_largest(mt_config config, bool training, mt_batch_shape expected)
{
    const mt_size sizes[] = {{200, 100}, {100, 150}};
    config = resolved(config, sizes, 2);
    mt_store *store = store_of_sizes(sizes, 2);
    const mt_batch_shape found =
        mt_loader_largest_shape(&config, store, (mt_model_needs){0}, training);
    assert_memory_equal(&found, &expected, sizeof found);
    mt_store_free(store);
}

static void the_largest_shape_is_tight(void **state)
{
    (void)state;
    mt_config config = config_with("data.min_size=100, 50", "data.pad_to=64", "train.batch=8");
    check_largest(config, true, (mt_batch_shape){1, 128, 256, .truth_capacity = 1});
    config.train.micro_batch = 2;
    check_largest(config, true, (mt_batch_shape){2, 128, 256, .truth_capacity = 1});
    config.data.aspect_grouping = false;
    check_largest(config, true, (mt_batch_shape){2, 192, 256, .truth_capacity = 1});
    check_largest(config, false, (mt_batch_shape){1, 128, .width = 224});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(min_size_is_the_clamped_median),
        cmocka_unit_test(given_values_stay),
        cmocka_unit_test(padding_keeps_the_shapes_few),
        cmocka_unit_test(the_largest_shape_is_tight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
