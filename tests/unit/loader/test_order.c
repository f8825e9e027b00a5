/* The samplers, against shares worked out by hand from the formulas in docs/sampling.md. */
#include "fixtures.h"

#include "data/order.h"
#include "data/store_builder.h"

#include <math.h>

enum { IMAGES = 8, DRAWS = 48000 };

/* Each letter is an object of class a, b or c, and X a crowd of class a. Class d has no objects.
 * So a has 8 objects in 4 images, b 4 in 3, and c 1. Odd images are portrait. */
static const char *const contents[IMAGES] = {"aaaa", "aab", "a", "bb", "ac", "", "X", "bX"};

static mt_store *store_with(const char *const images[IMAGES])
{
    mt_error err;
    mt_builder builder = {0};
    mt_store *store = NULL;
    for (char name[] = "a"; name[0] <= 'd'; name[0]++)
        assert_ok(mt_builder_add_class(&builder, name[0], name, &err));
    for (int i = 0; i < IMAGES; i++) {
        const char name[] = {(char)('0' + i), '\0'};
        assert_ok(mt_builder_add_image(&builder, i, name, 60, i % 2 ? 80 : 40, &err));
        for (const char *c = images[i]; *c; c++) {
            const mt_object object = {.box = {1, 1, 9, 9}, .area = 81, .crowd = *c == 'X'};
            assert_ok(mt_builder_add_object(&builder, i, object.crowd ? 'a' : *c, &object, &err));
        }
    }
    assert_ok(mt_builder_finish(&builder, "train", ".", &store, &err));
    mt_builder_free(&builder);
    return store;
}

static mt_order open_order(const char *const images[IMAGES], const mt_config *config,
                           const double *class_ap)
{
    mt_error err;
    mt_order order;
    assert_ok(mt_order_init(&order, store_with(images), config, &err));
    assert_ok(mt_order_weigh(&order, class_ap, &err));
    return order;
}

static void close_order(mt_order *order)
{
    mt_store_free((mt_store *)order->store);
    mt_order_free(order);
}

/* Pearson's test at p = 0.0001, for up to 7 degrees of freedom. */
static bool fits(const int counts[IMAGES], const double weights[IMAGES])
{
    double total = 0, draws = 0, chi_square = 0;
    for (int i = 0; i < IMAGES; i++)
        total += weights[i], draws += counts[i];
    for (int i = 0; i < IMAGES; i++) {
        const double expected = draws * weights[i] / total;
        if (counts[i] || expected > 0) chi_square += pow(counts[i] - expected, 2) / expected;
    }
    return chi_square < 29.88;
}

/* Places in a micro-batch share its group, so each is tested by itself. */
static void check_frequencies(const mt_order *order, const double weights[IMAGES])
{
    const uint64_t size = (uint64_t)order->config->train.micro_batch;
    for (uint64_t place = 0; place < size; place++) {
        int counts[IMAGES] = {0}, partners[IMAGES] = {0};
        for (uint64_t draw = 0; draw < DRAWS / size; draw++) {
            const uint32_t image = mt_order_image(order, draw * size + place);
            counts[image]++;
            if (place) assert_int_equal(image % 2, mt_order_image(order, draw * size) % 2);
            /* Of one image's places alone, to show that they do not depend on it. */
            for (uint32_t k = 0; image == 5 && k < 3; k++)
                partners[mt_order_partner(order, draw * size + place, k)]++;
        }
        assert_true(fits(counts, weights));
        assert_true(fits(partners, weights));
        /* The test has the power to see a fifth more of one image. */
        counts[5] += counts[5] / 5;
        assert_false(fits(counts, weights));
    }
}

/* `a`, `b` and `c` are the APs that should take effect. */
static void check_image_weights(const double *class_ap, double a, double b, double c)
{
    a = (1 - a) * (1 - a) / 8, b = (1 - b) * (1 - b) / 4, c = (1 - c) * (1 - c);
    const double background = (8 * a + 4 * b + c) / 6;
    const double weights[] = {4 * a, 2 * a + b, a, 2 * b, a + c, background, background, b};
    for (int grouped = 0; grouped < 2; grouped++) {
        const mt_config config = config_with("data.sampler=image_weights",
                                             grouped ? "train.micro_batch=3" : "train.seed=7");
        mt_order order = open_order(contents, &config, class_ap);
        check_frequencies(&order, weights);
        close_order(&order);
    }
}

