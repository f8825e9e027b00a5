#include "train/session.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/hub.h"

#include <stdio.h>
#include <stdlib.h>

const char *mt_version(void)
{
    return MT_VERSION;
}

static void say_as_rank(void *context, mt_log_level level, const char *line)
{
    const mt_session *session = context;
    mt_log_line(&session->job->log, level, "%s: %s",
                mt_ranks_name(session->ranks, mt_ranks_own(session->ranks)), line);
}

static void set_time_limits(const mt_session *session)
{
    const mt_config *config = &session->config;
    mt_watchdog_configure(session->watchdog, config->watchdog.report_after,
                          config->watchdog.exit_after);
    mt_ranks_set_timeout(session->ranks, config->ranks.timeout);
}

static mt_status check_ranks(void *ranks, mt_error *err)
{
    return mt_ranks_check(ranks, err);
}

static uint64_t trade_progress(void *ranks, uint64_t own)
{
    mt_ranks_note_progress(ranks, own);
    return mt_ranks_progress(ranks);
}

static mt_status start_watchdog(mt_session *session, mt_error *err)
{
    const mt_job *job = session->job;
    mt_ranks *ranks = job->ranks;
    const mt_watchdog_options options = {.log = job->log,
                                         .should_report = job->should_report,
                                         .give_up = job->give_up,
                                         .name = ranks ? mt_ranks_name(ranks, mt_ranks_own(ranks))
                                                       : NULL,
                                         .context = ranks,
                                         .check = check_ranks,
                                         .outside_progress = trade_progress};
    MT_TRY(mt_watchdog_start(&options, &session->watchdog, err));
    set_time_limits(session);
    return MT_OK;
}

mt_status mt_session_create(const mt_job *job, mt_session **out, mt_error *err)
{
    mt_session *session = *out = mt_alloc(1, sizeof *session, err);
    if (!session) return MT_ERR_MEMORY;
    session->job = job;
    session->ranks = job->ranks;
    session->leader = mt_ranks_own(job->ranks) == 0;
    session->log = session->leader ? &job->log : NULL;
    session->own_log = job->ranks ? (mt_log){.message = say_as_rank, .user = session} : job->log;
    session->stop = (mt_stop){job->should_stop, job->log.user};
    mt_config_defaults(&session->config);
    return start_watchdog(session, err);
}

void mt_session_free(mt_session *session)
{
    if (!session) return;
    mt_watchdog_stop(session->watchdog);
    mt_image_cache_free(session->cache);
    mt_session_drop_model(session);
    free(session);
}

mt_status mt_session_configure(mt_session *session, mt_error *err)
{
    const mt_job *job = session->job;
    mt_config *config = &session->config;
    if (job->config) MT_TRY(mt_config_load(config, job->config, err));
    for (const char *const *override = job->overrides; override && *override; override++)
        MT_TRY(mt_config_assign(config, *override, err));
    if (job->data) MT_TRY(mt_config_set_data(config, job->data, job->more_data, err));
    if (job->weights)
        MT_TRY(mt_config_set(config, "model.weights", job->weights, "--weights", err));
    if (job->proposals)
        MT_TRY(mt_config_set(config, "data.proposals", job->proposals, "--proposals", err));
    if (job->features) MT_TRY(mt_config_set_features(config, job->features, err));
    MT_TRY(mt_config_check(config, err));
    set_time_limits(session);
    return MT_OK;
}

mt_status mt_session_meet_ranks(const mt_session *session, mt_error *err)
{
    return mt_ranks_sum(session->ranks, &(int64_t){0}, 1, MT_I64, err);
}

mt_status mt_session_check(const mt_session *session, mt_error *err)
{
    if (session->team) MT_TRY(mt_team_check(session->team, err));
    return mt_ranks_check(session->ranks, err);
}

void mt_job_fail(const mt_job *job, mt_team *team, const mt_error *err)
{
    if (team) mt_team_fail(team, err);
    mt_board_fail(mt_activity_board(), err);
    mt_ranks_abort(job->ranks, err);
}

mt_status mt_session_open_weights(const mt_session *session, const char *source, mt_import *import,
                                  mt_error *err)
{
    if (strcmp(source, "none") == 0) return MT_OK;
    const bool from_hub = strncmp(source, "hf:", 3) == 0;
    char path[MT_PATH_MAX];
    if (from_hub) MT_TRY(mt_hub_fetch(source + 3, session->log, session->stop, path, err));
    return mt_import_open(import, from_hub ? path : source, session->stop, err);
}

