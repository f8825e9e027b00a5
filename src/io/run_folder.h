/* run_folder.h: the folder that a training run writes, locked against other runs.
 * Ownership: it owns its descriptors. The lock ends with the process, and the programs that the
 *   process starts do not get it.
 * Threads: one at a time, except that any may log and sync once the run has begun. */
#ifndef MT_IO_RUN_FOLDER_H
#define MT_IO_RUN_FOLDER_H

#include "base/file.h"
#include "io/metrics_file.h"

typedef struct {
    char path[MT_PATH_MAX], config[MT_PATH_MAX], metrics[MT_PATH_MAX];
    char last[MT_PATH_MAX], best[MT_PATH_MAX], failed[MT_PATH_MAX];
    char report[MT_PATH_MAX], stage[MT_PATH_MAX], occupant[MT_PATH_MAX];
    /* The caller sets these three before the run begins. */
    const mt_log *log;
    bool keep_best;   /* also at step 0 */
    bool keep_report; /* for a browser that shows it, as a new one will take its place */

    int lock;
    mt_metrics_file *lines;
    int64_t last_step; /* of the file `last` */
} mt_run_folder;

/* Names the files, and touches nothing. Call mt_run_folder_close afterwards in any case. */
mt_status mt_run_folder_name(mt_run_folder *run, const char *path, mt_error *err);
/* Creates the folder, locks it and tests that it can be written. */
mt_status mt_run_folder_open(mt_run_folder *run, mt_error *err);
void mt_run_folder_close(mt_run_folder *run);

/* The path of a file that an earlier run left, or NULL. */
const char *mt_run_folder_occupant(mt_run_folder *run);

/* Files named after their step: the checkpoints before the last, and the residuals of any. */
typedef enum { MT_STEP_CHECKPOINT, MT_STEP_RESIDUALS } mt_step_file;
mt_status mt_run_folder_step_path(const mt_run_folder *run, mt_step_file kind, int64_t step,
                                  char path[MT_PATH_MAX], mt_error *err);
/* The highest step below `limit` that has such a checkpoint, or -1. */
mt_status mt_run_folder_step_before(const mt_run_folder *run, int64_t limit, int64_t *step,
                                    mt_error *err);

/* What a finished stage leaves for later ones. */
typedef enum { MT_STAGE_WEIGHTS, MT_STAGE_PROPOSALS } mt_stage_file;
mt_status mt_run_folder_stage_path(const mt_run_folder *run, mt_stage_file kind, const char *stage,
                                   char path[MT_PATH_MAX], mt_error *err);
/* Before a stage's weights are written: names `stage`, and removes the proposals of its older ones.
 */
mt_status mt_run_folder_end_stage(mt_run_folder *run, const char *stage, mt_error *err);

/* Makes the folder that of a run at `step`: writes the config, and drops the metrics and the
 * checkpoints of later steps, and the report and events, which are made from the metrics. The best
 * weights, the failed state and the stages' files stay, unless `step` is 0. Says whether the
 * metrics end with an evaluation of that step. */
mt_status mt_run_folder_begin(mt_run_folder *run, const mt_text *config, int64_t step,
                              bool *evaluated, mt_error *err);

/* Closes a writer of `last`, as mt_writer_close does. The newest `keep` checkpoints stay, and their
 * residuals. */
mt_status mt_run_folder_commit(mt_run_folder *run, mt_writer *writer, mt_status status,
                               int64_t step, int keep, mt_error *err);

/* `line` is a JSON object that starts with "step", and its newline. A full disk is no failure. */
mt_status mt_run_folder_log(const mt_run_folder *run, const mt_text *line, mt_error *err);
/* Before a checkpoint, so that the metrics reach at least as far after a power cut. */
mt_status mt_run_folder_sync(const mt_run_folder *run, mt_error *err);

#endif
