#include "comm/links.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>

/* A device holds its own pattern, then room for a peer's. */
enum { PATTERN_WORDS = 1 << 18, PATTERN_BYTES = PATTERN_WORDS * sizeof(uint32_t) };

mt_status mt_links_create(mt_links *links, mt_error *err)
{
    const size_t members = (size_t)links->members;
    links->ends = mt_alloc(members, sizeof *links->ends, err);
    links->states = mt_alloc(members * members, sizeof *links->states, err);
    return links->ends && links->states ? MT_OK : MT_ERR_MEMORY;
}

void mt_links_free(mt_links *links)
{
    free(links->ends);
    free(links->states);
}

/* No two members agree on any word, so what an earlier copy left cannot pass for this one. */
static uint32_t pattern_word(int rank, uint32_t index)
{
    return (index * 0x9e3779b1U) ^ ((uint32_t)(rank + 1) * 0x01010101U);
}

static mt_status copy_arrives(mt_links *links, int rank, int from, uint32_t *host, bool *arrived,
                              mt_error *err)
{
    mt_device *device = links->ends[rank].device;
    const mt_backend *backend = device->backend;
    const mt_link_end *peer = &links->ends[from];
    void *room = (char *)links->ends[rank].pattern + PATTERN_BYTES;
    bool stalled = false;
    MT_TRY(backend->copy_from_peer(device, MT_STREAM_REDUCE, room, peer->device, peer->pattern,
                                   PATTERN_BYTES, err));
    MT_TRY(backend->synchronize_within(device, MT_STREAM_REDUCE, links->timeout, &stalled, err));
    if (stalled) {
        links->stalled = true;
        return mt_fail(err, MT_ERR_DEVICE,
                       "a copy from %s to %s did not finish in %g s (train.link_timeout); turn "
                       "direct copies off with --set train.peer_copies=false",
                       peer->device->name, device->name, links->timeout);
    }
    MT_TRY(backend->download(device, MT_STREAM_REDUCE, host, room, PATTERN_BYTES, err));
    MT_TRY(backend->synchronize(device, MT_STREAM_REDUCE, err));
    uint32_t differences = 0;
    for (uint32_t i = 0; i < PATTERN_WORDS; i++)
        differences |= host[i] ^ pattern_word(from, i);
    *arrived = differences == 0;
    return MT_OK;
}

static mt_status test_link(mt_links *links, int rank, int from, uint32_t *host, mt_error *err)
{
    mt_device *device = links->ends[rank].device;
    const mt_device *peer = links->ends[from].device;
    mt_link_state *state = &links->states[rank * links->members + from];
    mt_route route = links->allow_direct ? MT_ROUTE_DIRECT : MT_ROUTE_HOST;
    bool arrived;
    MT_TRY(device->backend->connect(device, peer, &route, err));
    *state = route == MT_ROUTE_DIRECT ? MT_LINK_DIRECT
             : links->allow_direct    ? MT_LINK_ABSENT
                                      : MT_LINK_TURNED_OFF;
    MT_TRY(copy_arrives(links, rank, from, host, &arrived, err));
    if (!arrived && route == MT_ROUTE_DIRECT) {
        *state = MT_LINK_WRONG;
        route = MT_ROUTE_HOST;
        MT_TRY(device->backend->connect(device, peer, &route, err));
        MT_TRY(copy_arrives(links, rank, from, host, &arrived, err));
    }
    if (arrived) return MT_OK;
    return mt_fail(
        err, MT_ERR_DEVICE,
        "copies from %s to %s deliver wrong data, even through host memory; leave one of "
        "them out",
        peer->name, device->name);
}

static mt_status test_links(mt_links *links, mt_team *team, int rank, uint32_t *host, mt_error *err)
{
    mt_link_end *me = &links->ends[rank];
    const mt_backend *backend = me->device->backend;
    for (uint32_t i = 0; i < PATTERN_WORDS; i++)
        host[i] = pattern_word(rank, i);
    MT_TRY(backend->allocate(me->device, 2 * (size_t)PATTERN_BYTES, &me->pattern, err));
    MT_TRY(backend->upload(me->device, MT_STREAM_REDUCE, me->pattern, host, PATTERN_BYTES, err));
    MT_TRY(backend->synchronize(me->device, MT_STREAM_REDUCE, err));
    MT_TRY(mt_team_meet(team, NULL, NULL, err));
    for (int from = 0; from < links->sources; from++) {
        MT_TRY(mt_team_check(team, err));
        if (from != rank) MT_TRY(test_link(links, rank, from, host, err));
    }
    return mt_team_meet(team, NULL, NULL, err);
}

mt_status mt_links_test(mt_links *links, mt_team *team, int rank, mt_device *device, mt_error *err)
{
    links->ends[rank].device = device;
    if (links->members == 1) return MT_OK;
    /* Not the back end's host memory: releasing that could hang after a stall. */
    uint32_t *host = mt_alloc(PATTERN_WORDS, sizeof *host, err);
    const mt_status status = host ? test_links(links, team, rank, host, err) : MT_ERR_MEMORY;
    free(host);
    return status;
}

void mt_links_quit(mt_links *links, int rank)
{
    mt_link_end *me = &links->ends[rank];
    if (me->device) me->device->backend->release(me->device, me->pattern);
    *me = (mt_link_end){0};
}

static void report_state(const mt_links *links, mt_link_state state, mt_log_level level,
                         const char *cause, const mt_log *log)
{
    enum { MOST_NAMED = 8 };
    mt_text pairs = {0};
    int count = 0;
    for (int link = 0; link < links->members * links->members; link++)
        if (links->states[link] == state && ++count <= MOST_NAMED)
            mt_text_printf(&pairs, "%s%s to %s", count > 1 ? ", " : "",
                           links->ends[link % links->members].device->name,
                           links->ends[link / links->members].device->name);
    if (count)
        mt_log_line(log, level, "%d link%s through host memory, because %s: %s%s", count,
                    count == 1 ? " goes" : "s go", cause, mt_text_string(&pairs),
                    count > MOST_NAMED ? ", ..." : "");
    mt_text_free(&pairs);
}

void mt_links_report(const mt_links *links, const mt_log *log)
{
    report_state(links, MT_LINK_TURNED_OFF, MT_LOG_INFO, "train.peer_copies is off", log);
    report_state(links, MT_LINK_ABSENT, MT_LOG_INFO, "there is no peer access", log);
    report_state(links, MT_LINK_WRONG, MT_LOG_WARNING, "direct copies deliver wrong data", log);
}
