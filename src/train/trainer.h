/* trainer.h: the state of one rank's part of a stage, shared by the files that carry it out.
 * train.c, start.c and crew.c set it up. worker.c is each device's thread, and saving.c,
 * averaging.c and replica_check.c its part in checkpoints. feed.c brings the images. While the
 * workers meet, verdict.c decides for all of them and journal.c tells the user. Ownership: the
 * trainer owns what it points to, unless that is the run's (run.h). Threads: a worker writes its
 * own `workers` entry and its own entries of `report`. All else changes only while the workers
 * meet. */
#ifndef MT_TRAIN_TRAINER_H
#define MT_TRAIN_TRAINER_H

#include "comm/exchange.h"
#include "comm/links.h"
#include "device/profile.h"
#include "train/optimizer.h"
#include "train/pace.h"
#include "train/run.h"
#include "train/saver.h"
#include "train/validation.h"

typedef struct mt_trainer mt_trainer;

typedef struct {
    mt_trainer *trainer;
    mt_team *team;
    int member, number; /* in this rank, and in the job */
    mt_replica replica;
    mt_optimizer optimizer;
    int held;              /* batches not yet given back to the loader */
    double busy_since;     /* by the host's clock, in this step */
    double busy_seconds;   /* the device's clock after the last step */
    double reduce_seconds; /* on the host, since the last report */
} mt_worker;

typedef struct {
    mt_work work;
    double data_seconds, reduce_seconds;
    int32_t fault;
    bool abandoned; /* it stopped waiting for images, as the run was asked to stop */
} mt_worker_report;

/* Counts of the ranks that ask. */
typedef struct {
    int64_t stop, save, settle_skips;
} mt_requests;

/* What the workers tell each other in a step: views of one block of the back end's host memory. */
typedef struct {
    mt_step_controls *controls;
    mt_update_rule *rule;
    double *squares; /* per chunk */

    /* From here on it covers the whole job. Each rank leaves the others' entries zero, so that one
     * integer sum over `shared_words` joins them, whatever their types. */
    mt_requests *requests;
    mt_worker_report *workers;
    float (*losses)[MT_MAX_LOSSES]; /* per micro-batch */
    uint32_t *images;               /* per sample */
    size_t shared_words;
} mt_step_report;

/* With the weights, the optimiser's state, the class APs and the skipped images, all that a run
 * carries from step to step. */
typedef struct {
    int64_t step; /* steps done in the whole run */
    mt_loss_scale loss_scale;
    int64_t nonfinite_steps;
    mt_patience patience; /* before any evaluation of this step, which a resumed run repeats */
    double best;          /* the metric of the best weights; NaN while there are none */
} mt_run_state;

struct mt_trainer {
    mt_run *run;
    mt_session *session; /* the run's, as are the next three */
    const mt_stage *stage;
    const mt_corpus *val; /* NULL if this stage does not evaluate */
    mt_supply proposals;
    int number; /* of the stage, from 0 */
    mt_schedule schedule;
    int64_t planned_steps; /* of the whole run */
    mt_saver *saver;       /* only in the leader */
    mt_loader *loader;
    int most_held; /* batches per worker */
    mt_links links;
    mt_relay relay;
    mt_exchange exchange;
    mt_validation validation;
    mt_profile *profile;
    mt_worker *workers;
    mt_step_report report;

    mt_run_state state;
    mt_patience next_patience; /* after this step's evaluation */
    /* Behind the image weights, like `patience` and `next_patience`; NULL with other samplers. */
    double *class_ap, *next_class_ap;
    int64_t saved_step, checked_step, logged_evaluation_step;
    bool resuming;     /* from a checkpoint */
    bool skipping;     /* this step's update */
    bool overflowed;   /* and for that reason the loss scale falls */
    bool abandoned;    /* this step, by some worker */
    bool save_asked;   /* after this step */
    bool keep_failure; /* the state before this step, for a replay */
    bool failure_kept; /* by this process */
    bool finished;     /* by the schedule, or for want of patience */
    mt_error ending;   /* why all ranks have agreed to end before that; else MT_OK */

