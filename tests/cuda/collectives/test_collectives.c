/* Groups of the CUDA back end on the stand-in NCCL, with a process for each member. */
#include "device/collectives.h"
#include "device/gpu.h"
#include "support/support.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MEMBERS = 3,
    COUNT = 100003,
    BYTES = COUNT * sizeof(int64_t) /* more than a socket holds */
};

typedef struct member member;
typedef mt_status role(member *me, mt_error *err);

struct member {
    int number, card;
    mt_group_id id;
    const mt_collectives *calls;
    mt_device *gpu;
    mt_group *group;
    void *host; /* these three have room for all members' bytes */
    char *first, *second;
    atomic_int polls;
    int patience; /* polls until the watch fails; 0 for ever */
};

static mt_status watch(void *context, mt_error *err)
{
    member *me = context;
    if (++me->polls != me->patience) return MT_OK;
    return mt_fail(err, MT_STOPPED, "the watch gave up");
}

static mt_status join(member *me, mt_error *err)
{
    const size_t room = (size_t)MEMBERS * BYTES;
    const mt_backend *b = mt_gpu_backend();
    MT_TRY(b->open(&(mt_device_options){.index = me->card}, &me->gpu, err));
    MT_TRY(b->allocate_host(me->card, room, &me->host, err));
    MT_TRY(b->allocate(me->gpu, room, (void **)&me->first, err));
    MT_TRY(b->allocate(me->gpu, room, (void **)&me->second, err));
    return me->calls->join(me->gpu, &me->id, me->number, MEMBERS, (mt_group_watch){watch, me},
                           &me->group, err);
}

/* The simulator reports what is left at exit. */
static void play(role *part, member *me)
{
    const mt_backend *b = mt_gpu_backend();
    mt_error err;
    fprintf(stderr, "%s\n", part(me, &err) == MT_OK ? "done" : err.message);
    me->calls->leave(me->group);
    if (!me->gpu) return;
    b->release(me->gpu, me->first);
    b->release(me->gpu, me->second);
    b->release_host(me->card, me->host);
    b->close(me->gpu);
}

/* What each member said, followed by how it ended if that was not by a plain exit. */
typedef struct {
    char of[MEMBERS][2048];
} outcome;

static void read_to_end(int from, char *text, size_t size)
{
    FILE *file = fdopen(from, "r");
    assert_non_null(file);
    text[fread(text, 1, size - 1, file)] = 0;
    fclose(file);
}

/* This process never touches the simulator, so that each member reads its own settings. */
static outcome run(role *part)
{
    mt_group_id id = {0};
    snprintf(id.bytes, sizeof id.bytes, "mtrain-test-collectives-%d", (int)getpid());
    pid_t children[MEMBERS];
    int pipes[MEMBERS][2];
    for (int i = 0; i < MEMBERS; i++) {
        assert_int_equal(pipe2(pipes[i], O_CLOEXEC), 0);
        fflush(NULL);
        if ((children[i] = fork()) == 0) {
            dup2(pipes[i][1], STDERR_FILENO);
            signal(SIGSEGV, SIG_DFL); /* cmocka would go on with the tests */
            play(part, &(member){i, i, id, .calls = mt_gpu_collectives()});
            exit(0);
        }
        assert_true(children[i] > 0);
        close(pipes[i][1]);
    }
    outcome said;
    for (int i = 0; i < MEMBERS; i++) {
        int status;
        read_to_end(pipes[i][0], said.of[i], sizeof said.of[i] - 32);
        assert_int_equal(waitpid(children[i], &status, 0), children[i]);
        if (status) snprintf(said.of[i] + strlen(said.of[i]), 32, "[crashed %d]", status);
    }
    return said;
}

#define assert_ends_with_message(text, ...)                                                        \
    do {                                                                                           \
        assert_contains((text), __VA_ARGS__);                                                      \
        if (strstr((text), "[crashed")) fail_msg("%s", (text));                                    \
    } while (0)

static mt_status upload(member *me, void *to, mt_error *err)
{
    return me->gpu->backend->upload(me->gpu, MT_STREAM_REDUCE, to, me->host, BYTES, err);
}

static mt_status download(member *me, const void *from, size_t bytes, mt_error *err)
{
    MT_TRY(me->gpu->backend->download(me->gpu, MT_STREAM_REDUCE, me->host, from, bytes, err));
    return me->gpu->backend->synchronize(me->gpu, MT_STREAM_REDUCE, err);
}

