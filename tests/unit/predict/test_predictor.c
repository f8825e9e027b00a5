#include "support/support.h"

#include "base/clock.h"
#include "base/team.h"
#include "data/image_write.h"
#include "math/boxes.h"
#include "mtrain/predict.h"
#include "mtrain/propose.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { WIDTH = 70, HEIGHT = 50, ROW = 3 * WIDTH, STRIDE = ROW + 5, THREADS = 6 };

#define WEIGHTS "run/last.safetensors"

/* Leaves the weights, and the same pixels in `padded` and in noise.png. */
static int set_up(void **state)
{
    static uint8_t padded[HEIGHT][STRIDE];
    mt_error err;
    enter_scratch_folder(state);
    const mt_train_options training = {
        .job = {.config = MT_SOURCE_DIR "/tests/samples/tiny.ini",
                .overrides = (const char *[]){"train.steps=1", "train.batch=2", NULL},
                .cpus = 1},
        .out = "run"};
    mt_metrics metrics;
    assert_ok(mt_train(&training, &metrics, &err));
    mt_metrics_free(&metrics);

    mt_image image = {0};
    mt_text file = {0};
    assert_ok(mt_image_reshape(&image, WIDTH, HEIGHT, &err));
    for (unsigned i = 0; i < HEIGHT * ROW; i++)
        image.pixels[i] = padded[i / ROW][i % ROW] = (uint8_t)(i * 2654435761u >> 24);
    assert_ok(mt_image_encode_png(&image, &file, &err));
    write_bytes("noise.png", file.data, file.length);
    write_bytes("noise.rgb", padded, sizeof padded);
    mt_text_free(&file);
    mt_image_free(&image);
    return 0;
}

static mt_predictor *open_with(mt_job job)
{
    mt_error err;
    mt_predictor *predictor;
    job.weights = WEIGHTS;
    assert_ok(mt_predictor_open(&(mt_predictor_options){job, MT_KEEP_ALL}, &predictor, &err));
    return predictor;
}

static char *contents(const char *path)
{
    mt_error err;
    char *data;
    size_t size;
    assert_ok(mt_read_file(path, 1 << 20, &data, &size, &err));
    return data;
}

static bool same(const mt_prediction *a, const mt_prediction *b)
{
    return a->width == b->width && a->height == b->height && a->count == b->count &&
           memcmp(a->objects, b->objects, a->count * sizeof *a->objects) == 0;
}

static void a_file_gives_the_numbers_of_the_command(void **state)
{
    (void)state;
    mt_error err;
    const mt_predict_options options = {.job = {.weights = WEIGHTS, .cpus = 1},
                                        .threshold = MT_KEEP_ALL,
                                        .images = (const char *[]){"noise.png", NULL},
                                        .out = "out"};
    mt_predict_summary summary;
    assert_ok(mt_predict(&options, &summary, &err));
    char *results = contents("out/results.json");

    mt_predictor *predictor = open_with((mt_job){.cpus = 1});
    mt_prediction found;
    assert_true(mt_predictor_threshold(predictor) == 0);
    assert_ok(mt_predictor_run_file(predictor, "noise.png", &found, &err));
    assert_true(found.width == WIDTH && found.height == HEIGHT && found.count > 0);
    assert_int_equal(found.count, summary.detections);
    for (const mt_detected_object *o = found.objects; o < found.objects + found.count; o++) {
        const float numbers[] = {o->x1, o->y1, o->x2 - o->x1, o->y2 - o->y1, o->score};
        mt_text entry = {0};
        mt_text_printf(&entry, "\"category_id\":%d,\"bbox\":", (int)o->class_id);
        for (size_t i = 0; i < MT_COUNT(numbers); i++) {
            mt_text_printf(&entry, i == 0 ? "[" : i < 4 ? "," : "],\"score\":");
            mt_text_json_number(&entry, numbers[i]);
        }
        mt_text_printf(&entry, ",\"file_name\":\"noise.png\",\"category_name\":\"%s\"}",
                       o->class_name);
        assert_contains(results, entry.data);
        assert_int_equal(o->class_id, o->class_index + 1);
        mt_text_free(&entry);
    }
    mt_prediction_free(&found);
    mt_predictor_close(predictor);
    free(results);
}

typedef struct {
    mt_predictor *predictor;
    const uint8_t *pixels;
    mt_prediction expected[2]; /* of the whole image, and of its top rows */
} shared_predictor;