mt_status mt_session_build_model(mt_session *session, size_t classes, int moments, mt_error *err)
{
    if (classes < 1 || classes > MT_MAX_MODEL_CLASSES)
        return mt_fail(err, MT_ERR_INPUT, "%s: there are %zu classes; a model takes 1 to %d",
                       session->config.data.path, classes, MT_MAX_MODEL_CLASSES);
    MT_TRY(mt_config_check_model(&session->config, err));
    MT_TRY(mt_model_create(&session->model, &session->config, (int)classes,
                           session->devices.backend->image_channels, err));
    return mt_snapshot_allocate(&session->start, &session->model.params, moments, err);
}

void mt_session_drop_model(mt_session *session)
{
    mt_snapshot_free(&session->start);
    mt_model_free(&session->model);
    free(session->workers);
    session->model = (mt_model){0};
    session->workers = NULL;
    session->team = NULL;
}

mt_status mt_session_share_start(mt_session *session, mt_error *err)
{
    const mt_params *params = &session->model.params;
    const mt_snapshot *start = &session->start;
    for (int m = 0; m < MT_MAX_MOMENTS && start->moments[m]; m++)
        MT_TRY(mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, start->moments[m],
                             params->trainable_length * sizeof(float), err));
    if (start->average)
        MT_TRY(mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, start->average,
                             params->trainable_length * sizeof(float), err));
    return mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, start->weights,
                         params->length * sizeof(float), err);
}

mt_status mt_session_cache_images(mt_session *session, const mt_store *store, const mt_store *other,
                                  mt_error *err)
{
    const mt_store *const stores[] = {store, other};
    return mt_image_cache_create(session->config.data.cache,
                                 (size_t)(session->config.data.cache_mb * 1e6), stores,
                                 MT_COUNT(stores), &session->cache, err);
}

/* CPU replicas of one host, and workers that share a GPU, draw on the same memory. */
static mt_status check_memory(const mt_session *session, const mt_worker_info *worker,
                              mt_error *err)
{
    const bool gpus = mt_devices_are_gpus(&session->devices);
    const double reserve = gpus ? 256e6 : 0; /* for kernels that the libraries load on first use */
    double model = 0, activations = 0;
    for (const mt_worker_info *other = session->workers;
         other < session->workers + session->devices.total; other++)
        if (strcmp(other->card, worker->card) == 0 &&
            mt_ranks_same_host(session->ranks, other->rank, worker->rank)) {
            model += (double)other->model_bytes;
            activations += (double)other->activation_bytes;
        }
    const double available = (double)worker->free_bytes, needed = model + activations + reserve;
    if (needed <= available) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: not enough memory: %s is needed (%s for the model, %s for activations) and "
                   "%s is free; lower train.micro_batch%s%s",
                   gpus ? worker->name : "the host", mt_bytes(needed).text, mt_bytes(model).text,
                   mt_bytes(activations).text, mt_bytes(available).text,
                   session->model.needs.questions ? "" : ", data.min_size or data.max_size",
                   gpus ? "" : ", or --cpus");
}

static mt_status gather_workers(void *context, mt_error *err)
{
    mt_session *session = context;
    const int count = session->devices.count;
    void *all;
    size_t bytes;
    MT_TRY(mt_ranks_concatenate(session->ranks, session->own_workers,
                                (size_t)count * sizeof *session->workers, &all, &bytes, err));
    session->workers = all;
    for (int member = 0; member < count; member++)
        MT_TRY(check_memory(session, &session->own_workers[member], err));
    return MT_OK;
}

static mt_status introduce(mt_session *session, int member, mt_device *device, mt_error *err)
{
    mt_worker_info *me = &session->own_workers[member];
    mt_device_info info;
    MT_TRY(device->backend->describe(device->index, &info, err));
    me->rank = mt_ranks_own(session->ranks);
    snprintf(me->card, sizeof me->card, "%s", info.id);
    snprintf(me->description, sizeof me->description, "%s", device->description);
    if (session->ranks)
        snprintf(me->name, sizeof me->name, "rank %d %.30s", me->rank, device->name);
    else
        snprintf(me->name, sizeof me->name, "%s", device->name);
    return device->backend->free_memory(device, &me->free_bytes, err);
}

