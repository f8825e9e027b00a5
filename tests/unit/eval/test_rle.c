/* Against bitmaps. The comparison with pycocotools is tests/python/test_masks.py. */
#include "support/support.h"

#include "data/builtin.h"
#include "data/scene.h"
#include "data/store_masks.h"

#include <stdlib.h>

enum { WIDTH = 7, HEIGHT = 5, PIXELS = WIDTH * HEIGHT };

static void random_mask(unsigned short seed[3], uint8_t bitmap[PIXELS], mt_rle *rle)
{
    mt_error err;
    const double share = erand48(seed) * 1.4 - 0.2;
    for (int i = 0; i < PIXELS; i++)
        bitmap[i] = erand48(seed) < share;
    assert_ok(mt_rle_from_bitmap(rle, bitmap, WIDTH, HEIGHT, &err));
}

static void runs_agree_with_their_bitmaps(void **state)
{
    (void)state;
    mt_error err;
    unsigned short seed[3] = {1, 2, 3};
    mt_rle a = {0}, b = {0};
    for (int turn = 0; turn < 500; turn++) {
        uint8_t first[PIXELS], second[PIXELS], again[PIXELS];
        random_mask(seed, first, &a);
        random_mask(seed, second, &b);
        double area = 0, both = 0, either = 0;
        for (int i = 0; i < PIXELS; i++) {
            area += first[i];
            both += first[i] & second[i];
            either += first[i] | second[i];
        }
        assert_true(mt_rle_area(&a) == area);
        assert_true(mt_rle_iou(&a, &b, false) == (both > 0 ? both / either : 0));
        assert_true(mt_rle_iou(&a, &b, true) == (both > 0 ? both / area : 0));

        mt_text text = {0};
        mt_rle_to_string(&a, &text);
        assert_ok(mt_rle_from_string(&b, text.data, text.length, WIDTH, HEIGHT, &err));
        mt_rle_to_bitmap(&b, again);
        assert_memory_equal(again, first, PIXELS);
        mt_text_free(&text);
    }
    mt_rle_free(&a);
    mt_rle_free(&b);
}

static void the_largest_runs_survive_the_string(void **state)
{
    (void)state;
    mt_error err;
    mt_rle rle = {0};
    mt_text text = {0};
    const int64_t counts[] = {0, INT64_C(65535) * 65537 - 4, 1, 1, 0, 1, 1};
    assert_ok(mt_rle_from_counts(&rle, counts, MT_COUNT(counts), 65535, 65537, &err));
    mt_rle_to_string(&rle, &text);
    assert_ok(mt_rle_from_string(&rle, text.data, text.length, 65535, 65537, &err));
    const uint32_t expected[] = {0, UINT32_MAX - 4, 1, 2, 1};
    assert_int_equal(rle.count, MT_COUNT(expected));
    assert_memory_equal(rle.runs, expected, sizeof expected);
    assert_fails(mt_rle_begin(&rle, 65536, 65536, &err), MT_ERR_INPUT, "limit");
    mt_text_free(&text);
    mt_rle_free(&rle);
}

/* With the shape white and all else black, its mask has the bright pixels and not the dark. */
static void built_in_masks_are_what_is_seen_of_each_shape(void **state)
{
    (void)state;
    enum { SIZE = 64 };
    static const mt_data_config data = {.builtin_train = 60, .builtin_size = SIZE, .masks = true};
    mt_error err;
    mt_store *store;
    mt_rle mask = {0};
    assert_ok(mt_builtin_store(&data, "train", &store, &err));
    for (size_t image = 0, object = 0; image < store->image_count; image++) {
        mt_scene scene = mt_scene_make(image, SIZE);
        memset(scene.corners, 0, sizeof scene.corners);
        for (int white = 0; white < scene.shape_count; white++, object++) {
            uint8_t pixels[SIZE * SIZE][3], bitmap[SIZE * SIZE];
            for (int i = 0; i < scene.shape_count; i++)
                scene.shapes[i].colour[0] = i == white ? 255 : 0;
            mt_scene_draw(&scene, (uint8_t *)pixels);
            assert_ok(mt_store_mask(store, image, object, &mask, &err));
            mt_rle_to_bitmap(&mask, bitmap);
            for (int i = 0; i < scene.width * scene.height; i++)
                assert_true(bitmap[i] ? pixels[i][0] > 48 : pixels[i][0] < 160);
        }
    }
    mt_rle_free(&mask);
    mt_store_free(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_agree_with_their_bitmaps),
        cmocka_unit_test(the_largest_runs_survive_the_string),
        cmocka_unit_test(built_in_masks_are_what_is_seen_of_each_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
