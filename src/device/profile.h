/* profile.h: where a run's time goes, as tables and as a trace. It changes no result.
 * Ownership: a profile is freed after its devices are detached, and before its board.
 * Threads: calls that take a device are for its thread; the rest are for any, but only one may
 *   report or trace, once all devices are detached. */
#ifndef MT_DEVICE_PROFILE_H
#define MT_DEVICE_PROFILE_H

#include "base/text.h"
#include "device/device.h"

typedef struct mt_profile mt_profile;

/* Records the phases and waits of the board's threads from now on. */
mt_status mt_profile_create(mt_board *board, mt_profile **out, mt_error *err);
/* Accepts NULL. */
void mt_profile_free(mt_profile *profile);

/* Times the device's ops, and the copies made through `device->backend`, which it replaces. So call
 * it before another thread knows the device. With a NULL profile it does nothing. */
mt_status mt_profile_attach(mt_profile *profile, mt_device *device, mt_error *err);
/* Before closing it, when it is idle and no other thread uses it. Accepts NULL.
 * This and the next two do nothing to a device that is not attached. */
void mt_profile_detach(mt_device *device);

/* Only what a device and its thread do between these counts as a step. Neither waits. */
void mt_profile_begin_step(mt_device *device);
void mt_profile_end_step(mt_device *device);

mt_status mt_profile_report(mt_profile *profile, const mt_log *log, mt_error *err);

/* Appends this process's part of a trace. The parts of several may simply be joined. */
mt_status mt_profile_trace(mt_profile *profile, int rank, const char *process_name, mt_text *part,
                           mt_error *err);
/* Writes parts as one file in Chrome's JSON format, atomically. */
mt_status mt_profile_write_trace(const char *path, const char *parts, size_t bytes, mt_error *err);

#endif
