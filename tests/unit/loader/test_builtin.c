#include "fixtures.h"

#include "data/builtin.h"
#include "data/scene.h"

#include <math.h>

static void the_set_is_varied_and_in_bounds(void **state)
{
    (void)state;
    const mt_config config = config_with("data.builtin_train=600", "data.builtin_size=100");
    mt_store *store = builtin_store(&config, "train");
    assert_null(store->image_folder);
    assert_int_equal(store->image_count, 600);
    assert_int_equal(store->class_count, 3);

    int by_count[5] = {0}, by_format[3] = {0}, by_class[3] = {0};
    for (const mt_image_record *image = store->images; image < store->images + 600; image++) {
        assert_int_equal(fmax(image->width, image->height), 100);
        assert_in_range(image->object_count, 0, 4);
        by_count[image->object_count]++;
        by_format[(image->width > image->height) + (image->width >= image->height)]++;
        for (uint32_t k = 0; k < image->object_count; k++) {
            const mt_object *object = &store->objects[image->first_object + k];
            assert_in_range(object->box[2], 16, 45);
            assert_true(object->box[0] >= 0 && object->box[0] + object->box[2] <= image->width);
            assert_true(object->box[1] >= 0 && object->box[1] + object->box[3] <= image->height);
            by_class[object->class_index]++;
        }
    }
    assert_in_range(by_count[0], 10, 60);
    for (int i = 0; i < 3; i++)
        assert_true(by_format[i] > 150 && by_class[i] > 350 && by_count[i + 2] > 90);
    mt_store_free(store);
}

static void only_the_split_changes_it(void **state)
{
    (void)state;
    mt_config config = config_with("data.builtin_train=20", "data.builtin_val=20");
    mt_store *train = builtin_store(&config, "train"), *val = builtin_store(&config, "val");
    config.train.seed++;
    mt_store *again = builtin_store(&config, "train");
    assert_int_equal(mt_store_fingerprint(train), mt_store_fingerprint(again));
    assert_memory_not_equal(train->objects[0].box, val->objects[0].box, sizeof(double[4]));
    mt_store_free(train);
    mt_store_free(val);
    mt_store_free(again);

    mt_error err;
    assert_fails(mt_builtin_store(&config.data, "test", &val, &err), MT_ERR_INPUT, "\"test\"",
                 "val");
}

/* Draws the shape alone, white on black, and measures it. */
static void check_drawing(mt_scene scene, mt_scene_shape shape)
{
    static const double shares[MT_SHAPE_KINDS] = {M_PI / 4, 1, 0.5};
    uint8_t pixels[128 * 128 * 3];
    memset(scene.corners, 0, sizeof scene.corners);
    shape.colour[0] = 255;
    scene.shapes[0] = shape;
    scene.shape_count = 1;
    mt_scene_draw(&scene, pixels);

    double area = 0, low[2] = {INFINITY, INFINITY}, high[2] = {0, 0};
    for (int i = 0; i < scene.width * scene.height; i++) {
        const int red = pixels[(size_t)i * 3], at[2] = {i % scene.width, i / scene.width};
        if (red < 8) continue; /* noise */
        area += red / 255.0;
        for (int axis = 0; axis < 2; axis++) {
            low[axis] = fmin(low[axis], at[axis]);
            high[axis] = fmax(high[axis], at[axis] + 1);
        }
    }
    assert_true(low[0] == shape.x && high[0] == shape.x + shape.side);
    assert_true(low[1] == shape.y && high[1] == shape.y + shape.side);
    assert_float_equal(area / (shape.side * shape.side), shares[shape.kind], 0.02);
}

static void shapes_fill_their_boxes(void **state)
{
    (void)state;
    for (uint64_t number = 0; number < 40; number++) {
        const mt_scene scene = mt_scene_make(number, 128);
        for (int i = 0; i < scene.shape_count; i++)
            check_drawing(scene, scene.shapes[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_set_is_varied_and_in_bounds),
        cmocka_unit_test(only_the_split_changes_it),
        cmocka_unit_test(shapes_fill_their_boxes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
