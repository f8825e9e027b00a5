/* collectives.h: sums and gathers between the devices of different processes, without the host.
 * Ownership: a group is the caller's to leave, before closing its device.
 * Threads: a group belongs to its device's thread, but for `check` and `abort`. */
#ifndef MT_DEVICE_COLLECTIVES_H
#define MT_DEVICE_COLLECTIVES_H

#include "device/device.h"

typedef struct mt_group mt_group;

/* Made by one member, and handed to the others by the caller. */
typedef struct {
    char bytes[128];
} mt_group_id;

typedef struct {
    /* Loads the library and gives its name and version, or fails with why it cannot be used. */
    mt_status (*describe)(char *text, size_t size, mt_error *err);
    /* Touches no device. */
    mt_status (*new_id)(mt_group_id *id, mt_error *err);
    /* Blocks until all have joined. No two members may be on one card. */
    mt_status (*join)(mt_device *device, const mt_group_id *id, int member, int members,
                      mt_group **out, mt_error *err);
    /* Accepts NULL, and a group that was aborted. */
    void (*leave)(mt_group *group);

    /* Both enqueue. Members make the same calls in the same order. */
    /* Of MT_I64, MT_F32 or MT_BF16; `from` may be `to`. */
    mt_status (*sum)(mt_group *group, mt_stream stream, const void *from, void *to, size_t count,
                     mt_dtype dtype, mt_error *err);
    /* `all` gets each member's `bytes` in order. `own` may be this member's part of `all`. */
    mt_status (*gather)(mt_group *group, mt_stream stream, const void *own, size_t bytes, void *all,
                        mt_error *err);

    /* A failure of work that was enqueued, such as a lost connection. */
    mt_status (*check)(mt_group *group, mt_error *err);
    /* Ends the group's work, so that a wait for its stream returns; later calls fail. */
    void (*abort)(mt_group *group);
} mt_collectives;

/* For the devices of mt_gpu_backend(); NULL in a build without NCCL. */
const mt_collectives *mt_gpu_collectives(void);

#endif
