/* collectives.c: groups as NCCL communicators.
 *
 * NCCL allows a communicator to be aborted only while no thread is in a call on it, and aborting
 * frees it. So ours are non-blocking: every call is short and made under the group's lock, and the
 * waiting is done here, outside the lock. */
#include "device/collectives.h"

#ifdef MT_NCCL_FOLDER

#include "gpu_device.h"
#include "nccl_library.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(mt_group_id) == sizeof(ncclUniqueId), "an id is NCCL's own");

#define EAGER_SECONDS 2e-3 /* a launch is over by then; only connecting is worth a sleep */
#define LEAVE_SECONDS 5.0

struct mt_group {
    mt_nccl nccl;
    mt_cuda_device *gpu;
    mt_group_watch watch;

    pthread_mutex_t lock;
    ncclComm_t comm;  /* NULL once aborted, which is never without a failure */
    mt_error failure; /* the first */
};

static mt_status explain(const mt_nccl *nccl, ncclResult_t result, const char *doing, mt_error *err)
{
    if (result == ncclSuccess || result == ncclInProgress) return MT_OK;
    const char *detail = nccl->ncclGetLastError(NULL);
    return mt_fail(err, MT_ERR_DEVICE,
                   "NCCL failed while %s: %s (%.300s); to go through host memory, " MT_WITHOUT_NCCL,
                   doing, nccl->ncclGetErrorString(result),
                   detail && *detail ? detail : "NCCL_DEBUG=INFO shows more");
}

