#include "fixtures.h"

#include "base/memory.h"
#include "base/team.h"
#include "data/loader.h"

#include <stdlib.h>

enum { IMAGES = 23, STEPS = 12, MICRO = 3, PER_STEP = 5, BATCHES = STEPS * PER_STEP };

typedef struct {
    mt_config config;
    mt_store *store;
    mt_loader_options options;
    mt_loader *loader;
    uint64_t hashes[BATCHES];
} fixture;

static int set_up(void **state)
{
    mt_error err;
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f) return -1;
    f->config = config_with("data.builtin_train=23", "data.builtin_size=48", "train.batch=15",
                            "train.micro_batch=3", "data.min_size=32, 36, 56",
                            "data.flip_vertical=0.5", "data.pad_to=64");
    f->store = builtin_store(&f->config, "train");
    f->options = (mt_loader_options){
        .store = f->store, .config = &f->config, .training = true, .consumers = 1, .slots = 1};
    return mt_loader_resolve(&f->config, f->store, &err);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    mt_loader_close(f->loader);
    mt_store_free(f->store);
    free(f);
    return 0;
}

static void reopen(fixture *f, int consumers, int slots, int threads)
{
    mt_error err;
    mt_loader_close(f->loader);
    f->options.consumers = consumers;
    f->options.slots = slots;
    f->options.threads = threads;
    assert_ok(mt_loader_open(&f->options, &f->loader, &err));
}

/* Holds as many batches as it may, and hashes each only when it must give it back. */
static mt_status consume(void *context, size_t consumer, int thread, mt_error *err)
{
    (void)thread;
    fixture *f = context;
    const mt_batch *batches[BATCHES];
    int numbers[BATCHES], count = 0;
    for (int number = (int)f->options.first_step * PER_STEP; number < BATCHES; number++)
        if (number % PER_STEP % f->options.consumers == (int)consumer) numbers[count++] = number;
    for (int taken = 0, released = 0; released < count; released++) {
        while (taken == released || (taken < count && taken < released + f->options.slots))
            MT_TRY(mt_loader_next(f->loader, (int)consumer, &batches[taken++], err));
        f->hashes[numbers[released]] = hash_of(batches[released]);
        mt_loader_release(f->loader, (int)consumer);
    }
    return MT_OK;
}

/* With `at_once` 1, each consumer finishes before the next begins. */
static void run(fixture *f, int consumers, int slots, int threads, int at_once)
{
    mt_error err;
    memset(f->hashes, 0, sizeof f->hashes);
    reopen(f, consumers, slots, threads);
    assert_ok(mt_parallel_for((size_t)consumers, at_once, consume, f, &err));
}

static void bytes_depend_on_the_number_alone(void **state)
{
    fixture *f = *state;
    uint64_t expected[BATCHES];
    run(f, 1, 1, 0, 1);
    memcpy(expected, f->hashes, sizeof expected);
    for (int i = 1; i < BATCHES; i++)
        assert_int_not_equal(expected[i], expected[i - 1]);

    const int cases[][4] = {{1, 1, 4, 1}, {1, 3, 1, 1}, {2, 2, 0, 2}, {3, 2, 2, 3},
                            {3, 1, 1, 1}, {4, 3, 8, 2}, {8, 2, 3, 8}};
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        run(f, cases[i][0], cases[i][1], cases[i][2], cases[i][3]);
        assert_memory_equal(f->hashes, expected, sizeof expected);
    }

    enum { RESUMED = 7, SKIPPED = RESUMED * PER_STEP };
    f->options.first_step = RESUMED;
    run(f, 2, 2, 2, 2);
    assert_memory_equal(f->hashes + SKIPPED, expected + SKIPPED,
                        (BATCHES - SKIPPED) * sizeof *expected);
}

