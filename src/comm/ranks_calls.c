/* The collective calls, as rounds of a transport. */
#include "base/activity.h"
#include "base/memory.h"
#include "comm/ranks.h"
#include "comm/ranks_watch.h"
#include "math/bf16.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CACHE_LINE = 64, BLOCK_ITEMS = 2048 };

typedef enum { CALL_SUM, CALL_GATHER, CALL_CONCATENATE, CALL_COPY } call_kind;

/* What the ranks compare before any data moves. */
typedef struct {
    int32_t kind, dtype, from, to;
    uint64_t bytes;
} call;

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* How much of the `most` bytes from `start` lies within `total`. */
static size_t within(size_t total, size_t start, size_t most)
{
    return start < total ? smaller(total - start, most) : 0;
}

/* Each rank's share of a window. */
static size_t part_bytes(const mt_transport *t)
{
    return (size_t)(MT_WINDOW_BYTES / CACHE_LINE / t->count) * CACHE_LINE;
}

/* Makes this rank's error the job's, and gives the job's. */
static mt_status give_up(mt_ranks *ranks, mt_error *err)
{
    const mt_status own = err->status;
    mt_ranks_abort(ranks, err);
    const mt_status first = mt_ranks_check(ranks, err);
    return first == MT_OK ? own : first;
}

static mt_status run_round(mt_ranks *ranks, mt_round round, mt_error *err)
{
    mt_transport *t = ranks->transport;
    mt_activity_wait_for(MT_WAIT_RANK, MT_OTHER_RANKS);
    bool done = false;
    mt_status status = t->begin(t, &round, err);
    while (status == MT_OK && !done) {
        status = t->await(t, MT_BEAT_SECONDS / 2, &done, err);
        if (status == MT_OK && !done) status = mt_ranks_watch_linger(ranks->watch, err);
    }
    mt_activity_woken();
    if (status != MT_OK) return give_up(ranks, err);
    mt_activity_advance();
    return MT_OK;
}

typedef struct {
    char text[96];
} call_text;

static call_text describe(call c)
{
    call_text out;
    const char *type = c.dtype == MT_I64 ? "int64" : c.dtype == MT_F32 ? "fp32" : "bf16";
    char to[24] = "all";
    if (c.to != MT_ALL_RANKS) snprintf(to, sizeof to, "rank %d", c.to);
    if (c.kind == CALL_SUM)
        snprintf(out.text, sizeof out.text, "sums %" PRIu64 " bytes of %s", c.bytes, type);
    else if (c.kind == CALL_COPY)
        snprintf(out.text, sizeof out.text, "copies %" PRIu64 " bytes from rank %d to %s", c.bytes,
                 c.from, to);
    else
        snprintf(out.text, sizeof out.text, "%s %" PRIu64 " bytes",
                 c.kind == CALL_GATHER ? "gathers" : "concatenates", c.bytes);
    return out;
}

/* Valid until the round after begin_call's. */
static call call_of(mt_transport *t, int rank, call own)
{
    if (rank != t->own) memcpy(&own, t->inbox(t, rank), sizeof own);
    return own;
}

static mt_status begin_call(mt_ranks *ranks, call own, mt_error *err)
{
    mt_transport *t = ranks->transport;
    MT_TRY(mt_ranks_watch_enter(ranks->watch, err));
    memcpy(t->outbox(t), &own, sizeof own);
    MT_TRY(run_round(ranks, (mt_round){.kind = MT_ROUND_SHARE, .bytes = sizeof own}, err));
    const call first = call_of(t, 0, own);
    for (int rank = 1; rank < t->count; rank++) {
        const call c = call_of(t, rank, own);
        if (c.kind == first.kind && c.dtype == first.dtype && c.from == first.from &&
            c.to == first.to && (c.bytes == first.bytes || c.kind == CALL_CONCATENATE))
            continue;
        mt_error_set(err, MT_ERR_INTERNAL, "the ranks are out of step: %s %s, but %s %s",
                     mt_ranks_name(ranks, 0), describe(first).text, mt_ranks_name(ranks, rank),
                     describe(c).text);
        mt_ranks_watch_fail(ranks->watch, err);
        return give_up(ranks, err);
    }
    return MT_OK;
}