static mt_status run_top_rows(const shared_predictor *s, int rows, mt_prediction *found,
                              mt_error *err)
{
    return mt_predictor_run_rgb(s->predictor, s->pixels, WIDTH, rows, STRIDE, found, err);
}

static mt_status run_and_compare(void *context, size_t index, int thread, mt_error *err)
{
    (void)thread;
    const shared_predictor *s = context;
    mt_prediction found;
    MT_TRY(run_top_rows(s, index % 2 ? 9 : HEIGHT, &found, err));
    const bool right = same(&found, &s->expected[index % 2]);
    mt_prediction_free(&found);
    return right ? MT_OK : mt_fail(err, MT_ERR_INTERNAL, "call %zu gave another result", index);
}

static void pixels_give_what_their_file_does_on_any_thread(void **state)
{
    (void)state;
    mt_error err;
    char *pixels = contents("noise.rgb");
    shared_predictor s = {.predictor = open_with((mt_job){.cpus = 2}), .pixels = (uint8_t *)pixels};
    assert_ok(mt_predictor_run_file(s.predictor, "noise.png", &s.expected[0], &err));
    assert_ok(run_top_rows(&s, 9, &s.expected[1], &err));
    assert_false(same(&s.expected[0], &s.expected[1]));
    assert_ok(mt_parallel_for((size_t)3 * THREADS, THREADS, run_and_compare, &s, &err));
    mt_prediction_free(&s.expected[0]);
    mt_prediction_free(&s.expected[1]);
    mt_predictor_close(s.predictor);
    free(pixels);
}

static void a_bad_image_fails_its_own_call_alone(void **state)
{
    (void)state;
    mt_error err;
    mt_predictor *p = open_with((mt_job){.cpus = 1});
    mt_prediction found;
    static const uint8_t black[3 * 5000];
    assert_fails(mt_predictor_run_file(p, "noise.rgb", &found, &err), MT_ERR_INPUT, "noise.rgb: ");
    assert_true(found.count == 0 && !found.objects);
    assert_fails(mt_predictor_run_rgb(p, black, 0, 1, 0, &found, &err), MT_ERR_INPUT, "0x1");
    assert_fails(mt_predictor_run_rgb(p, NULL, 1, 1, 0, &found, &err), MT_ERR_INPUT, "NULL");
    assert_fails(mt_predictor_run_rgb(p, black, 4, 2, 4, &found, &err), MT_ERR_INPUT, "stride");
    const mt_size extremes[] = {{1, 1}, {5000, 1}, {1, 5000}, {40, 60}, {60, 40}};
    for (size_t i = 0; i < MT_COUNT(extremes); i++) {
        assert_ok(
            mt_predictor_run_rgb(p, black, extremes[i].width, extremes[i].height, 0, &found, &err));
        mt_prediction_free(&found);
    }
    mt_predictor_close(p);

    mt_predictor_options options = {{.weights = WEIGHTS}, 1.5};
    assert_fails(mt_predictor_open(&options, &p, &err), MT_ERR_INPUT, "from 0 to 1");
    assert_null(p);
    mt_predictor_close(p);
}

typedef struct {
    atomic_bool stall, gave_up;
} watched;

/* A worker asks this before each image, so it can be held up here. */
static bool stall_until_given_up(void *user)
{
    watched *w = user;
    while (w->stall && !w->gave_up)
        mt_nap(0.01);
    return w->stall;
}

static void note_giving_up(void *user, const mt_error *why)
{
    (void)why;
    ((watched *)user)->gave_up = true;
}

static void the_watchdog_ends_a_stuck_call_and_spares_an_idle_predictor(void **state)
{
    (void)state;
    mt_error err;
    watched w = {0};
    mt_predictor *predictor = open_with((mt_job){
        .overrides = (const char *[]){"watchdog.report_after=1", "watchdog.exit_after=1", NULL},
        .cpus = 1,
        .log.user = &w,
        .should_stop = stall_until_given_up,
        .give_up = note_giving_up});
    const bool while_opening = w.gave_up; /* on a very slow machine */
    mt_nap(2);
    assert_true(w.gave_up == while_opening);

    mt_prediction found;
    w.stall = true;
    assert_int_equal(mt_predictor_run_file(predictor, "noise.png", &found, &err), MT_STOPPED);
    assert_true(w.gave_up);
    mt_predictor_close(predictor);
}

