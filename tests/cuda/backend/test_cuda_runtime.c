/* What of the back end's runtime a small training run does not reach, on the stand-in runtime. */
#include "base/team.h"
#include "device/gpu.h"
#include "sim/sim.h"
#include "support/support.h"

#include <stdlib.h>

enum { GPUS = 2, WORDS = (5 << 18) + 3, BYTES = WORDS * sizeof(uint32_t) };

typedef struct {
    const mt_backend *backend;
    mt_device *gpu[GPUS];
} rig;

static int open_gpus(void **state)
{
    mt_error err;
    rig *r = *state = calloc(1, sizeof *r);
    if (!r) return -1;
    r->backend = mt_gpu_backend();
    for (int g = 0; g < GPUS; g++)
        assert_ok(r->backend->open(&(mt_device_options){.index = g}, &r->gpu[g], &err));
    return 0;
}

static int close_gpus(void **state)
{
    rig *r = *state;
    for (int g = 0; g < GPUS; g++)
        r->backend->close(r->gpu[g]);
    free(r);
    return 0;
}

/* Longer than all of the relay's slots together, and from two streams that share them. Only an
 * event orders the copies after the upload, so ThreadSanitizer sees any wait that is missing. */
static void long_copies_arrive_on_every_route(void **state)
{
    static const mt_stream streams[] = {MT_STREAM_REDUCE, MT_STREAM_COMPUTE};
    static const mt_route routes[] = {MT_ROUTE_HOST, MT_ROUTE_DIRECT, MT_ROUTE_HOST};
    const rig *r = *state;
    const mt_backend *b = r->backend;
    mt_device *to = r->gpu[0], *from = r->gpu[1];
    mt_error err;
    mt_event *ready;
    void *sent, *received, *source, *targets[2];
    assert_ok(b->allocate_host(1, BYTES, &sent, &err));
    assert_ok(b->allocate_host(0, BYTES, &received, &err));
    assert_ok(b->create_event(from, &ready, &err));
    assert_ok(b->allocate(from, BYTES, &source, &err));
    for (int s = 0; s < 2; s++)
        assert_ok(b->allocate(to, BYTES, &targets[s], &err));

    for (uint32_t round = 0; round < MT_COUNT(routes); round++) {
        mt_route route = routes[round];
        assert_ok(b->connect(to, from, &route, &err));
        assert_int_equal(route, routes[round]);
        for (uint32_t i = 0; i < WORDS; i++)
            ((uint32_t *)sent)[i] = 4 * i + round;
        assert_ok(b->upload(from, MT_STREAM_UPLOAD, source, sent, BYTES, &err));
        assert_ok(b->record(from, MT_STREAM_UPLOAD, ready, &err));
        for (int s = 0; s < 2; s++) {
            assert_ok(b->wait(to, streams[s], ready, &err));
            assert_ok(b->copy_from_peer(to, streams[s], targets[s], from, source, BYTES, &err));
        }
        for (int s = 0; s < 2; s++) {
            assert_ok(b->download(to, streams[s], received, targets[s], BYTES, &err));
            assert_ok(b->synchronize(to, streams[s], &err));
            assert_true(memcmp(received, sent, BYTES) == 0);
        }
    }
    for (int s = 0; s < 2; s++)
        b->release(to, targets[s]);
    b->release(from, source);
    b->destroy_event(from, ready);
    b->release_host(0, received);
    b->release_host(1, sent);
}

static void a_copy_needs_a_link(void **state)
{
    const rig *r = *state;
    mt_error err;
    assert_fails(
        r->backend->copy_from_peer(r->gpu[1], MT_STREAM_REDUCE, NULL, r->gpu[0], NULL, 4, &err),
        MT_ERR_INTERNAL, "gpu 1: copy from gpu 0", "not connected");
}

