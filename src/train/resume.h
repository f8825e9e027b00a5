/* resume.h: picks a run up from its last checkpoint.
 * Ownership: it owns the open file. A zeroed mt_resume has no checkpoint. Threads: one. */
#ifndef MT_TRAIN_RESUME_H
#define MT_TRAIN_RESUME_H

#include "io/checkpoint.h"
#include "io/run_folder.h"

typedef struct {
    mt_safetensors *file;
    mt_checkpoint_info info;
    mt_config *config; /* what the checkpoint was trained with */
} mt_resume;

/* Close it also after a failure. */
mt_status mt_resume_open(mt_resume *resume, const char *path, mt_error *err);
void mt_resume_close(mt_resume *resume);

/* Fails, naming what differs, unless the run would go on as it began. Only its length may change.
 */
mt_status mt_resume_check(const mt_resume *resume, const mt_config *config, const mt_store *store,
                          int64_t steps, const mt_log *log, mt_error *err);

/* The AP of the folder's best checkpoint; NaN if there is none that can be read. */
double mt_resume_best_ap(const mt_run_folder *folder, const mt_log *log);

#endif