static void image_weights_follow_the_formula(void **state)
{
    (void)state;
    check_image_weights(NULL, 0, 0, 0);
    check_image_weights((double[]){0.2, 0.5, 0.7, 0.1}, 0.2, 0.5, 0.7);
    check_image_weights((double[]){0.3, 1, 0, -1}, 0.3, 1, 0);
}

static void a_class_without_ap_takes_the_mean(void **state)
{
    (void)state;
    check_image_weights((double[]){0.1, 0.7, -1, -1}, 0.1, 0.7, 0.4);
    check_image_weights((double[]){-1, -1, -1, -1}, 0, 0, 0);
}

static void perfect_classes_are_weighed_like_any_equal_ones(void **state)
{
    (void)state;
    check_image_weights((double[]){1, 1, 1, 0}, 0.5, 0.5, 0.5);
    check_image_weights((double[]){1, 1, -1, -1}, 0.5, 0.5, 0.5);
}

static void images_are_alike_without_objects_and_in_a_shuffle(void **state)
{
    (void)state;
    const char *const empty[IMAGES] = {"", "", "", "X", "", "", "", ""};
    const char *const samplers[] = {"data.sampler=shuffle", "data.sampler=image_weights",
                                    "data.sampler=repeat_factor"};
    for (size_t i = 0; i < MT_COUNT(samplers); i++) {
        const mt_config config = config_with(samplers[i], "data.repeat_threshold=1");
        mt_order order = open_order(i ? empty : contents, &config, (double[]){0.5, 1, -1, 0});
        check_frequencies(&order, (double[]){1, 1, 1, 1, 1, 1, 1, 1});
        close_order(&order);
    }
}

static void a_group_without_weight_is_never_drawn(void **state)
{
    (void)state;
    const char *const split[IMAGES] = {"b", "a", "b", "a", "b", "a", "b", "a"};
    const mt_config config = config_with("data.sampler=image_weights", "train.micro_batch=2");
    for (int portrait = 0; portrait < 2; portrait++) {
        mt_order order = open_order(split, &config, (double[]){!portrait, portrait, 0, 0});
        for (uint64_t at = 0; at < 1000; at++)
            assert_int_equal(mt_order_image(&order, at) % 2, portrait);
        close_order(&order);
    }
}

static void repeat_factors_follow_the_formula(void **state)
{
    (void)state;
    const double b = sqrt(0.49 / (3.0 / 8)), c = sqrt(0.49 / (1.0 / 8));
    const double factors[] = {1, b, 1, b, c, 1, 1, b};
    for (int grouped = 0; grouped < 2; grouped++) {
        const mt_config config =
            config_with("data.sampler=repeat_factor", "data.repeat_threshold=0.49",
                        grouped ? "train.micro_batch=3" : "train.seed=7");
        mt_order order = open_order(contents, &config, (double[]){0.9, 0, 0.5, 0});
        check_frequencies(&order, factors);
        const uint64_t length = (uint64_t)ceil(4 + 3 * b + c);
        for (uint64_t pass = 0; !grouped && pass < 100; pass++) {
            int counts[IMAGES] = {0};
            for (uint64_t i = 0; i < length; i++)
                counts[mt_order_image(&order, pass * length + i)]++;
            for (int i = 0; i < IMAGES; i++) {
                const double mean = factors[i] * (double)length / (4 + 3 * b + c);
                assert_in_range(counts[i], (int)floor(mean), (int)ceil(mean));
            }
        }
        close_order(&order);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(image_weights_follow_the_formula),
        cmocka_unit_test(a_class_without_ap_takes_the_mean),
        cmocka_unit_test(perfect_classes_are_weighed_like_any_equal_ones),
        cmocka_unit_test(images_are_alike_without_objects_and_in_a_shuffle),
        cmocka_unit_test(a_group_without_weight_is_never_drawn),
        cmocka_unit_test(repeat_factors_follow_the_formula),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
