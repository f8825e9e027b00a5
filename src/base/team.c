#include "base/team.h"

#include "base/memory.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    mt_team *team;
    pthread_t thread;
    uint64_t counter;
} team_member;

struct mt_team {
    int size;
    mt_member_fn run;
    void *context;
    team_member *members;

    pthread_mutex_t lock; /* guards the counters and all below */
    pthread_cond_t changed;
    int arrived, departed;
    uint64_t meetings;
    mt_error first_error;
};

void mt_team_fail(mt_team *team, const mt_error *err)
{
    pthread_mutex_lock(&team->lock);
    if (team->first_error.status == MT_OK) team->first_error = *err;
    pthread_cond_broadcast(&team->changed);
    pthread_mutex_unlock(&team->lock);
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

static void *member_main(void *argument)
{
    team_member *member = argument;
    mt_team *team = member->team;
    mt_error err = {0};
    err.status = team->run(team, (int)(member - team->members), team->context, &err);
    if (err.status != MT_OK) mt_team_fail(team, &err);
    return NULL;
}

mt_status mt_team_run(int size, mt_member_fn member, void *context, mt_error *err)
{
    mt_team team = {.size = size,
                    .run = member,
                    .context = context,
                    .members = mt_alloc((size_t)size, sizeof *team.members, err),
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .changed = PTHREAD_COND_INITIALIZER};
    if (!team.members) return MT_ERR_MEMORY;

    int started = 0;
    for (; started < size; started++) {
        team_member *next = &team.members[started];
        next->team = &team;
        const int cause = pthread_create(&next->thread, NULL, member_main, next);
        if (cause != 0) {
            mt_error_set(err, MT_ERR_MEMORY, "cannot start thread %d of %d: %s", started + 1, size,
                         mt_reason(cause).text);
            mt_team_fail(&team, err);
            depart(&team, size - started);
            break;
        }
    }
    for (int rank = 0; rank < started; rank++)
        pthread_join(team.members[rank].thread, NULL);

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
    while (team->meetings == meeting && team->first_error.status == MT_OK)
        pthread_cond_wait(&team->changed, &team->lock);
    return unlock_with_status(team, err);
}

void mt_team_leave(mt_team *team, mt_status status, const mt_error *err)
{
    if (status != MT_OK) mt_team_fail(team, err);
    depart(team, 1);
    pthread_mutex_lock(&team->lock);
    while (team->departed < team->size)
        pthread_cond_wait(&team->changed, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

void mt_team_advance(mt_team *team, int rank, uint64_t value)
{
    mt_team_raise(team, &team->members[rank].counter, value);
}

mt_status mt_team_await(mt_team *team, int members, uint64_t value, uint64_t *lowest, mt_error *err)
{
    pthread_mutex_lock(&team->lock);
    for (;;) {
        *lowest = UINT64_MAX;
        for (int rank = 0; rank < members; rank++)
            if (team->members[rank].counter < *lowest) *lowest = team->members[rank].counter;
        if (*lowest >= value || team->first_error.status != MT_OK) break;
        pthread_cond_wait(&team->changed, &team->lock);
    }
    return unlock_with_status(team, err);
}

void mt_team_raise(mt_team *team, uint64_t *counter, uint64_t value)
{
    pthread_mutex_lock(&team->lock);
    *counter = value;
    pthread_cond_broadcast(&team->changed);
    pthread_mutex_unlock(&team->lock);
}

mt_status mt_team_wait_for(mt_team *team, const uint64_t *counter, uint64_t value, uint64_t *seen,
                           const char *whom, mt_error *err)
{
    (void)whom;
    pthread_mutex_lock(&team->lock);
    while (*counter < value && team->first_error.status == MT_OK)
        pthread_cond_wait(&team->changed, &team->lock);
    if (seen) *seen = *counter;
    return unlock_with_status(team, err);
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
        for (size_t index = 0; index < count; index++)
            MT_TRY(body(context, index, 0, err));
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
