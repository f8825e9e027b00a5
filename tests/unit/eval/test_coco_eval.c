/* The comparison with pycocotools is tests/python/test_score.py. */
#include "support/support.h"

#include "data/store_builder.h"
#include "eval/measure.h"
#include "eval/results.h"

#include <math.h>
#include <stdlib.h>

enum { IMAGES = 30, CLASSES = 5, COUNT = 6000 };

/* Image i has the id 10 i + 10; class c has the id c + 1 and one 40x40 object on each image. */
static mt_store *make_truth(void)
{
    mt_error err;
    mt_builder builder = {0};
    for (int c = 0; c < CLASSES; c++)
        assert_ok(mt_builder_add_class(&builder, c + 1, (char[]){(char)('a' + c), 0}, &err));
    for (int64_t id = 10; id <= 10L * IMAGES; id += 10) {
        assert_ok(mt_builder_add_image(&builder, id, "x.jpg", 300, 300, &err));
        for (int c = 0; c < CLASSES; c++) {
            const mt_object object = {.box = {50.0 * c, 0, 40, 40}, .area = 1600};
            assert_ok(mt_builder_add_object(&builder, id, c + 1, &object, &err));
        }
    }
    mt_store *truth;
    assert_ok(mt_builder_finish(&builder, "val", NULL, &truth, &err));
    mt_builder_free(&builder);
    return truth;
}

static mt_detection *make_detections(void)
{
    unsigned short seed[3] = {1, 2, 3};
    mt_detection *detections = calloc(COUNT, sizeof *detections);
    assert_non_null(detections);
    for (mt_detection *d = detections; d < detections + COUNT; d++) {
        const uint32_t image = nrand48(seed) % IMAGES, c = nrand48(seed) % CLASSES;
        const double x = 50.0 * c + 30 * erand48(seed);
        *d = (mt_detection){{x, 1e-7, 40, 40}, floor(10 * erand48(seed)) / 10, image, c};
    }
    return detections;
}

static mt_status measure(const mt_store *truth, const mt_detection *detections, size_t count,
                         int threads, mt_metrics *metrics, mt_error *err)
{
    const mt_measure_options options = {MT_MEASURE_BOXES, .coco.threads = threads};
    return mt_measure_results(truth, &(mt_results){detections, .count = count}, &options, metrics,
                              err);
}

static mt_metrics evaluate(const mt_store *truth, const mt_detection *detections, size_t count,
                           int threads)
{
    mt_error err;
    mt_metrics metrics;
    assert_ok(measure(truth, detections, count, threads, &metrics, &err));
    return metrics;
}

static void a_curve_worked_by_hand(void **state)
{
    (void)state;
    mt_store *truth = make_truth();
    /* A hit, a duplicate, and a box with an IoU of exactly 0.75. */
    const mt_detection detections[] = {
        {{0, 0, 40, 30}, 0.7, 1, 0}, {{0, 0, 40, 40}, 0.8, 0, 0}, {{0, 0, 40, 40}, 0.9, 0, 0}};
    mt_metrics metrics = evaluate(truth, detections, MT_COUNT(detections), 1);
    /* Recall 1/30 covers the points 0 to 0.03 at precision 1; 2/30 covers three more at 2/3. */
    const double two_hits = (4 + 3 * 2.0 / 3) / 101, one_hit = 4.0 / 101;
    const mt_class_metrics *first = &metrics.classes[0];
    assert_true(fabs(first->ap75 - two_hits) < 1e-12);
    assert_true(fabs(first->ap - (0.6 * two_hits + 0.4 * one_hit)) < 1e-12);
    assert_true(fabs(metrics.stats[MT_STAT_AP50] - two_hits / CLASSES) < 1e-12);
    assert_true(metrics.stats[MT_STAT_AP_SMALL] == -1);
    assert_string_equal(first->name, "a");
    assert_int_equal(first->objects, IMAGES);
    assert_int_equal(first->detections, 3);
    mt_metrics_free(&metrics);
    mt_store_free(truth);
}

static void threads_and_the_order_of_images_change_nothing(void **state)
{
    (void)state;
    mt_store *truth = make_truth();
    mt_detection *detections = make_detections(), *regrouped = make_detections();
    size_t count = 0;
    for (uint32_t image = IMAGES; image-- > 0;)
        for (size_t i = 0; i < COUNT; i++)
            if (detections[i].image == image) regrouped[count++] = detections[i];

    mt_metrics one = evaluate(truth, detections, COUNT, 1);
    mt_metrics four = evaluate(truth, regrouped, COUNT, 4);
    assert_true(one.stats[MT_STAT_AP] > 0);
    assert_memory_equal(one.stats, four.stats, sizeof one.stats);
    mt_metrics_free(&one);
    mt_metrics_free(&four);
    free(detections);
    free(regrouped);
    mt_store_free(truth);
}

