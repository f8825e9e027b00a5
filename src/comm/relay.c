#include "comm/relay.h"

#include "base/memory.h"

#include <stdlib.h>

mt_status mt_relay_create(mt_relay *relay, mt_error *err)
{
    const size_t lanes = (size_t)relay->buckets->owners;
    if (!(relay->lanes = mt_alloc(lanes, sizeof *relay->lanes, err))) return MT_ERR_MEMORY;
    if (!relay->collectives) return MT_OK;
    if (!(relay->ids = mt_alloc(lanes, sizeof *relay->ids, err))) return MT_ERR_MEMORY;
    for (size_t lane = 0; mt_ranks_own(relay->ranks) == 0 && lane < lanes; lane++)
        MT_TRY(relay->collectives->new_id(&relay->ids[lane], err));
    return mt_ranks_copy(relay->ranks, 0, MT_ALL_RANKS, relay->ids, lanes * sizeof *relay->ids,
                         err);
}

void mt_relay_free(mt_relay *relay)
{
    free(relay->lanes);
    free(relay->ids);
}

/* Running statistics always travel exactly: a rounded variance could turn negative. */
static mt_wire_kind wire_of(const mt_relay *relay, mt_range slice, bool exact)
{
    return exact || slice.end <= relay->buckets->statistics || slice.begin == slice.end
               ? MT_WIRE_EXACT
               : relay->wire;
}

static mt_cargo cargo_of(const mt_relay *relay, mt_range slice, mt_wire_kind wire)
{
    const size_t length = mt_range_length(slice);
    if (wire == MT_WIRE_1BIT) {
        const size_t own = mt_wire_bytes(MT_WIRE_SIGNS, length);
        return (mt_cargo){MT_U8, own * (size_t)mt_ranks_count(relay->ranks),
                          own * (size_t)mt_ranks_own(relay->ranks), own};
    }
    const mt_dtype dtype = wire == MT_WIRE_16BIT ? MT_BF16 : relay->buckets->dtype;
    return (mt_cargo){dtype, length * mt_dtype_size(dtype), 0, length * mt_dtype_size(dtype)};
}

size_t mt_relay_device_bytes(const mt_relay *relay, int lane)
{
    size_t bytes = 0;
    for (size_t bucket = 0; bucket < relay->buckets->count; bucket++) {
        const mt_range slice = mt_slice(relay->buckets, bucket, lane);
        const mt_wire_kind wire = wire_of(relay, slice, false);
        if (wire != MT_WIRE_EXACT) bytes += cargo_of(relay, slice, wire).bytes;
        if (wire == MT_WIRE_1BIT) bytes += 2 * mt_range_length(slice) * sizeof(float);
    }
    return bytes;
}

double mt_relay_step_bytes(const mt_relay *relay)
{
    const double ranks = mt_ranks_count(relay->ranks);
    double bytes = 0;
    for (size_t bucket = 0; bucket < relay->buckets->count; bucket++) {
        const mt_range range = mt_bucket(relay->buckets, bucket);
        const mt_cargo cargo = cargo_of(relay, range, wire_of(relay, range, relay->exact));
        bytes += (cargo.dtype == MT_U8 ? 1 : 2) * (ranks - 1) / ranks * (double)cargo.bytes;
    }
    return bytes;
}

static mt_status prepare_packing(const mt_relay *relay, mt_device *device, mt_parcel *parcel,
                                 mt_error *err)
{
    const int length = (int)mt_range_length(parcel->slice);
    const bool signs = relay->wire == MT_WIRE_1BIT;
    const mt_cargo cargo = cargo_of(relay, parcel->slice, relay->wire);
    const mt_pack_attributes attributes = {signs ? MT_WIRE_SIGNS : MT_WIRE_BF16,
                                           mt_vector(relay->buckets->dtype, length)};
    mt_op pack = {.kind = MT_OP_PACK, .in = {attributes.sums}, .pack = attributes};
    mt_op unpack = {.kind = MT_OP_UNPACK,
                    .in = {mt_vector(cargo.dtype, (int)(cargo.bytes / mt_dtype_size(cargo.dtype)))},
                    .pack = attributes};
    if (cargo.bytes > INT32_MAX)
        return mt_fail(err, MT_ERR_INPUT,
                       "the buckets are too large for this wire; lower train.bucket_mb");
    if (signs) pack.in[MT_PACK_RESIDUAL] = mt_vector(MT_F32, length);
    for (size_t i = 0; signs && i < MT_COUNT(parcel->residuals); i++)
        MT_TRY(device->backend->allocate(device, (size_t)length * sizeof(float),
                                         &parcel->residuals[i], err));
    MT_TRY(device->backend->allocate(device, cargo.bytes, &parcel->message, err));
    MT_TRY(mt_prepare_alone(device, &pack, &parcel->pack, err));
    return mt_prepare_alone(device, &unpack, &parcel->unpack, err);
}