static void running_out_of_memory_says_how_much_and_leaves_no_error_behind(void **state)
{
    const rig *r = *state;
    mt_error err;
    void *memory;
    mt_kernel *kernel;
    assert_fails(r->backend->allocate(r->gpu[1], 3000000000, &memory, &err), MT_ERR_MEMORY,
                 "gpu 1 is out of memory", "3.0 GB asked for", "free", "train.micro_batch");
    assert_null(memory);

    mt_op op = {.kind = MT_OP_RELU, .in = {mt_vector(MT_F32, 8)}};
    assert_ok(r->backend->allocate(r->gpu[1], 32, &memory, &err));
    assert_ok(mt_prepare_alone(r->gpu[1], &op, &kernel, &err));
    assert_ok(r->backend->launch(r->gpu[1], MT_STREAM_COMPUTE, kernel,
                                 &(mt_operands){.in = {memory}, .out = {memory}}, &err));
    r->backend->discard(r->gpu[1], kernel);
    r->backend->release(r->gpu[1], memory);
}

static void old_and_missing_cards_are_refused(void **state)
{
    const rig *r = *state;
    mt_error err;
    mt_device *device;
    assert_fails(r->backend->open(&(mt_device_options){.index = 2}, &device, &err), MT_ERR_INPUT,
                 "gpu 2", "sm_52", "not supported", "--gpus");
    assert_fails(r->backend->open(&(mt_device_options){.index = 3}, &device, &err), MT_ERR_INPUT,
                 "there is no gpu 3");
    assert_true(r->backend->supports(0, MT_BF16) && r->backend->supports(1, MT_F16));
    assert_false(r->backend->supports(1, MT_BF16) || r->backend->supports(2, MT_F16));
}

typedef struct {
    const mt_device *gpu;
    mt_event *arrived;
    uint32_t *word;
} handover;

static mt_status await_word(mt_team *team, int rank, void *context, mt_error *err)
{
    (void)team, (void)rank;
    const handover *h = context;
    MT_TRY(h->gpu->backend->await(h->gpu, h->arrived, err));
    if (sim_device() != h->gpu->index) return mt_fail(err, MT_ERR_INTERNAL, "on another GPU");
    return *h->word == 0 ? MT_OK : mt_fail(err, MT_ERR_INTERNAL, "too early");
}

/* Without the wait, ThreadSanitizer sees the read race with the download. */
static void any_thread_can_await_an_event(void **state)
{
    const rig *r = *state;
    const mt_backend *b = r->backend;
    mt_device *gpu = r->gpu[1];
    mt_error err;
    void *zero, *word;
    assert_ok(b->allocate(gpu, sizeof(uint32_t), &zero, &err));
    assert_ok(b->allocate_host(1, sizeof(uint32_t), &word, &err));
    handover h = {.gpu = gpu, .word = word};
    *h.word = 1;
    assert_ok(b->create_event(gpu, &h.arrived, &err));
    assert_ok(b->download(gpu, MT_STREAM_REDUCE, word, zero, sizeof(uint32_t), &err));
    assert_ok(b->record(gpu, MT_STREAM_REDUCE, h.arrived, &err));
    assert_ok(mt_team_run(1, await_word, &h, &err));
    b->destroy_event(gpu, h.arrived);
    b->release_host(1, word);
    b->release(gpu, zero);
}

static void a_card_is_known_by_its_uuid(void **state)
{
    const rig *r = *state;
    mt_error err;
    mt_device_info info;
    assert_ok(r->backend->describe(1, &info, &err));
    assert_string_equal(info.id, "GPU-01112131-4151-6171-8191-a1b1c1d1e1f1");
}

int main(void)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    setenv("MT_SIM_GPUS", "3", 1);
    setenv("MT_SIM_ARCH", "90,75,52", 1);
    setenv("MT_SIM_MEMORY", "1000000000", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_copies_arrive_on_every_route),
        cmocka_unit_test(a_copy_needs_a_link),
        cmocka_unit_test(any_thread_can_await_an_event),
        cmocka_unit_test(a_card_is_known_by_its_uuid),
        cmocka_unit_test(running_out_of_memory_says_how_much_and_leaves_no_error_behind),
        cmocka_unit_test(old_and_missing_cards_are_refused),
    };
    return cmocka_run_group_tests(tests, open_gpus, close_gpus);
}
