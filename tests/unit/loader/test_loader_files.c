/* Loaders over real files: unreadable ones, the cache, and reads that stall. */
#include "fixtures.h"

#include "base/board.h"
#include "base/memory.h"

#include <png.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { IMAGES = 40, MICRO = 2, PER_STEP = 4, STEPS = 10, BATCHES = STEPS * PER_STEP };
enum { MISSING = 3, EMPTY = 10, CUT = 17, RESIZED = 24, SPOILED = 4 };

typedef struct {
    void *folder;
    mt_config config;
    mt_store *store;
    mt_loader_options options;
    mt_loader *loader;
} fixture;

/* The linker sends the library's calls here. */
static atomic_int reads;
static atomic_bool stall_next_read;
static atomic_int mallocs_until_failure;
static atomic_size_t last_malloc_size;
static sem_t read_stalled, read_may_end;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(mt_read_some) __real_mt_read_some, __wrap_mt_read_some;
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);

mt_status __wrap_mt_read_some(int fd, const char *path, void *buffer, size_t size, size_t *got,
                              mt_error *err)
{
    reads++;
    if (atomic_exchange(&stall_next_read, false)) {
        sem_post(&read_stalled);
        sem_wait(&read_may_end);
    }
    return __real_mt_read_some(fd, path, buffer, size, got, err);
}

void *__wrap_malloc(size_t size)
{
    last_malloc_size = size;
    return mallocs_until_failure > 0 && --mallocs_until_failure == 0 ? NULL : __real_malloc(size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static mt_size size_of(int image)
{
    return image % 3 ? (mt_size){48, 24} : (mt_size){24, 48};
}

/* A picture's one grey level tells which image it is. */
static int grey_of(uint32_t image)
{
    return 100 + (int)image;
}

static void write_picture(const fixture *f, int image, mt_size size)
{
    uint8_t pixels[48 * 48];
    memset(pixels, grey_of((uint32_t)image), sizeof pixels);
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)size.width,
                     .height = (png_uint_32)size.height,
                     .format = PNG_FORMAT_GRAY};
    assert_true(png_image_write_to_file(&png, mt_store_file_name(f->store, (size_t)image), 0,
                                        pixels, 0, NULL));
}

static int set_up(void **state)
{
    mt_error err;
    fixture *f = *state = calloc(1, sizeof *f);
    if (!f || enter_scratch_folder(&f->folder) != 0) return -1;
    mt_size sizes[IMAGES];
    for (int i = 0; i < IMAGES; i++)
        sizes[i] = size_of(i);
    f->store = store_of_sizes(sizes, IMAGES);
    for (int i = 0; i < IMAGES; i++)
        write_picture(f, i, sizes[i]);
    f->config = config_with("train.batch=8", "train.micro_batch=2", "data.min_size=32, 40");
    f->options = (mt_loader_options){
        .store = f->store, .config = &f->config, .training = true, .consumers = 1, .slots = 1};
    return mt_loader_resolve(&f->config, f->store, &err);
}

static int tear_down(void **state)
{
    fixture *f = *state;
    mt_loader_close(f->loader);
    mt_image_cache_free(f->options.cache);
    mt_store_free(f->store);
    const int failed = leave_scratch_folder(&f->folder);
    free(f);
    return failed;
}

static void reopen(fixture *f)
{
    mt_error err;
    mt_loader_close(f->loader);
    assert_ok(mt_loader_open(&f->options, &f->loader, &err));
}

/* Gives back the consumer's last batch, if it holds one. */
static const mt_batch *next(const fixture *f, int consumer)
{
    mt_loader_release(f->loader, consumer);
    return next_batch(f->loader, consumer);
}

static void spoil_some(const fixture *f)
{
    assert_int_equal(unlink("3.png"), 0);
    assert_int_equal(truncate("10.png", 0), 0);
    assert_int_equal(truncate("17.png", 70), 0);
    write_picture(f, RESIZED, (mt_size){20, 20});
}

/* What its message must say, or NULL for a sound image. */
static const char *fault_of(uint32_t image)
{
    switch (image) {
    case MISSING: return "3.png: cannot open";
    case EMPTY: return "10.png: the file is empty";
    case CUT: return "17.png: the PNG file is cut short";
    case RESIZED: return "24.png: the image is 20x20";
    default: return NULL;
    }
}

