/* run_folder.h: the folder that a training run writes, locked against other runs.
 * Ownership: it owns two descriptors; the lock ends with the process.
 * Threads: one at a time. */
#ifndef MT_IO_RUN_FOLDER_H
#define MT_IO_RUN_FOLDER_H

#include "base/file.h"
#include "base/text.h"

typedef struct {
    char path[MT_PATH_MAX];
    char config[MT_PATH_MAX], metrics[MT_PATH_MAX], last[MT_PATH_MAX], best[MT_PATH_MAX];
    int lock, metrics_fd;
} mt_run_folder;

/* Names the files, and touches nothing. Call mt_run_folder_close afterwards in any case. */
mt_status mt_run_folder_name(mt_run_folder *run, const char *path, mt_error *err);
/* Creates the folder, locks it and tests that it can be written. */
mt_status mt_run_folder_open(mt_run_folder *run, mt_error *err);
void mt_run_folder_close(mt_run_folder *run);

/* The path of a file that an earlier run left, or NULL. */
const char *mt_run_folder_occupant(const mt_run_folder *run);

/* Makes the folder that of a run at `step`: writes the config and drops the metrics of later steps;
 * at step 0 also the checkpoints. Says whether the metrics end with an evaluation of that step. */
mt_status mt_run_folder_begin(mt_run_folder *run, const mt_text *config, int64_t step,
                              bool *evaluated, mt_error *err);

/* `line` is a JSON object that starts with "step", and its newline. */
mt_status mt_run_folder_log(const mt_run_folder *run, const mt_text *line, mt_error *err);
/* Before a checkpoint, so that the metrics reach at least as far after a power cut. */
mt_status mt_run_folder_sync(const mt_run_folder *run, mt_error *err);

#endif
