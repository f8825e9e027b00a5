/* events.h: a TensorBoard event file that mirrors a run's metrics.jsonl, from its first line.
 * Ownership: plain data; the path of the metrics outlives it. Threads: one at a time. */
#ifndef MT_IO_EVENTS_H
#define MT_IO_EVENTS_H

#include "base/file.h"

/* What mt_events_name calls its files, for fnmatch. */
#define MT_EVENTS_PATTERN "events.out.tfevents.*.mtrain"

typedef struct {
    char path[MT_PATH_MAX];
    const char *metrics;
    int batch;               /* of the lines that do not say */
    double began;            /* in Unix time */
    uint64_t taken, written; /* bytes of the metrics, and of the file that holds those */
} mt_events;

/* Touches nothing. The name is new, since a running TensorBoard never reads a file twice. */
mt_status mt_events_name(mt_events *events, const char *folder, const char *metrics, int batch,
                         mt_error *err);
/* Writes what the metrics have gained. After a failure, the next call makes up for it. */
mt_status mt_events_update(mt_events *events, mt_error *err);

#endif
