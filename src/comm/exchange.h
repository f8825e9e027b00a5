/* exchange.h: sums gradients over the devices of one process, and hands new weights round.
 * A slice's owner pulls it from every peer and adds it up, and then has the relay add the other
 * ranks'; after the update, everyone pulls the slice's weights from its owner.
 * Ownership: the exchange owns the table of members and borrows the relay; a member owns its
 *   events, kernels and staging buffer, and borrows its device and memory.
 * Threads: each member belongs to its device's thread. All must have joined before any reduces,
 *   and all must have stopped before any quits. The team must meet between reducing and sharing. */
#ifndef MT_COMM_EXCHANGE_H
#define MT_COMM_EXCHANGE_H

#include "comm/relay.h"

typedef struct mt_member mt_member;

typedef struct {
    mt_buckets buckets;
    /* Members 0..contributors-1 have gradients, and the owners are the first of those. The rest
     * only get weights. */
    int contributors;
    const mt_relay *relay; /* NULL without other ranks */

    mt_member *members;
} mt_exchange;

/* The caller sets the first three fields. */
mt_status mt_exchange_create(mt_exchange *exchange, int members, mt_error *err);
void mt_exchange_free(mt_exchange *exchange);

/* The device memory that joining takes. */
size_t mt_exchange_staging_bytes(const mt_exchange *exchange, const mt_backend *backend);

/* Quit also after a failure to join. */
mt_status mt_exchange_join(mt_exchange *exchange, mt_team *team, int member, mt_device *device,
                           void *sums, float *weights, mt_error *err);
void mt_exchange_quit(mt_exchange *exchange, int member);

/* Says that what the compute stream holds so far completes this member's next bucket, and starts to
 * reduce every bucket that all have offered. Does not wait. */
mt_status mt_exchange_offer(const mt_exchange *exchange, int member, mt_error *err);
/* Offers what is left and waits for the peers' offers. Later work of the compute stream sees this
 * member's slices summed. */
mt_status mt_exchange_reduce(const mt_exchange *exchange, int member, mt_error *err);
/* Call once the compute stream holds the update of this member's slices. Later work of that stream
 * sees all the new weights. A step with no update leaves this out. */
mt_status mt_exchange_share_weights(const mt_exchange *exchange, int member, mt_error *err);

#endif
