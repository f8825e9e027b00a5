/* metrics_file.h: a run's metrics.jsonl, which never has a gap or a torn line.
 * Ownership: the path and the log outlive the file. Threads: any may append and sync. */
#ifndef MT_IO_METRICS_FILE_H
#define MT_IO_METRICS_FILE_H

#include "base/text.h"

#include <stdint.h>
#include <time.h>

typedef struct mt_metrics_file mt_metrics_file;

/* Every evaluation's line has one of these keys, and no other line has. Ends with NULL. */
extern const char *const mt_evaluation_keys[];

/* For a line's `unix_seconds`. */
static inline double mt_unix_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Drops the lines of steps after `step`, and says whether the rest end with an evaluation of that
 * step. Close it also after a failure. */
mt_status mt_metrics_file_open(const char *path, int64_t step, const mt_log *log, bool *evaluated,
                               mt_metrics_file **out, mt_error *err);
/* Accepts NULL. */
void mt_metrics_file_close(mt_metrics_file *file);

/* Lines that cannot be written are held, with a warning, and go out before later ones. */
mt_status mt_metrics_file_append(mt_metrics_file *file, const mt_text *line, mt_error *err);
/* Fails unless every line so far is on the disk. */
mt_status mt_metrics_file_sync(mt_metrics_file *file, mt_error *err);

#endif
