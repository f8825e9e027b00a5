/* checkpoint.h: a safetensors file with a model's weights, what they mean, and optionally the
 * optimiser's state. docs/training.md describes the format.
 * Ownership: as stated per struct. Threads: no shared state. */
#ifndef MT_IO_CHECKPOINT_H
#define MT_IO_CHECKPOINT_H

#include "base/config.h"
#include "data/store.h"
#include "io/weights.h"

enum { MT_CHECKPOINT_VERSION = 1, MT_MAX_MOMENTS = 2 };

/* Training state on the host, laid out by the parameter table. It owns its arrays. */
typedef struct {
    float *weights;
    float *moments[MT_MAX_MOMENTS]; /* NULL for those not kept */
} mt_snapshot;

/* Zeroed. Free the snapshot also after a failure. */
mt_status mt_snapshot_allocate(mt_snapshot *snapshot, const mt_params *params, int moments,
                               mt_error *err);
void mt_snapshot_free(mt_snapshot *snapshot);

typedef struct {
    int64_t scale;         /* a power of two; 1 outside fp16 */
    int64_t clean_steps;   /* since it last changed */
    int64_t skipped_steps; /* in the whole run */
} mt_loss_scale;

/* When read from a file, it owns its classes and borrows `config` from the open file. */
typedef struct {
    const char *config; /* INI text */
    mt_class *classes;
    size_t class_count;
    int64_t step;
    mt_loss_scale loss_scale;
    uint64_t data; /* the training split's fingerprint */
    double ap;     /* NaN unless the weights were kept for their validation AP */
} mt_checkpoint_info;

/* Atomic. Refuses to write a number that is not finite. */
mt_status mt_checkpoint_write(const char *path, const mt_checkpoint_info *info,
                              const mt_params *params, const mt_snapshot *snapshot, mt_error *err);

bool mt_is_checkpoint(const mt_safetensors *file);
/* Free the info also after a failure. */
mt_status mt_checkpoint_read_info(const mt_safetensors *file, mt_checkpoint_info *info,
                                  mt_error *err);
void mt_checkpoint_free_info(mt_checkpoint_info *info);
/* Applies the checkpoint's config to `config`. */
mt_status mt_checkpoint_read_config(const mt_safetensors *file, const mt_checkpoint_info *info,
                                    mt_config *config, mt_error *err);
/* Fills the arrays that the snapshot has. */
mt_status mt_checkpoint_read(const mt_safetensors *file, const mt_params *params,
                             const mt_snapshot *snapshot, mt_error *err);

#endif