static mt_status nccl_describe(char *text, size_t size, mt_error *err)
{
    mt_nccl nccl;
    int version;
    MT_TRY(mt_nccl_load(&nccl, err));
    MT_TRY(explain(&nccl, nccl.ncclGetVersion(&version), "giving its version", err));
    snprintf(text, size, "NCCL %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    return MT_OK;
}

static mt_status nccl_new_id(mt_group_id *id, mt_error *err)
{
    mt_nccl nccl;
    ncclUniqueId made;
    MT_TRY(mt_nccl_load(&nccl, err));
    MT_TRY(explain(&nccl, nccl.ncclGetUniqueId(&made), "starting", err));
    memcpy(id, &made, sizeof *id);
    return MT_OK;
}

/* Takes the lock. Calls may be made on the communicator only if this returns true. */
static bool lock_if_sound(mt_group *group)
{
    pthread_mutex_lock(&group->lock);
    return group->failure.status == MT_OK;
}

/* Keeps the failure of a call made under the lock, unlocks, and gives the group's state. */
static mt_status unlock_after(mt_group *group, ncclResult_t result, const char *doing,
                              mt_error *err)
{
    if (explain(&group->nccl, result, doing, &group->failure) != MT_OK)
        mt_error_prefix(&group->failure, "%s", group->gpu->base.name);
    const mt_status status = group->failure.status;
    if (status != MT_OK) *err = group->failure;
    pthread_mutex_unlock(&group->lock);
    return status;
}

static mt_status ask(mt_group *group, const char *doing, bool *pending, mt_error *err)
{
    ncclResult_t state = ncclSuccess;
    if (lock_if_sound(group)) {
        const ncclResult_t asked = group->nccl.ncclCommGetAsyncError(group->comm, &state);
        if (asked != ncclSuccess) state = asked;
    }
    *pending = state == ncclInProgress;
    return unlock_after(group, state, doing, err);
}

static mt_status nccl_check(mt_group *group, mt_error *err)
{
    bool pending;
    return ask(group, "working with other ranks", &pending, err);
}

static void nccl_abort(mt_group *group)
{
    if (lock_if_sound(group))
        mt_error_set(&group->failure, MT_ERR_DEVICE, "%s: its work with other ranks was aborted",
                     group->gpu->base.name);
    ncclComm_t comm = group->comm;
    group->comm = NULL;
    pthread_mutex_unlock(&group->lock);
    if (!comm) return;
    /* NCCL sets the thread's current device when it is done, which would make a context on GPU 0.
     */
    if (cudaSetDevice(group->gpu->base.index) != cudaSuccess) (void)cudaGetLastError();
    group->nccl.ncclCommAbort(comm);
}

/* Until this succeeds, the last call's work may not be in its stream yet. */
static mt_status await_call(mt_group *group, const char *doing, mt_error *err)
{
    static const struct timespec pause = {.tv_nsec = 200000};
    const double start = mt_seconds();
    for (;;) {
        bool pending;
        MT_TRY(ask(group, doing, &pending, err));
        if (!pending) return MT_OK;
        if (group->watch.check) MT_TRY(group->watch.check(group->watch.context, err));
        if (mt_seconds() - start < EAGER_SECONDS)
            sched_yield();
        else
            nanosleep(&pause, NULL);
    }
}

/* Ends what lock_if_sound began. */
static mt_status complete(mt_group *group, ncclResult_t result, const char *doing, mt_error *err)
{
    mt_status status = unlock_after(group, result, doing, err);
    mt_activity_wait_for(MT_WAIT_RANK, "NCCL, which is %s", doing);
    if (status == MT_OK) status = await_call(group, doing, err);
    if (status != MT_OK) nccl_abort(group);
    mt_activity_woken();
    return status;
}

static mt_status enter(mt_group *group, mt_error *err)
{
    const mt_status status = mt_cuda_enter(group->gpu, err);
    if (status != MT_OK) nccl_abort(group);
    return status;
}

static mt_status before_deadline(void *deadline, mt_error *err)
{
    if (mt_seconds() < *(const double *)deadline) return MT_OK;
    return mt_fail(err, MT_ERR_DEVICE, "the other ranks did not leave");
}

/* Finalising sends off what slower members still need, which an abort would drop. A device that has
 * stalled is not waited for, so its communicator is left behind. */
static void nccl_leave(mt_group *group)
{
    if (!group) return;
    mt_error ignored;
    double deadline = mt_seconds() + LEAVE_SECONDS;
    group->watch = (mt_group_watch){before_deadline, &deadline};
    if (!group->gpu->abandoned && enter(group, &ignored) == MT_OK) {
        ncclResult_t result = ncclSuccess;
        if (lock_if_sound(group)) result = group->nccl.ncclCommFinalize(group->comm);
        if (complete(group, result, "leaving", &ignored) == MT_OK)
            group->nccl.ncclCommDestroy(group->comm);
    }
    pthread_mutex_destroy(&group->lock);
    free(group);
}

static mt_status nccl_join(mt_device *device, const mt_group_id *id, int member, int members,
                           mt_group_watch watch, mt_group **out, mt_error *err)
{
    mt_nccl nccl;
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    *out = NULL;
    MT_TRY(mt_nccl_load(&nccl, err));
    MT_TRY(mt_cuda_enter(gpu, err));
    mt_group *group = mt_alloc(1, sizeof *group, err);
    if (!group) return MT_ERR_MEMORY;
    *group = (mt_group){nccl, gpu, watch, .lock = PTHREAD_MUTEX_INITIALIZER};

    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    pthread_mutex_lock(&group->lock);
    const mt_status status =
        complete(group, nccl.ncclCommInitRankConfig(&group->comm, members, unique, member, &config),
                 "connecting to other ranks", err);
    if (status == MT_OK)
        *out = group;
    else
        nccl_leave(group);
    return status;
}

static mt_status nccl_sum(mt_group *group, mt_stream stream, const void *from, void *to,
                          size_t count, mt_dtype dtype, mt_error *err)
{
    const ncclDataType_t type = dtype == MT_I64    ? ncclInt64
                                : dtype == MT_BF16 ? ncclBfloat16
                                                   : ncclFloat32;
    ncclResult_t result = ncclSuccess;
    MT_TRY(enter(group, err));
    if (lock_if_sound(group))
        result = group->nccl.ncclAllReduce(from, to, count, type, ncclSum, group->comm,
                                           group->gpu->streams[stream]);
    return complete(group, result, "summing with other ranks", err);
}

static mt_status nccl_gather(mt_group *group, mt_stream stream, const void *own, size_t bytes,
                             void *all, mt_error *err)
{
    ncclResult_t result = ncclSuccess;
    MT_TRY(enter(group, err));
    if (lock_if_sound(group))
        result = group->nccl.ncclAllGather(own, all, bytes, ncclUint8, group->comm,
                                           group->gpu->streams[stream]);
    return complete(group, result, "gathering from other ranks", err);
}

const mt_collectives *mt_gpu_collectives(void)
{
    static const mt_collectives collectives = {
        .describe = nccl_describe,
        .new_id = nccl_new_id,
        .join = nccl_join,
        .leave = nccl_leave,
        .sum = nccl_sum,
        .gather = nccl_gather,
        .check = nccl_check,
        .abort = nccl_abort,
    };
    return &collectives;
}

#else

const mt_collectives *mt_gpu_collectives(void)
{
    return NULL;
}

#endif
