#include "support/support.h"

#include "base/team.h"
#include "data/features_source.h"
#include "io/features/open.h"
#include "io/features/writer.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static mt_features *named(const char *const *names, const int64_t *ids, size_t count)
{
    mt_error err;
    mt_features *features;
    assert_ok(mt_features_from_memory((mt_feature_shape){1, 1, 1}, calloc(count, sizeof(float)),
                                      names, ids, count, NULL, &features, &err));
    return features;
}

static void a_name_ends_in_its_id(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int64_t id;
    } cases[] = {{"COCO_train2014_000000000009.jpg", 9},
                 {"val2014/42.JPEG.npz", 42},
                 {"0000000000000000000000007", 7},
                 {"0", 0},
                 {"2014/cat.png", -1},
                 {"12345678901234567890.png", -1},
                 {"2014/", -1},
                 {"", -1}};
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        assert_int_equal(mt_image_id_of(cases[i].name), cases[i].id);
}

static void images_are_found_by_name_then_by_id(void **state)
{
    (void)state;
    static const char *const names[] = {"train/a_1.jpg", "val/a_1.jpg", "b_2.jpg.npz", "3",
                                        "c.v1",          "d.jpg",       "d.png"};
    static const struct {
        const char *name;
        int64_t id;
        uint32_t row;
    } cases[] = {{"val/a_1.jpg", -1, 1}, {"/data/train/a_1.png", 1, 0},
                 {"b_2", -1, 2},         {"x/b_2.jpg", 3, 2},
                 {NULL, 2, 2},           {"0002.jpg", 2, 2},
                 {"any_3.jpg", 3, 3},    {"c.v1.jpg", -1, 4},
                 {"d.png", -1, 6}};
    mt_features *features = named(names, NULL, MT_COUNT(names));
    mt_error err;
    uint32_t row;
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        assert_ok(mt_features_find(features, cases[i].name, cases[i].id, &row, &err));
        assert_int_equal(row, cases[i].row);
    }
    assert_fails(mt_features_find(features, NULL, 1, &row, &err), MT_ERR_INPUT,
                 "image 1 could be train/a_1.jpg", "val/a_1.jpg");
    assert_fails(mt_features_find(features, "d", -1, &row, &err), MT_ERR_INPUT, "could be d.jpg");
    assert_fails(mt_features_find(features, NULL, 4, &row, &err), MT_ERR_INPUT,
                 "image 4 has no features");
    static const char *const others[] = {"other_2.jpg", "test/a_1.jpg", "retrain/a_1.jpg", "c"};
    for (size_t i = 0; i < MT_COUNT(others); i++)
        assert_fails(mt_features_find(features, others[i], 2, &row, &err), MT_ERR_INPUT, others[i],
                     "has no features");
    mt_features_free(features);
}

static void given_ids_win_over_the_names(void **state)
{
    (void)state;
    mt_features *features = named((const char *[]){"1.jpg", "2.jpg"}, (int64_t[]){2, 1}, 2);
    mt_error err;
    uint32_t row;
    assert_ok(mt_features_find(features, NULL, 1, &row, &err));
    assert_int_equal(row, 1);
    mt_features_free(features);
}

/* Rows do not end where pages do. */
enum { ROWS = 200, VALUES = 3 * 3 * 2501, BATCH = 20, THREADS = 4 };

static float value_at(size_t row, size_t place)
{
    return (float)((row * 2654435761U + place * place * 40503U) % 1000003);
}

static void write_features(const char *path, bool compress)
{
    static float values[VALUES];
    static const uint64_t stamps[ROWS + 1];
    static const int64_t ids[ROWS];
    mt_error err;
    mt_names names = {0};
    for (size_t row = 0; row < ROWS; row++)
        assert_ok(mt_names_add(&names, "image", 5, &err));
    const mt_feature_plan plan = {path,   {3, 3, 2501}, MT_STORED_FP32,  compress, "",
                                  &names, ids,          .stamps = stamps};
    mt_feature_writer *writer;
    mt_packed_row packed = {0};
    size_t done;
    assert_ok(mt_feature_writer_open(&plan, &writer, &done, &err));
    for (size_t row = 0; row < ROWS; row++) {
        for (size_t i = 0; i < VALUES; i++)
            values[i] = value_at(row, i);
        assert_ok(mt_pack_row(&plan, row, values, &packed, &err));
        assert_ok(mt_feature_writer_add(writer, &packed, 1, &err));
    }
    assert_ok(mt_feature_writer_close(writer, MT_OK, &done, &(uint64_t){0}, &err));
    mt_packed_row_free(&packed);
    mt_names_free(&names);
}

