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

mt_status mt_exchange_create(mt_exchange *exchange, int members, mt_error *err)
{
    exchange->members = mt_alloc((size_t)members, sizeof(mt_member), err);
    return exchange->members ? MT_OK : MT_ERR_MEMORY;
}

void mt_exchange_free(mt_exchange *exchange)
{
    free(exchange->members);
    exchange->members = NULL;
}

size_t mt_exchange_staging_bytes(const mt_exchange *exchange, const mt_backend *backend)
{
    const size_t size = mt_dtype_size(exchange->buckets.dtype);
    const size_t best = mt_round_up(backend->copy_bytes / size, MT_CHUNK);
    const size_t bucket = mt_range_length(mt_bucket(&exchange->buckets, 0));
    return exchange->contributors == 1 ? 0 : (best < bucket ? best : bucket) * size;
}

static mt_status prepare_add(const mt_exchange *exchange, mt_device *device, size_t length,
                             mt_kernel **out, mt_error *err)
{
    const mt_tensor piece = mt_vector(exchange->buckets.dtype, (int)length);
    mt_op op = {.kind = MT_OP_ADD, .in = {piece, piece}};
    return length ? mt_prepare_alone(device, &op, out, err) : MT_OK;
}

mt_status mt_exchange_join(mt_exchange *exchange, mt_team *team, int member, mt_device *device,
                           void *sums, float *weights, mt_error *err)
{
    const mt_backend *backend = device->backend;
    const size_t size = mt_dtype_size(exchange->buckets.dtype);
    mt_member *me = &exchange->members[member];
    *me = (mt_member){.team = team, .device = device, .sums = sums, .weights = weights};
    const bool owner = member<exchange->buckets.owners, has_peers = exchange->contributors> 1;
    if (owner) MT_TRY(backend->create_event(device, &me->updated, err));
    if (member >= exchange->contributors || (!has_peers && !exchange->relay)) return MT_OK;

    if (!(me->buckets = mt_alloc(exchange->buckets.count, sizeof *me->buckets, err)))
        return MT_ERR_MEMORY;
    for (size_t b = 0; b < exchange->buckets.count; b++)
        MT_TRY(backend->create_event(device, &me->buckets[b].ready, err));
    if (owner) MT_TRY(backend->create_event(device, &me->reduced, err));
    if (!owner || !has_peers) return MT_OK;

    me->piece = mt_exchange_staging_bytes(exchange, backend) / size;
    MT_TRY(backend->allocate(device, me->piece * size, &me->staging, err));
    MT_TRY(prepare_add(exchange, device, me->piece, &me->add_piece, err));
    for (size_t b = 0; b < exchange->buckets.count; b++)
        MT_TRY(prepare_add(exchange, device,
                           mt_range_length(mt_slice(&exchange->buckets, b, member)) % me->piece,
                           &me->buckets[b].add_last, err));
    return MT_OK;
}

