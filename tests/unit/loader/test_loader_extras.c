/* Proposals and masks in a batch follow their image's resize and flips. */
#include "fixtures.h"

#include "data/sampler.h"
#include "data/store_masks.h"

#include <math.h>
#include <stdlib.h>

enum { MICRO = 2, BATCHES = 20, KEPT = 3 };

typedef struct {
    mt_config config;
    mt_store *store;
    mt_proposals *proposals;
    mt_sampler sampler;
    mt_loader *loader;
} fixture;

/* Image i has the first i % 5 of them, moved right by i / 4. */
static const float boxes[4][4] = {{1, 2, 11, 7}, {0, 0, 20.5F, 20}, {6, 9, 7, 21}, {3, 3, 9, 9}};

static int set_up(void **state)
{
    mt_error err;
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f) return -1;
    f->config = config_with("data.builtin_train=11", "data.builtin_size=48", "train.batch=2",
                            "train.micro_batch=2", "data.min_size=32, 70", "data.flip_vertical=0.5",
                            "data.proposals_train=3", "data.proposals_test=2");
    f->config.data.masks = true;
    f->store = builtin_store(&f->config, "train");
    assert_ok(mt_proposals_create(f->store, 4, &f->proposals, &err));
    for (size_t i = 0; i < f->store->image_count; i++) {
        float moved[4][4];
        for (int k = 0; k < 16; k++)
            moved[k / 4][k % 4] = boxes[k / 4][k % 4] + (k % 2 ? 0 : (float)i / 4);
        mt_proposals_set(f->proposals, i, *moved, i % 5);
    }
    assert_ok(mt_loader_resolve(&f->config, f->store, &err));
    return mt_sampler_init(&f->sampler, f->store, &f->config, &err);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    mt_loader_close(f->loader);
    mt_sampler_free(&f->sampler);
    mt_proposals_free(f->proposals);
    mt_store_free(f->store);
    free(f);
    return 0;
}

static mt_status open_loader(fixture *f, bool training, mt_model_needs needs, mt_error *err)
{
    const mt_loader_options options = {f->store,     &f->config,     training,   needs,
                                       f->proposals, .consumers = 1, .slots = 2, .threads = 2};
    return mt_loader_open(&options, &f->loader, err);
}

static void check_proposals(const fixture *f, const mt_batch *batch, int index, mt_sample sample)
{
    const mt_batch_layout at = mt_batch_layout_of(batch->shape);
    const int capacity = batch->shape.proposal_capacity, has = (int)sample.image % 5;
    const int count = ((const int32_t *)((const char *)batch->block + at.proposal_counts))[index];
    const float *found = (const float *)((const char *)batch->block + at.proposal_boxes) +
                         (ptrdiff_t)index * capacity * 4;
    const mt_image_record *image = &f->store->images[sample.image];
    const mt_transform to = sample.transform;
    assert_int_equal(count, has < capacity ? has : capacity);
    for (int k = 0; k < 4 * capacity; k++) {
        const bool is_y = k % 2, flipped = is_y ? to.flip_y : to.flip_x;
        const double given = boxes[k / 4][(k + 2 * flipped) % 4] + (is_y ? 0 : sample.image / 4.0);
        const double share = given / (is_y ? image->height : image->width);
        const double expected =
            (flipped ? 1 - share : share) * (is_y ? to.size.height : to.size.width);
        assert_true(fabs(found[k] - (k / 4 < count ? expected : 0)) < 1e-4);
    }
}

static void proposals_follow_the_image(void **state)
{
    fixture *f = *state;
    mt_error err;
    assert_ok(open_loader(f, true, (mt_model_needs){.training_proposals = true}, &err));
    for (int number = 0; number < BATCHES; number++, mt_loader_release(f->loader, 0)) {
        const mt_batch *batch = next_batch(f->loader, 0);
        assert_true(batch->shape.proposal_capacity == KEPT && batch->shape.mask_capacity == 0);
        for (int i = 0; i < MICRO; i++)
            check_proposals(f, batch, i,
                            mt_training_sample(&f->sampler, (uint64_t)number * MICRO + i));
    }
}

static void evaluation_has_its_own_limit_and_no_masks(void **state)
{
    fixture *f = *state;
    mt_error err;
    assert_ok(open_loader(f, false, (mt_model_needs){true, true, .test_proposals = true}, &err));
    for (uint32_t i = 0; i < f->store->image_count; i++, mt_loader_release(f->loader, 0)) {
        const mt_batch *batch = next_batch(f->loader, 0);
        assert_true(batch->shape.proposal_capacity == 2 && batch->shape.mask_capacity == 0);
        check_proposals(f, batch, 0, mt_evaluation_sample(f->store, &f->config, i));
    }
}

static void proposals_of_another_store_are_refused(void **state)
{
    fixture *f = *state;
    mt_error err;
    mt_store *own = f->store;
    f->store = builtin_store(&f->config, "val");
    assert_fails(open_loader(f, false, (mt_model_needs){.test_proposals = true}, &err),
                 MT_ERR_INTERNAL, "lacks the proposals");
    mt_store_free(own);
}

static void check_masks(const fixture *f, const mt_batch *batch, int index, mt_sample sample)
{
    mt_error err;
    const mt_batch_shape shape = batch->shape;
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const char *block = batch->block;
    const mt_mask_span *span =
        (const mt_mask_span *)(block + at.mask_spans) + (ptrdiff_t)index * shape.truth_capacity;
    const uint32_t *ends =
        (const uint32_t *)(block + at.mask_ends) + (ptrdiff_t)index * shape.mask_capacity;
    const mt_image_record *image = &f->store->images[sample.image];
    mt_rle mask = {0};
    int count = 0;
    for (size_t k = image->first_object; k < image->first_object + image->object_count; k++) {
        if (f->store->objects[k].crowd) continue;
        assert_ok(mt_store_mask(f->store, sample.image, k, &mask, &err));
        const mt_mask_span own = span[count++];
        assert_int_equal(own.count, mask.count);
        assert_int_equal(own.flipped, sample.transform.flip_x + 2 * sample.transform.flip_y);
        assert_true(own.first + own.count <= shape.mask_capacity);
        for (int i = 0; i < own.count; i++)
            assert_int_equal(ends[own.first + i] - (i ? ends[own.first + i - 1] : 0), mask.runs[i]);
    }
    assert_int_equal(((const int32_t *)(block + at.truth_counts))[index], count);
    for (; count < shape.truth_capacity; count++)
        assert_int_equal(span[count].count, 0);
    mt_rle_free(&mask);
}

static void each_box_has_its_objects_mask(void **state)
{
    fixture *f = *state;
    mt_error err;
    for (size_t k = 0; k < f->store->object_count; k += 3)
        f->store->objects[k].crowd = true;
    assert_ok(open_loader(f, true, (mt_model_needs){.masks = true}, &err));
    for (int number = 0; number < BATCHES; number++, mt_loader_release(f->loader, 0)) {
        const mt_batch *batch = next_batch(f->loader, 0);
        for (int i = 0; i < MICRO; i++)
            check_masks(f, batch, i, mt_training_sample(&f->sampler, (uint64_t)number * MICRO + i));
    }
}

#define loader_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        loader_test(proposals_follow_the_image),
        loader_test(evaluation_has_its_own_limit_and_no_masks),
        loader_test(proposals_of_another_store_are_refused),
        loader_test(each_box_has_its_objects_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
