/* checkpoint.h: a safetensors file with a model's weights, what they mean, and optionally the
 * optimiser's state. docs/checkpoints.md describes the format.
 * Ownership: as stated per struct. Threads: no shared state. */
#ifndef MT_IO_CHECKPOINT_H
#define MT_IO_CHECKPOINT_H

#include "base/config.h"
#include "base/text.h"
#include "data/store.h"
#include "io/weights.h"

enum { MT_CHECKPOINT_VERSION = 1, MT_MAX_MOMENTS = 2 };

/* Training state on the host, laid out by the parameter table. It owns its arrays. */
typedef struct {
    float *weights;
    float *moments[MT_MAX_MOMENTS]; /* NULL for those not kept */
    float *average;                 /* of the trainable weights, or NULL */
    /* The 1-bit wire's, from malloc, or NULL. They go to a file of their own: see residuals.h. */
    float *residuals;
    size_t residual_count;
    uint64_t layout;
} mt_snapshot;

/* Zeroed. Free the snapshot also after a failure. */
mt_status mt_snapshot_allocate(mt_snapshot *snapshot, const mt_params *params, int moments,
                               mt_error *err);
mt_status mt_snapshot_add_average(mt_snapshot *snapshot, const mt_params *params, mt_error *err);
void mt_snapshot_free(mt_snapshot *snapshot);

typedef struct {
    int64_t scale;         /* a power of two; 1 outside fp16 */
    int64_t clean_steps;   /* since it last changed */
    int64_t skipped_steps; /* in the whole run */
} mt_loss_scale;

/* The state of early stopping. */
typedef struct {
    double best;
    int64_t evaluations, without_gain;
} mt_patience;

/* When read from a file, it owns its arrays and borrows its text from the open file. */
typedef struct {
    const char *config; /* INI text */
    mt_class *classes;
    size_t class_count;
    int64_t step;
    mt_loss_scale loss_scale;
    uint64_t data; /* the training split's fingerprint */
    double ap;     /* the value of eval.metric; NaN unless the weights were kept for it */

    /* A file holds these only when they are not zero. */
    size_t image_count, object_count,
        question_count;  /* of the training split, to say how other data differs */
    double threshold;    /* the score with the best F1 in the validation behind `ap` */
    uint64_t validation; /* the fingerprint of the split behind `ap` or `patience` */
    mt_patience patience;
    int64_t nonfinite_steps;
    uint32_t *skipped_images; /* indices into the training split */
    size_t skipped_image_count;
    double *class_ap;   /* behind the image weights: one per class, negative for none */
    uint64_t proposals; /* the fingerprint of those from files that it was trained on */

    /* NULL but for a model that answers questions, which has no classes. */
    const char *vocabulary; /* JSON */
    const char *features;   /* how mtrain made them, as mt_features_recipe says; or NULL or "" */
    uint64_t features_fingerprint; /* of the training split's; else 0 */

    /* NULL, NULL and 0 unless the run has stages. `config` is then that of this stage. */
    const char *stage;    /* its name */
    const char *stages;   /* the whole run's config, as INI text */
    int64_t steps_before; /* this stage */
} mt_checkpoint_info;

/* Turns `info` into a file's metadata: keys and values in turn, each ended by a NUL. */
mt_status mt_checkpoint_describe(const mt_checkpoint_info *info, mt_text *metadata, mt_error *err);
/* Refuses to write a number that is not finite. An average takes the parameters' own names, so that
 * it is the model to every reader, and the weights go with the optimiser's state. */
mt_status mt_checkpoint_write(mt_writer *writer, const mt_text *metadata, const mt_params *params,
                              const mt_snapshot *snapshot, mt_error *err);

/* None of the readers checks the checksum: call mt_safetensors_verify first. */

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
