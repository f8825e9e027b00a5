/* plan.h: a run's stages, each with its own config and the sources of its weights and proposals.
 * A config without stages makes a plan of one, which has no name.
 * Ownership: a zeroed plan is empty. It owns the stages' configs, and borrows their names from the
 *   config that it was made of. Free it also after a failure.
 * Threads: read-only while workers run. */
#ifndef MT_TRAIN_PLAN_H
#define MT_TRAIN_PLAN_H

#include "base/config_stages.h"
#include "data/corpus.h"
#include "train/schedule.h"

/* Part `p` is the bit 1 << p of mt_part. */
enum { MT_PARTS = 3 };

typedef struct {
    const char *name;
    mt_config *config;
    unsigned parts;       /* that its model has */
    mt_model_needs needs; /* in testing, none unless it evaluates */
    /* Each is an earlier stage or MT_FROM_OUTSIDE. */
    int weights_from[MT_PARTS], proposals_from;
    mt_schedule schedule; /* once the plan is fitted; with no steps before it */
} mt_stage;

typedef struct {
    int count;
    mt_stage stages[MT_MAX_STAGES];
} mt_plan;

/* Checks every stage. Call it again when the config has changed. */
mt_status mt_plan_make(mt_plan *plan, const mt_config *config, mt_error *err);
/* Resolves what is `auto` in the stages, once the keys of the model are final. */
mt_status mt_plan_fit(mt_plan *plan, mt_corpus train, mt_error *err);
void mt_plan_free(mt_plan *plan);

/* Such a plan has one stage. */
static inline bool mt_plan_asks_questions(const mt_plan *plan)
{
    return plan->stages[0].needs.questions;
}

/* Whether any stage does. */
bool mt_plan_needs_masks(const mt_plan *plan);
bool mt_plan_evaluates(const mt_plan *plan);
/* The first stage that names the same proposal files as that one, and reads them alike. */
int mt_plan_first_with_files_of(const mt_plan *plan, int stage);
/* Of the stage with the most micro-batches in a step. */
const mt_train_config *mt_plan_widest(const mt_plan *plan);
/* Of all stages from `first` on. */
int64_t mt_plan_steps(const mt_plan *plan, int first);

static inline bool mt_stage_evaluates(const mt_stage *stage)
{
    return stage->config->eval.every.unit != MT_SPAN_NEVER;
}

static inline bool mt_stage_takes_proposals(const mt_stage *stage)
{
    return stage->needs.training_proposals || stage->needs.test_proposals;
}

static inline bool mt_stage_reads_files(const mt_stage *stage)
{
    return mt_stage_takes_proposals(stage) && stage->proposals_from == MT_FROM_OUTSIDE;
}

/* Returns `status`. The message of a failure gets the stage's name, if it has one. */
mt_status mt_stage_blame(const mt_stage *stage, mt_status status, mt_error *err);

const char *mt_part_name(int part);

#endif
