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

/* CPU replicas, and workers that share a GPU, draw on the same memory. */
static mt_status check_memory(void *context, mt_error *err)
{
    const mt_session *session = context;
    const mt_devices *devices = &session->devices;
    const bool gpus = mt_devices_are_gpus(devices);
    const double reserve = gpus ? 256e6 : 0; /* for kernels that the libraries load on first use */
    for (int rank = 0; rank < devices->count; rank++) {
        double model = 0, activations = 0;
        for (int other = 0; other < devices->count; other++)
            if (!gpus || devices->options[other].index == devices->options[rank].index) {
                model += (double)session->memory[other].model;
                activations += (double)session->memory[other].activations;
            }
        const double available = (double)session->memory[rank].free;
        const double needed = model + activations + reserve;
        if (needed > available)
            return mt_fail(err, MT_ERR_INPUT,
                           "%s: not enough memory: %s is needed (%s for the model, %s for "
                           "activations) and %s is free; lower train.micro_batch, data.min_size or "
                           "data.max_size%s",
                           gpus ? session->memory[rank].name : "the host", mt_bytes(needed).text,
                           mt_bytes(model).text, mt_bytes(activations).text,
                           mt_bytes(available).text, gpus ? "" : ", or --cpus");
    }
    return MT_OK;
}

mt_status mt_session_start_replica(mt_session *session, mt_team *team, int rank,
                                   mt_replica_uses uses, size_t extra_bytes, mt_replica *replica,
                                   mt_error *err)
{
    const mt_backend *backend = session->devices.backend;
    MT_TRY(mt_replica_open(replica, backend, &session->devices.options[rank], &session->model, uses,
                           err));
    session->memory[rank].model = mt_replica_model_bytes(replica) + extra_bytes;
    session->memory[rank].activations = replica->arena_bytes;
    memcpy(session->memory[rank].name, replica->device->name, sizeof replica->device->name);
    MT_TRY(backend->free_memory(replica->device, &session->memory[rank].free, err));
    MT_TRY(mt_team_meet(team, check_memory, session, err));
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

mt_loader_options mt_session_loader(const mt_session *session, const mt_store *store, bool training,
                                    int slots)
{
    const mt_devices *devices = &session->devices;
    return (mt_loader_options){.store = store,
                               .config = &session->config,
                               .training = training,
                               .consumers = devices->count,
                               .slots = slots,
                               .threads = devices->loader_threads,
                               .allocator = {allocate_block, release_block, (void *)session}};
}

void mt_session_describe_split(const mt_session *session, const char *label, const mt_store *store)
{
    const char *path = session->config.data.path;
    mt_info(session->log, "%-8s %s, split %s: %zu images, %zu objects, %zu classes; store %s",
            label, path[0] ? path : "the built-in set", store->split, store->image_count,
            store->object_count, store->class_count, mt_bytes((double)mt_store_bytes(store)).text);
}

void mt_session_describe_device(const mt_session *session, int rank, const mt_device *device)
{
    mt_info(session->log, "%-8s %s; %s for the model and %s for activations, of %s free",
            device->name, device->description, mt_bytes((double)session->memory[rank].model).text,
            mt_bytes((double)session->memory[rank].activations).text,
            mt_bytes((double)session->memory[rank].free).text);
}