/* Stores a small whole number, or for i64 one that no double holds, as element i. */
static void store(void *data, mt_dtype dtype, size_t i, int number)
{
    const union {
        float value;
        uint32_t bits;
    } single = {(float)number};
    if (dtype == MT_I64) ((int64_t *)data)[i] = number * ((INT64_C(1) << 55) + 1);
    if (dtype == MT_F32) ((float *)data)[i] = single.value;
    if (dtype == MT_BF16) ((uint16_t *)data)[i] = (uint16_t)(single.bits >> 16);
}

static mt_status check_sum(member *me, mt_dtype dtype, char *to, mt_error *err)
{
    const size_t size = mt_dtype_size(dtype);
    for (size_t i = 0; i < COUNT; i++)
        store(me->host, dtype, i, (int)(i % 23) - 9 * me->number);
    MT_TRY(upload(me, me->first, err));
    MT_TRY(me->calls->sum(me->group, MT_STREAM_REDUCE, me->first, to, COUNT, dtype, err));
    MT_TRY(download(me, to, BYTES, err));
    char *expected = (char *)me->host + BYTES;
    for (size_t i = 0; i < COUNT; i++)
        store(expected, dtype, i, 3 * (int)(i % 23) - 27);
    if (memcmp(me->host, expected, COUNT * size) == 0) return MT_OK;
    return mt_fail(err, MT_ERR_INTERNAL, "a wrong sum of type %d", dtype);
}

static mt_status check_gather(member *me, char *own, char *all, mt_error *err)
{
    uint8_t *bytes = me->host;
    for (size_t i = 0; i < COUNT; i++)
        bytes[i] = (uint8_t)(((size_t)me->number * COUNT + i) % 251);
    MT_TRY(upload(me, own, err));
    MT_TRY(me->calls->gather(me->group, MT_STREAM_REDUCE, own, COUNT, all, err));
    MT_TRY(download(me, all, (size_t)MEMBERS * COUNT, err));
    for (size_t i = 0; i < (size_t)MEMBERS * COUNT; i++)
        if (bytes[i] != i % 251) return mt_fail(err, MT_ERR_INTERNAL, "a wrong byte at %zu", i);
    return MT_OK;
}

static mt_status sum_and_gather(member *me, mt_error *err)
{
    static const mt_dtype dtypes[] = {MT_I64, MT_F32, MT_BF16};
    MT_TRY(join(me, err));
    for (size_t t = 0; t < MT_COUNT(dtypes); t++) {
        MT_TRY(check_sum(me, dtypes[t], me->second, err));
        MT_TRY(check_sum(me, dtypes[t], me->first, err));
    }
    MT_TRY(check_gather(me, me->first, me->second, err));
    MT_TRY(check_gather(me, me->first + (size_t)me->number * COUNT, me->first, err));
    return me->calls->check(me->group, err);
}

static void members_get_the_same_sums_and_parts(void **state)
{
    (void)state;
    const outcome said = run(sum_and_gather);
    for (int i = 0; i < MEMBERS; i++)
        assert_string_equal(said.of[i], "done\n");
}

static mt_status share_a_card(member *me, mt_error *err)
{
    me->card = me->number % 2;
    return join(me, err);
}

static void two_members_on_one_card_are_refused(void **state)
{
    (void)state;
    const outcome said = run(share_a_card);
    for (int i = 0; i < MEMBERS; i++)
        assert_ends_with_message(said.of[i], "NCCL failed while connecting",
                                 "ranks 0 and 2 are on one GPU", "ranks.nccl = false");
}

static mt_status come_alone(member *me, mt_error *err)
{
    me->patience = 20;
    return me->number == 1 ? join(me, err) : MT_OK;
}

static void the_watch_ends_a_wait_for_members_that_never_come(void **state)
{
    (void)state;
    const outcome said = run(come_alone);
    assert_string_equal(said.of[1], "the watch gave up\n");
}

static mt_status sum(member *me, size_t count, mt_dtype dtype, mt_error *err)
{
    return me->calls->sum(me->group, MT_STREAM_REDUCE, me->first, me->first, count, dtype, err);
}

/* The failure must stay, for both calls that report it. */
static mt_status lose_a_member(member *me, mt_error *err)
{
    MT_TRY(join(me, err));
    if (me->number == 2) raise(SIGKILL);
    for (int attempt = 0; attempt < 2; attempt++)
        if (sum(me, COUNT, MT_I64, err) == MT_OK) return MT_OK;
    return me->calls->check(me->group, err);
}

