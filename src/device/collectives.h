/* collectives.h: sums and gathers between the devices of different processes, without the host.
 * Ownership: a group is the caller's to leave, before closing its device.
 * Threads: a group belongs to its device's thread, but for `check` and `abort`: any thread may call
 *   those at any time between the return of `join` and the call of `leave`. */
#ifndef MT_DEVICE_COLLECTIVES_H
#define MT_DEVICE_COLLECTIVES_H

#include "device/device.h"

typedef struct mt_group mt_group;

/* Made by one member, and handed to the others by the caller. */
typedef struct {
    char bytes[128];
} mt_group_id;

/* Asked again and again, on the device's thread, while a call waits for other members. A failure
 * aborts the group, and is the call's. The context must last as long as the group. */
typedef struct {
    mt_status (*check)(void *context, mt_error *err);
    void *context;
} mt_group_watch;

typedef struct {
    /* Loads the library and gives its name and version, or fails with why it cannot be used. */
    mt_status (*describe)(char *text, size_t size, mt_error *err);
    /* Touches no device. */
    mt_status (*new_id)(mt_group_id *id, mt_error *err);
    /* Blocks until all have joined. No two members may be on one card. */
    mt_status (*join)(mt_device *device, const mt_group_id *id, int member, int members,
                      mt_group_watch watch, mt_group **out, mt_error *err);
    /* Accepts NULL, and a group that has failed. Waits a few seconds at most for the others. */
    void (*leave)(mt_group *group);

    /* Both enqueue, and may first wait for connections. Members make the same calls in the same
     * order. A call that fails has aborted the group. */
    /* Of MT_I64, MT_F32 or MT_BF16; `from` may be `to`. */
    mt_status (*sum)(mt_group *group, mt_stream stream, const void *from, void *to, size_t count,
                     mt_dtype dtype, mt_error *err);
    /* `all` gets each member's `bytes` in order. `own` may be this member's part of `all`. */
    mt_status (*gather)(mt_group *group, mt_stream stream, const void *own, size_t bytes, void *all,
                        mt_error *err);

    /* A failure of work that was enqueued, such as a lost connection. */
    mt_status (*check)(mt_group *group, mt_error *err);
    /* Ends the group's work, so that a wait for its stream returns; later calls fail. This
     * may wait for the device's other work, and makes the device current on the calling thread. */
    void (*abort)(mt_group *group);
} mt_collectives;

/* For the devices of mt_gpu_backend(); NULL in a build without NCCL. */
const mt_collectives *mt_gpu_collectives(void);

#endif
