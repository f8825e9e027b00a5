/* Nothing here depends on speed: limits are set once the threads are in place, and time that must
 * pass is counted in the watchdog's own polls. */
#include "base/team.h"
#include "base/watchdog.h"
#include "support/support.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MEMBERS = 3, MANY_POLLS = 30 };
static const double SOON = 0.04; /* 8 polls */

#define wait_until(condition)                                                                      \
    while (!(condition))                                                                           \
    usleep(500)

typedef struct {
    mt_watchdog *watchdog;
    mt_board *board;
    pthread_mutex_t lock;
    mt_text log;
    mt_error why;
    atomic_int polls, gave_up;
    atomic_bool asks_for_report, log_is_full, rank_is_dead, others_advance, released;
    uint64_t outside;
    mt_member_fn member;
} rig;

static void keep_line(void *user, mt_log_level level, const char *line)
{
    (void)level;
    rig *r = user;
    wait_until(!r->log_is_full);
    pthread_mutex_lock(&r->lock);
    mt_text_printf(&r->log, "%s\n", line);
    pthread_mutex_unlock(&r->lock);
}

static int times_logged(rig *r, const char *text)
{
    int times = 0;
    pthread_mutex_lock(&r->lock);
    for (const char *at = mt_text_string(&r->log); (at = strstr(at, text)); at++)
        times++;
    pthread_mutex_unlock(&r->lock);
    return times;
}

static bool should_report(void *user)
{
    return atomic_exchange(&((rig *)user)->asks_for_report, false);
}

static void give_up(void *user, const mt_error *why)
{
    rig *r = user;
    r->why = *why;
    r->gave_up++;
}

static mt_status check(void *context, mt_error *err)
{
    return ((rig *)context)->rank_is_dead ? mt_fail(err, MT_ERR_IO, "rank 7 died") : MT_OK;
}

static uint64_t outside_progress(void *context, uint64_t own)
{
    (void)own;
    rig *r = context;
    r->polls++;
    return r->outside += r->others_advance;
}

static void let_polls_pass(rig *r)
{
    const int until = r->polls + MANY_POLLS;
    wait_until(r->polls >= until);
}

static int start(void **state)
{
    mt_error err;
    rig *r = *state = calloc(1, sizeof *r);
    if (!r) return -1;
    pthread_mutex_init(&r->lock, NULL);
    const mt_watchdog_options options = {.log = {keep_line, NULL, r},
                                         .should_report = should_report,
                                         .give_up = give_up,
                                         .name = "rank 2",
                                         .context = r,
                                         .check = check,
                                         .outside_progress = outside_progress};
    if (mt_watchdog_start(&options, &r->watchdog, &err) != MT_OK) return -1;
    r->board = mt_activity_board();
    return 0;
}

static int stop(void **state)
{
    rig *r = *state;
    r->log_is_full = false;
    mt_watchdog_stop(r->watchdog);
    mt_text_free(&r->log);
    free(r);
    return mt_activity_board() ? -1 : 0;
}

static void a_stall_is_reported_once_and_so_is_its_end(void **state)
{
    rig *r = *state;
    mt_activity_phase("load");
    mt_activity_item("bad\n\033[2Jname.jpg");
    mt_watchdog_configure(r->watchdog, SOON, 0);
    wait_until(times_logged(r, "  main  "));
    let_polls_pass(r);
    assert_int_equal(times_logged(r, "rank 2: nothing has advanced for "), 1);
    assert_int_equal(times_logged(r, "main is stuck in load (bad\\x0a\\x1b[2Jname.jpg)"), 1);
    assert_int_equal(times_logged(r, "\033"), 0);
    assert_int_equal(times_logged(r, "going on again"), 0);

    mt_activity_advance();
    wait_until(times_logged(r, "rank 2: going on again"));
    wait_until(times_logged(r, "nothing has advanced") == 2);
    assert_int_equal(r->gave_up, 0);
}

