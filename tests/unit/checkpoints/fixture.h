/* fixture.h: a run of a two-tensor model in the folder "run", on a disk that a test can disturb.
 * Threads: the main thread, except for the disk's hook. */
#ifndef MT_TESTS_CHECKPOINTS_FIXTURE_H
#define MT_TESTS_CHECKPOINTS_FIXTURE_H

#include "support/support.h"

#include "train/resume.h"
#include "train/saver.h"

enum { RESIDUAL_COUNT = 5, LAYOUT = 77 };

typedef struct {
    mt_param rows[2];
    mt_params params;
    mt_text lines;
    mt_log log;
    mt_run_folder folder;
    mt_saver *saver;
    int64_t logged; /* steps in the metrics */
    bool residuals; /* whether a last checkpoint carries any */
} test_run;

void open_run(test_run *run, int keep, int64_t step);
void close_run(test_run *run);

/* Logs the steps up to `step`. */
void log_through(test_run *run, int64_t step);
mt_checkpoint_info info_at(int64_t step);
/* A snapshot whose numbers follow from `step`. */
mt_snapshot *take_filled(test_run *run, mt_save_kind kind, int64_t step);
/* Logs, takes and submits; `save` also flushes. */
void submit(test_run *run, mt_save_kind kind, int64_t step);
void save(test_run *run, mt_save_kind kind, int64_t step);

/* The step of a checkpoint, after checking its numbers. */
int64_t step_in(const test_run *run, const char *path);
/* The folder's names but for the config and the metrics: sorted, with no ".safetensors". */
test_path listing(void);
/* The number of lines if they are whole and count from 1, else -1. For any thread. */
int64_t logged_steps(void);
void flip_bit(const char *path, long offset, int bit);

/* Runs before each write, fsync, close, link, rename and unlink, other than its own, and returns
 * the errno to fail with, or 0. `path` is the file that the call is about. */
typedef int (*disk_hook)(const char *call, const char *path);
void set_disk_hook(disk_hook hook);

#endif