static void a_member_that_dies_fails_the_others(void **state)
{
    (void)state;
    const outcome said = run(lose_a_member);
    assert_ends_with_message(said.of[0], "gpu 0: NCCL failed", "lost the connection to rank");
    assert_ends_with_message(said.of[1], "gpu 1: NCCL failed", "lost the connection to rank");
}

static void *check_and_abort(void *context)
{
    member *me = context;
    mt_error err;
    while (me->polls < 20 && me->calls->check(me->group, &err) == MT_OK)
        sched_yield();
    me->calls->abort(me->group);
    me->calls->abort(me->group);
    return NULL;
}

/* Member 1 waits for the others, who wait for it to make the file. */
static mt_status abort_a_wait(member *me, mt_error *err)
{
    MT_TRY(join(me, err));
    if (me->number != 1) {
        while (access("aborted", F_OK) != 0)
            usleep(1000);
        return sum(me, COUNT, MT_I64, err);
    }
    pthread_t watchdog;
    me->polls = 0;
    if (pthread_create(&watchdog, NULL, check_and_abort, me) != 0) abort();
    const mt_status status = sum(me, COUNT, MT_I64, err);
    pthread_join(watchdog, NULL);
    close(creat("aborted", 0600));
    return status;
}

static void another_thread_can_abort_a_call_that_waits(void **state)
{
    (void)state;
    const outcome said = run(abort_a_wait);
    assert_string_equal(said.of[1], "gpu 1: its work with other ranks was aborted\n");
    assert_ends_with_message(said.of[0], "lost the connection");
    assert_ends_with_message(said.of[2], "lost the connection");
}

static mt_status fail_a_call(member *me, mt_error *err)
{
    if (me->number == 0) setenv("MT_SIM_FAIL", "ncclAllGather:2", 1);
    return sum_and_gather(me, err);
}

static void a_call_that_fails_ends_the_group(void **state)
{
    (void)state;
    const outcome said = run(fail_a_call);
    assert_ends_with_message(said.of[0], "gpu 0: NCCL failed while gathering", "MT_SIM_FAIL");
    assert_ends_with_message(said.of[2], "gpu 2: NCCL failed while gathering", "lost");
}

static mt_status differ_in_count(member *me, mt_error *err)
{
    MT_TRY(join(me, err));
    return sum(me, me->number == 1 ? 7 : 8, MT_F32, err);
}

static mt_status differ_in_type(member *me, mt_error *err)
{
    MT_TRY(join(me, err));
    return me->number == 1 ? sum(me, 8, MT_BF16, err) : sum(me, 8, MT_F32, err);
}

static mt_status differ_in_order(member *me, mt_error *err)
{
    MT_TRY(join(me, err));
    if (me->number != 1) return sum(me, 8, MT_F32, err);
    return me->calls->gather(me->group, MT_STREAM_REDUCE, me->first, 8, me->second, err);
}

static mt_status sum_host_memory(member *me, mt_error *err)
{
    MT_TRY(join(me, err));
    return me->calls->sum(me->group, MT_STREAM_REDUCE, me->number == 1 ? me->host : me->first,
                          me->first, 8, MT_F32, err);
}

static mt_status gather_from_the_wrong_part(member *me, mt_error *err)
{
    MT_TRY(join(me, err));
    return me->calls->gather(me->group, MT_STREAM_REDUCE, me->first + (me->number == 2 ? 16 : 0), 8,
                             me->first, err);
}

static void the_stand_in_reports_misuse(void **state)
{
    (void)state;
    static const struct {
        role *part;
        const char *complaint;
    } cases[] = {{differ_in_count, "rank 1 calls ncclAllReduce of 7 of type 7"},
                 {differ_in_type, "rank 1 calls ncclAllReduce of 8 of type 9"},
                 {differ_in_order, "rank 1 calls ncclAllGather"},
                 {sum_host_memory, "is host memory"},
                 {gather_from_the_wrong_part, "the buffers overlap"}};
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        const outcome said = run(cases[i].part);
        assert_contains(said.of[1], "simulator: ", cases[i].complaint);
    }
}

int main(void)
{
    setenv("MT_SIM_GPUS", "3", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_get_the_same_sums_and_parts),
        cmocka_unit_test(two_members_on_one_card_are_refused),
        cmocka_unit_test(the_watch_ends_a_wait_for_members_that_never_come),
        cmocka_unit_test(a_member_that_dies_fails_the_others),
        scratch_test(another_thread_can_abort_a_call_that_waits),
        cmocka_unit_test(a_call_that_fails_ends_the_group),
        cmocka_unit_test(the_stand_in_reports_misuse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
