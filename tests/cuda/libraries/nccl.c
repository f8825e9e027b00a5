/* A stand-in for NCCL's non-blocking communicators, between processes or threads on one machine.
 * A call stays in progress until all members have made it, and advances only while the thread that
 * made it asks for its state; its result is then written as work of its stream. What the real
 * library would answer with a hang or undefined behaviour ends the process: see sim_die. */
#include "mesh.h"

#include "../sim/sim.h"
#include "math/bf16.h"

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* What a member tells the others. Its data follows. */
typedef struct {
    char call[96]; /* the same for all members */
    size_t card;
} envelope;

typedef struct {
    const char *function;
    ncclResult_t (*finish)(ncclComm_t comm); /* once all envelopes are there; may be NULL */
    cudaStream_t stream;
    void *result;
    size_t count;
    ncclDataType_t type;
} operation;

struct ncclComm {
    mesh *mesh;
    int member, members, device, card;
    ncclResult_t state;
    bool finalised;
    operation current;
    pthread_t caller;
    atomic_bool in_call;
};

static _Thread_local char last_error[128];

#define FAIL(result, ...) (snprintf(last_error, sizeof last_error, __VA_ARGS__), (result))
#define INJECTED FAIL(ncclSystemError, "MT_SIM_FAIL wanted it")

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    switch (result) {
    case ncclSystemError: return "a system call failed";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "a remote process has ended";
    default: return "unknown result";
    }
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_error;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    unsigned long long number;
    if (!sim_call(__func__, NULL, NULL)) return INJECTED;
    if (getrandom(&number, sizeof number, 0) != sizeof number) sim_die("no random numbers");
    *id = (ncclUniqueId){0};
    snprintf(id->internal, sizeof id->internal, "mtrain-standin-nccl-%llx", number);
    return ncclSuccess;
}

static void enter(ncclComm_t comm, const char *function)
{
    if (!comm) sim_die("%s: no communicator", function);
    /* Relaxed, so that ThreadSanitizer takes no order from it. */
    if (atomic_exchange_explicit(&comm->in_call, true, memory_order_relaxed))
        sim_die("%s: another thread is in a call on the communicator", function);
}

static ncclResult_t leave(ncclComm_t comm, ncclResult_t result)
{
    atomic_store_explicit(&comm->in_call, false, memory_order_relaxed);
    return result;
}

static void need_own_device(ncclComm_t comm, const char *function)
{
    if (sim_device() != comm->device)
        sim_die("%s: the communicator belongs to device %d, but the current device is %d", function,
                comm->device, sim_device());
}

static size_t bytes_of(const operation *op)
{
    switch (op->type) {
    case ncclInt8:
    case ncclUint8: return op->count;
    case ncclBfloat16: return op->count * 2;
    case ncclFloat32: return op->count * 4;
    case ncclInt64: return op->count * 8;
    default: sim_die("%s: type %d is not simulated", op->function, (int)op->type);
    }
}

static ncclResult_t start(ncclComm_t comm, operation op, const void *data)
{
    const size_t bytes = bytes_of(&op);
    char detail[24];
    snprintf(detail, sizeof detail, "%zu", bytes);
    enter(comm, op.function);
    need_own_device(comm, op.function);
    if (comm->state != ncclSuccess || comm->finalised)
        sim_die("%s: the communicator is busy, has failed or is finalised", op.function);
    if (!sim_call(op.function, op.stream, detail)) return leave(comm, comm->state = INJECTED);

    envelope *own = mesh_begin(comm->mesh, sizeof *own + bytes);
    *own = (envelope){.card = (size_t)comm->card};
    snprintf(own->call, sizeof own->call, "%s of %zu of type %d among %d", op.function, op.count,
             (int)op.type, comm->members);
    if (op.result) {
        sim_begin_work(op.stream, op.function);
        if (bytes) memcpy(own + 1, sim_read(data, bytes), bytes);
        sim_end_work();
    }
    comm->current = op;
    comm->caller = pthread_self();
    return leave(comm, comm->state = ncclInProgress);
}

static const envelope *envelope_of(ncclComm_t comm, int member)
{
    return mesh_message(comm->mesh, member);
}

static ncclResult_t advance(ncclComm_t comm)
{
    int lost;
    const mesh_state state = mesh_advance(comm->mesh, &lost);
    if (state == MESH_PENDING) return ncclInProgress;
    if (state == MESH_LOST) return FAIL(ncclRemoteError, "lost the connection to rank %d", lost);
    const char *own = envelope_of(comm, comm->member)->call;
    for (int i = 0; i < comm->members; i++) {
        const char *other = envelope_of(comm, i)->call;
        if (strcmp(other, own) == 0) continue;
        /* A member may leave in good order while the others want more of it, if it has failed. */
        if (comm->finalised || strncmp(other, "ncclCommFinalize", strlen("ncclCommFinalize")) == 0)
            return FAIL(ncclRemoteError, "rank %d has left", comm->finalised ? comm->member : i);
        sim_die("rank %d calls %s, but rank %d calls %s", comm->member, own, i, other);
    }
    return comm->current.finish ? comm->current.finish(comm) : ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    enter(comm, __func__);
    if (comm->state == ncclInProgress && pthread_equal(comm->caller, pthread_self()))
        comm->state = advance(comm);
    *state = comm->state;
    return leave(comm, ncclSuccess);
}

