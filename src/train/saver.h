/* saver.h: writes a run's checkpoints on a thread of its own, while training goes on.
 * A write that fails is reported once as a warning and tried again, until it succeeds or a newer
 * snapshot of its kind takes its place. At most one snapshot of each kind is in memory.
 * Ownership: the folder, the parameters and the log outlive the saver. It owns the snapshots.
 * Threads: one caller at a time; any threads may fill a snapshot between take and submit. */
#ifndef MT_TRAIN_SAVER_H
#define MT_TRAIN_SAVER_H

#include "io/checkpoint.h"
#include "io/run_folder.h"

/* In the order in which those that wait are written: a run resumes from its last checkpoint, and
 * cannot make earlier best weights again. */
typedef enum {
    MT_SAVE_BEST,
    MT_SAVE_LAST,
    MT_SAVE_STAGE,
    MT_SAVE_FAILED,
    MT_SAVE_KINDS
} mt_save_kind;

typedef struct mt_saver mt_saver;

/* Keeps `keep` checkpoints, the last included. The folder must have begun before the first submit.
 * The thread joins the caller's activity board. */
mt_status mt_saver_open(mt_run_folder *folder, const mt_params *params, int keep, const mt_log *log,
                        mt_saver **out, mt_error *err);
/* Waits for what has not been tried yet, and drops the rest. Accepts NULL. */
void mt_saver_close(mt_saver *saver);

/* Zeroed room for weights and `moments` moments, once the previous snapshot of this kind has been
 * tried. The caller of a MT_SAVE_LAST may add residuals. Fails if any earlier snapshot was refused
 * as not finite. */
mt_status mt_saver_take(mt_saver *saver, mt_save_kind kind, int moments, mt_snapshot **snapshot,
                        mt_error *err);
/* Hands over the snapshot taken last, with a copy of `info`, and returns at once. */
mt_status mt_saver_submit(mt_saver *saver, const mt_checkpoint_info *info, mt_error *err);

/* Waits for every write, and tries the failed ones once more. Fails unless the newest last, best
 * and stage snapshots and all metrics are on the disk. */
mt_status mt_saver_flush(mt_saver *saver, mt_error *err);
/* Whether a snapshot of this kind was submitted, and the newest is on the disk. */
bool mt_saver_saved(mt_saver *saver, mt_save_kind kind);

#endif
