/* What a rank's workers share: their report, the ways between their devices, and the saver. */
#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "train/trainer.h"

#include <stdlib.h>

static mt_status allocate_report(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const size_t chunks = session->model.params.trainable_length / MT_CHUNK;
    const size_t passes = (size_t)session->model.options.passes;
    const size_t samples = (size_t)session->config.train.batch;
    const size_t workers = (size_t)session->devices.total;
    mt_step_report *r = &t->report;
    const size_t shared = mt_round_up(sizeof *r->requests + workers * sizeof *r->workers +
                                          passes * sizeof *r->losses + samples * sizeof *r->images,
                                      sizeof(int64_t));
    void *block;
    MT_TRY(mt_session_allocate_host(
        session, sizeof *r->controls + chunks * sizeof *r->squares + shared + sizeof *r->rule,
        &block, err));
    r->controls = block;
    r->squares = (void *)(r->controls + 1);
    r->requests = (void *)(r->squares + chunks);
    r->workers = (void *)(r->requests + 1);
    r->losses = (void *)(r->workers + workers);
    r->images = (void *)(r->losses + passes);
    r->rule = (void *)((char *)r->requests + shared);
    r->shared_words = shared / sizeof(int64_t);
    return MT_OK;
}

/* A rank with no micro-batch still has one worker in the sums, to keep its weights up. */
static int contributors_of(int first, int count, int passes)
{
    return mt_max_int(mt_min_int(count, passes - first), 1);
}

/* Slices must be the same in every rank, so each has as many owners as the smallest can. */
static int count_owners(const mt_session *session)
{
    const mt_devices *devices = &session->devices;
    int owners = devices->count;
    for (int rank = 0, first = 0; first < devices->total; first += devices->counts[rank++])
        owners = mt_min_int(
            owners, contributors_of(first, devices->counts[rank], session->model.options.passes));
    return owners;
}

/* NCCL is used if every rank can; else `route` says why not. */
static mt_status choose_collectives(const mt_session *session, const mt_collectives **chosen,
                                    mt_text *route, mt_error *err)
{
    const mt_collectives *collectives = mt_gpu_collectives();
    const char *transport = mt_ranks_transport(session->ranks);
    mt_error obstacle = {.message = "another rank cannot load NCCL"};
    char library[96] = "";
    int64_t unable = 1;
    *chosen = NULL;
    if (!mt_devices_are_gpus(&session->devices)) {
        mt_text_printf(route, "%s", transport);
        return MT_OK;
    }
    if (!session->config.ranks.nccl)
        mt_error_set(&obstacle, MT_ERR_INPUT, "ranks.nccl is off");
    else if (session->devices.cards_shared)
        mt_error_set(&obstacle, MT_ERR_INPUT, "NCCL cannot share a GPU");
    else if (!collectives)
        mt_error_set(&obstacle, MT_ERR_INPUT, "this build has no NCCL");
    else
        unable = collectives->describe(library, sizeof library, &obstacle) != MT_OK;
    MT_TRY(mt_ranks_sum(session->ranks, &unable, 1, MT_I64, err));
    if (unable)
        mt_text_printf(route, "host memory and %s, because %s", transport, obstacle.message);
    else
        mt_text_printf(route, "%s", library);
    *chosen = unable ? NULL : collectives;
    return MT_OK;
}

static mt_status create_relay(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const mt_ranks_config *config = &session->config.ranks;
    mt_text route = {0};
    const mt_status status = choose_collectives(session, &t->relay.collectives, &route, err);
    if (status == MT_OK)
        mt_info(session->log, "ranks    %d with %d devices in all; each sends %s a step through %s",
                mt_ranks_count(session->ranks), session->devices.total,
                mt_bytes(mt_relay_step_bytes(&t->relay)).text, mt_text_string(&route));
    mt_text_free(&route);
    MT_TRY(status);
    t->relay.exact = t->state.step < config->exact_steps;
    return mt_relay_create(&t->relay, err);
}

void mt_crew_lay_out(mt_trainer *t)
{
    const mt_session *session = t->session;
    const mt_model *model = &session->model;
    const mt_devices *devices = &session->devices;
    t->exchange.buckets = mt_buckets_of(
        model->options.sum_dtype, model->params.trainable_length, model->params.statistics_length,
        (size_t)(session->config.train.bucket_mb * 1e6), count_owners(session));
    t->exchange.contributors =
        contributors_of(devices->first, devices->count, model->options.passes);
    if (!session->ranks) return;
    t->relay = (mt_relay){.ranks = session->ranks,
                          .buckets = &t->exchange.buckets,
                          .wire = session->config.ranks.wire,
                          .idle = devices->first >= model->options.passes};
    t->exchange.relay = &t->relay;
}

static mt_status create_routes(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const mt_devices *devices = &session->devices;
    mt_crew_lay_out(t);
    if (session->ranks) MT_TRY(create_relay(t, err));
    MT_TRY(mt_exchange_create(&t->exchange, devices->count, err));
    t->links.members = devices->count;
    t->links.sources = t->exchange.contributors;
    t->links.allow_direct = session->config.train.peer_copies;
    t->links.timeout = session->config.train.link_timeout;
    return mt_links_create(&t->links, err);
}

mt_status mt_crew_create(mt_trainer *t, mt_error *err)
{
    const mt_session *session = t->session;
    const size_t total = (size_t)session->devices.total;
    if (!(t->workers = mt_alloc((size_t)session->devices.count, sizeof *t->workers, err)) ||
        !(t->paces = mt_alloc(total, sizeof *t->paces, err)) ||
        !(t->weight_hashes = mt_alloc(total, sizeof *t->weight_hashes, err)))
        return MT_ERR_MEMORY;
    MT_TRY(allocate_report(t, err));
    MT_TRY(create_routes(t, err));
    if (t->run->options->profile) MT_TRY(mt_profile_create(mt_activity_board(), &t->profile, err));
    if (!session->leader) return MT_OK;
    return mt_saver_open(&t->run->folder, &session->model.params, session->config.checkpoint.keep,
                         session->log, &t->saver, err);
}

void mt_crew_free(mt_trainer *t)
{
    mt_saver_close(t->saver);
    mt_profile_free(t->profile);
    mt_exchange_free(&t->exchange);
    mt_relay_free(&t->relay);
    if (!t->links.stalled) mt_session_release_host(t->session, t->report.controls);
    mt_links_free(&t->links);
    free(t->workers);
    free(t->paces);
    free(t->weight_hashes);
}
