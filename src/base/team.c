#include "base/team.h"

#include "base/board.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* What members wait for in each other. Each only rises. */
typedef enum { COUNTER, MEETINGS, DEPARTURES, MARK_COUNT } member_mark;

typedef struct {
    mt_team *team;
    pthread_t thread;
    int place; /* on the board, or MT_NO_PLACE */
    uint64_t marks[MARK_COUNT];
} team_member;

struct mt_team {
    int size;
    mt_member_fn run;
    void *context;
    team_member *members;
    mt_board *board;
    mt_thread_state leader; /* the thread that runs the team, as it began to */

    pthread_mutex_t lock; /* guards the members' places and marks, and all below */
    pthread_cond_t changed;
    int arrived, departed;
    uint64_t meetings;
    mt_error first_error;
};

void mt_team_fail(mt_team *team, const mt_error *err)
{
    pthread_mutex_lock(&team->lock);
    if (team->first_error.status == MT_OK) team->first_error = *err;
    mt_board_fail(team->board, err);
    pthread_cond_broadcast(&team->changed);
    pthread_mutex_unlock(&team->lock);
}

/* For the report alone: without a board there is no telling which member is calling. */
static void mark_caller(mt_team *team, member_mark mark)
{
    const int place = mt_board_own_place();
    if (place == MT_NO_PLACE) return;
    for (int rank = 0; rank < team->size; rank++)
        if (team->members[rank].place == place) team->members[rank].marks[mark]++;
    pthread_cond_broadcast(&team->changed);
}

/* Waits for any change, naming those of the first `members` whose mark is below `value`. */
static void wait_for_members(mt_team *team, int members, member_mark mark, uint64_t value)
{
    char whom[MT_WHOM_SIZE] = "its team";
    size_t length = 0;
    for (int rank = 0; rank < members && length < sizeof whom; rank++) {
        const team_member *member = &team->members[rank];
        if (member->marks[mark] >= value || member->place == MT_NO_PLACE) continue;
        length += (size_t)snprintf(whom + length, sizeof whom - length, "%s%s", length ? ", " : "",
                                   mt_board_read(team->board, member->place).name);
    }
    mt_activity_wait("%s", whom);
    const struct timespec deadline = mt_deadline(0.2); /* as a member may change its name */
    pthread_cond_timedwait(&team->changed, &team->lock, &deadline);
}

static void depart(mt_team *team, int members)
{
    pthread_mutex_lock(&team->lock);
    team->departed += members;
    pthread_cond_broadcast(&team->changed);
    pthread_mutex_unlock(&team->lock);
}

static mt_status unlock_with_status(mt_team *team, mt_error *err)
{
    const mt_status status = team->first_error.status;
    if (status != MT_OK) *err = team->first_error;
    pthread_mutex_unlock(&team->lock);
    return status;
}

static mt_status end_wait(mt_team *team, mt_error *err)
{
    mt_activity_woken();
    return unlock_with_status(team, err);
}

static void set_place(team_member *member, int place)
{
    pthread_mutex_lock(&member->team->lock);
    member->place = place;
    pthread_mutex_unlock(&member->team->lock);
}

static void *member_main(void *argument)
{
    team_member *member = argument;
    mt_team *team = member->team;
    const int rank = (int)(member - team->members);
    mt_activity_join(team->board, "thread %d of %s", rank, team->leader.name);
    mt_activity_phase(team->leader.phase);
    set_place(member, mt_board_own_place());

    mt_error err = {0};
    err.status = team->run(team, rank, team->context, &err);
    if (err.status != MT_OK) mt_team_fail(team, &err);
    set_place(member, MT_NO_PLACE);
    mt_activity_leave();
    return NULL;
}

mt_status mt_team_run(int size, mt_member_fn member, void *context, mt_error *err)
{
    mt_team team = {.size = size,
                    .run = member,
                    .context = context,
                    .members = mt_alloc((size_t)size, sizeof *team.members, err),
                    .board = mt_activity_board(),
                    .leader = mt_board_read(mt_activity_board(), mt_board_own_place()),
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!team.members) return MT_ERR_MEMORY;
    mt_init_timed_condition(&team.changed);

    int started = 0;
    for (; started < size; started++) {
        team_member *next = &team.members[started];
        next->team = &team;
        if (mt_thread_start(&next->thread, member_main, next, "a thread", err) != MT_OK) {
            mt_team_fail(&team, err);
            depart(&team, size - started);
            break;
        }
    }
    mt_activity_phase(NULL); /* the members have taken it over */
    mt_activity_wait("the threads that it started");
    for (int rank = 0; rank < started; rank++)
        pthread_join(team.members[rank].thread, NULL);
    mt_activity_phase(team.leader.phase);
    mt_activity_item(team.leader.item);

    const mt_status status = mt_team_check(&team, err);
    pthread_cond_destroy(&team.changed);
    pthread_mutex_destroy(&team.lock);
    free(team.members);
    return status;
}