static mt_predictor *train_and_open(const char *type, const char *proposals)
{
    mt_error err;
    const char *overrides[] = {"train.steps=1",
                               "train.batch=2",
                               "data.builtin_train=2",
                               "data.builtin_val=1",
                               "mask.channels=8",
                               "mask.layers=0",
                               "roi.detections=4",
                               type,
                               NULL};
    const mt_train_options training = {.job = {.config = MT_SOURCE_DIR "/tests/samples/tiny.ini",
                                               .overrides = overrides,
                                               .cpus = 1,
                                               .proposals = proposals},
                                       .out = "other",
                                       .overwrite = true};
    mt_metrics metrics;
    assert_ok(mt_train(&training, &metrics, &err));
    mt_metrics_free(&metrics);
    mt_predictor *predictor;
    const mt_job job = {.weights = "other/last.safetensors", .cpus = 1};
    assert_ok(mt_predictor_open(&(mt_predictor_options){job, MT_KEEP_ALL}, &predictor, &err));
    return predictor;
}

static void masks_lie_in_their_boxes_and_outlast_the_predictor(void **state)
{
    (void)state;
    mt_error err;
    mt_prediction found;
    mt_predictor *predictor = train_and_open("model.type=mask_rcnn", NULL);
    assert_ok(mt_predictor_run_file(predictor, "noise.png", &found, &err));
    mt_predictor_close(predictor);
    uint8_t bitmap[HEIGHT][WIDTH];
    int pixels = 0;
    for (size_t i = 0; i < found.count; i++) {
        const mt_detected_object *o = &found.objects[i];
        assert_ok(mt_prediction_mask(&found, i, *bitmap, &err));
        for (int y = 0; y < HEIGHT; y++)
            for (int x = 0; x < WIDTH; x++) {
                const bool near = x > o->x1 - 3 && x < o->x2 + 3 && y > o->y1 - 3 && y < o->y2 + 3;
                assert_true(bitmap[y][x] <= near);
                pixels += bitmap[y][x];
            }
    }
    assert_true(pixels > 0);
    assert_fails(mt_prediction_mask(&found, found.count, *bitmap, &err), MT_ERR_INPUT, "no object");
    mt_prediction_free(&found);
}

static void a_model_with_no_rpn_is_given_its_proposals(void **state)
{
    (void)state;
    mt_error err;
    mt_propose_summary summary;
    const mt_propose_options propose = {
        .job = {.weights = WEIGHTS,
                .overrides = (const char *[]){"data.builtin_train=2", "data.builtin_val=1", NULL},
                .cpus = 1},
        .out = "builtin.proposals"};
    assert_ok(mt_propose(&propose, &summary, &err));
    assert_true(summary.split_count == 2 && summary.splits[0].proposals == 40);

    mt_prediction found;
    mt_predictor_input input = {
        .path = "noise.png", .proposals = (const float[]){30, 10, 60, 40}, .proposal_count = 1};
    mt_predictor *predictor = open_with((mt_job){.cpus = 1});
    assert_fails(mt_predictor_run(predictor, &input, &found, &err), MT_ERR_INPUT, "takes none");
    mt_predictor_close(predictor);

    predictor = train_and_open("model.type=fast_rcnn", propose.out);
    assert_fails(mt_predictor_run_file(predictor, "noise.png", &found, &err), MT_ERR_INPUT,
                 "has no RPN");
    assert_ok(mt_predictor_run(predictor, &input, &found, &err));
    assert_true(found.count > 0);
    /* An untrained head moves a box only a little. */
    for (const mt_detected_object *o = found.objects; o < found.objects + found.count; o++)
        assert_true(mt_box_iou((mt_box){o->x1, o->y1, o->x2, o->y2}, (mt_box){30, 10, 60, 40}) >
                    0.7f);
    assert_fails(mt_prediction_mask(&found, 0, NULL, &err), MT_ERR_INPUT, "gives no masks");
    mt_prediction_free(&found);
    input.proposal_count = 0;
    assert_ok(mt_predictor_run(predictor, &input, &found, &err));
    assert_int_equal(found.count, 0);
    mt_prediction_free(&found);
    mt_predictor_close(predictor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_gives_the_numbers_of_the_command),
        cmocka_unit_test(pixels_give_what_their_file_does_on_any_thread),
        cmocka_unit_test(a_bad_image_fails_its_own_call_alone),
        cmocka_unit_test(the_watchdog_ends_a_stuck_call_and_spares_an_idle_predictor),
        cmocka_unit_test(masks_lie_in_their_boxes_and_outlast_the_predictor),
        cmocka_unit_test(a_model_with_no_rpn_is_given_its_proposals),
    };
    return cmocka_run_group_tests(tests, set_up, leave_scratch_folder);
}
