/* session.h: what training and evaluation both start from: config, devices, model and weights.
 * Ownership: a session owns all of that, and borrows the job.
 * Threads: set up by one thread; read-only while workers run, but for `start` and `memory`. */
#ifndef MT_TRAIN_SESSION_H
#define MT_TRAIN_SESSION_H

#include "base/stop.h"
#include "base/team.h"
#include "data/loader.h"
#include "io/checkpoint.h"
#include "train/devices.h"
#include "train/replica.h"

typedef struct {
    const mt_job *job;
    const mt_log *log;
    mt_stop stop;
    mt_config config;
    mt_devices devices;
    mt_model model;
    mt_snapshot start; /* what the workers begin with; freed once they have it */
    struct {
        size_t model, activations, free;
        char name[sizeof(((mt_device *)0)->name)];
    } memory[MT_MAX_DEVICES]; /* each worker fills its own */
} mt_session;

/* With the default config. */
mt_status mt_session_create(const mt_job *job, mt_session **out, mt_error *err);
/* Accepts NULL. */
void mt_session_free(mt_session *session);

/* Applies the job's config file, if any, then its overrides, data and weights, and checks all. */
mt_status mt_session_configure(mt_session *session, mt_error *err);

/* Opens a file or "hf:OWNER/NAME"; NULL for "none". */
mt_status mt_session_open_weights(const mt_session *session, const char *source,
                                  mt_safetensors **file, mt_error *err);
/* Builds the model and makes room for `start`. Devices must have been chosen. */
mt_status mt_session_build_model(mt_session *session, size_t classes, int moments, mt_error *err);

/* For every member of the team at once. Opens this worker's replica and, if the plans of all fit in
 * their devices' free memory with `extra_bytes` beside, loads it with `start`. */
mt_status mt_session_start_replica(mt_session *session, mt_team *team, int rank,
                                   mt_replica_uses uses, size_t extra_bytes, mt_replica *replica,
                                   mt_error *err);

/* Host memory that the devices can copy to and from while the host goes on. NULL is fine. */
mt_status mt_session_allocate_host(const mt_session *session, size_t bytes, void **out,
                                   mt_error *err);
void mt_session_release_host(const mt_session *session, void *memory);

/* A loader that deals to the session's workers, in memory fit for its devices. */
mt_loader_options mt_session_loader(const mt_session *session, const mt_store *store, bool training,
                                    int slots);

/* Lines of the start-up summary. */
void mt_session_describe_split(const mt_session *session, const char *label, const mt_store *store);
void mt_session_describe_device(const mt_session *session, int rank, const mt_device *device);

#endif
