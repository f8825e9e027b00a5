/* The profile of a made-up device, whose clock and progress the test controls. */
#include "base/json.h"
#include "device/profile_store.h"
#include "support/support.h"

#include <math.h>
#include <stdlib.h>

struct mt_event {
    double at;
};

typedef struct {
    mt_device device;
    double now, reached, op_seconds;
    int waits, events;
    mt_board *board;
    mt_profile *profile;
    mt_text log;
} rig;

static mt_status create_event(mt_device *device, mt_event **out, mt_error *err)
{
    (void)err;
    ((rig *)device)->events++;
    *out = calloc(1, sizeof **out);
    return MT_OK;
}

static void destroy_event(mt_device *device, mt_event *event)
{
    ((rig *)device)->events -= event != NULL;
    free(event);
}

static mt_status record(mt_device *device, mt_stream stream, mt_event *event, mt_error *err)
{
    (void)stream, (void)err;
    event->at = ((rig *)device)->now;
    return MT_OK;
}

static mt_status await(const mt_device *device, const mt_event *event, mt_error *err)
{
    (void)event, (void)err;
    ((rig *)device)->waits++;
    return MT_OK;
}

static mt_status synchronize(mt_device *device, mt_stream stream, mt_error *err)
{
    (void)stream;
    ((rig *)device)->reached = ((rig *)device)->now;
    return await(device, NULL, err);
}

static mt_status seconds_between(mt_device *device, const mt_event *from, const mt_event *to,
                                 double *seconds, mt_error *err)
{
    (void)err;
    *seconds = to->at <= ((rig *)device)->reached ? to->at - from->at : NAN;
    return MT_OK;
}

static mt_status launch(mt_device *device, mt_stream stream, mt_kernel *kernel,
                        const mt_operands *operands, mt_error *err)
{
    (void)stream, (void)kernel, (void)operands, (void)err;
    ((rig *)device)->now += ((rig *)device)->op_seconds;
    return MT_OK;
}

static const mt_backend made_up = {.create_timed_event = create_event,
                                   .destroy_event = destroy_event,
                                   .record = record,
                                   .await = await,
                                   .synchronize = synchronize,
                                   .seconds_between = seconds_between,
                                   .launch = launch};

static int start(void **state)
{
    mt_error err;
    rig *r = *state = calloc(1, sizeof *r);
    if (!r) return -1;
    r->device.backend = &made_up;
    assert_ok(mt_board_create(&r->board, &err));
    mt_activity_join(r->board, "a \"quoted\" \\ \xff name");
    mt_activity_phase("forward");
    assert_ok(mt_profile_create(r->board, &r->profile, &err));
    assert_ok(mt_profile_attach(r->profile, &r->device, &err));
    r->waits = 0;
    return 0;
}

static int stop(void **state)
{
    rig *r = *state;
    mt_profile_free(r->profile);
    mt_activity_leave();
    mt_board_free(r->board);
    mt_text_free(&r->log);
    free(r);
    return 0;
}

/* 2 * 100 * 100 * 100 * 50 = 0.1 GFLOP for each image. */
static void convolve(rig *r, int images, double seconds)
{
    mt_error err;
    const mt_op op = {.kind = MT_OP_CONV,
                      .conv = {.stride = 1},
                      .in = {{MT_F32, images, 100, 100, 50}, {MT_F32, 100, 1, 1, 50}},
                      .out = {{MT_F32, images, 100, 100, 100}}};
    r->op_seconds = seconds;
    assert_ok(mt_launch(&r->device, &op, NULL, NULL, &err));
}

static void wait_for_device(rig *r)
{
    mt_error err;
    assert_ok(r->device.backend->synchronize(&r->device, MT_STREAM_COMPUTE, &err));
}

/* With runs of spaces made one. */
static const char *report(rig *r)
{
    mt_error err;
    const mt_log log = log_into(&r->log);
    mt_profile_detach(&r->device);
    assert_ptr_equal(r->device.backend, &made_up);
    assert_int_equal(r->events, 0);
    assert_ok(mt_profile_report(r->profile, &log, &err));
    char *to = r->log.data;
    for (const char *from = to; *from; from++)
        if (from[0] != ' ' || from[1] != ' ') *to++ = *from;
    *to = '\0';
    return r->log.data;
}