static mt_features *open_within(const char *path, double bytes)
{
    static mt_data_config data = {.features.count = 1};
    snprintf(data.features.values[0], MT_PATH_MAX, "%s", path);
    data.features_mb = bytes / 1e6;
    mt_error err;
    mt_features *features;
    assert_ok(mt_features_open(&data, &(mt_feature_request){0}, &features, &err));
    return features;
}

static size_t size_of(const char *path)
{
    struct stat info;
    assert_int_equal(stat(path, &info), 0);
    return (size_t)info.st_size;
}

static size_t cached_bytes(const char *path, bool evict)
{
    static unsigned char pages[ROWS * VALUES / 1000];
    const size_t size = size_of(path), page = (size_t)getpagesize();
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (evict) posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    assert_int_equal(mincore(mapping, size, pages), 0);
    munmap(mapping, size);
    close(fd);
    size_t cached = 0;
    for (size_t i = 0; i * page < size; i++)
        cached += (pages[i] & 1) * page;
    return cached;
}

static mt_status check_batch(void *features, size_t batch, int thread, mt_error *err)
{
    static float values[THREADS][BATCH * VALUES];
    uint32_t rows[BATCH];
    for (size_t i = 0; i < BATCH; i++)
        rows[i] = (uint32_t)((batch * BATCH + i) * 77 % ROWS);
    MT_TRY(mt_features_copy(features, rows, BATCH, values[thread], err));
    for (size_t i = 0; i < (size_t)BATCH * VALUES; i++)
        if (values[thread][i] != value_at(rows[i / VALUES], i % VALUES))
            return mt_fail(err, MT_ERR_INTERNAL, "row %u is wrong", rows[i / VALUES]);
    return MT_OK;
}

static void what_stays_in_memory_is_within_the_budget(void **state)
{
    (void)state;
    for (int compress = 0; compress < 2; compress++) {
        const char *path = compress ? "compressed" : "plain";
        write_features(path, compress);
        if (cached_bytes(path, true)) skip(); /* the folder is in memory */
        const size_t budget = size_of(path) / 4;
        mt_error err;
        mt_features *features = open_within(path, (double)budget);
        assert_contains(mt_features_summary(features).text, "200 images of 3x3x2501", "read ahead");
        assert_ok(mt_parallel_for(ROWS / BATCH, THREADS, check_batch, features, &err));
        assert_in_range(cached_bytes(path, false), budget * 7 / 8, budget);
        mt_features_free(features);

        features = open_within(path, 1e9);
        assert_ok(mt_parallel_for(ROWS / BATCH, THREADS, check_batch, features, &err));
        assert_true(cached_bytes(path, false) > size_of(path) * 99 / 100);
        mt_features_free(features);
    }
}

static void a_file_that_shrinks_while_open_is_an_error(void **state)
{
    (void)state;
    write_features("f", false);
    mt_features *mapped = open_within("f", 1e9), *read = open_within("f", 0);
    assert_int_equal(truncate("f", 100000), 0);
    mt_error err;
    assert_fails(check_batch(read, 0, 0, &err), MT_ERR_INPUT, "f: cut short");
    /* Before Linux 5.14 the mapped one ends in a signal. */
    if (madvise(NULL, 0, 22 /* MADV_POPULATE_READ */) == 0)
        assert_fails(check_batch(mapped, 0, 0, &err), MT_ERR_INPUT, "f: cut short");
    mt_features_free(mapped);
    mt_features_free(read);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_name_ends_in_its_id),
                                       cmocka_unit_test(images_are_found_by_name_then_by_id),
                                       cmocka_unit_test(given_ids_win_over_the_names),
                                       scratch_test(what_stays_in_memory_is_within_the_budget),
                                       scratch_test(a_file_that_shrinks_while_open_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
