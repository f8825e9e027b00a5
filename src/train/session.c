#include "train/session.h"

#include "base/log.h"
#include "base/memory.h"
#include "io/hub.h"

#include <stdlib.h>

const char *mt_version(void)
{
    return MT_VERSION;
}

mt_status mt_session_create(const mt_job *job, mt_session **out, mt_error *err)
{
    mt_session *session = *out = mt_alloc(1, sizeof *session, err);
    if (!session) return MT_ERR_MEMORY;
    session->job = job;
    session->log = &job->log;
    session->stop = (mt_stop){job->should_stop, job->log.user};
    mt_config_defaults(&session->config);
    return MT_OK;
}

void mt_session_free(mt_session *session)
{
    if (!session) return;
    mt_snapshot_free(&session->start);
    mt_model_free(&session->model);
    free(session);
}

mt_status mt_session_configure(mt_session *session, mt_error *err)
{
    const mt_job *job = session->job;
    mt_config *config = &session->config;
    if (job->config) MT_TRY(mt_config_load(config, job->config, err));
    for (const char *const *override = job->overrides; override && *override; override++)
        MT_TRY(mt_config_assign(config, *override, err));
    if (job->data && !job->data[0]) return mt_fail(err, MT_ERR_INPUT, "--data: the path is empty");
    if (job->data) MT_TRY(mt_config_set(config, "data.path", job->data, "--data", err));
    if (job->weights)
        MT_TRY(mt_config_set(config, "model.weights", job->weights, "--weights", err));
    return mt_config_check(config, err);
}

mt_status mt_session_open_weights(const mt_session *session, const char *source,
                                  mt_safetensors **file, mt_error *err)
{
    *file = NULL;
    if (strcmp(source, "none") == 0) return MT_OK;
    if (strncmp(source, "hf:", 3) != 0) return mt_safetensors_open(source, file, err);
    char path[MT_PATH_MAX];
    MT_TRY(mt_hub_fetch(source + 3, session->log, session->stop, path, err));
    return mt_safetensors_open(path, file, err);
}

mt_status mt_session_build_model(mt_session *session, size_t classes, int moments, mt_error *err)
{
    enum { MOST_CLASSES = 50000 };
    if (classes < 1 || classes > MOST_CLASSES)
        return mt_fail(err, MT_ERR_INPUT, "%s: there are %zu classes; a model takes 1 to %d",
                       session->config.data.path, classes, MOST_CLASSES);
    MT_TRY(mt_model_create(&session->model, &session->config, (int)classes,
                           session->devices.backend->image_channels, err));
    return mt_snapshot_allocate(&session->start, &session->model.params, moments, err);
}

mt_status mt_session_open_replica(const mt_session *session, int rank, bool trains,
                                  size_t batch_bytes, mt_replica *replica, mt_error *err)
{
    const mt_replica_options options = {.backend = session->devices.backend,
                                        .device = session->devices.options[rank],
                                        .model = &session->model,
                                        .weights = session->start.weights,
                                        .trains = trains,
                                        .batch_bytes = batch_bytes};
    return mt_replica_open(replica, &options, err);
}

static mt_status allocate_block(void *backend, size_t bytes, void **out, mt_error *err)
{
    return ((const mt_backend *)backend)->allocate_host(bytes, out, err);
}

static void release_block(void *backend, void *memory)
{
    ((const mt_backend *)backend)->release_host(memory);
}

mt_loader_options mt_session_loader(const mt_session *session, const mt_store *store, bool training,
                                    int slots)
{
    const mt_devices *devices = &session->devices;
    return (mt_loader_options){
        .store = store,
        .config = &session->config,
        .training = training,
        .consumers = devices->count,
        .slots = slots,
        .threads = devices->loader_threads,
        .allocator = {allocate_block, release_block, (void *)devices->backend}};
}

void mt_session_describe_split(const mt_session *session, const char *label, const mt_store *store)
{
    const char *path = session->config.data.path;
    mt_info(session->log, "%-8s %s, split %s: %zu images, %zu objects, %zu classes; store %s",
            label, path[0] ? path : "the built-in set", store->split, store->image_count,
            store->object_count, store->class_count, mt_bytes((double)mt_store_bytes(store)).text);
}

void mt_session_describe_device(const mt_session *session, const mt_replica *replica,
                                size_t optimizer_bytes)
{
    const size_t model_bytes = replica->other_bytes + optimizer_bytes;
    mt_info(session->log, "%-8s %s; memory %s for the model, %s for activations",
            replica->device->name, replica->device->description, mt_bytes((double)model_bytes).text,
            mt_bytes((double)replica->arena_bytes).text);
}