static void a_report_can_be_asked_for(void **state)
{
    rig *r = *state;
    char path[1000];
    snprintf(path, sizeof path, "%0900d/last.jpg", 0);
    mt_activity_item(path);
    r->asks_for_report = true;
    wait_until(times_logged(r, "  main  "));
    assert_int_equal(times_logged(r, "000/last.jpg\n"), 1);
    assert_int_equal(times_logged(r, "  ...000"), 1);
    assert_int_equal(times_logged(r, "nothing has advanced"), 0);
}

static void *lead_team(void *context)
{
    rig *r = context;
    mt_error ignored;
    mt_activity_join(r->board, "leader");
    mt_activity_phase("forward");
    (void)mt_team_run(MEMBERS, r->member, r, &ignored);
    mt_activity_leave();
    return NULL;
}

/* Worker 1 stays here until released. */
static void take_place(rig *r, int rank)
{
    mt_activity_rename("worker %d", rank);
    if (rank != 1) return;
    mt_activity_item("conv");
    wait_until(r->released);
}

static mt_status meeting(mt_team *team, int rank, void *context, mt_error *err)
{
    take_place(context, rank);
    return mt_team_meet(team, NULL, NULL, err);
}

static mt_status slow_once(void *context, mt_error *err)
{
    (void)err;
    take_place(context, 1);
    return MT_OK;
}

/* Whoever is last, and so runs `once`, becomes worker 1. */
static mt_status meeting_once(mt_team *team, int rank, void *context, mt_error *err)
{
    mt_activity_rename("worker %d", 10 + rank);
    MT_TRY(mt_team_meet(team, NULL, NULL, err));
    return mt_team_meet(team, slow_once, context, err);
}

static mt_status counting(mt_team *team, int rank, void *context, mt_error *err)
{
    uint64_t lowest;
    take_place(context, rank);
    mt_team_advance(team, rank, 1);
    return mt_team_await(team, MEMBERS, 1, &lowest, err);
}

static mt_status failing(mt_team *team, int rank, void *context, mt_error *err)
{
    take_place(context, rank);
    const mt_status status = rank ? MT_OK : mt_fail(err, MT_ERR_DEVICE, "the card fell off");
    mt_team_leave(team, status, err);
    return status;
}

static bool all_are_in_place(rig *r)
{
    int waiting = 0, ready = 0;
    for (int place = 1; place <= mt_board_last_place(r->board); place++) {
        const mt_thread_state t = mt_board_read(r->board, place);
        waiting += t.waiting != MT_WAIT_NONE;
        ready += strcmp(t.whom, "worker 1") == 0 || strcmp(t.item, "conv") == 0;
    }
    return waiting == MEMBERS + 1 && ready == MEMBERS;
}

static void stall_team(rig *r, mt_member_fn member)
{
    pthread_t leader;
    r->member = member;
    mt_activity_wait("leader");
    assert_int_equal(pthread_create(&leader, NULL, lead_team, r), 0);
    wait_until(all_are_in_place(r));
    mt_watchdog_configure(r->watchdog, 0, SOON);
    wait_until(r->gave_up && times_logged(r, "  worker ") == MEMBERS);
    let_polls_pass(r);
    r->released = true;
    pthread_join(leader, NULL);
    assert_int_equal(r->gave_up, 1);
    assert_contains(r->why.message, "rank 2: nothing", ": worker 1 is stuck in forward (conv)");
    assert_null(strstr(strstr(r->why.message, "stuck") + 1, "stuck"));
}

static void waits_name_the_missing_member(void **state)
{
    (void)state;
    const mt_member_fn members[] = {meeting, meeting_once, counting, failing};
    for (size_t i = 0; i < MT_COUNT(members); i++) {
        void *own;
        assert_int_equal(start(&own), 0);
        rig *r = own;
        stall_team(r, members[i]);
        assert_int_equal(times_logged(r, "waiting for worker 1\n"), MEMBERS - 1);
        assert_int_equal(r->why.status, members[i] == failing ? MT_ERR_DEVICE : MT_ERR_STALLED);
        if (members[i] == failing) assert_contains(r->why.message, "the card fell off; since");
        assert_int_equal(stop(&own), 0);
    }
}

