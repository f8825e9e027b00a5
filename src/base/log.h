/* log.h: sends messages and progress to the caller's mt_log, which may be NULL.
 * Threads: any. */
#ifndef MT_BASE_LOG_H
#define MT_BASE_LOG_H

#include "base/error.h"

void mt_log_line(const mt_log *log, mt_log_level level, const char *format, ...) MT_PRINTF(3);
#define mt_info(log, ...) mt_log_line((log), MT_LOG_INFO, __VA_ARGS__)
#define mt_warn(log, ...) mt_log_line((log), MT_LOG_WARNING, __VA_ARGS__)

/* Call as often as convenient, from done = 0: the receiver limits the rate. */
void mt_log_progress(const mt_log *log, const char *task, double done, double total,
                     const char *detail);

#endif
