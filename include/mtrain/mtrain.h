/* mtrain.h: train a detector, evaluate it, or score a results file.
 * Zero an options struct and set what you need: a zero or NULL field means its default.
 * Ownership: options are borrowed for the call. After MT_OK, free `metrics` with mt_metrics_free.
 * Threads: each call blocks, and starts and joins threads of its own. Calls share no state. */
#ifndef MTRAIN_MTRAIN_H
#define MTRAIN_MTRAIN_H

#include "mtrain/metrics.h"
#include "mtrain/ranks.h"
#include "mtrain/status.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

const char *mt_version(void);

/* What training and evaluation have in common. */
typedef struct {
    const char *config;           /* a path or the name of a shipped config */
    const char *const *overrides; /* "section.key=value", ended by NULL */
    const char *data;             /* overrides data.path and data.join */
    const char *const *more_data; /* further data sets to join to `data`, ended by NULL */
    const char *weights;          /* a file, "hf:OWNER/NAME" or "none"; overrides model.weights */
    const char *gpus;             /* such as "0,1" */
    int cpus;                     /* CPU replicas */
    mt_log log;
    /* Polled from any thread, with log.user. Once it is true the call returns MT_STOPPED soon;
     * training finishes its step and saves first. */
    bool (*should_stop)(void *user);
    /* Polled likewise, and true once for each request: to save a checkpoint after this step, and to
     * log what every thread is doing. */
    bool (*should_save)(void *user);
    bool (*should_report)(void *user);
    /* Called on a thread of its own when the job is stuck where it cannot be woken, so that the
     * call may never return. It should say why and end the process without running exit handlers.
     */
    void (*give_up)(void *user, const mt_error *why);
    mt_ranks *ranks; /* the job's other processes, each of which makes the same call; or NULL */
    const char *proposals;       /* overrides data.proposals */
    const char *const *features; /* files or folders, ended by NULL; overrides data.features */
} mt_job;

/* What a training run leaves behind, however it ends. */
typedef struct {
    char folder[4096];
    bool resumable;  /* training began, and the folder holds a checkpoint */
    bool replayable; /* a step was not finite, and mt_replay can run it again */
} mt_train_outcome;

typedef struct {
    int64_t step, steps;             /* done, and planned, in the whole run */
    double epoch, loss, lr, seconds; /* the epoch is the stage's */
    const char *stage;               /* its name; NULL in a run without stages */
    int64_t stage_step, stage_steps;
} mt_step;

typedef struct {
    mt_job job;      /* needs `config`, unless it resumes the run in `out` */
    const char *out; /* the run's folder; by default runs/<name of the config> */
    bool resume;     /* go on from the folder's last checkpoint */
    bool overwrite;  /* replace a run that the folder holds */
    bool profile;    /* log the time of each op and phase, and write trace.json in the folder */
    mt_train_outcome *outcome; /* filled, if not NULL */
    /* Called with job.log.user, one call at a time, while the devices wait; in rank 0 only. What
     * they are given is lent for the call. */
    void (*on_step)(void *user, const mt_step *step);
    void (*on_validation)(void *user, int64_t step, const mt_metrics *metrics);
} mt_train_options;

/* `metrics` gets the validation result of the final weights; its `images` is 0 without one. */
mt_status mt_train(const mt_train_options *options, mt_metrics *metrics, mt_error *err);

typedef struct {
    mt_job job;             /* needs `weights` */
    const char *split;      /* by default val, else test, else the only one */
    const char *results;    /* if set, the detections are written to this COCO results file */
    const char *submission; /* if set, also to this folder, as WIDER FACE takes them */
    /* Answers to questions go to either as the VQA challenge's JSON file. A split without
     * annotations needs one of them, and leaves the metrics with nothing `measured`. */
} mt_evaluate_options;

mt_status mt_evaluate(const mt_evaluate_options *options, mt_metrics *metrics, mt_error *err);

typedef struct {
    mt_job job;      /* its first device is used; it has no ranks */
    const char *run; /* the folder of a run in which a step was not finite */
} mt_replay_options;

typedef struct {
    int64_t step;
    bool found;          /* if not, the step is finite on this device and the rest is empty */
    int micro_batch;     /* from 0 */
    char images[1024];   /* its files, with commas between */
    char op[32];         /* the kind of the first op with a bad result */
    char detail[1024];   /* its place, shapes and parameter, and the sizes of its inputs */
    const char *samples; /* what `images` lists: "images", or the ids of "questions" */
} mt_replay_result;

/* Runs that step again, one op at a time, and changes no file. */
mt_status mt_replay(const mt_replay_options *options, mt_replay_result *result, mt_error *err);

typedef struct {
    const char *truth;   /* a COCO annotation file or a data set's folder */
    const char *split;   /* of that folder */
    const char *results; /* COCO or VQA results, or a WIDER FACE submission's folder */
    int max_detections;  /* per image and class; by default 100 */
    mt_log log;
    const char *const *more_truth; /* further data sets to join to `truth`, ended by NULL */
    const char *const *overrides;  /* as in mt_job; data.* keys decide what is held out */
    mt_measure measure;            /* one of them; by default MT_MEASURE_BOXES */
    double voc_iou;                /* that a match must exceed; by default 0.5 */
} mt_score_options;

mt_status mt_score(const mt_score_options *options, mt_metrics *metrics, mt_error *err);

#ifdef __cplusplus
}
#endif

#endif