static ncclResult_t compare_cards(ncclComm_t comm)
{
    for (int a = 0; a < comm->members; a++)
        for (int b = 0; b < a; b++)
            if (envelope_of(comm, a)->card == envelope_of(comm, b)->card)
                return FAIL(ncclInvalidUsage, "ranks %d and %d are on one GPU", b, a);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *out, int members, ncclUniqueId id, int member,
                                    ncclConfig_t *config)
{
    const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
    if (!config || config->magic != fresh.magic || config->blocking != 0)
        sim_die("%s: only non-blocking communicators are simulated", __func__);
    *out = NULL;
    if (member < 0 || member >= members)
        return FAIL(ncclInvalidArgument, "there is no rank %d of %d", member, members);
    sim_need_context();
    ncclComm_t comm = *out = calloc(1, sizeof *comm);
    if (!comm) sim_die("out of host memory");
    *comm = (struct ncclComm){mesh_open(id.internal, member, members), member, members,
                              .device = sim_device()};
    if (!comm->mesh) sim_die("%s: two members are rank %d", __func__, member);
    struct cudaDeviceProp properties;
    if (cudaGetDeviceProperties(&properties, comm->device) != cudaSuccess)
        return comm->state = INJECTED;
    comm->card = properties.pciBusID;
    return start(comm, (operation){__func__, .finish = compare_cards}, NULL);
}

/* As in a ring, bf16 is rounded after every addition. */
static void add_to(void *sums, const void *terms, size_t count, ncclDataType_t type)
{
    uint16_t *halves = sums;
    for (size_t i = 0; i < count; i++)
        if (type == ncclInt64)
            ((uint64_t *)sums)[i] += ((const uint64_t *)terms)[i];
        else if (type == ncclFloat32)
            ((float *)sums)[i] += ((const float *)terms)[i];
        else
            halves[i] = mt_float_to_bf16(mt_bf16_to_float(halves[i]) +
                                         mt_bf16_to_float(((const uint16_t *)terms)[i]));
}

static ncclResult_t write_result(ncclComm_t comm, bool summed)
{
    const operation *op = &comm->current;
    const size_t bytes = bytes_of(op);
    sim_begin_work(op->stream, op->function);
    char *result = sim_write(op->result, summed ? bytes : bytes * (size_t)comm->members);
    for (int i = 0; bytes && i < comm->members; i++)
        if (summed && i > 0)
            add_to(result, envelope_of(comm, i) + 1, op->count, op->type);
        else
            memcpy(result + (size_t)i * bytes, envelope_of(comm, i) + 1, bytes);
    sim_end_work();
    return ncclSuccess;
}

static ncclResult_t write_sum(ncclComm_t comm)
{
    return write_result(comm, true);
}

static ncclResult_t write_parts(ncclComm_t comm)
{
    return write_result(comm, false);
}

/* The data may be part `place` of the result's `parts`, and must otherwise lie apart from it. */
static void check_overlap(const operation *op, const void *data, int place, int parts)
{
    const uintptr_t from = (uintptr_t)data, to = (uintptr_t)op->result, bytes = bytes_of(op);
    if (!op->result) sim_die("%s: no place for the result", op->function);
    if (from != to + (uintptr_t)place * bytes && from < to + (uintptr_t)parts * bytes &&
        to < from + bytes)
        sim_die("%s: the buffers overlap, but not as an in-place call's do", op->function);
}

ncclResult_t ncclAllReduce(const void *data, void *result, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream)
{
    const operation op = {__func__, write_sum, stream, result, count, type};
    if (reduction != ncclSum || type == ncclInt8 || type == ncclUint8)
        sim_die("%s: this reduction is not simulated", __func__);
    check_overlap(&op, data, 0, 1);
    return start(comm, op, data);
}

ncclResult_t ncclAllGather(const void *data, void *result, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    const operation op = {__func__, write_parts, stream, result, count, type};
    check_overlap(&op, data, comm->member, comm->members);
    return start(comm, op, data);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
    const ncclResult_t result = start(comm, (operation){.function = __func__}, NULL);
    comm->finalised = true;
    return result;
}

static ncclResult_t release(ncclComm_t comm, const char *function)
{
    enter(comm, function);
    need_own_device(comm, function);
    (void)sim_call(function, NULL, NULL);
    mesh_close(comm->mesh);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (!comm->finalised || comm->state != ncclSuccess)
        sim_die("%s: may wait for ever, as the communicator is not finalised", __func__);
    return release(comm, __func__);
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    return release(comm, __func__);
}
