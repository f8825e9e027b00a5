#include "comm/exchange.h"

#include "base/memory.h"
#include "math/update.h"

#include <stdlib.h>

/* A slice comes over in equal pieces and a shorter last one. */
typedef struct {
    mt_event *ready;
    mt_kernel *add_last;
} bucket_state;

struct mt_member {
    mt_team *team;
    mt_device *device;
    char *sums;
    float *weights;
    bucket_state *buckets;
    mt_event *reduced, *updated;

    /* Peers never look below here. */
    void *staging;
    size_t piece;
    mt_kernel *add_piece;
    uint64_t base; /* a step counts one for each bucket offered, and one for the update */
    size_t offered, pulled;
};

mt_status mt_exchange_create(mt_exchange *exchange, size_t length, mt_dtype dtype,
                             size_t bucket_bytes, int members, int contributors, mt_error *err)
{
    const size_t bucket_length = mt_round_up(bucket_bytes / mt_dtype_size(dtype) + 1, MT_CHUNK);
    *exchange = (mt_exchange){.length = length,
                              .dtype = dtype,
                              .bucket_length = bucket_length,
                              .buckets = (length + bucket_length - 1) / bucket_length,
                              .contributors = contributors,
                              .members = mt_alloc((size_t)members, sizeof(mt_member), err)};
    return exchange->members ? MT_OK : MT_ERR_MEMORY;
}

void mt_exchange_free(mt_exchange *exchange)
{
    free(exchange->members);
    exchange->members = NULL;
}

mt_range mt_bucket(const mt_exchange *exchange, size_t bucket)
{
    const size_t end = exchange->length - bucket * exchange->bucket_length;
    return (mt_range){end > exchange->bucket_length ? end - exchange->bucket_length : 0, end};
}

mt_range mt_slice(const mt_exchange *exchange, size_t bucket, int rank)
{
    if (rank >= exchange->contributors) return (mt_range){0, 0};
    const mt_range whole = mt_bucket(exchange, bucket);
    const size_t chunks = (whole.end - whole.begin) / MT_CHUNK;
    const size_t owners = (size_t)exchange->contributors;
    return (mt_range){whole.begin + chunks * (size_t)rank / owners * MT_CHUNK,
                      whole.begin + chunks * ((size_t)rank + 1) / owners * MT_CHUNK};
}

size_t mt_exchange_staging_bytes(const mt_exchange *exchange, const mt_backend *backend)
{
    const size_t size = mt_dtype_size(exchange->dtype);
    const size_t best = mt_round_up(backend->copy_bytes / size, MT_CHUNK);
    const size_t bucket = mt_bucket(exchange, 0).end - mt_bucket(exchange, 0).begin;
    return exchange->contributors == 1 ? 0 : (best < bucket ? best : bucket) * size;
}

static mt_status prepare_add(const mt_exchange *exchange, mt_device *device, size_t length,
                             mt_kernel **out, mt_error *err)
{
    const mt_tensor piece = mt_vector(exchange->dtype, (int)length);
    mt_op op = {.kind = MT_OP_ADD, .in = {piece, piece}};
    return length ? mt_prepare_alone(device, &op, out, err) : MT_OK;
}

mt_status mt_exchange_join(mt_exchange *exchange, mt_team *team, int rank, mt_device *device,
                           void *sums, float *weights, mt_error *err)
{
    const mt_backend *backend = device->backend;
    const size_t size = mt_dtype_size(exchange->dtype);
    mt_member *me = &exchange->members[rank];
    *me = (mt_member){.team = team, .device = device, .sums = sums, .weights = weights};
    if (rank >= exchange->contributors || exchange->contributors == 1) {
        if (rank == 0) MT_TRY(backend->create_event(device, &me->updated, err));
        return MT_OK;
    }

    me->piece = mt_exchange_staging_bytes(exchange, backend) / size;
    if (!(me->buckets = mt_alloc(exchange->buckets, sizeof *me->buckets, err)))
        return MT_ERR_MEMORY;
    MT_TRY(backend->create_event(device, &me->updated, err));
    MT_TRY(backend->create_event(device, &me->reduced, err));
    MT_TRY(backend->allocate(device, me->piece * size, &me->staging, err));
    MT_TRY(prepare_add(exchange, device, me->piece, &me->add_piece, err));
    for (size_t b = 0; b < exchange->buckets; b++) {
        const mt_range slice = mt_slice(exchange, b, rank);
        MT_TRY(backend->create_event(device, &me->buckets[b].ready, err));
        MT_TRY(prepare_add(exchange, device, (slice.end - slice.begin) % me->piece,
                           &me->buckets[b].add_last, err));
    }
    return MT_OK;
}