static void add_integers(mt_transport *t, size_t start, size_t count, uint64_t *restrict own)
{
    for (int rank = 0; rank < t->count; rank++) {
        if (rank == t->own) continue;
        const uint64_t *restrict terms = (const void *)(t->inbox(t, rank) + start);
        for (size_t i = 0; i < count; i++)
            own[i] += terms[i];
    }
}

static void add_floats(mt_transport *t, size_t start, size_t count, mt_dtype dtype, void *own)
{
    float sums[BLOCK_ITEMS];
    for (size_t i = 0; i < count; i++)
        sums[i] = -0.0F; /* the zero that changes no term */
    for (int rank = 0; rank < t->count; rank++) {
        const void *terms = rank == t->own ? own : t->inbox(t, rank) + start;
        if (dtype == MT_F32)
            for (size_t i = 0; i < count; i++)
                sums[i] += ((const float *)terms)[i];
        else
            for (size_t i = 0; i < count; i++)
                sums[i] += mt_bf16_to_float(((const uint16_t *)terms)[i]);
    }
    if (dtype == MT_F32)
        memcpy(own, sums, count * sizeof *sums);
    else
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)own)[i] = mt_float_to_bf16(sums[i]);
}

/* Adds what the others sent to this rank's part, and puts the sums in the outbox too. */
static void add_part(mt_transport *t, char *own, size_t bytes, mt_dtype dtype)
{
    const size_t size = mt_dtype_size(dtype), block = BLOCK_ITEMS * size;
    char *out = t->outbox(t);
    for (size_t start = 0; start < bytes; start += block) {
        const size_t length = within(bytes, start, block);
        if (dtype == MT_I64)
            add_integers(t, start, length / size, (void *)(own + start));
        else
            add_floats(t, start, length / size, dtype, own + start);
        memcpy(out + start, own + start, length);
    }
}

/* Each rank adds up one part and shares it. A library's own reduction would add floats in an order
 * of its choice, and round bf16 after every term. */
static mt_status sum_window(mt_ranks *ranks, char *data, size_t bytes, mt_dtype dtype,
                            mt_error *err)
{
    mt_transport *t = ranks->transport;
    const size_t count = (size_t)t->count,
                 part = mt_round_up((bytes + count - 1) / count, CACHE_LINE);
    const size_t own = (size_t)t->own * part;
    char *out = t->outbox(t);
    for (size_t start = 0; start < bytes; start += part)
        if (start != own) memcpy(out + start, data + start, within(bytes, start, part));
    MT_TRY(run_round(ranks, (mt_round){.kind = MT_ROUND_SCATTER, .bytes = part}, err));
    if (own < bytes) add_part(t, data + own, within(bytes, own, part), dtype);
    MT_TRY(run_round(ranks, (mt_round){.kind = MT_ROUND_SHARE, .bytes = part}, err));
    for (size_t start = 0; start < bytes; start += part)
        if (start != own)
            memcpy(data + start, t->inbox(t, (int)(start / part)), within(bytes, start, part));
    return MT_OK;
}

mt_status mt_ranks_sum(mt_ranks *ranks, void *data, size_t count, mt_dtype dtype, mt_error *err)
{
    if (dtype != MT_I64 && dtype != MT_F32 && dtype != MT_BF16)
        return mt_fail(err, MT_ERR_INTERNAL, "ranks sum only int64, fp32 and bf16");
    if (!ranks) return MT_OK;
    const size_t bytes = count * mt_dtype_size(dtype);
    MT_TRY(begin_call(ranks, (call){.kind = CALL_SUM, .dtype = dtype, .bytes = bytes}, err));
    const size_t window = part_bytes(ranks->transport) * (size_t)ranks->transport->count;
    for (size_t start = 0; start < bytes; start += window)
        MT_TRY(sum_window(ranks, (char *)data + start, within(bytes, start, window), dtype, err));
    mt_ranks_watch_finish(ranks->watch);
    return MT_OK;
}