static mt_status open_parcel(const mt_relay *relay, mt_device *device, mt_parcel *parcel,
                             mt_error *err)
{
    const mt_wire_kind wire = wire_of(relay, parcel->slice, false);
    if (wire != MT_WIRE_EXACT) MT_TRY(prepare_packing(relay, device, parcel, err));
    if (relay->collectives || device->backend->is_host || !mt_range_length(parcel->slice))
        return MT_OK;
    const size_t exact = cargo_of(relay, parcel->slice, MT_WIRE_EXACT).bytes;
    const size_t cheap = cargo_of(relay, parcel->slice, wire).bytes;
    MT_TRY(device->backend->allocate_host(device->index, exact > cheap ? exact : cheap,
                                          &parcel->staging, err));
    return device->backend->create_event(device, &parcel->staged, err);
}

static mt_status check_job(void *context, mt_error *err)
{
    const mt_lane *lane = context;
    MT_TRY(mt_team_check(lane->team, err));
    return mt_ranks_check(lane->ranks, err);
}

mt_status mt_relay_join(mt_relay *relay, mt_team *team, int lane, mt_device *device, void *sums,
                        mt_error *err)
{
    const mt_buckets *buckets = relay->buckets;
    const size_t size = mt_dtype_size(buckets->dtype);
    mt_lane *me = &relay->lanes[lane];
    *me = (mt_lane){.team = team, .ranks = relay->ranks, .device = device};
    if (!(me->parcels = mt_alloc(buckets->count, sizeof *me->parcels, err))) return MT_ERR_MEMORY;
    size_t longest = 0;
    for (size_t bucket = 0; bucket < buckets->count; bucket++) {
        const mt_range slice = mt_slice(buckets, bucket, lane);
        me->parcels[bucket] =
            (mt_parcel){.slice = slice, .sums = (char *)sums + slice.begin * size};
        MT_TRY(open_parcel(relay, device, &me->parcels[bucket], err));
        if (mt_range_length(slice) > longest) longest = mt_range_length(slice);
    }
    if (relay->idle)
        MT_TRY(device->backend->allocate_host(device->index, longest * size, &me->zeros, err));
    if (!relay->collectives) return device->backend->create_event(device, &me->arrived, err);
    return relay->collectives->join(device, &relay->ids[lane], mt_ranks_own(relay->ranks),
                                    mt_ranks_count(relay->ranks), (mt_group_watch){check_job, me},
                                    &me->group, err);
}

void mt_relay_quit(mt_relay *relay, int lane)
{
    mt_lane *me = &relay->lanes[lane];
    mt_device *device = me->device;
    if (!device) return;
    const mt_backend *backend = device->backend;
    if (me->group) relay->collectives->leave(me->group);
    for (size_t bucket = 0; me->parcels && bucket < relay->buckets->count; bucket++) {
        const mt_parcel *parcel = &me->parcels[bucket];
        backend->release(device, parcel->message);
        backend->release(device, parcel->residuals[0]);
        backend->release(device, parcel->residuals[1]);
        backend->discard(device, parcel->pack);
        backend->discard(device, parcel->unpack);
        backend->destroy_event(device, parcel->staged);
        if (parcel->staging) backend->release_host(device->index, parcel->staging);
    }
    if (me->zeros) backend->release_host(device->index, me->zeros);
    backend->destroy_event(device, me->arrived);
    free(me->parcels);
    *me = (mt_lane){0};
}

static mt_status pack(const mt_relay *relay, const mt_lane *lane, mt_parcel *parcel, mt_error *err)
{
    mt_device *device = lane->device;
    const mt_wire_kind wire = wire_of(relay, parcel->slice, relay->exact);
    const size_t bytes = cargo_of(relay, parcel->slice, MT_WIRE_EXACT).bytes;
    parcel->cargo = cargo_of(relay, parcel->slice, wire);
    parcel->on_device = wire == MT_WIRE_EXACT ? parcel->sums : parcel->message;
    parcel->on_host = parcel->staging ? parcel->staging : parcel->on_device;
    if (relay->idle && bytes)
        MT_TRY(device->backend->upload(device, MT_STREAM_REDUCE, parcel->sums, lane->zeros, bytes,
                                       err));
    if (wire == MT_WIRE_EXACT) return MT_OK;
    const mt_operands operands = {
        .in = {parcel->sums, parcel->residuals[relay->turn]},
        .out = {parcel->on_device + parcel->cargo.own_offset, parcel->residuals[!relay->turn]}};
    return mt_launch_alone(device, MT_STREAM_REDUCE, MT_OP_PACK, parcel->pack, &operands, err);
}