static void a_score_of_nan_and_too_many_detections_are_refused(void **state)
{
    (void)state;
    mt_error err;
    mt_metrics metrics;
    mt_store *truth = make_truth();
    const mt_detection detection = {{0, 0, 1, 1}, NAN, 2, 0};
    assert_fails(measure(truth, &detection, 1, 1, &metrics, &err), MT_ERR_NUMERIC, "image 30");
    assert_fails(measure(truth, &detection, (size_t)1 << 32, 1, &metrics, &err), MT_ERR_INPUT,
                 "limit of 4294967295");
    mt_store_free(truth);
}

static void written_results_read_back_exactly(void **state)
{
    (void)state;
    mt_error err;
    mt_store *truth = make_truth();
    mt_detection *written = make_detections();
    static const char *masks[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        masks[i] = i % 2 ? "`lg2" : "\\1Tkg2"; /* 90,000 pixels outside; 44 outside, the rest in */
    for (size_t count = 0; count <= COUNT; count += COUNT) {
        mt_results_file read;
        assert_ok(
            mt_results_save("r.json", truth, &(mt_results){written, count, masks, false}, &err));
        assert_ok(mt_results_read("r.json", truth, MT_MEASURE_MASKS, NULL, &read, &err));
        assert_int_equal(read.results.count, count);
        assert_memory_equal(read.detections, written, count * sizeof *written);
        for (size_t i = 0; i < count; i++)
            assert_string_equal(read.masks[i], masks[i]);
        mt_results_file_free(&read);
    }
    free(written);
    mt_store_free(truth);
}

static void fields_come_in_any_order_among_others(void **state)
{
    (void)state;
    mt_error err;
    mt_store *truth = make_truth();
    write_text("r.json", "[{\"score\":\"0.5\",\"more\":{\"bbox\":[[7]]},\"bbox\":[1,2,3,4e0],"
                         "\"category_id\":2.0,\"area\":null,\"image_id\":\"030\"}]");
    mt_results_file read;
    assert_ok(mt_results_read("r.json", truth, MT_MEASURE_BOXES, NULL, &read, &err));
    const mt_detection expected = {{1, 2, 3, 4}, 0.5, 2, 1};
    assert_int_equal(read.results.count, 1);
    assert_memory_equal(read.detections, &expected, sizeof expected);
    mt_results_file_free(&read);
    mt_store_free(truth);
}

static void bad_results_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "empty"},
        {"[{\"score\":1", "cut short"},
        {"{\"annotations\":[]}", "list of detections"},
        {"[[10,0,0,1,1,0.5,1]]", "detection 1 is not a JSON object"},
        {"[{\"image_id\":10,\"category_id\":1,\"bbox\":[0,0,1,1]}]", "has no \"score\""},
        {"[{\"image_id\":10,\"category_id\":1,\"bbox\":[0,0,1,1],\"score\":1},{\"score\":1}]",
         "detection 2 has no \"image_id\""},
        {"[{\"image_id\":11}]", "no image with id 11"},
        {"[{\"image_id\":\"a.jpg\"}]", "no image with id a.jpg"},
        {"[{\"image_id\":1.5}]", "\"image_id\" must be a whole number or text, not 1.5"},
        {"[{\"category_id\":1.5}]", "\"category_id\" must be a whole number, not 1.5"},
        {"[{\"score\":1e999}]", "\"score\" must be a finite number, not 1e999"},
        {"[{\"score\":[1]}]", "\"score\" must be"},
        {"[{\"score\":NaN}]", "not valid JSON"},
        {"[{\"bbox\":[0,0,1]}]", "\"bbox\" must be four"},
        {"[{\"bbox\":[0,0,1,1,1]}]", "\"bbox\" must be four"},
        {"[{\"bbox\":[[0,0,1,1]]}]", "\"bbox\" must be four"},
        {"[{\"bbox\":[0,0,1,null]}]", "\"bbox\" must be four"},
        {"[{\"image_id\":10,\"category_id\":1,\"bbox\":null,\"score\":1}]", "has no \"bbox\""},
    };
    mt_store *truth = make_truth();
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        mt_error err;
        mt_results_file read;
        write_text("r.json", cases[i][0]);
        assert_fails(mt_results_read("r.json", truth, MT_MEASURE_BOXES, NULL, &read, &err),
                     MT_ERR_INPUT, "r.json:1:", cases[i][1]);
        mt_results_file_free(&read);
    }
    mt_store_free(truth);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_curve_worked_by_hand),
        cmocka_unit_test(threads_and_the_order_of_images_change_nothing),
        cmocka_unit_test(a_score_of_nan_and_too_many_detections_are_refused),
        scratch_test(written_results_read_back_exactly),
        scratch_test(fields_come_in_any_order_among_others),
        scratch_test(bad_results_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