/* Image `index` has one level, and the padding none. */
static void assert_picture(const mt_batch *batch, int index, int grey)
{
    const mt_batch_shape shape = batch->shape;
    const mt_image_info info = ((const mt_image_info *)batch->block)[index];
    assert_in_range(info.width, 1, shape.width);
    assert_in_range(info.height, 1, shape.height);
    const uint16_t *value =
        (const uint16_t *)((const char *)batch->block + mt_batch_layout_of(shape).pixels) +
        (ptrdiff_t)index * shape.height * shape.width * 3;
    for (int y = 0; y < shape.height; y++)
        for (int x = 0; x < shape.width * 3; x++)
            assert_int_equal(*value++, y < info.height && x < info.width * 3 ? grey * 256 : 0);
}

/* Hashes of all batches from `first_step` on, from `ranks` loaders in turn. */
static void hash_job(fixture *f, int ranks, int consumers, int threads, uint64_t hashes[BATCHES])
{
    f->options.consumers = consumers;
    f->options.all_consumers = ranks * consumers;
    f->options.threads = threads;
    for (int rank = 0; rank < ranks; rank++) {
        f->options.first_consumer = rank * consumers;
        reopen(f);
        for (int number = (int)f->options.first_step * PER_STEP; number < BATCHES; number++) {
            const int consumer = number % PER_STEP % (ranks * consumers);
            if (consumer / consumers == rank)
                hashes[number] = hash_of(next(f, consumer % consumers));
        }
    }
}

static void only_unreadable_samples_are_replaced(void **state)
{
    fixture *f = *state;
    uint32_t planned[BATCHES][MICRO];
    reopen(f);
    for (int number = 0; number < BATCHES; number++)
        memcpy(planned[number], next(f, 0)->images, sizeof *planned);

    spoil_some(f);
    reopen(f);
    int replaced = 0;
    for (int number = 0; number < BATCHES; number++) {
        const mt_batch *batch = next(f, 0);
        assert_false(batch->empty);
        for (int i = 0; i < batch->unreadable_count; i++)
            assert_contains(batch->unreadable[i].message, fault_of(batch->unreadable[i].image));
        int spoiled = 0;
        for (int i = 0; i < MICRO; i++) {
            const mt_image_info info = ((const mt_image_info *)batch->block)[i];
            const mt_size size = size_of((int)batch->images[i]);
            assert_null(fault_of(batch->images[i]));
            assert_picture(batch, i, grey_of(batch->images[i]));
            assert_int_equal(info.width * size.height, info.height * size.width);
            assert_int_equal(info.original_width, size.width);
            assert_int_equal(info.position, number * MICRO + i);
            if (!fault_of(planned[number][i]))
                assert_int_equal(batch->images[i], planned[number][i]);
            else if (spoiled++ == 0)
                assert_int_equal(batch->unreadable[0].image, planned[number][i]);
        }
        assert_true(spoiled ? batch->unreadable_count >= spoiled : batch->unreadable_count == 0);
        replaced += spoiled;
    }
    assert_true(replaced >= SPOILED);
}

static void replacements_depend_on_the_position_alone(void **state)
{
    fixture *f = *state;
    for (size_t i = 0; i < IMAGES; i += 2)
        assert_int_equal(unlink(mt_store_file_name(f->store, i)), 0);
    uint64_t expected[BATCHES];
    hash_job(f, 1, 1, 0, expected);

    f->options.slots = 3;
    const int cases[][4] = {{1, 1, 4, 0}, {1, 3, 2, 0}, {2, 2, 3, 0}, {3, 1, 1, 7}, {3, 2, 1, 3}};
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        uint64_t found[BATCHES] = {0};
        const size_t first = (size_t)cases[i][3] * PER_STEP;
        f->options.first_step = cases[i][3];
        hash_job(f, cases[i][0], cases[i][1], cases[i][2], found);
        assert_memory_equal(found + first, expected + first, (BATCHES - first) * sizeof *found);
    }
}

