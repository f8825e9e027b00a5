/* The input as a COCO results file. What is read gets scored, and is written and read back. */
#include "fuzz.h"

#include "data/store_builder.h"
#include "eval/results.h"

static const mt_store *truth(void)
{
    static const mt_object objects[] = {{.box = {10, 10, 20, 20}, .area = 400},
                                        {.box = {12, 10, 20, 20}, .area = 400, .id_is_zero = true},
                                        {.box = {0, 0, 100, 100}, .area = 10000},
                                        {.box = {0, 0, 50, 50}, .area = 2500, .crowd = true}};
    static mt_store *store;
    if (store) return store;
    mt_error err;
    mt_builder builder = {0};
    for (int id = 1; id <= 2; id++) {
        expect_ok(mt_builder_add_class(&builder, id, "class", &err));
        expect_ok(mt_builder_add_image(&builder, id, "image", 100, 100, &err));
        for (size_t i = 0; i < MT_COUNT(objects); i++)
            expect_ok(mt_builder_add_object(&builder, id, 1, &objects[i], &err));
    }
    expect_ok(mt_builder_finish(&builder, "val", NULL, &store, &err));
    return store;
}

static void check_scoring(const mt_detection *detections, size_t count)
{
    mt_error err;
    mt_metrics metrics;
    const mt_coco_options options = {.max_detections = 3, .threads = 1, .log = fuzz_log()};
    expect_ok(mt_coco_evaluate(truth(), detections, count, &options, &metrics, &err));
    for (mt_stat stat = 0; stat < MT_STAT_COUNT; stat++)
        expect(metrics.stats[stat] == -1 || (metrics.stats[stat] >= 0 && metrics.stats[stat] <= 1));
    mt_metrics_free(&metrics);
}

static void check_round_trip(const mt_detection *detections, size_t count)
{
    mt_error err;
    mt_detection *again;
    size_t again_count;
    const fuzz_path path = fuzz_scratch("written.json");
    expect_ok(mt_results_write(path.text, truth(), detections, count, &err));
    expect_ok(mt_results_read(path.text, truth(), NULL, &again, &again_count, &err));
    expect(again_count == count && memcmp(again, detections, count * sizeof *again) == 0);
    free(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_detection *detections;
    size_t count;
    const fuzz_path path = fuzz_write("input.json", data, size);
    const mt_status status =
        mt_results_read(path.text, truth(), fuzz_log(), &detections, &count, &err);
    if (fuzz_accepted(status, &err, path.text) && count) {
        check_scoring(detections, count);
        check_round_trip(detections, count);
    }
    free(detections);
    return 0;
}
