/* The input as one file of a WIDER FACE submission, and as each of the official .mat files. */
#include "fuzz.h"

#include "data/store_builder.h"
#include "eval/metrics.h"
#include "io/wider_submission.h"
#include "io/wider_truth.h"

static void check_scoring(const mt_store *store, const mt_wider_truth *official,
                          const mt_results *results)
{
    mt_error err;
    mt_metrics metrics;
    mt_metrics_begin(&metrics, store->image_count);
    expect_ok(mt_wider_measure(store, official, results, &metrics, &err));
    for (const double *ap = metrics.wider_ap; ap < metrics.wider_ap + MT_WIDER_LEVELS; ap++)
        expect(*ap == -1 || (*ap >= 0 && *ap <= 1));
}

static const mt_store *truth(void)
{
    static mt_store *store;
    if (store) return store;
    mt_error err;
    mt_builder builder = {0};
    expect_ok(mt_builder_add_image(&builder, 1, "e/a.jpg", 100, 100, &err));
    expect_ok(mt_builder_add_named_object(&builder, 1, "face",
                                          &(mt_object){.box = {10, 10, 20, 20}}, &err));
    expect_ok(mt_builder_finish(&builder, "val", NULL, &store, &err));
    mt_builder_free(&builder);
    return store;
}

static void read_as_submission(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_results_file file, again;
    const fuzz_path folder = fuzz_scratch("submission"), written = fuzz_scratch("written");
    expect_ok(mt_make_folders(folder.text, &err));
    const fuzz_path path = fuzz_write("submission/a.txt", data, size);
    const mt_status status =
        mt_wider_submission_read(folder.text, truth(), fuzz_log(), &file, &err);
    const size_t count = file.results.count;
    if (fuzz_accepted(status, &err, path.text) && count) {
        check_scoring(truth(), NULL, &file.results);
        expect_ok(
            mt_wider_submission_write(written.text, truth(), &file.results, (mt_stop){0}, &err));
        expect_ok(mt_wider_submission_read(written.text, truth(), NULL, &again, &err));
        expect(again.results.count == count &&
               memcmp(again.detections, file.detections, count * sizeof *file.detections) == 0);
        mt_results_file_free(&again);
    }
    mt_results_file_free(&file);
}

static void read_as_lists(const uint8_t *data, size_t size)
{
    static mt_config config;
    mt_error err;
    const fuzz_path path = fuzz_write("wider_easy_val.mat", data, size);
    fuzz_write("wider_medium_val.mat", data, size);
    fuzz_write("wider_hard_val.mat", data, size);
    mt_path_parent(config.eval.wider_truth, path.text);

    mt_store *store;
    if (fuzz_accepted(mt_wider_truth_as_store(path.text, &store, &err), &err, path.text))
        fuzz_check_store(store);
    mt_store_free(store);
    mt_wider_truth official;
    const mt_status status =
        mt_wider_truth_read(&config, truth(), fuzz_log(), (mt_stop){0}, &official, &err);
    const mt_detection found = {{10, 10, 20, 20}, .score = 1};
    if (fuzz_accepted(status, &err, config.eval.wider_truth))
        check_scoring(truth(), &official, &(mt_results){&found, .count = 1});
    mt_wider_truth_free(&official);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_submission(data, size);
    read_as_lists(data, size);
    return 0;
}
