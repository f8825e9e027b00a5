/* exchange.h: sums gradients over the devices of one process, and hands new weights round.
 * The trainable parameters are cut into buckets, in the order that backward finishes them, and each
 * bucket into one slice per contributor. A slice's owner pulls it from every peer and adds it up;
 * after the update, everyone pulls the slice's weights from its owner.
 * Ownership: the exchange owns the table of members; a member owns its events, kernels and staging
 *   buffer, and borrows its device and memory.
 * Threads: each member belongs to its device's thread. All must have joined before any reduces,
 *   and all must have stopped before any quits. The team must meet between reducing and sharing. */
#ifndef MT_COMM_EXCHANGE_H
#define MT_COMM_EXCHANGE_H

#include "base/team.h"
#include "device/device.h"

typedef struct {
    size_t begin, end; /* in elements */
} mt_range;

typedef struct mt_member mt_member;

typedef struct {
    size_t length; /* whole chunks */
    mt_dtype dtype;
    size_t bucket_length, buckets;
    int contributors; /* members 0..contributors-1 compute gradients; the rest only get weights */
    mt_member *members;
} mt_exchange;

mt_status mt_exchange_create(mt_exchange *exchange, size_t length, mt_dtype dtype,
                             size_t bucket_bytes, int members, int contributors, mt_error *err);
void mt_exchange_free(mt_exchange *exchange);

mt_range mt_bucket(const mt_exchange *exchange, size_t bucket);
/* Whole chunks; may be empty. */
mt_range mt_slice(const mt_exchange *exchange, size_t bucket, int rank);

/* The device memory that joining takes. */
size_t mt_exchange_staging_bytes(const mt_exchange *exchange, const mt_backend *backend);

/* Quit also after a failure to join. */
mt_status mt_exchange_join(mt_exchange *exchange, mt_team *team, int rank, mt_device *device,
                           void *sums, float *weights, mt_error *err);
void mt_exchange_quit(mt_exchange *exchange, int rank);

/* Says that what the compute stream holds so far completes this member's next bucket, and starts to
 * reduce every bucket that all have offered. Does not wait. */
mt_status mt_exchange_offer(const mt_exchange *exchange, int rank, mt_error *err);
/* Waits for the peers' remaining offers. Later work of the compute stream sees this member's slices
 * summed. */
mt_status mt_exchange_reduce(const mt_exchange *exchange, int rank, mt_error *err);
/* Call once the compute stream holds the update of this member's slices. Later work of that stream
 * sees all the new weights. A step with no update leaves this out. */
mt_status mt_exchange_share_weights(const mt_exchange *exchange, int rank, mt_error *err);

#endif
