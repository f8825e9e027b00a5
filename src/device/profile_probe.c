/* Times one device's work: by the host's clock if that does the work, else between two events.
 * Events are read when the host is about to wait anyway, and only those already reached. */
#include "device/profile_store.h"

#include "base/clock.h"
#include "base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A driver blocks the host long before it is this many launches ahead. */
enum { RING = 2048 };

typedef struct {
    mt_label label;
    mt_period period;
    mt_stream stream;
    double flops, host_began;
    mt_event *began, *ended;
} timing;

struct mt_probe {
    mt_profile *profile;
    const mt_backend *plain;
    mt_backend timed;
    int place, steps;
    mt_period period;
    mt_event *origin;
    double origin_seconds; /* when it was reached */
    double track_ends[MT_STREAM_COUNT];
    size_t first, count, untimed; /* the first two: the timings that await their events */
    timing ring[RING];
};

static void keep(mt_probe *probe, const timing *t, double begin, double seconds)
{
    /* Events far from the origin are coarse, and spans on one track must not overlap. */
    begin = fmax(begin, probe->track_ends[t->stream]);
    probe->track_ends[t->stream] = begin + seconds;
    const int track = probe->plain->is_host ? MT_HOST_TRACK : MT_STREAM_TRACKS + (int)t->stream;
    mt_profile_add(probe->profile, &t->label, t->period, t->flops,
                   (mt_span){probe->place, track, begin, seconds, NULL});
}

static mt_status collect(mt_device *device, mt_error *err)
{
    mt_probe *probe = device->probe;
    for (; probe->count; probe->count--, probe->first = (probe->first + 1) % RING) {
        const timing *t = &probe->ring[probe->first];
        double seconds, offset;
        MT_TRY(probe->plain->seconds_between(device, t->began, t->ended, &seconds, err));
        if (isnan(seconds)) break;
        MT_TRY(probe->plain->seconds_between(device, probe->origin, t->began, &offset, err));
        keep(probe, t, probe->origin_seconds + offset, seconds);
    }
    return MT_OK;
}

/* `*out` is NULL if the work must go untimed. */
static mt_status begin(mt_device *device, mt_stream stream, const char *name, const char *detail,
                       timing **out, mt_error *err)
{
    mt_probe *probe = device->probe;
    *out = NULL;
    if (probe->count == RING) MT_TRY(collect(device, err));
    if (probe->count == RING) {
        probe->untimed++;
        return MT_OK;
    }
    timing *t = *out = &probe->ring[(probe->first + probe->count) % RING];
    const char *phase = mt_activity_current_phase();
    t->label = (mt_label){MT_ROW_WORK, name, phase ? phase : MT_NO_PHASE, ""};
    snprintf(t->label.detail, sizeof t->label.detail, "%s", detail);
    t->period = probe->period;
    t->stream = stream;
    t->flops = 0;
    t->host_began = mt_seconds();
    return probe->plain->record(device, stream, t->began, err);
}

static mt_status end(mt_device *device, const timing *t, mt_error *err)
{
    mt_probe *probe = device->probe;
    if (!t) return MT_OK;
    if (probe->plain->is_host) {
        keep(probe, t, t->host_began, mt_seconds() - t->host_began);
        return MT_OK;
    }
    MT_TRY(probe->plain->record(device, t->stream, t->ended, err));
    probe->count++;
    return MT_OK;
}

static mt_short_text shape(mt_tensor t)
{
    mt_short_text out;
    snprintf(out.text, sizeof out.text, "%dx%dx%dx%d", t.n, t.h, t.w, t.c);
    return out;
}

/* All three convolution ops show the forward pass's input and filter. */
static void describe(const mt_op *op, char detail[MT_DETAIL_SIZE])
{
    mt_tensor x = op->in[MT_CONV_X], filter = op->in[MT_CONV_FILTER];
    if (op->kind == MT_OP_CONV_DATA_GRAD) {
        x = op->out[0];
        filter = op->in[MT_DATA_GRAD_FILTER];
    } else if (op->kind == MT_OP_CONV_FILTER_GRAD) {
        x = op->in[MT_FILTER_GRAD_X];
        filter = op->conv.filter;
    } else if (op->kind != MT_OP_CONV) {
        snprintf(detail, MT_DETAIL_SIZE, "to %s", shape(op->out[0]).text);
        return;
    }
    snprintf(detail, MT_DETAIL_SIZE, "%s * %s, stride %d", shape(x).text, shape(filter).text,
             op->conv.stride);
}