void mt_exchange_quit(mt_exchange *exchange, int member)
{
    mt_member *me = &exchange->members[member];
    if (!me->device) return;
    const mt_backend *backend = me->device->backend;
    for (size_t b = 0; me->buckets && b < exchange->buckets.count; b++) {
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
static const mt_member *peer_of(const mt_exchange *exchange, int member, int turn)
{
    return &exchange->members[(member + turn) % exchange->contributors];
}

static mt_status pull_bucket(const mt_exchange *exchange, int member, size_t bucket, mt_error *err)
{
    const mt_member *me = &exchange->members[member];
    mt_device *device = me->device;
    const mt_backend *backend = device->backend;
    const mt_range slice = mt_slice(&exchange->buckets, bucket, member);
    const size_t size = mt_dtype_size(exchange->buckets.dtype);

    for (int turn = 0; turn < exchange->contributors; turn++)
        MT_TRY(backend->wait(device, MT_STREAM_REDUCE,
                             peer_of(exchange, member, turn)->buckets[bucket].ready, err));
    for (size_t at = slice.begin; me->piece && at < slice.end; at += me->piece) {
        const bool last = slice.end - at < me->piece;
        const size_t bytes = (last ? slice.end - at : me->piece) * size;
        const mt_operands operands = {.in = {me->sums + at * size, me->staging},
                                      .out = {me->sums + at * size}};
        for (int turn = 1; turn < exchange->contributors; turn++) {
            const mt_member *peer = peer_of(exchange, member, turn);
            MT_TRY(backend->copy_from_peer(device, MT_STREAM_REDUCE, me->staging, peer->device,
                                           peer->sums + at * size, bytes, err));
            MT_TRY(mt_launch_alone(device, MT_STREAM_REDUCE, MT_OP_ADD,
                                   last ? me->buckets[bucket].add_last : me->add_piece, &operands,
                                   err));
        }
    }
    return exchange->relay ? mt_relay_send(exchange->relay, member, bucket, err) : MT_OK;
}

/* Waits until all have offered `wanted` buckets, and pulls all that they have. */
static mt_status pull_offered(const mt_exchange *exchange, int member, size_t wanted, mt_error *err)
{
    mt_member *me = &exchange->members[member];
    uint64_t lowest;
    MT_TRY(mt_team_await(me->team, exchange->contributors, wanted ? me->base + wanted : 0, &lowest,
                         err));
    for (; me->base + me->pulled < lowest; me->pulled++)
        MT_TRY(pull_bucket(exchange, member, me->pulled, err));
    return MT_OK;
}

mt_status mt_exchange_offer(const mt_exchange *exchange, int member, mt_error *err)
{
    mt_member *me = &exchange->members[member];
    if (!me->buckets) return MT_OK;
    MT_TRY(me->device->backend->record(me->device, MT_STREAM_COMPUTE,
                                       me->buckets[me->offered++].ready, err));
    mt_team_advance(me->team, member, me->base + me->offered);
    return member < exchange->buckets.owners ? pull_offered(exchange, member, 0, err) : MT_OK;
}

mt_status mt_exchange_reduce(const mt_exchange *exchange, int member, mt_error *err)
{
    mt_member *me = &exchange->members[member];
    const bool pulls = me->buckets && member < exchange->buckets.owners;
    while (me->buckets && me->offered < exchange->buckets.count)
        MT_TRY(mt_exchange_offer(exchange, member, err));
    while (pulls && me->pulled < exchange->buckets.count)
        MT_TRY(pull_offered(exchange, member, me->pulled + 1, err));
    me->base += exchange->buckets.count + 1;
    me->offered = me->pulled = 0;
    if (!pulls) return MT_OK;
    if (exchange->relay) MT_TRY(mt_relay_receive(exchange->relay, member, err));
    MT_TRY(me->device->backend->record(me->device, MT_STREAM_REDUCE, me->reduced, err));
    return me->device->backend->wait(me->device, MT_STREAM_COMPUTE, me->reduced, err);
}

mt_status mt_exchange_share_weights(const mt_exchange *exchange, int member, mt_error *err)
{
    mt_member *me = &exchange->members[member];
    mt_device *device = me->device;
    const mt_backend *backend = device->backend;
    const int owners = exchange->buckets.owners;
    if (member < owners) {
        MT_TRY(backend->record(device, MT_STREAM_COMPUTE, me->updated, err));
        mt_team_advance(me->team, member, me->base);
    }
    uint64_t lowest;
    MT_TRY(mt_team_await(me->team, owners, me->base, &lowest, err));

    for (int turn = 0; turn < owners; turn++) {
        const mt_member *owner = &exchange->members[(member + turn) % owners];
        if (owner == me) continue;
        MT_TRY(backend->wait(device, MT_STREAM_COMPUTE, owner->updated, err));
        for (size_t b = 0; b < exchange->buckets.count; b++) {
            const mt_range slice =
                mt_slice(&exchange->buckets, b, (int)(owner - exchange->members));
            if (slice.begin == slice.end) continue;
            MT_TRY(backend->copy_from_peer(device, MT_STREAM_COMPUTE, me->weights + slice.begin,
                                           owner->device, owner->weights + slice.begin,
                                           mt_range_length(slice) * sizeof(float), err));
        }
    }
    return MT_OK;
}
