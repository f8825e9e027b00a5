/* reporter.h: keeps a run's report.html and its TensorBoard events up to date, on a thread of its
 * own. It reads the steps from metrics.jsonl, so a resumed run shows them all.
 * Nothing here fails: each file's first failure is a warning, and later updates try again.
 * Ownership: all that the options point to outlives the reporter. It copies the session's config
 * and workers, which may change between stages. Threads: one caller at a time. Every call accepts a
 * NULL reporter. */
#ifndef MT_TRAIN_REPORTER_H
#define MT_TRAIN_REPORTER_H

#include "io/run_folder.h"
#include "train/pace.h"
#include "train/schedule.h"
#include "train/validation.h"

typedef struct mt_reporter mt_reporter;

typedef struct {
    const mt_session *session;    /* whose replicas have started */
    const mt_run_folder *folder;  /* which has begun */
    const mt_corpus *train, *val; /* the second may be none */
    const mt_schedule *schedule;
    int64_t first_step;
} mt_reporter_options;

/* NULL if the config wants neither file, or after a warning. */
mt_reporter *mt_reporter_open(const mt_reporter_options *options);
/* Writes both files a last time. `ending` is NULL if the run succeeded. */
void mt_reporter_close(mt_reporter *reporter, const mt_error *ending);

/* Where a run stands as one of its stages begins. */
typedef struct {
    const char *name;
    int number, count;  /* from 1 */
    int64_t first_step; /* of the run: done when this process began the stage */
    int64_t steps;      /* planned for the whole run */
    double steps_per_epoch;
} mt_stage_place;

/* These three only hand over, and never wait for a write. */

/* Once the stage's replicas have started. */
void mt_reporter_stage(mt_reporter *reporter, const mt_stage_place *place);
void mt_reporter_step(mt_reporter *reporter, const mt_pace *paces, double stepping_seconds);
/* Takes the validation's analysis and what it has gathered. */
void mt_reporter_evaluation(mt_reporter *reporter, int64_t step, mt_validation *validation);

#endif