static void with_the_disk_gone_batches_are_empty(void **state)
{
    fixture *f = *state;
    f->options.threads = 1;
    reopen(f);
    assert_false(next(f, 0)->empty);
    for (size_t i = 0; i < IMAGES; i++)
        assert_int_equal(unlink(mt_store_file_name(f->store, i)), 0);
    const mt_batch *batch = next(f, 0);
    assert_true(batch->empty);
    assert_int_equal(batch->unreadable_count, MICRO * MT_LOADER_TRIES);
    for (int i = 0; i < MICRO; i++) {
        const mt_unreadable *tries = batch->unreadable + (ptrdiff_t)i * MT_LOADER_TRIES;
        uint64_t seen = 0;
        for (int k = 0; k < MT_LOADER_TRIES; k++)
            seen |= UINT64_C(1) << tries[k].image;
        assert_int_equal(__builtin_popcountll(seen), MT_LOADER_TRIES);
        assert_int_equal(batch->images[i], tries[0].image);
        assert_picture(batch, i, 0);
    }

    /* In a small split every image is tried, so one sound image is enough. */
    mt_loader_close(f->loader);
    f->loader = NULL;
    f->store->image_count = 5;
    write_picture(f, 4, size_of(4));
    reopen(f);
    for (int number = 0; number < BATCHES; number++) {
        batch = next(f, 0);
        assert_true(!batch->empty && batch->images[0] == 4 && batch->images[1] == 4);
    }
}

static void evaluation_replaces_nothing(void **state)
{
    fixture *f = *state;
    spoil_some(f);
    f->options.training = false;
    f->options.threads = 2;
    reopen(f);
    for (uint32_t image = 0; image < IMAGES; image++) {
        const mt_batch *batch = next(f, 0);
        const bool spoiled = fault_of(image) != NULL;
        assert_int_equal(batch->images[0], image);
        assert_int_equal(batch->empty, spoiled);
        assert_int_equal(batch->unreadable_count, spoiled);
        assert_picture(batch, 0, spoiled ? 0 : grey_of(image));
        if (spoiled) assert_contains(batch->unreadable[0].message, fault_of(image));
    }
    assert_null(next(f, 0));
}

static void a_lack_of_memory_is_not_the_images_fault(void **state)
{
    fixture *f = *state;
    for (int failing = 1;; failing++) {
        mt_error err;
        const mt_batch *batch;
        reopen(f);
        mallocs_until_failure = failing;
        const mt_status status = mt_loader_next(f->loader, 0, &batch, &err);
        if (atomic_exchange(&mallocs_until_failure, 0) > 0) {
            assert_true(status == MT_OK && failing > 1);
            return;
        }
        assert_int_equal(status, MT_ERR_MEMORY);
    }
}

static void a_chunk_longer_than_its_file_gets_no_memory(void **state)
{
    (void)state;
    enum { AFTER_HEADER = 33 };
    static const uint8_t chunk[] = {0x50, 0, 0, 0, 'e', 'X', 'I', 'f', 'I', 'I'};
    mt_error err;
    char *bytes;
    size_t size;
    assert_ok(mt_read_file("0.png", 1000, &bytes, &size, &err));
    memcpy(bytes + AFTER_HEADER, chunk, sizeof chunk);
    write_bytes("0.png", bytes, size);
    free(bytes);
    mt_image_header header;
    assert_fails(mt_image_probe("0.png", &header, &err), MT_ERR_INPUT, "cut short");
    assert_in_range(last_malloc_size, 1, 100000);
}

static void make_cache(fixture *f, size_t budget)
{
    mt_error err;
    const mt_store *stores[] = {NULL, f->store};
    mt_loader_close(f->loader);
    f->loader = NULL;
    mt_image_cache_free(f->options.cache);
    assert_ok(mt_image_cache_create(MT_CACHE_FILES, budget, stores, MT_COUNT(stores),
                                    &f->options.cache, &err));
}

static int reads_of_an_evaluation(fixture *f)
{
    f->options.training = false;
    reads = 0;
    reopen(f);
    for (int image = 0; image < IMAGES; image++)
        assert_non_null(next(f, 0));
    return reads;
}

static void the_cache_changes_no_batch(void **state)
{
    fixture *f = *state;
    uint64_t expected[BATCHES];
    spoil_some(f);
    hash_job(f, 1, 1, 0, expected);
    f->options.slots = 3;
    for (size_t budget = 1; budget < 100000; budget *= 7) {
        uint64_t found[BATCHES] = {0};
        make_cache(f, budget);
        hash_job(f, 2, 2, 3, found);
        assert_memory_equal(found, expected, sizeof found);
    }
}

