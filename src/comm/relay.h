/* relay.h: sums gradients between ranks, once they are summed within each.
 * All ranks have the same owners, and so the same slices. The owners of one number form a lane, and
 * each slice goes through one collective call in its lane: on the devices, or in host memory.
 * Ownership: the relay owns its table of lanes and its courier; a lane owns what it has on its
 *   device. The ranks, the buckets and the sums are borrowed.
 * Threads: calls that take a lane are for that owner's thread. The rest, and `exact`, are for one
 *   thread while no lane is in a step. */
#ifndef MT_COMM_RELAY_H
#define MT_COMM_RELAY_H

#include "base/config.h"
#include "base/team.h"
#include "comm/buckets.h"
#include "comm/ranks.h"
#include "device/collectives.h"

/* What one collective call moves. MT_U8 is gathered; other types are summed in place. */
typedef struct {
    mt_dtype dtype;
    size_t bytes, own_offset, own_bytes;
} mt_cargo;

/* One slice on its way. */
typedef struct {
    mt_range slice;
    void *sums, *message; /* on the device */
    void *residuals[2];   /* of the 1-bit wire: a step reads one and writes the other */
    mt_kernel *pack, *unpack;
    void *staging; /* on the host, where the device's memory is not */
    mt_event *staged;

    /* In this step. */
    mt_cargo cargo;
    char *on_device, *on_host;
} mt_parcel;

typedef struct {
    mt_team *team;
    mt_ranks *ranks;
    mt_device *device;
    mt_parcel *parcels; /* by bucket */
    mt_group *group;
    mt_event *arrived;
    void *zeros; /* on the host: an idle rank's gradient */
    /* Parcels since the start. The first two are counters of the team. */
    uint64_t sent, carried, received;
} mt_lane;

typedef struct mt_courier mt_courier;

typedef struct {
    mt_ranks *ranks;
    const mt_buckets *buckets;
    const mt_collectives *collectives; /* NULL: through host memory */
    mt_wire_kind wire;
    bool idle;  /* this rank has no micro-batch */
    bool exact; /* this step does not use `wire` */

    int turn; /* which residuals are current */
    mt_lane *lanes;
    mt_group_id *ids;
    mt_courier *courier;
} mt_relay;

/* For all ranks at once. The caller sets the first five fields. Free it also after a failure. */
mt_status mt_relay_create(mt_relay *relay, mt_error *err);
void mt_relay_free(mt_relay *relay);

/* The device memory that joining takes. */
size_t mt_relay_device_bytes(const mt_relay *relay, int lane);
/* What this rank sends in this step, with sums that go round a ring. */
double mt_relay_step_bytes(const mt_relay *relay);

/* Quit also after a failure to join, and only once the courier has stopped. */
mt_status mt_relay_join(mt_relay *relay, mt_team *team, int lane, mt_device *device, void *sums,
                        mt_error *err);
void mt_relay_quit(mt_relay *relay, int lane);

/* Call for each bucket in turn, once the reduce stream holds this rank's sum of the slice. */
mt_status mt_relay_send(const mt_relay *relay, int lane, size_t bucket, mt_error *err);
/* After the last. Later work of the compute stream sees the sums over all ranks. */
mt_status mt_relay_receive(const mt_relay *relay, int lane, mt_error *err);

/* Says that the step's sums will be used. Otherwise it leaves no trace in the residuals. */
static inline void mt_relay_accept(mt_relay *relay)
{
    relay->turn ^= !relay->exact;
}

/* Enqueues, on the compute stream, a copy of the 1-bit wire's residuals of this lane to or from
 * their places in a host array of the buckets' length. */
mt_status mt_relay_copy_residuals(const mt_relay *relay, int lane, float *host, bool to_device,
                                  mt_error *err);

/* courier.c: the thread that makes this rank's host collectives in order, or that watches over the
 * devices' own. It starts when all lanes have joined. After a failure of the team, stop it only
 * when the ranks have been aborted. */
mt_status mt_courier_start(mt_relay *relay, mt_team *team, mt_error *err);
void mt_courier_stop(mt_relay *relay);

#endif
