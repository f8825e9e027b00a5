/* run.h: what lasts through all stages of one rank's part of a training run.
 * run.c checks and reads it all before the first step. handover.c and supply.c bring a stage the
 * weights and the proposals that it starts from.
 * Ownership: the run owns everything that it points to, but for the options.
 * Threads: the calls are for the session's own thread, while no worker runs. */
#ifndef MT_TRAIN_RUN_H
#define MT_TRAIN_RUN_H

#include "train/plan.h"
#include "train/quizzes.h"
#include "train/reporter.h"
#include "train/resume.h"
#include "train/skips.h"

/* Either may be NULL. Only those from files have fingerprints. */
typedef struct {
    mt_proposals *train, *val;
    uint64_t fingerprint, val_fingerprint;
} mt_supply;

typedef struct {
    const mt_train_options *options;
    mt_session *session; /* with the config and the model of the stage at hand */
    mt_config *config;   /* the whole run's */
    mt_plan plan;
    mt_corpus train, val; /* views of the stores, or else of the quizzes */
    mt_store *train_store, *val_store;
    mt_quizzes quizzes;
    uint64_t fingerprint, val_fingerprint;
    mt_run_folder folder;  /* open only in the leader */
    mt_reporter *reporter; /* or NULL */
    mt_skips skips;
    int64_t steps_before; /* the stage at hand */

    /* Stages that name the same files share the entry of the first. */
    mt_supply from_files[MT_MAX_STAGES], from_stage;
    int proposer; /* of `from_stage` */

    /* Where this process starts. The leader has the files, until that stage has read them. */
    bool resuming;
    int first_stage;
    int64_t first_step;
    mt_resume resume;
    mt_import initial;
    double started; /* training; or 0 */
} mt_run;

/* run.c. For all ranks. Free the run also after a failure. */
mt_status mt_run_prepare(mt_run *run, const mt_train_options *options, mt_error *err);
void mt_run_free(mt_run *run);
/* The part of that which makes the config and a first plan from the session's config. */
mt_status mt_run_plan(mt_run *run, mt_error *err);
/* Gives the session a stage's config and model, and room for `moments` moments. */
mt_status mt_run_enter_stage(const mt_run *run, int stage, int moments, mt_error *err);

/* run_data.c. Reads the splits and takes their fingerprints, once there is a first plan. */
mt_status mt_run_read_data(mt_run *run, bool with_val, mt_error *err);

/* handover.c. In the leader; each fills the weights of the session's `start`. */

/* Those that the stage begins with. */
mt_status mt_load_first_weights(mt_run *run, int stage, mt_error *err);
/* Those that it ended with. */
mt_status mt_load_final_weights(const mt_run *run, int stage, mt_error *err);

/* supply.c */

/* Reads the files of the first stage and of all later ones, each once. */
mt_status mt_supply_read_files(mt_run *run, mt_error *err);
/* For all ranks: lends a stage's proposals until the next call. Those of an earlier stage's RPN are
 * made now, unless the folder has them, and the session is then left with that stage's model. */
mt_status mt_supply_for_stage(mt_run *run, int number, mt_supply *supply, mt_error *err);
void mt_supply_free_all(mt_run *run);

#endif
