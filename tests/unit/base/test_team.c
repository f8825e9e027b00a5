#include "base/team.h"
#include "support/support.h"

#include <sched.h>
#include <stdatomic.h>

enum { MEMBERS = 4, ROUNDS = 200 };

/* No atomics: the team's waits alone must make these writes visible. */
typedef struct {
    int values[ROUNDS][MEMBERS];
    int round, total;
} ledger;

static mt_status add_round(void *context, mt_error *err)
{
    (void)err;
    ledger *l = context;
    for (int rank = 0; rank < MEMBERS; rank++)
        l->total += l->values[l->round][rank];
    l->round++;
    return MT_OK;
}

static mt_status meeting_member(mt_team *team, int rank, void *context, mt_error *err)
{
    ledger *l = context;
    for (int round = 0; round < ROUNDS; round++) {
        l->values[round][rank] = rank + 1;
        MT_TRY(mt_team_meet(team, add_round, l, err));
        if (l->total != 10 * (round + 1)) return mt_fail(err, MT_ERR_INTERNAL, "left early");
    }
    return MT_OK;
}

static mt_status counting_member(mt_team *team, int rank, void *context, mt_error *err)
{
    ledger *l = context;
    for (int round = 0; round < ROUNDS; round++) {
        const uint64_t done = (uint64_t)round + 1;
        uint64_t lowest;
        l->values[round][rank] = 1;
        mt_team_advance(team, rank, done);
        MT_TRY(mt_team_await(team, MEMBERS, done, &lowest, err));
        if (lowest != done || !l->values[round][(rank + 1) % MEMBERS])
            return mt_fail(err, MT_ERR_INTERNAL, "left early");
    }
    return MT_OK;
}

static void waits_order_the_members(void **state)
{
    (void)state;
    mt_error err;
    ledger met = {0}, counted = {0};
    assert_ok(mt_team_run(MEMBERS, meeting_member, &met, &err));
    assert_int_equal(met.round, ROUNDS);
    assert_ok(mt_team_run(MEMBERS, counting_member, &counted, &err));
}

typedef struct {
    atomic_int waiting;
    mt_status woken_with[MEMBERS];
} waiters;

/* Member 0 fails while each of the others is in a different wait. */
static mt_status waiting_member(mt_team *team, int rank, void *context, mt_error *err)
{
    waiters *w = context;
    uint64_t lowest;
    if (rank == 0) {
        while (w->waiting < MEMBERS - 1)
            sched_yield();
        return mt_fail(err, MT_ERR_DEVICE, "the first");
    }
    w->waiting++;
    if (rank == 1) w->woken_with[1] = mt_team_meet(team, NULL, NULL, err);
    if (rank == 2) w->woken_with[2] = mt_team_await(team, MEMBERS, 1, &lowest, err);
    while (rank == 3 && (w->woken_with[3] = mt_team_check(team, err)) == MT_OK)
        sched_yield();
    return mt_fail(err, MT_ERR_IO, "a later one");
}

static void a_failure_wakes_every_wait(void **state)
{
    (void)state;
    for (int trial = 0; trial < 50; trial++) {
        mt_error err;
        waiters w = {0};
        assert_fails(mt_team_run(MEMBERS, waiting_member, &w, &err), MT_ERR_DEVICE, "the first");
        for (int rank = 1; rank < MEMBERS; rank++)
            assert_int_equal(w.woken_with[rank], MT_ERR_DEVICE);
    }
}

static mt_status fail_once(void *context, mt_error *err)
{
    (void)context;
    return mt_fail(err, MT_ERR_IO, "disk full");
}

static mt_status failing_meeting(mt_team *team, int rank, void *context, mt_error *err)
{
    return ((waiters *)context)->woken_with[rank] = mt_team_meet(team, fail_once, NULL, err);
}

static void a_failed_meeting_fails_all(void **state)
{
    (void)state;
    mt_error err;
    waiters w = {0};
    assert_fails(mt_team_run(MEMBERS, failing_meeting, &w, &err), MT_ERR_IO, "disk full");
    for (int rank = 0; rank < MEMBERS; rank++)
        assert_int_equal(w.woken_with[rank], MT_ERR_IO);
}

static mt_status visit(void *visits, size_t index, int thread, mt_error *err)
{
    if (thread < 0 || thread >= MEMBERS) return mt_fail(err, MT_ERR_INTERNAL, "thread number");
    if (index == ROUNDS) sched_yield(); /* lets a later index fail first */
    if (index >= ROUNDS) return mt_fail(err, MT_ERR_INPUT, "index %zu.", index);
    ((int *)visits)[index]++;
    return MT_OK;
}

static void loops_visit_once_and_report_the_lowest_failure(void **state)
{
    (void)state;
    for (int threads = 0; threads <= MEMBERS; threads++) {
        mt_error err;
        int visits[ROUNDS] = {0};
        assert_ok(mt_parallel_for(ROUNDS, threads, visit, visits, &err));
        assert_fails(mt_parallel_for(ROUNDS + 50, threads, visit, visits, &err), MT_ERR_INPUT,
                     "index 200.");
        for (int i = 0; i < ROUNDS; i++)
            assert_int_equal(visits[i], 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waits_order_the_members),
        cmocka_unit_test(a_failure_wakes_every_wait),
        cmocka_unit_test(a_failed_meeting_fails_all),
        cmocka_unit_test(loops_visit_once_and_report_the_lowest_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
