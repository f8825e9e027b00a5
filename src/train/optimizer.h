/* optimizer.h: one worker's share of the optimiser. It keeps moments and the moving average for its
 * own slices only, so they exist once, spread over the devices.
 * Ownership: it owns its device memory and kernels, and borrows the replica.
 * Threads: its device's. */
#ifndef MT_TRAIN_OPTIMIZER_H
#define MT_TRAIN_OPTIMIZER_H

#include "comm/buckets.h"
#include "io/checkpoint.h"
#include "math/update.h"
#include "train/replica.h"
#include "train/schedule.h"

typedef struct {
    mt_range range; /* in the flat arrays */
    size_t at;      /* in this worker's moments */
    mt_kernel *squares, *update;
} mt_owned_slice;

typedef struct {
    mt_replica *replica;
    mt_owned_slice *slices;
    size_t slice_count;
    void *moments[MT_MAX_MOMENTS], *average; /* NULL for those not kept */
    void *groups, *squares, *rule;
} mt_optimizer;

int mt_moment_count(const mt_train_config *config);

static inline bool mt_keeps_average(const mt_train_config *config)
{
    return config->ema > 0;
}

/* The size of the moments and the average of one member. */
size_t mt_optimizer_bytes(const mt_train_config *config, const mt_buckets *buckets, int member);

/* Starts from the snapshot's moments, or from zero, and from its average, or its weights.
 * Close it also after a failure. */
mt_status mt_optimizer_open(mt_optimizer *optimizer, mt_replica *replica, const mt_buckets *buckets,
                            int member, const mt_snapshot *start, mt_error *err);
void mt_optimizer_close(mt_optimizer *optimizer);

/* The three below enqueue work on the compute stream, for this worker's slices. */

/* Puts the sum of squares of each chunk of gradient sums at its place in `host`. */
mt_status mt_optimizer_measure(const mt_optimizer *optimizer, double *host, mt_error *err);
mt_status mt_optimizer_update(const mt_optimizer *optimizer, const mt_update_rule *rule,
                              mt_error *err);
/* Fills the moments and the average, where the snapshot has them. */
mt_status mt_optimizer_save(const mt_optimizer *optimizer, const mt_snapshot *snapshot,
                            mt_error *err);

/* The norm of the mean gradient, from the squares of all chunks. */
double mt_gradient_norm(const mt_model *model, const double *squares);
/* The rule of update number `step`, counted from 1. */
mt_update_rule mt_update_rule_for(const mt_model *model, int64_t step, mt_rates rates,
                                  double gradient_norm);

#endif
