/* resume.h: picks a run up from its newest whole checkpoint.
 * Ownership: it owns the open file. A zeroed mt_resume has no checkpoint. Threads: one. */
#ifndef MT_TRAIN_RESUME_H
#define MT_TRAIN_RESUME_H

#include "data/corpus.h"
#include "io/checkpoint.h"
#include "io/run_folder.h"

typedef struct {
    mt_safetensors *file;
    mt_checkpoint_info info;
    mt_config *config; /* what the checkpoint was trained with */
    mt_config *whole;  /* that of its run, if it has stages; else NULL */
} mt_resume;

/* Opens one file and verifies it. Close it also after a failure. */
mt_status mt_resume_open(mt_resume *resume, const char *path, mt_error *err);
/* Opens the folder's newest whole checkpoint, if it has any, and warns of newer ones that are
 * damaged or missing. Fails if all are damaged. The process that trains into the folder calls this
 * after mt_run_folder_open, and renames the damaged ones; any other changes nothing. */
mt_status mt_resume_find(mt_resume *resume, const mt_run_folder *folder, const mt_log *log,
                         mt_error *err);
void mt_resume_close(mt_resume *resume);

/* Fails, naming what differs, unless the run would go on as it began. Only its length may change.
 * `fingerprint` is the split's. */
mt_status mt_resume_check_run(const mt_resume *resume, const mt_config *config, mt_corpus train,
                              uint64_t fingerprint, int64_t steps, const mt_log *log,
                              mt_error *err);

/* Likewise for the proposals that it reads from files; their fingerprint is 0 without any. */
mt_status mt_resume_check_proposals(const mt_resume *resume, uint64_t fingerprint, mt_error *err);

/* The number of the checkpoint's stage. Fails unless the stages of `config` begin with those that
 * its run has got to. */
mt_status mt_resume_find_stage(const mt_resume *resume, const mt_config *config, int *stage,
                               mt_error *err);
/* After that, for a checkpoint with stages: fails if a finished one has changed, or the sources of
 * the one at hand. Later ones are free. */
mt_status mt_resume_check_stages(const mt_resume *resume, const mt_config *config,
                                 const mt_log *log, mt_error *err);

typedef struct {
    double metric;
    uint64_t validation; /* as in mt_checkpoint_info */
    int64_t step;
} mt_best_score;

/* Of the folder's best weights. The metric is NaN if there are none, or they are damaged. */
mt_status mt_resume_best(const mt_run_folder *folder, const mt_log *log, mt_best_score *score,
                         mt_error *err);

/* Reads the 1-bit wire's residuals of `step`. `found` is false, and `residuals` untouched, if they
 * are absent, of another layout or count, or damaged; only the last of these warns. */
mt_status mt_resume_residuals(const mt_run_folder *folder, int64_t step, uint64_t layout,
                              float *residuals, size_t count, const mt_log *log, bool *found,
                              mt_error *err);

#endif