static void training_batches_describe_their_images(void **state)
{
    fixture *f = *state;
    const mt_batch_shape largest =
        mt_loader_largest_shape(&f->config, f->store, (mt_model_needs){0}, true);
    reopen(f, 1, 2, 1);
    for (int number = 0; number < BATCHES; number++) {
        const mt_batch *batch = next_batch(f->loader, 0);
        const mt_batch_shape shape = batch->shape;
        const mt_batch_layout at = mt_batch_layout_of(shape);
        assert_true(at.bytes <= mt_batch_layout_of(largest).bytes);
        assert_true(shape.images == MICRO && shape.truth_capacity == 4);
        assert_true(shape.width % 64 == 0 && shape.height % 64 == 0);

        const mt_image_info *infos = batch->block;
        const int32_t *counts = (const int32_t *)((const char *)batch->block + at.truth_counts);
        const int32_t *labels = (const int32_t *)((const char *)batch->block + at.truth_labels);
        for (int i = 0; i < MICRO; i++) {
            const mt_image_record *image = &f->store->images[batch->images[i]];
            const mt_object *objects = &f->store->objects[image->first_object];
            assert_int_equal(infos[i].position, number * MICRO + i);
            assert_true(infos[i].original_width == image->width && infos[i].width <= shape.width);
            assert_true(infos[i].original_height == image->height &&
                        infos[i].height <= shape.height);
            assert_int_equal(counts[i], image->object_count);
            for (int k = 0; k < 4; k++)
                assert_int_equal(labels[i * 4 + k], k < counts[i] ? objects[k].class_index + 1 : 0);
        }
        mt_loader_release(f->loader, 0);
    }
}

static void only_boxes_with_area_are_trained_on(void **state)
{
    fixture *f = *state;
    mt_image_record *image = &f->store->images[0];
    const double width = image->width, height = image->height;
    const mt_object objects[] = {
        {.box = {8, 8, 0, 5}},
        {.box = {30, 8, -6, 5}},
        {.box = {-5, 4, 15, 1e30}, .class_index = 2},
        {.box = {width, 0, 5, 5}},
        {.box = {1, 1, 9, 9}, .crowd = true},
    };
    memcpy(f->store->objects, objects, sizeof objects);
    image->object_count = MT_COUNT(objects);
    f->store->image_count = 1;
    f->config.data.min_size = (mt_number_list){1, {2 * (width < height ? width : height)}};
    f->config.data.flip = 1;
    f->config.data.flip_vertical = 0;

    reopen(f, 1, 1, 0);
    const mt_batch *batch = next_batch(f->loader, 0);
    const mt_batch_layout at = mt_batch_layout_of(batch->shape);
    const float expected[] = {2 * (width - 10), 8, 2 * width, 2 * height};
    assert_int_equal(batch->shape.truth_capacity, 1);
    assert_int_equal(*(const int32_t *)((const char *)batch->block + at.truth_labels), 3);
    assert_memory_equal((const char *)batch->block + at.truth_boxes, expected, sizeof expected);
}

static void evaluation_gives_each_image_once(void **state)
{
    fixture *f = *state;
    f->options.training = false;
    for (int consumers = 1; consumers < 2 * IMAGES; consumers *= 3) {
        reopen(f, consumers, 2, 2);
        for (int consumer = 0; consumer < consumers; consumer++) {
            for (int image = consumer; image < IMAGES; image += consumers) {
                const mt_batch *batch = next_batch(f->loader, consumer);
                const mt_image_info *info = batch->block;
                const mt_batch_shape expected = {1, (info->height + 31) / 32 * 32,
                                                 .width = (info->width + 31) / 32 * 32};
                assert_memory_equal(&batch->shape, &expected, sizeof expected);
                assert_true((int)batch->images[0] == image && (int)info->position == image);
                assert_int_equal(info->width < info->height ? info->width : info->height, 56);
                if (consumers == 1) f->hashes[image] = hash_of(batch);
                assert_int_equal(hash_of(batch), f->hashes[image]);
                mt_loader_release(f->loader, consumer);
            }
            assert_null(next_batch(f->loader, consumer));
        }
    }
}