mt_status mt_session_plan_replica(mt_session *session, mt_team *team, int member,
                                  mt_replica_uses uses, size_t extra_bytes, mt_replica *replica,
                                  mt_error *err)
{
    const mt_device_options *device = &session->devices.options[member];
    mt_activity_rename("%s %d", mt_devices_are_gpus(&session->devices) ? "gpu" : "cpu",
                       device->index);
    mt_activity_phase("plan");
    MT_TRY(mt_replica_open(replica, session->devices.backend, device, &session->model, uses, err));
    session->own_workers[member].model_bytes = mt_replica_model_bytes(replica) + extra_bytes;
    session->own_workers[member].activation_bytes = replica->arena_bytes;
    MT_TRY(introduce(session, member, replica->device, err));
    if (member == 0) session->team = team;
    return mt_team_meet(team, gather_workers, session, err);
}

mt_status mt_session_start_replica(mt_session *session, mt_team *team, int member,
                                   mt_replica_uses uses, size_t extra_bytes, mt_replica *replica,
                                   mt_error *err)
{
    MT_TRY(mt_session_plan_replica(session, team, member, uses, extra_bytes, replica, err));
    mt_activity_phase("load");
    return mt_replica_load(replica, session->start.weights, err);
}

mt_status mt_session_allocate_host(const mt_session *session, size_t bytes, void **out,
                                   mt_error *err)
{
    return session->devices.backend->allocate_host(session->devices.options[0].index, bytes, out,
                                                   err);
}

void mt_session_release_host(const mt_session *session, void *memory)
{
    if (memory) session->devices.backend->release_host(session->devices.options[0].index, memory);
}

static mt_status allocate_block(void *session, size_t bytes, void **out, mt_error *err)
{
    return mt_session_allocate_host(session, bytes, out, err);
}

static void release_block(void *session, void *memory)
{
    mt_session_release_host(session, memory);
}

static mt_status check_job(void *session, mt_error *err)
{
    return mt_session_check(session, err);
}

mt_loader_options mt_session_loader(const mt_session *session, const mt_store *store, bool training,
                                    int slots)
{
    const mt_devices *devices = &session->devices;
    return (mt_loader_options){.store = store,
                               .config = &session->config,
                               .training = training,
                               .needs = session->model.needs,
                               .consumers = devices->count,
                               .first_consumer = devices->first,
                               .all_consumers = devices->total,
                               .cache = session->cache,
                               .check = check_job,
                               .check_context = (void *)session,
                               .slots = slots,
                               .threads = devices->loader_threads,
                               .allocator = {allocate_block, release_block, (void *)session}};
}

mt_loader_options mt_session_corpus_loader(const mt_session *session, const mt_corpus *split,
                                           bool training, int slots)
{
    mt_loader_options options = mt_session_loader(session, split->store, training, slots);
    options.quiz = split->quiz;
    return options;
}

mt_batch_shape mt_session_largest_shape(const mt_session *session, const mt_corpus *split,
                                        bool training)
{
    return split->kind->largest_shape(split, &session->config, session->model.needs, training);
}

void mt_session_describe(const mt_session *session, const char *label, const mt_corpus *split)
{
    const char *path = session->config.data.path;
    mt_text counts = {0};
    split->kind->describe(split, &counts);
    mt_info(session->log, "%-8s %s, split %s: %s", label, path[0] ? path : "the built-in set",
            split->name, mt_text_string(&counts));
    mt_text_free(&counts);
}

void mt_session_describe_split(const mt_session *session, const char *label, const mt_store *store)
{
    const mt_corpus split = mt_corpus_of_store(store);
    mt_session_describe(session, label, &split);
}

void mt_session_describe_devices(const mt_session *session)
{
    for (const mt_worker_info *w = session->workers; w < session->workers + session->devices.total;
         w++)
        mt_info(session->log, "%-8s %s; %s for the model and %s for activations, of %s free",
                w->name, w->description, mt_bytes((double)w->model_bytes).text,
                mt_bytes((double)w->activation_bytes).text, mt_bytes((double)w->free_bytes).text);
}