static void the_cache_outlives_loaders_and_keeps_no_damage(void **state)
{
    fixture *f = *state;
    make_cache(f, 1000000);
    spoil_some(f);
    assert_int_equal(reads_of_an_evaluation(f), IMAGES - 1); /* one cannot be opened */
    for (int i = 0; i < IMAGES; i++)
        write_picture(f, i, size_of(i));
    assert_int_equal(reads_of_an_evaluation(f), SPOILED);
    assert_int_equal(reads_of_an_evaluation(f), 0);
    assert_string_equal(
        mt_image_cache_summary(f->options.cache).text,
        "image cache: 40 of 40 images in 0.0 of 1.0 MB; 63% of 120 reads came from it");
}

static void the_cache_keeps_the_first_files_that_fit(void **state)
{
    fixture *f = *state;
    mt_error err;
    mt_store *other = store_of_sizes(&(mt_size){1, 1}, 1);
    const mt_store *stores[] = {f->store, other};
    const uint8_t bytes[] = "0123456789";
    assert_ok(mt_image_cache_create(MT_CACHE_FILES, (IMAGES + 1) * sizeof(mt_encoded) + 10, stores,
                                    2, &f->options.cache, &err));
    mt_image_cache *cache = f->options.cache;
    mt_image_cache_offer(cache, f->store, 0, (mt_encoded){bytes, 6});
    mt_image_cache_offer(cache, f->store, 0, (mt_encoded){bytes, 1});
    mt_image_cache_offer(cache, f->store, 1, (mt_encoded){bytes, 5});
    mt_image_cache_offer(cache, other, 0, (mt_encoded){bytes + 6, 4});
    mt_image_cache_offer(cache, f->store, 2, (mt_encoded){bytes, 1});

    mt_encoded file;
    assert_true(mt_image_cache_find(cache, f->store, 0, &file) && file.size == 6);
    assert_memory_equal(file.bytes, "012345", 6);
    assert_true(mt_image_cache_find(cache, other, 0, &file) && file.size == 4);
    assert_memory_equal(file.bytes, "6789", 4);
    assert_false(mt_image_cache_find(cache, f->store, 1, &file));
    assert_false(mt_image_cache_find(cache, f->store, 2, &file));
    mt_store_free(other);
}

/* Fails with what the board says of the waiting thread and of the one that joined after it. */
static mt_status fail_with_report(void *board, mt_error *err)
{
    const mt_thread_state consumer = mt_board_read(board, mt_board_own_place());
    const mt_thread_state loader = mt_board_read(board, mt_board_last_place(board));
    return mt_fail(err, MT_ERR_INTERNAL, "waits for %s; %s: %s %s", consumer.whom, loader.name,
                   loader.phase, loader.item);
}

static void a_wait_for_a_stalled_read_is_named_and_ends_with_the_job(void **state)
{
    fixture *f = *state;
    mt_error err;
    mt_board *board;
    assert_ok(mt_board_create(&board, &err));
    mt_activity_join(board, "worker");
    f->options.training = false;
    f->options.threads = 1;
    f->options.check = fail_with_report;
    f->options.check_context = board;
    stall_next_read = true;
    reopen(f);
    sem_wait(&read_stalled);

    const mt_batch *batch;
    const mt_status status = mt_loader_next(f->loader, 0, &batch, &err);
    sem_post(&read_may_end);
    mt_loader_close(f->loader);
    f->loader = NULL;
    mt_activity_leave();
    mt_board_free(board);
    assert_int_equal(status, MT_ERR_INTERNAL);
    assert_string_equal(
        err.message, "waits for eval loader 0, which has 0.png; eval loader 0: read image ./0.png");
}

#define files_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    sem_init(&read_stalled, 0, 0);
    sem_init(&read_may_end, 0, 0);
    const struct CMUnitTest tests[] = {
        files_test(only_unreadable_samples_are_replaced),
        files_test(replacements_depend_on_the_position_alone),
        files_test(with_the_disk_gone_batches_are_empty),
        files_test(evaluation_replaces_nothing),
        files_test(a_lack_of_memory_is_not_the_images_fault),
        files_test(a_chunk_longer_than_its_file_gets_no_memory),
        files_test(the_cache_changes_no_batch),
        files_test(the_cache_outlives_loaders_and_keeps_no_damage),
        files_test(the_cache_keeps_the_first_files_that_fit),
        files_test(a_wait_for_a_stalled_read_is_named_and_ends_with_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
