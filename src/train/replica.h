/* replica.h: one device's copy of a model: weights, filters, arena, and a program per input shape.
 * Ownership: a replica owns its device and all on it. It borrows the model.
 * Threads: the one that opened it. */
#ifndef MT_TRAIN_REPLICA_H
#define MT_TRAIN_REPLICA_H

#include "data/loader.h"
#include "device/program.h"
#include "models/model.h"

enum { MT_CACHED_PROGRAMS = 48 };

typedef struct {
    mt_program *program;
    mt_batch_shape shape;
    uint64_t last_use;
} mt_cached_program;

/* The small values that the host sets for a step, in one upload. */
typedef struct {
    struct {
        _Alignas(16) mt_pass_controls controls;
    } passes[2]; /* a later pass, and the first */
    int32_t fault;
} mt_step_controls;

static inline mt_step_controls mt_step_controls_for(float loss_scale)
{
    return (mt_step_controls){.passes = {{{0, loss_scale}}, {{1, loss_scale}}}};
}

typedef struct {
    mt_device *device;
    const mt_model *model;
    bool proposes;
    mt_regions regions;
    size_t arena_bytes, sum_bytes, batch_bytes;

    /* One batch uploads while the other is computed on. */
    struct {
        void *memory;
        mt_event *uploaded, *finished;
    } inputs[2];
    uint64_t batches;
    mt_step_controls *controls;

    mt_program *folds[2];          /* of the trainable filters; by `training` */
    const mt_program *last_folded; /* NULL once the weights have changed */
    mt_cached_program cache[MT_CACHED_PROGRAMS];
} mt_replica;

/* The largest batch of each use; one with no images is a use that the replica does not have. */
typedef struct {
    mt_batch_shape training, evaluation;
    bool proposes; /* outside training it gives the RPN's proposals, whatever else the model has */
} mt_replica_uses;

/* Plans for those batches, and takes no memory for them yet. Close it also after a failure. */
mt_status mt_replica_open(mt_replica *replica, const mt_backend *backend,
                          const mt_device_options *device, const mt_model *model,
                          mt_replica_uses uses, mt_error *err);
/* All that mt_replica_load allocates, but for the arena. */
size_t mt_replica_model_bytes(const mt_replica *replica);
mt_status mt_replica_load(mt_replica *replica, const float *weights, mt_error *err);
/* Waits for all of the device's work, whatever has failed before. */
void mt_replica_drain(mt_replica *replica);
void mt_replica_close(mt_replica *replica);

/* The program for a shape, with the arena grown to fit it. Lent until the next such call. */
mt_status mt_replica_program(mt_replica *replica, bool training, mt_batch_shape shape,
                             const mt_program **program, mt_error *err);

/* Enqueues all that must precede the batch's program, which the caller then runs on `regions`. The
 * batch's block is read until the upload stream has caught up. */
mt_status mt_replica_begin(mt_replica *replica, const mt_batch *batch, bool training,
                           bool first_pass, const mt_program **program, mt_error *err);

/* Also clears the fault. `controls` is read until the compute stream has caught up. */
mt_status mt_replica_set_controls(mt_replica *replica, const mt_step_controls *controls,
                                  mt_error *err);

/* Enqueues the download of a value of the program that ran last. */
mt_status mt_replica_fetch(mt_replica *replica, const mt_program *program, mt_value value,
                           void *host, mt_error *err);

static inline void mt_replica_weights_changed(mt_replica *replica)
{
    replica->last_folded = NULL;
}

#endif
