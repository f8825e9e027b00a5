/* metrics_reader.h: follows a metrics.jsonl while it grows.
 * Ownership: a line is lent for the call. Threads: no shared state. */
#ifndef MT_IO_METRICS_READER_H
#define MT_IO_METRICS_READER_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum { MT_METRICS_MAX_FIELDS = 64 };

typedef struct {
    char name[48]; /* of a-z, 0-9 and _ */
    double value;  /* NaN for null, and 1 for true */
} mt_metrics_field;

typedef struct {
    int64_t step;
    char stage[48]; /* empty in a run without stages */
    bool evaluation;
    int field_count;
    mt_metrics_field fields[MT_METRICS_MAX_FIELDS]; /* but for the step and the stage */
} mt_metrics_line;

/* NaN if the line has no such field. */
double mt_metrics_value(const mt_metrics_line *line, const char *name);

typedef void (*mt_metrics_visitor)(void *context, const mt_metrics_line *line);

/* Visits the next whole lines from `*offset`, up to 256 kB of them, and moves it past those, also
 * on a failure. It stays once there are no more. A line that is not a run's is passed over. */
mt_status mt_metrics_read(const char *path, uint64_t *offset, mt_metrics_visitor visit,
                          void *context, mt_error *err);

#endif