void mt_exchange_quit(mt_exchange *exchange, int rank)
{
    mt_member *me = &exchange->members[rank];
    if (!me->device) return;
    const mt_backend *backend = me->device->backend;
    for (size_t b = 0; me->buckets && b < exchange->buckets; b++) {
        backend->destroy_event(me->device, me->buckets[b].ready);
        backend->discard(me->device, me->buckets[b].add_last);
    }
    backend->destroy_event(me->device, me->reduced);
    backend->destroy_event(me->device, me->updated);
    backend->discard(me->device, me->add_piece);
    backend->release(me->device, me->staging);
    free(me->buckets);
    *me = (mt_member){0};
}

/* Each member starts with its right-hand neighbour, so that no device serves everyone at once. */
static const mt_member *peer_of(const mt_exchange *exchange, int rank, int turn)
{
    return &exchange->members[(rank + turn) % exchange->contributors];
}

static mt_status pull_bucket(const mt_exchange *exchange, int rank, size_t bucket, mt_error *err)
{
    const mt_member *me = &exchange->members[rank];
    mt_device *device = me->device;
    const mt_backend *backend = device->backend;
    const mt_range slice = mt_slice(exchange, bucket, rank);
    const size_t size = mt_dtype_size(exchange->dtype);

    for (int turn = 0; turn < exchange->contributors; turn++)
        MT_TRY(backend->wait(device, MT_STREAM_REDUCE,
                             peer_of(exchange, rank, turn)->buckets[bucket].ready, err));
    for (size_t at = slice.begin; at < slice.end; at += me->piece) {
        const bool last = slice.end - at < me->piece;
        const size_t bytes = (last ? slice.end - at : me->piece) * size;
        const mt_operands operands = {.in = {me->sums + at * size, me->staging},
                                      .out = {me->sums + at * size}};
        for (int turn = 1; turn < exchange->contributors; turn++) {
            const mt_member *peer = peer_of(exchange, rank, turn);
            MT_TRY(backend->copy_from_peer(device, MT_STREAM_REDUCE, me->staging, peer->device,
                                           peer->sums + at * size, bytes, err));
            MT_TRY(mt_launch_alone(device, MT_STREAM_REDUCE, MT_OP_ADD,
                                   last ? me->buckets[bucket].add_last : me->add_piece, &operands,
                                   err));
        }
    }
    return MT_OK;
}

/* Waits until all have offered `wanted` buckets, and pulls all that they have. */
static mt_status pull_offered(const mt_exchange *exchange, int rank, size_t wanted, mt_error *err)
{
    mt_member *me = &exchange->members[rank];
    uint64_t lowest;
    MT_TRY(mt_team_await(me->team, exchange->contributors, wanted ? me->base + wanted : 0, &lowest,
                         err));
    for (; me->base + me->pulled < lowest; me->pulled++)
        MT_TRY(pull_bucket(exchange, rank, me->pulled, err));
    return MT_OK;
}

mt_status mt_exchange_offer(const mt_exchange *exchange, int rank, mt_error *err)
{
    mt_member *me = &exchange->members[rank];
    if (!me->buckets) return MT_OK;
    MT_TRY(me->device->backend->record(me->device, MT_STREAM_COMPUTE,
                                       me->buckets[me->offered++].ready, err));
    mt_team_advance(me->team, rank, me->base + me->offered);
    return pull_offered(exchange, rank, 0, err);
}

mt_status mt_exchange_reduce(const mt_exchange *exchange, int rank, mt_error *err)
{
    mt_member *me = &exchange->members[rank];
    while (me->buckets && me->pulled < exchange->buckets)
        MT_TRY(pull_offered(exchange, rank, me->pulled + 1, err));
    me->base += exchange->buckets + 1;
    me->offered = me->pulled = 0;
    if (!me->buckets) return MT_OK;
    MT_TRY(me->device->backend->record(me->device, MT_STREAM_REDUCE, me->reduced, err));
    return me->device->backend->wait(me->device, MT_STREAM_COMPUTE, me->reduced, err);
}

mt_status mt_exchange_share_weights(const mt_exchange *exchange, int rank, mt_error *err)
{
    mt_member *me = &exchange->members[rank];
    mt_device *device = me->device;
    const mt_backend *backend = device->backend;
    if (rank < exchange->contributors) {
        MT_TRY(backend->record(device, MT_STREAM_COMPUTE, me->updated, err));
        mt_team_advance(me->team, rank, me->base);
    }
    uint64_t lowest;
    MT_TRY(mt_team_await(me->team, exchange->contributors, me->base, &lowest, err));

    for (int turn = 0; turn < exchange->contributors; turn++) {
        const mt_member *owner = peer_of(exchange, rank, turn);
        if (owner == me) continue;
        MT_TRY(backend->wait(device, MT_STREAM_COMPUTE, owner->updated, err));
        for (size_t b = 0; b < exchange->buckets; b++) {
            const mt_range slice = mt_slice(exchange, b, (int)(owner - exchange->members));
            if (slice.begin == slice.end) continue;
            MT_TRY(backend->copy_from_peer(device, MT_STREAM_COMPUTE, me->weights + slice.begin,
                                           owner->device, owner->weights + slice.begin,
                                           (slice.end - slice.begin) * sizeof(float), err));
        }
    }
    return MT_OK;
}