static void ranks_share_out_an_evaluation(void **state)
{
    fixture *f = *state;
    f->options.training = false;
    for (int all = 3; all < 2 * IMAGES; all *= 3) {
        f->options.all_consumers = all;
        for (int first = 0, count = 1; first < all; first += count, count = 3 - count) {
            f->options.first_consumer = first;
            reopen(f, count, 2, 1);
            for (int consumer = 0; consumer < count; consumer++) {
                for (int image = first + consumer; image < IMAGES; image += all) {
                    assert_int_equal(next_batch(f->loader, consumer)->images[0], image);
                    mt_loader_release(f->loader, consumer);
                }
                assert_null(next_batch(f->loader, consumer));
            }
        }
    }
}

static void another_failure_fails_its_own_batch(void **state)
{
    fixture *f = *state;
    mt_error err;
    const mt_batch *batch;
    f->options.training = false;
    f->store->images[2].width = 1; /* not the size of any scene */
    for (int threads = 0; threads < 3; threads++) {
        reopen(f, 2, 4, threads);
        assert_non_null(next_batch(f->loader, 0));
        assert_fails(mt_loader_next(f->loader, 0, &batch, &err), MT_ERR_INTERNAL, "train");
        assert_null(batch);
        assert_non_null(next_batch(f->loader, 1));
    }
}

static void misuse_is_an_error_and_no_hang(void **state)
{
    fixture *f = *state;
    mt_error err;
    const mt_batch *batch;
    reopen(f, 1, 1, 1);
    assert_non_null(next_batch(f->loader, 0));
    assert_fails(mt_loader_next(f->loader, 0, &batch, &err), MT_ERR_INTERNAL, "holds all");

    mt_loader *other;
    f->options.first_consumer = 1;
    assert_fails(mt_loader_open(&f->options, &other, &err), MT_ERR_INTERNAL, "from 1 on, of 1");
    f->options.first_consumer = 0;
    const mt_config unresolved = config_with("data.pad_to=auto");
    f->options.config = &unresolved;
    assert_fails(mt_loader_open(&f->options, &other, &err), MT_ERR_INTERNAL, "mt_loader_resolve");
    mt_store *empty = store_of_sizes(NULL, 0);
    f->options.config = &f->config;
    f->options.store = empty;
    assert_fails(mt_loader_open(&f->options, &other, &err), MT_ERR_INPUT, "no images");
    mt_store_free(empty);
}

static mt_status allocate_from_budget(void *budget, size_t bytes, void **out, mt_error *err)
{
    if (*(int *)budget == 0) return mt_fail(err, MT_ERR_MEMORY, "no more blocks");
    --*(int *)budget;
    return (*out = mt_alloc(bytes, 1, err)) ? MT_OK : MT_ERR_MEMORY;
}

static void release_to_budget(void *budget, void *memory)
{
    ++*(int *)budget;
    free(memory);
}

static void only_busy_consumers_get_blocks(void **state)
{
    fixture *f = *state;
    mt_error err;
    int budget = 2 * PER_STEP;
    f->options.allocator = (mt_block_allocator){allocate_from_budget, release_to_budget, &budget};
    reopen(f, PER_STEP + 3, 2, 4);
    assert_int_equal(budget, 0);
    assert_null(next_batch(f->loader, PER_STEP));
    mt_loader_close(f->loader);
    assert_int_equal(budget, 2 * PER_STEP);

    budget = 3;
    assert_fails(mt_loader_open(&f->options, &f->loader, &err), MT_ERR_MEMORY, "no more blocks");
    assert_null(f->loader);
    assert_int_equal(budget, 3);
}

#define loader_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        loader_test(bytes_depend_on_the_number_alone),
        loader_test(training_batches_describe_their_images),
        loader_test(only_boxes_with_area_are_trained_on),
        loader_test(evaluation_gives_each_image_once),
        loader_test(ranks_share_out_an_evaluation),
        loader_test(another_failure_fails_its_own_batch),
        loader_test(misuse_is_an_error_and_no_hang),
        loader_test(only_busy_consumers_get_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
