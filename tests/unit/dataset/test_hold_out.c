/* What holds for the held-out images of any data set. */
#include "data/hold_out.h"
#include "data/store_builder.h"
#include "support/support.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_IMAGES = 3000, CLASSES = 8 };

/* Image i has an object of each class whose bit is set in classes[i]. */
static size_t hold_out(const unsigned *classes, size_t images, double fraction, uint64_t seed,
                       bool held[MOST_IMAGES])
{
    mt_error err;
    mt_builder builder = {0};
    for (int c = 0; c < CLASSES; c++)
        assert_ok(mt_builder_add_class(&builder, c, "class", &err));
    for (size_t i = 0; i < images; i++) {
        char name[32];
        snprintf(name, sizeof name, "frame_%05zu.jpg", i);
        assert_ok(mt_builder_add_image(&builder, (int64_t)i, name, 0, 0, &err));
        for (int c = 0; c < CLASSES; c++) {
            const mt_object object = {.box = {0, 0, 1, 1}, .crowd = !(classes[i] >> c & 1)};
            assert_ok(mt_builder_add_object(&builder, (int64_t)i, c, &object, &err));
        }
    }
    mt_store *store;
    size_t count, flagged = 0;
    assert_ok(mt_builder_finish(&builder, "all", NULL, &store, &err));
    memset(held, 0, MOST_IMAGES * sizeof *held);
    assert_ok(mt_hold_out(store, fraction, seed, held, &count, &err));
    mt_store_free(store);
    for (size_t i = 0; i < images; i++)
        flagged += held[i];
    assert_int_equal(count, flagged);
    return count;
}

static void fill(unsigned classes[MOST_IMAGES], unsigned value)
{
    for (size_t i = 0; i < MOST_IMAGES; i++)
        classes[i] = value;
}

static void small_sets_give_up_one_image_and_never_all(void **state)
{
    (void)state;
    unsigned classes[MOST_IMAGES];
    bool held[MOST_IMAGES];
    fill(classes, 1);
    for (uint64_t seed = 0; seed < 20; seed++)
        for (size_t images = 0; images <= 5; images++) {
            assert_int_equal(hold_out(classes, images, 0.2, seed, held), images > 1);
            assert_in_range(hold_out(classes, images, 0.999, seed, held), images > 1,
                            images ? images - 1 : 0);
        }
}

static void added_images_move_none_of_a_large_set(void **state)
{
    (void)state;
    unsigned classes[MOST_IMAGES];
    bool before[MOST_IMAGES], after[MOST_IMAGES];
    fill(classes, 1);
    for (uint64_t seed = 0; seed < 5; seed++) {
        /* Four standard deviations. */
        assert_in_range(hold_out(classes, 1000, 0.2, seed, before), 150, 250);
        assert_in_range(hold_out(classes, MOST_IMAGES, 0.2, seed, after), 512, 688);
        assert_memory_equal(before, after, 1000 * sizeof *before);
        /* Neighbours are drawn independently, so 4% of them are both held. */
        size_t pairs = 0;
        for (size_t i = 1; i < MOST_IMAGES; i++)
            pairs += after[i - 1] && after[i];
        assert_in_range(pairs, 70, 170);
    }
}

static void every_class_stays_in_training_and_something_is_measured(void **state)
{
    (void)state;
    unsigned classes[MOST_IMAGES], random = 1;
    bool held[MOST_IMAGES];
    for (uint64_t seed = 0; seed < 500; seed++) {
        const size_t images = 2 + seed % 12;
        unsigned all = 0, trained = 0, measured = 0;
        for (size_t i = 0; i < images; i++) {
            classes[i] = (1U << CLASSES) - 1;
            for (int thinning = 0; thinning < 3; thinning++)
                classes[i] &= (unsigned)rand_r(&random);
            all |= classes[i];
        }
        const size_t count = hold_out(classes, images, seed % 2 ? 0.2 : 0.7, seed, held);
        bool can_spare_one = false;
        for (size_t i = 0; i < images; i++) {
            *(held[i] ? &measured : &trained) |= classes[i];
            unsigned others = 0;
            for (size_t k = 0; k < images; k++)
                others |= k == i ? 0 : classes[k];
            can_spare_one |= classes[i] && others == all;
        }
        assert_int_equal(trained, all);
        assert_int_equal(count > 0, can_spare_one);
        assert_int_equal(measured != 0, can_spare_one);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_sets_give_up_one_image_and_never_all),
        cmocka_unit_test(added_images_move_none_of_a_large_set),
        cmocka_unit_test(every_class_stays_in_training_and_something_is_measured),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