static mt_status unpack(const mt_lane *lane, const mt_parcel *parcel, mt_stream stream,
                        mt_error *err)
{
    if (parcel->on_device == parcel->sums) return MT_OK;
    const mt_operands operands = {.in = {parcel->message}, .out = {parcel->sums}};
    return mt_launch_alone(lane->device, stream, MT_OP_UNPACK, parcel->unpack, &operands, err);
}

static mt_status send_on_device(const mt_relay *relay, const mt_lane *lane, const mt_parcel *parcel,
                                mt_error *err)
{
    const mt_cargo cargo = parcel->cargo;
    char *at = parcel->on_device;
    if (cargo.bytes == 0) return MT_OK;
    if (cargo.dtype == MT_U8)
        MT_TRY(relay->collectives->gather(lane->group, MT_STREAM_REDUCE, at + cargo.own_offset,
                                          cargo.own_bytes, at, err));
    else
        MT_TRY(relay->collectives->sum(lane->group, MT_STREAM_REDUCE, at, at,
                                       cargo.bytes / mt_dtype_size(cargo.dtype), cargo.dtype, err));
    return unpack(lane, parcel, MT_STREAM_REDUCE, err);
}

mt_status mt_relay_send(const mt_relay *relay, int lane, size_t bucket, mt_error *err)
{
    mt_lane *me = &relay->lanes[lane];
    mt_parcel *parcel = &me->parcels[bucket];
    const mt_backend *backend = me->device->backend;
    MT_TRY(pack(relay, me, parcel, err));
    if (relay->collectives) return send_on_device(relay, me, parcel, err);
    if (parcel->staging) {
        const size_t own = parcel->cargo.own_offset;
        MT_TRY(backend->download(me->device, MT_STREAM_REDUCE, parcel->on_host + own,
                                 parcel->on_device + own, parcel->cargo.own_bytes, err));
        MT_TRY(backend->record(me->device, MT_STREAM_REDUCE, parcel->staged, err));
    }
    mt_team_raise(me->team, &me->sent, me->received + bucket + 1);
    return MT_OK;
}

/* On the upload stream, as the reduce stream waits for the end of backward by now. */
mt_status mt_relay_receive(const mt_relay *relay, int lane, mt_error *err)
{
    mt_lane *me = &relay->lanes[lane];
    const mt_backend *backend = me->device->backend;
    if (relay->collectives) return MT_OK;
    for (const mt_parcel *parcel = me->parcels; parcel < me->parcels + relay->buckets->count;
         parcel++) {
        MT_TRY(mt_team_wait_for(me->team, &me->carried, ++me->received, "courier", err));
        if (parcel->staging)
            MT_TRY(backend->upload(me->device, MT_STREAM_UPLOAD, parcel->on_device, parcel->on_host,
                                   parcel->cargo.bytes, err));
        MT_TRY(unpack(me, parcel, MT_STREAM_UPLOAD, err));
    }
    MT_TRY(backend->record(me->device, MT_STREAM_UPLOAD, me->arrived, err));
    return backend->wait(me->device, MT_STREAM_COMPUTE, me->arrived, err);
}

mt_status mt_relay_copy_residuals(const mt_relay *relay, int lane, float *host, bool to_device,
                                  mt_error *err)
{
    const mt_lane *me = &relay->lanes[lane];
    const mt_backend *backend = me->device->backend;
    for (const mt_parcel *p = me->parcels; p < me->parcels + relay->buckets->count; p++) {
        float *place = host + p->slice.begin;
        const size_t bytes = mt_range_length(p->slice) * sizeof *place;
        void *own = p->residuals[relay->turn];
        if (!own) continue;
        MT_TRY(to_device
                   ? backend->upload(me->device, MT_STREAM_COMPUTE, own, place, bytes, err)
                   : backend->download(me->device, MT_STREAM_COMPUTE, place, own, bytes, err));
    }
    return MT_OK;
}