mt_status mt_team_check(mt_team *team, mt_error *err)
{
    pthread_mutex_lock(&team->lock);
    return unlock_with_status(team, err);
}

mt_status mt_team_meet(mt_team *team, mt_once_fn once, void *context, mt_error *err)
{
    pthread_mutex_lock(&team->lock);
    const uint64_t meeting = team->meetings;
    if (++team->arrived == team->size && team->first_error.status == MT_OK) {
        pthread_mutex_unlock(&team->lock);
        const mt_status status = once ? once(context, err) : MT_OK;
        if (status != MT_OK) {
            mt_team_fail(team, err);
            return status;
        }
        pthread_mutex_lock(&team->lock);
        team->arrived = 0;
        team->meetings++;
        pthread_cond_broadcast(&team->changed);
    }
    mark_caller(team, MEETINGS); /* only now, as the others were waiting for `once` */
    while (team->meetings == meeting && team->first_error.status == MT_OK)
        wait_for_members(team, team->size, MEETINGS, meeting + 1);
    return end_wait(team, err);
}

void mt_team_leave(mt_team *team, mt_status status, const mt_error *err)
{
    if (status != MT_OK) mt_team_fail(team, err);
    depart(team, 1);
    pthread_mutex_lock(&team->lock);
    mark_caller(team, DEPARTURES);
    while (team->departed < team->size)
        wait_for_members(team, team->size, DEPARTURES, 1);
    mt_activity_woken();
    pthread_mutex_unlock(&team->lock);
}

void mt_team_advance(mt_team *team, int rank, uint64_t value)
{
    mt_team_raise(team, &team->members[rank].marks[COUNTER], value);
}

mt_status mt_team_await(mt_team *team, int members, uint64_t value, uint64_t *lowest, mt_error *err)
{
    pthread_mutex_lock(&team->lock);
    for (;;) {
        *lowest = UINT64_MAX;
        for (int rank = 0; rank < members; rank++)
            if (team->members[rank].marks[COUNTER] < *lowest)
                *lowest = team->members[rank].marks[COUNTER];
        if (*lowest >= value || team->first_error.status != MT_OK) break;
        wait_for_members(team, members, COUNTER, value);
    }
    return end_wait(team, err);
}

void mt_team_raise(mt_team *team, uint64_t *counter, uint64_t value)
{
    pthread_mutex_lock(&team->lock);
    *counter = value;
    pthread_cond_broadcast(&team->changed);
    pthread_mutex_unlock(&team->lock);
}

mt_status mt_team_wait_for(mt_team *team, const uint64_t *counter, uint64_t value, const char *whom,
                           mt_error *err)
{
    pthread_mutex_lock(&team->lock);
    while (*counter < value && team->first_error.status == MT_OK) {
        mt_activity_wait("%s", whom);
        pthread_cond_wait(&team->changed, &team->lock);
    }
    return end_wait(team, err);
}

typedef struct {
    mt_index_fn body;
    void *context;
    atomic_size_t next, end; /* a failure lowers `end` to its index */
    mt_error error;          /* of the failure at `end`; guarded by the team's lock */
} parallel_loop;

static mt_status loop_member(mt_team *team, int rank, void *context, mt_error *err)
{
    parallel_loop *loop = context;
    for (size_t index; (index = loop->next++) < loop->end;) {
        mt_activity_advance();
        if (loop->body(loop->context, index, rank, err) == MT_OK) continue;
        pthread_mutex_lock(&team->lock);
        if (index < loop->end) {
            loop->end = index;
            loop->error = *err;
        }
        pthread_mutex_unlock(&team->lock);
    }
    return MT_OK;
}

mt_status mt_parallel_for(size_t count, int threads, mt_index_fn body, void *context, mt_error *err)
{
    if (threads <= 1 || count <= 1) {
        for (size_t index = 0; index < count; index++) {
            mt_activity_advance();
            MT_TRY(body(context, index, 0, err));
        }
        return MT_OK;
    }
    parallel_loop loop = {.body = body, .context = context, .next = 0, .end = count};
    MT_TRY(mt_team_run((size_t)threads < count ? threads : (int)count, loop_member, &loop, err));
    if (loop.error.status != MT_OK) *err = loop.error;
    return loop.error.status;
}

int mt_core_count(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}
