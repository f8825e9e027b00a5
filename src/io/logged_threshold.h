/* logged_threshold.h: the score threshold that an evaluation left in a run's metrics.jsonl.
 * Threads: no shared state. */
#ifndef MT_IO_LOGGED_THRESHOLD_H
#define MT_IO_LOGGED_THRESHOLD_H

#include "base/error.h"
#include "base/stop.h"

#include <stdint.h>

/* Above 0 and at most 1; or 0 if there is no such file, or no whole line for that step has one. */
mt_status mt_logged_threshold(const char *path, int64_t step, mt_stop stop, double *threshold,
                              mt_error *err);

#endif