static void tables_hold_the_steady_steps_alone(void **state)
{
    rig *r = *state;
    mt_error err;
    for (int step = 0; step < 6; step++) {
        mt_profile_begin_step(&r->device);
        mt_activity_phase("forward");
        convolve(r, 1, step < 2 ? 5 : 0.002);
        convolve(r, 4, 0.004);
        mt_activity_phase("reduce");
        assert_ok(mt_launch_alone(&r->device, MT_STREAM_REDUCE, MT_OP_ADD, NULL, NULL, &err));
        wait_for_device(r);
        mt_profile_end_step(&r->device);
    }
    assert_int_equal(r->waits, 6);
    mt_activity_phase("evaluate");
    convolve(r, 70, 7);
    wait_for_device(r);
    assert_contains(
        report(r), "after warm-up", "over 4 steps", " 0.000 6.000 83.3\n",
        " conv 2.0 6.000 60.0% 83.3\n", " add 1.0 4.000 40.0% -\n",
        " total 3.0 10.000 100.0% 50.0\n",
        "shapes\ninfo: conv 1.0 4.000 40.0% 100.0 4x100x100x50 * 100x1x1x50, stride 1\n",
        "stride 1\ninfo: conv 1.0 2.000 20.0% 50.0 1x100x100x50 * ", " evaluate ",
        " 0.000 7.000 1.0\n");
}

static void work_that_finds_no_events_is_owned_up_to(void **state)
{
    rig *r = *state;
    mt_profile_begin_step(&r->device);
    for (int i = 0; i < 3000; i++)
        convolve(r, 1, 0.001);
    assert_int_equal(r->waits, 0);
    wait_for_device(r);
    mt_profile_end_step(&r->device);
    assert_contains(report(r), "all in warm-up", " conv 2048.0 ", "lacks 952 ops");
}

static void a_long_run_of_many_shapes_stays_bounded_and_whole(void **state)
{
    rig *r = *state;
    r->reached = INFINITY;
    mt_profile_begin_step(&r->device);
    for (int i = 0; i < MT_PROFILE_SPANS + 1000; i++)
        convolve(r, 1 + i % (MT_PROFILE_ROWS + 1), 0.001);
    mt_profile_end_step(&r->device);
    assert_contains(report(r), " conv 201000.0 201000.000 ", "the trace has the first 200000 of");
}

static void what_is_under_way_at_the_end_is_kept(void **state)
{
    rig *r = *state;
    mt_error err;
    mt_activity_phase("unfinished");
    mt_activity_wait("nobody");
    mt_profile_detach(&r->device);
    assert_ok(mt_profile_trace(r->profile, 0, "", &r->log, &err));
    assert_contains(r->log.data, "\"unfinished\"", "\"for nobody\"");
}

static mt_status count_spans(void *count, mt_json_event *event, mt_error *err)
{
    (void)err;
    *(int *)count += event->kind == MT_JSON_STRING && mt_json_equals(event, "conv");
    return MT_OK;
}

static void parts_join_into_one_trace(void **state)
{
    rig *r = *state;
    mt_error err;
    mt_text parts = {0};
    void *folder;
    char *trace;
    size_t size;
    int spans = 0;
    convolve(r, 1, 0.0025);
    wait_for_device(r);
    mt_profile_detach(&r->device);
    assert_ok(mt_profile_trace(r->profile, 0, "rank 0", &parts, &err));
    assert_ok(mt_profile_trace(r->profile, 1, "rank 1 (</\n\")", &parts, &err));
    assert_contains(parts.data, "\"pid\":1", "\"dur\":2500.000,", "name: compute stream");
    assert_int_equal(enter_scratch_folder(&folder), 0);
    assert_ok(mt_profile_write_trace("trace.json", parts.data, parts.length, &err));
    assert_ok(mt_read_file("trace.json", SIZE_MAX, &trace, &size, &err));
    assert_ok(mt_json_parse_text("trace.json", trace, size, count_spans, &spans, &err));
    free(trace);
    assert_int_equal(leave_scratch_folder(&folder), 0);
    assert_int_equal(spans, 2);
    mt_text_free(&parts);
}

#define profiled_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        profiled_test(tables_hold_the_steady_steps_alone),
        profiled_test(work_that_finds_no_events_is_owned_up_to),
        profiled_test(a_long_run_of_many_shapes_stays_bounded_and_whole),
        profiled_test(what_is_under_way_at_the_end_is_kept),
        profiled_test(parts_join_into_one_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