    /* While a checkpoint is being taken or resumed. */
    mt_save_kind saving;
    mt_snapshot *snapshot;
    mt_snapshot
        swapped;      /* trainable weights and their average, while the devices have the latter */
    float *residuals; /* this rank's */
    uint64_t *weight_hashes; /* per worker of the job */

    _Atomic double stop_noticed; /* by any worker that waits for images; or 0 */

    mt_pace *paces;     /* per worker of the job */
    int64_t first_step; /* of this process in this stage */
    double step_started, stepping_seconds;
    double recent_loss, recent_seconds; /* smoothed, for the progress line */
};

static inline bool mt_is_last_stage(const mt_trainer *t)
{
    return t->number == t->run->plan.count - 1;
}

/* start.c. For all ranks: gets the proposals, builds the model, and fills the session's `start` and
 * the state. */
mt_status mt_start_stage(mt_trainer *t, mt_error *err);

/* crew.c. For all ranks: makes what the workers share. Free it also after a failure. */
mt_status mt_crew_create(mt_trainer *t, mt_error *err);
void mt_crew_free(mt_trainer *t);
/* The part of making it that only cuts up the work, and leaves nothing to free. */
void mt_crew_lay_out(mt_trainer *t);

/* feed.c */

/* Makes the class APs, with none known, if the sampler needs them. */
mt_status mt_feed_create(mt_trainer *t, mt_error *err);
/* For all ranks: starts from the leader's `next_class_ap`. */
mt_status mt_feed_share(mt_trainer *t, mt_error *err);
/* These three run while the workers meet, and hold no batch. */
mt_status mt_feed_open(mt_trainer *t, mt_error *err);
void mt_feed_step(mt_trainer *t);
/* Takes the APs of the validation just run, for all steps after it. */
mt_status mt_feed_renew(mt_trainer *t, mt_error *err);

/* worker.c */
mt_status mt_worker_main(mt_team *team, int member, void *trainer, mt_error *err);
/* Only finds out whether the stage fits in memory, once its crew is laid out. */
mt_status mt_worker_rehearse(mt_team *team, int member, void *trainer, mt_error *err);

/* saving.c and replica_check.c. For every worker of the job at once. */
mt_status mt_worker_save(mt_worker *w, mt_save_kind kind, mt_error *err);
/* Fails unless all devices hold the same weights. It looks once a step at most. */
mt_status mt_worker_check_replicas(mt_worker *w, mt_error *err);

/* averaging.c. Likewise. The first gives the devices the moving average for weights, until the
 * second. Both do nothing in a run that keeps none. */
mt_status mt_worker_use_average(mt_worker *w, mt_error *err);
mt_status mt_worker_use_own_weights(mt_worker *w, mt_error *err);

/* saving.c. The residuals of the 1-bit wire are kept only for the same deal of micro-batches. */
bool mt_has_residuals(const mt_trainer *t);
uint64_t mt_residual_layout(const mt_devices *devices);
/* The length of `residuals`: a rank's own, and in the leader the other ranks' after them. */
size_t mt_residual_count(const mt_session *session);
mt_status mt_residuals_allocate(mt_trainer *t, mt_error *err);
/* For all ranks: copies each one's own to the leader, or from it. */
mt_status mt_residuals_move(const mt_trainer *t, bool to_leader, mt_error *err);

/* verdict.c. Each takes the trainer and runs once in every rank, while its workers meet. */

/* Joins the ranks' reports, decides what becomes of the step, and sets its update rule. */
mt_status mt_judge_step(void *trainer, mt_error *err);
/* Decides whether the validation just run ends the run. */
mt_status mt_judge_validation(void *trainer, mt_error *err);
/* The value of eval.metric in the validation just run. */
double mt_validation_metric(const mt_trainer *t);

/* journal.c. Likewise while the workers meet. */

/* Opens the run's files, unless an earlier stage has. */
mt_status mt_journal_begin(mt_trainer *t, mt_error *err);
mt_status mt_journal_step(mt_trainer *t, double rate, double gradient_norm, mt_error *err);
mt_status mt_journal_validation(mt_trainer *t, mt_error *err);
/* After the workers have ended. */
void mt_journal_end(const mt_trainer *t);

#endif