mt_status mt_probe_launch(mt_device *device, mt_stream stream, mt_op_kind kind, const mt_op *op,
                          mt_kernel *kernel, const mt_operands *operands, mt_error *err)
{
    char detail[MT_DETAIL_SIZE] = "";
    timing *t;
    if (op) describe(op, detail);
    MT_TRY(begin(device, stream, mt_op_name(kind), detail, &t, err));
    if (t && op) t->flops = mt_op_flops(op);
    MT_TRY(device->backend->launch(device, stream, kernel, operands, err));
    return end(device, t, err);
}

static mt_status timed_upload(mt_device *device, mt_stream stream, void *to, const void *host,
                              size_t bytes, mt_error *err)
{
    timing *t;
    MT_TRY(begin(device, stream, "upload", mt_bytes((double)bytes).text, &t, err));
    MT_TRY(device->probe->plain->upload(device, stream, to, host, bytes, err));
    return end(device, t, err);
}

static mt_status timed_download(mt_device *device, mt_stream stream, void *host, const void *from,
                                size_t bytes, mt_error *err)
{
    timing *t;
    MT_TRY(begin(device, stream, "download", mt_bytes((double)bytes).text, &t, err));
    MT_TRY(device->probe->plain->download(device, stream, host, from, bytes, err));
    return end(device, t, err);
}

static mt_status timed_copy_from_peer(mt_device *device, mt_stream stream, void *to,
                                      const mt_device *peer, const void *from, size_t bytes,
                                      mt_error *err)
{
    char detail[MT_DETAIL_SIZE];
    timing *t;
    snprintf(detail, sizeof detail, "%s from %s", mt_bytes((double)bytes).text, peer->name);
    MT_TRY(begin(device, stream, "peer copy", detail, &t, err));
    MT_TRY(device->probe->plain->copy_from_peer(device, stream, to, peer, from, bytes, err));
    return end(device, t, err);
}

static mt_status collect_and_synchronize(mt_device *device, mt_stream stream, mt_error *err)
{
    MT_TRY(collect(device, err));
    return device->probe->plain->synchronize(device, stream, err);
}

static mt_status create_events(mt_device *device, mt_error *err)
{
    mt_probe *probe = device->probe;
    const mt_backend *backend = probe->plain;
    for (timing *t = probe->ring; t < probe->ring + RING; t++) {
        MT_TRY(backend->create_timed_event(device, &t->began, err));
        MT_TRY(backend->create_timed_event(device, &t->ended, err));
    }
    MT_TRY(backend->create_timed_event(device, &probe->origin, err));
    MT_TRY(backend->record(device, MT_STREAM_COMPUTE, probe->origin, err));
    MT_TRY(backend->await(device, probe->origin, err));
    probe->origin_seconds = mt_seconds();
    return MT_OK;
}

mt_status mt_profile_attach(mt_profile *profile, mt_device *device, mt_error *err)
{
    if (!profile) return MT_OK;
    mt_probe *probe = device->probe = mt_alloc(1, sizeof *probe, err);
    if (!probe) return MT_ERR_MEMORY;
    probe->profile = profile;
    probe->place = mt_board_own_place();
    probe->plain = device->backend;
    probe->timed = *device->backend;
    probe->timed.upload = timed_upload;
    probe->timed.download = timed_download;
    probe->timed.copy_from_peer = timed_copy_from_peer;
    probe->timed.synchronize = collect_and_synchronize;
    device->backend = &probe->timed;

    const mt_status status = probe->plain->is_host ? MT_OK : create_events(device, err);
    if (status != MT_OK) mt_profile_detach(device);
    return status;
}

void mt_profile_detach(mt_device *device)
{
    mt_probe *probe = device ? device->probe : NULL;
    if (!probe) return;
    mt_error ignored; /* what cannot be read counts as untimed */
    (void)collect(device, &ignored);
    pthread_mutex_lock(&probe->profile->lock);
    probe->profile->untimed += probe->untimed + probe->count;
    probe->profile->devices++;
    pthread_mutex_unlock(&probe->profile->lock);

    device->backend = probe->plain;
    device->probe = NULL;
    device->backend->destroy_event(device, probe->origin);
    for (timing *t = probe->ring; t < probe->ring + RING; t++) {
        device->backend->destroy_event(device, t->began);
        device->backend->destroy_event(device, t->ended);
    }
    free(probe);
}

void mt_profile_begin_step(mt_device *device)
{
    mt_probe *probe = device->probe;
    if (!probe) return;
    probe->period = probe->steps++ < MT_WARM_UP_STEPS ? MT_WARM_UP : MT_STEADY;
    mt_profile_enter_period(probe->profile, probe->period);
}

void mt_profile_end_step(mt_device *device)
{
    mt_probe *probe = device->probe;
    if (!probe) return;
    probe->period = MT_OUTSIDE_STEPS;
    mt_profile_enter_period(probe->profile, probe->period);
}