static void a_busy_rank_excuses_only_those_that_wait_for_it(void **state)
{
    rig *r = *state;
    r->others_advance = true;
    mt_activity_wait_for(MT_WAIT_RANK, "rank 0");
    mt_watchdog_configure(r->watchdog, SOON, SOON);
    let_polls_pass(r);
    assert_int_equal(r->gave_up + times_logged(r, "nothing"), 0);
    mt_activity_woken();
    wait_until(r->gave_up);
    assert_int_equal(r->why.status, MT_ERR_STALLED);
}

static void a_failed_job_ends_though_others_go_on_and_the_log_is_full(void **state)
{
    rig *r = *state;
    r->others_advance = r->log_is_full = r->rank_is_dead = true;
    mt_activity_wait_for(MT_WAIT_RANK, "rank 0");
    mt_watchdog_configure(r->watchdog, SOON / 2, SOON);
    wait_until(r->gave_up);
    assert_int_equal(r->why.status, MT_ERR_IO);
    assert_contains(r->why.message, "rank 7 died", "main is stuck (waiting for rank 0)");
}

/* Polls are 5 ms apart with these limits, so this outlasts the 10 s that a failed job gets. */
static void a_failed_job_ends_early_unless_a_file_is_being_synced(void **state)
{
    if (!getenv("MTRAIN_LONG")) skip();
    rig *r = *state;
    mt_activity_wait_for(MT_WAIT_DISK, "the disk");
    r->rank_is_dead = true;
    mt_watchdog_configure(r->watchdog, SOON, 0);
    wait_until(r->polls > 2400);
    assert_int_equal(r->gave_up, 0);
    mt_activity_woken();
    wait_until(r->gave_up);
    assert_int_equal(r->why.status, MT_ERR_IO);
}

/* The limit is 8 polls; a stop that counted would use it up in one. */
static void time_spent_stopped_does_not_count(void **state)
{
    (void)state;
    const pid_t child = fork();
    if (child == 0) {
        void *own;
        if (start(&own) != 0) _exit(0);
        rig *r = own;
        mt_watchdog_configure(r->watchdog, 0, 0.3);
        wait_until(r->polls);
        kill(getpid(), SIGSTOP);
        wait_until(r->gave_up);
        _exit(r->polls > 5);
    }
    int status;
    assert_true(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    usleep(400000);
    kill(child, SIGCONT);
    assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), 1);
}

static mt_status do_nothing(void *context, size_t index, int thread, mt_error *err)
{
    (void)context, (void)index, (void)thread, (void)err;
    return MT_OK;
}

static void loops_advance_and_their_threads_share_places(void **state)
{
    const rig *r = *state;
    mt_error err;
    for (int round = 0; round < 30; round++) {
        const uint64_t before = mt_board_progress(r->board);
        assert_ok(mt_parallel_for(100, 1 + round % MEMBERS, do_nothing, NULL, &err));
        assert_true(mt_board_progress(r->board) >= before + 100);
    }
    assert_int_equal(mt_board_last_place(r->board), 1 + MEMBERS);
}

#define watched_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_spent_stopped_does_not_count),
        watched_test(a_stall_is_reported_once_and_so_is_its_end),
        watched_test(a_report_can_be_asked_for),
        cmocka_unit_test(waits_name_the_missing_member),
        watched_test(a_busy_rank_excuses_only_those_that_wait_for_it),
        watched_test(a_failed_job_ends_though_others_go_on_and_the_log_is_full),
        watched_test(a_failed_job_ends_early_unless_a_file_is_being_synced),
        watched_test(loops_advance_and_their_threads_share_places),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
