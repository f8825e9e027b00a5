#include "fixtures.h"

#include "data/sampler.h"

#include <stdlib.h>

enum { MOST_IMAGES = 101 };

/* The first `portraits` images are portrait. */
static mt_sampler open_sampler(const mt_config *config, int images, int portraits)
{
    mt_error err;
    mt_size sizes[MOST_IMAGES];
    for (int i = 0; i < images; i++)
        sizes[i] = i < portraits ? (mt_size){60, 80} : (mt_size){80, 60};
    mt_sampler sampler;
    assert_ok(mt_sampler_init(&sampler, store_of_sizes(sizes, (size_t)images), config, &err));
    return sampler;
}

static void close_sampler(mt_sampler *sampler)
{
    mt_store_free((mt_store *)sampler->store);
    mt_sampler_free(sampler);
}

static void every_epoch_is_a_permutation(void **state)
{
    (void)state;
    const mt_config config = config_with("train.micro_batch=4", "data.aspect_grouping=false");
    const int counts[] = {1, 2, 3, 64, MOST_IMAGES};
    const uint64_t epochs[] = {0, 1, 2, UINT64_C(1) << 33};
    for (size_t c = 0; c < MT_COUNT(counts); c++) {
        mt_sampler sampler = open_sampler(&config, counts[c], counts[c] / 2);
        for (size_t e = 0; e < MT_COUNT(epochs); e++) {
            int seen[MOST_IMAGES] = {0};
            for (int i = 0; i < counts[c]; i++)
                assert_int_equal(
                    seen[mt_training_sample(&sampler, epochs[e] * counts[c] + i).image]++, 0);
        }
        close_sampler(&sampler);
    }
}

static void all_orders_are_equally_likely(void **state)
{
    (void)state;
    enum { ORDERS = 24, EACH = 200 };
    const mt_config config = config_with("train.seed=5");
    mt_sampler sampler = open_sampler(&config, 4, 0);
    int counts[256] = {0};
    for (uint64_t epoch = 0; epoch < (uint64_t)ORDERS * EACH; epoch++) {
        uint32_t order = 0;
        for (int i = 0; i < 4; i++)
            order = order * 4 + mt_training_sample(&sampler, epoch * 4 + i).image;
        counts[order]++;
    }
    for (int order = 0; order < 256; order++)
        if (counts[order]) assert_in_range(counts[order], EACH - 55, EACH + 55); /* 4 sigma */
    close_sampler(&sampler);
}

static int agreements(mt_config a, mt_config b)
{
    mt_sampler first = open_sampler(&a, 100, 40), second = open_sampler(&b, 100, 40);
    int same = 0;
    for (uint64_t at = 0; at < 100; at++)
        same += mt_training_sample(&first, at).image == mt_training_sample(&second, at).image;
    close_sampler(&first);
    close_sampler(&second);
    return same;
}

static void the_seed_decides_the_order(void **state)
{
    (void)state;
    assert_in_range(agreements(config_with("train.seed=1"), config_with("train.seed=2")), 0, 6);
    assert_int_equal(agreements(config_with("train.micro_batch=1", "data.aspect_grouping=true"),
                                config_with("train.micro_batch=1", "data.aspect_grouping=false")),
                     100);
}

static void groups_are_pure_and_keep_pace(void **state)
{
    (void)state;
    enum { IMAGES = 37, MICRO = 4 };
    const mt_config config = config_with("train.micro_batch=4", "data.aspect_grouping=true");
    const int portraits[] = {0, 1, 11, 36, IMAGES};
    for (size_t p = 0; p < MT_COUNT(portraits); p++) {
        mt_sampler sampler = open_sampler(&config, IMAGES, portraits[p]);
        int seen[IMAGES] = {0}, portraits_seen = 0;
        for (int at = 0; at < IMAGES * MICRO; at++) {
            const int image = (int)mt_training_sample(&sampler, (uint64_t)at).image;
            const int leader = (int)mt_training_sample(&sampler, (uint64_t)(at - at % MICRO)).image;
            assert_int_equal(image < portraits[p], leader < portraits[p]);
            seen[image]++;
            portraits_seen += image < portraits[p];
            assert_true(abs(portraits_seen * IMAGES - (at + 1) * portraits[p]) <= MICRO * IMAGES);
        }
        for (int image = 0; image < IMAGES; image++)
            assert_int_equal(seen[image], MICRO);
        close_sampler(&sampler);
    }
}

static void augmentation_follows_its_probabilities(void **state)
{
    (void)state;
    const mt_config config =
        config_with("data.min_size=60, 120", "data.flip=0.5", "data.flip_vertical=0.25");
    mt_sampler sampler = open_sampler(&config, 1, 0);
    int counts[2][2][2] = {0};
    for (uint64_t at = 0; at < 8000; at++) {
        const mt_transform drawn = mt_training_sample(&sampler, at).transform;
        assert_true(drawn.size.height == 60 || drawn.size.height == 120);
        counts[drawn.size.height == 60][drawn.flip_x][drawn.flip_y]++;
    }
    for (int scale = 0; scale < 2; scale++)
        for (int flip = 0; flip < 2; flip++) {
            assert_in_range(counts[scale][flip][0], 1500 - 140, 1500 + 140); /* 4 sigma */
            assert_in_range(counts[scale][flip][1], 500 - 87, 500 + 87);
        }
    close_sampler(&sampler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_epoch_is_a_permutation),
        cmocka_unit_test(all_orders_are_equally_likely),
        cmocka_unit_test(the_seed_decides_the_order),
        cmocka_unit_test(groups_are_pure_and_keep_pace),
        cmocka_unit_test(augmentation_follows_its_probabilities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
