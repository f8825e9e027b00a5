/* The input as a COCO results file. What is read gets scored, and is written and read back. */
#include "fuzz.h"

#include "data/store_builder.h"
#include "eval/measure.h"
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
    mt_rle mask = {0};
    expect_ok(mt_box_draw(objects[0].box, 100, 100, &mask, &err));
    expect_ok(mt_builder_set_runs(&builder, &mask, &err));
    mt_rle_free(&mask);
    expect_ok(mt_builder_finish(&builder, "val", NULL, &store, &err));
    return store;
}

static void check_scoring(const mt_results *results, unsigned measures)
{
    mt_error err;
    mt_metrics metrics;
    mt_figure figures[MT_MAX_FIGURES];
    const mt_measure_options options = {
        measures, .coco = {.max_detections = 3, .threads = 1, .log = fuzz_log()}};
    expect_ok(mt_measure_results(truth(), results, &options, &metrics, &err));
    for (mt_stat stat = 0; stat < MT_STAT_COUNT; stat++)
        expect(metrics.stats[stat] == -1 || (metrics.stats[stat] >= 0 && metrics.stats[stat] <= 1));
    for (size_t i = mt_metrics_figures(&metrics, figures); i-- > 0;)
        expect(figures[i].value == -1 || (figures[i].value >= 0 && figures[i].value <= 1));
    mt_metrics_free(&metrics);
}

static void check_round_trip(const mt_results *results, unsigned measures)
{
    mt_error err;
    mt_results_file again;
    const size_t count = results->count;
    const fuzz_path path = fuzz_scratch("written.json");
    expect_ok(mt_results_save(path.text, truth(), results, &err));
    expect_ok(mt_results_read(path.text, truth(), measures, NULL, &again, &err));
    expect(again.results.count == count &&
           memcmp(again.detections, results->detections, count * sizeof *again.detections) == 0);
    for (size_t i = 0; measures & MT_MEASURE_MASKS && i < count; i++)
        expect(strcmp(again.masks[i], results->masks[i]) == 0);
    mt_results_file_free(&again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const unsigned turns[] = {MT_MEASURE_BOXES | MT_MEASURE_VOC, MT_MEASURE_MASKS,
                                     MT_MEASURE_RECALL};
    const fuzz_path path = fuzz_write("input.json", data, size);
    for (size_t i = 0; i < MT_COUNT(turns); i++) {
        mt_error err;
        mt_results_file file;
        const mt_status status =
            mt_results_read(path.text, truth(), turns[i], fuzz_log(), &file, &err);
        if (fuzz_accepted(status, &err, path.text) && file.results.count) {
            check_scoring(&file.results, turns[i]);
            check_round_trip(&file.results, turns[i]);
        }
        mt_results_file_free(&file);
    }
    return 0;
}
