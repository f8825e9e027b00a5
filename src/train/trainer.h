/* trainer.h: the state of one training run, shared by the files that carry it out: train.c sets it
 * up, worker.c is each device's thread, and journal.c does what happens once for all of them.
 * Ownership: the trainer owns everything that it points to.
 * Threads: worker `rank` writes workers[rank] and its own entries of `report`. All else changes
 * only while the workers meet. */
#ifndef MT_TRAIN_TRAINER_H
#define MT_TRAIN_TRAINER_H

#include "comm/links.h"
#include "io/run_folder.h"
#include "train/optimizer.h"
#include "train/schedule.h"
#include "train/validation.h"

typedef struct {
    mt_replica replica;
    mt_optimizer optimizer;
    int held;            /* batches not yet given back to the loader */
    double data_seconds; /* spent waiting for them in this step */
    int64_t images;      /* trained on since this process began */
    double busy_seconds; /* on them */
} mt_worker;

/* What the workers tell each other in a step: views of one block of the back end's host memory. */
typedef struct {
    mt_step_controls *controls;
    double *squares;                /* per chunk */
    float (*losses)[MT_MAX_LOSSES]; /* per micro-batch */
    uint32_t *images;               /* per sample */
    int32_t *faults;                /* per worker */
    mt_update_rule *rule;
} mt_step_report;

typedef struct {
    mt_session *session;
    mt_store *train_store, *val_store;
    mt_schedule schedule;
    mt_run_folder folder;
    mt_loader *loader;
    int most_held; /* batches per worker */
    mt_links links;
    mt_exchange exchange;
    mt_validation validation;
    mt_worker *workers;
    mt_step_report report;

    int64_t step; /* steps done */
    int64_t saved_step, logged_evaluation_step;
    mt_loss_scale loss_scale;
    bool skipping; /* this step's update */
    bool stopping;
    double best_ap;       /* NaN before the first evaluation */
    mt_snapshot snapshot; /* while one is being taken */

    int64_t first_step; /* of this process */
    double started, step_started, stepping_seconds;
    double recent_loss, recent_seconds; /* smoothed, for the progress line */
} mt_trainer;

mt_status mt_worker_main(mt_team *team, int rank, void *trainer, mt_error *err);

/* Each of these takes the trainer and runs once, while the workers meet. */

/* Announces the run, opens its files and starts the loader. */
mt_status mt_journal_begin(void *trainer, mt_error *err);
/* Checks the step's report, sets its update rule, and logs it. */
mt_status mt_journal_step(void *trainer, mt_error *err);
/* Both write `snapshot` and free it. */
mt_status mt_journal_save_last(void *trainer, mt_error *err);
mt_status mt_journal_save_best(void *trainer, mt_error *err);
/* Logs the validation just run, or notes that it was stopped. */
mt_status mt_journal_validation(void *trainer, mt_error *err);

#endif