/* Lays every rank's bytes end to end in `all`. They have `sizes`, or without those all `most`. */
static mt_status share(mt_ranks *ranks, const char *own, const size_t *sizes, size_t most,
                       char *all, mt_error *err)
{
    mt_transport *t = ranks->transport;
    const size_t part = part_bytes(t);
    for (size_t start = 0; start < most; start += part) {
        const size_t sent = within(sizes ? sizes[t->own] : most, start, part);
        if (sent) memcpy(t->outbox(t), own + start, sent);
        const mt_round round = {.kind = MT_ROUND_SHARE, .bytes = within(most, start, part)};
        MT_TRY(run_round(ranks, round, err));
        char *place = all;
        for (int rank = 0; rank < t->count; rank++) {
            const size_t size = sizes ? sizes[rank] : most, length = within(size, start, part);
            if (length && rank != t->own) memcpy(place + start, t->inbox(t, rank), length);
            if (length && rank == t->own && place != own)
                memcpy(place + start, own + start, length);
            place += size;
        }
    }
    mt_ranks_watch_finish(ranks->watch);
    return MT_OK;
}

mt_status mt_ranks_gather(mt_ranks *ranks, const void *own, size_t bytes, void *all, mt_error *err)
{
    if (!ranks) {
        if (bytes) memmove(all, own, bytes);
        return MT_OK;
    }
    MT_TRY(begin_call(ranks, (call){.kind = CALL_GATHER, .bytes = bytes}, err));
    return share(ranks, own, NULL, bytes, all, err);
}

mt_status mt_ranks_concatenate(mt_ranks *ranks, const void *own, size_t bytes, void **all,
                               size_t *all_bytes, mt_error *err)
{
    *all = NULL;
    const call c = {.kind = CALL_CONCATENATE, .bytes = bytes};
    if (ranks) MT_TRY(begin_call(ranks, c, err));
    size_t sizes[MT_MAX_RANKS] = {0}, total = 0, most = 0;
    for (int rank = 0; rank < mt_ranks_count(ranks); rank++) {
        sizes[rank] = ranks ? call_of(ranks->transport, rank, c).bytes : bytes;
        total += sizes[rank];
        if (sizes[rank] > most) most = sizes[rank];
    }
    char *joined = mt_alloc(total + 1, 1, err);
    if (!joined) return give_up(ranks, err);
    const mt_status status = ranks ? share(ranks, own, sizes, most, joined, err)
                                   : mt_ranks_gather(NULL, own, bytes, joined, err);
    if (status != MT_OK) {
        free(joined);
        return status;
    }
    *all = joined;
    *all_bytes = total;
    return MT_OK;
}

mt_status mt_ranks_copy(mt_ranks *ranks, int from, int to, void *data, size_t bytes, mt_error *err)
{
    const int count = mt_ranks_count(ranks);
    if (from < 0 || from >= count || to < MT_ALL_RANKS || to >= count)
        return mt_fail(err, MT_ERR_INTERNAL, "a copy from rank %d to rank %d, of %d", from, to,
                       count);
    if (!ranks) return MT_OK;
    mt_transport *t = ranks->transport;
    MT_TRY(
        begin_call(ranks, (call){.kind = CALL_COPY, .from = from, .to = to, .bytes = bytes}, err));
    const bool sends = t->own == from, receives = !sends && (t->own == to || to == MT_ALL_RANKS);
    for (size_t start = 0; start < bytes && from != to; start += MT_WINDOW_BYTES) {
        const size_t length = within(bytes, start, MT_WINDOW_BYTES);
        if (sends) memcpy(t->outbox(t), (char *)data + start, length);
        MT_TRY(run_round(ranks, (mt_round){MT_ROUND_SEND, length, from, to}, err));
        if (receives) memcpy((char *)data + start, t->inbox(t, from), length);
    }
    mt_ranks_watch_finish(ranks->watch);
    return MT_OK;
}
