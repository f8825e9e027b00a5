/* session.h: what training and evaluation both start from: config, devices, model and weights.
 * Ownership: a session owns all of that, and borrows the job.
 * Threads: set up by one thread; read-only while workers run, but for `start` and the
 *   workers' entries. A call that says "for all ranks" is made by one thread of each, at once. */
#ifndef MT_TRAIN_SESSION_H
#define MT_TRAIN_SESSION_H

#include "base/stop.h"
#include "base/team.h"
#include "base/watchdog.h"
#include "data/corpus.h"
#include "data/loader.h"
#include "io/import.h"
#include "train/devices.h"
#include "train/replica.h"

typedef struct {
    int rank;
    char name[48]; /* "gpu 0", or with several ranks "rank 1 gpu 0" */
    char card[sizeof(((mt_device_info *)0)->id)];
    char description[sizeof(((mt_device *)0)->description)];
    size_t model_bytes, activation_bytes, free_bytes;
} mt_worker_info;

typedef struct {
    const mt_job *job;
    mt_ranks *ranks;
    bool leader;       /* of the ranks: it reads the weights and writes the files */
    const mt_log *log; /* for what holds for the whole job; silent but in the leader */
    mt_log own_log;    /* for what only this rank knows */
    mt_watchdog *watchdog;
    mt_stop stop;
    mt_config config;
    mt_devices devices;
    mt_model model;
    mt_snapshot start; /* what the workers begin with; freed once they have it */
    mt_image_cache *cache;
    mt_team *team;                              /* of the workers, while they run */
    mt_worker_info own_workers[MT_MAX_DEVICES]; /* each fills its own */
    mt_worker_info *workers;                    /* the job's, once the replicas have started */
} mt_session;

/* With the default config. */
mt_status mt_session_create(const mt_job *job, mt_session **out, mt_error *err);
/* On the thread that created it. Accepts NULL. */
void mt_session_free(mt_session *session);

/* Applies the job's config file, if any, then its overrides, data and weights, and checks all. */
mt_status mt_session_configure(mt_session *session, mt_error *err);

/* Waits until all ranks have got this far. */
mt_status mt_session_meet_ranks(const mt_session *session, mt_error *err);
/* The failure of any worker or rank, or MT_OK. */
mt_status mt_session_check(const mt_session *session, mt_error *err);
/* Tells the other ranks, the watchdog and `team`, if not NULL, that the job has failed. */
void mt_job_fail(const mt_job *job, mt_team *team, const mt_error *err);

/* Opens a file or "hf:OWNER/NAME". For "none" it leaves the zeroed import as it is. */
mt_status mt_session_open_weights(const mt_session *session, const char *source, mt_import *import,
                                  mt_error *err);
/* Builds the model and makes room for `start`. Devices must have been chosen. */
mt_status mt_session_build_model(mt_session *session, size_t classes, int moments, mt_error *err);
/* Once its workers have ended, so that the session can take another config and model. */
void mt_session_drop_model(mt_session *session);

/* For all ranks: gives the others the leader's `start`. */
mt_status mt_session_share_start(mt_session *session, mt_error *err);
/* Makes the image cache, if the config has one. `other` may be NULL. */
mt_status mt_session_cache_images(mt_session *session, const mt_store *store, const mt_store *other,
                                  mt_error *err);

/* For every worker of the job at once. Opens this worker's replica, and fails unless the plans of
 * all fit in their devices' free memory with `extra_bytes` beside. */
mt_status mt_session_plan_replica(mt_session *session, mt_team *team, int member,
                                  mt_replica_uses uses, size_t extra_bytes, mt_replica *replica,
                                  mt_error *err);
/* The same, and loads it with `start`. */
mt_status mt_session_start_replica(mt_session *session, mt_team *team, int member,
                                   mt_replica_uses uses, size_t extra_bytes, mt_replica *replica,
                                   mt_error *err);

/* Host memory that the devices can copy to and from while the host goes on. NULL is fine. */
mt_status mt_session_allocate_host(const mt_session *session, size_t bytes, void **out,
                                   mt_error *err);
void mt_session_release_host(const mt_session *session, void *memory);

/* A loader that deals to the session's workers, in memory fit for its devices. */
mt_loader_options mt_session_loader(const mt_session *session, const mt_store *store, bool training,
                                    int slots);
mt_loader_options mt_session_corpus_loader(const mt_session *session, const mt_corpus *split,
                                           bool training, int slots);
/* The largest batch that such a loader gives. */
mt_batch_shape mt_session_largest_shape(const mt_session *session, const mt_corpus *split,
                                        bool training);

/* Lines of the start-up summary. */
void mt_session_describe_split(const mt_session *session, const char *label, const mt_store *store);
void mt_session_describe(const mt_session *session, const char *label, const mt_corpus *split);
void mt_session_describe_devices(const mt_session *session);

#endif
