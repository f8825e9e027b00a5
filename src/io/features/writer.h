/* writer.h: writes our own feature file, row by row, as "<path>.partial" until it is whole.
 * Whenever the process or the machine stops, a later writer can go on from the last few seconds.
 * Ownership: a writer borrows its plan. Close it also after a failure.
 * Threads: one at a time; any may pack rows meanwhile. */
#ifndef MT_IO_FEATURES_WRITER_H
#define MT_IO_FEATURES_WRITER_H

#include "base/config.h"
#include "data/features_source.h"

typedef struct {
    const char *path;
    mt_feature_shape shape;
    mt_stored_type type;
    bool compress;
    const char *recipe;
    const mt_names *names;
    const int64_t *ids;
    /* [n] is a hash of all that the first n rows are made from, for n up to their count. */
    const uint64_t *stamps;
    bool overwrite; /* start anew, whatever is there */
    bool resume;    /* a finished file of this plan is no error */
} mt_feature_plan;

typedef struct mt_feature_writer mt_feature_writer;

/* `*done` is how many rows an earlier writer of the same plan has left. Other files in the way, and
 * another writer at work, are input errors. */
mt_status mt_feature_writer_open(const mt_feature_plan *plan, mt_feature_writer **out, size_t *done,
                                 mt_error *err);

/* A row as the file holds it. Zeroed it is empty; it keeps its memory from one row to the next. */
typedef struct {
    mt_feature_buffer plain, compressed;
    const void *data;
    size_t size;
} mt_packed_row;

/* A value that is not finite in the plan's type is an input error. */
mt_status mt_pack_row(const mt_feature_plan *plan, size_t row, const float *values,
                      mt_packed_row *packed, mt_error *err);
void mt_packed_row_free(mt_packed_row *packed);

/* Appends the next rows. A later writer gets all of them or none. */
mt_status mt_feature_writer_add(mt_feature_writer *writer, const mt_packed_row *rows, size_t count,
                                mt_error *err);

/* With MT_OK and all rows, the file gets its name. Otherwise what was added is kept for later.
 * Returns the first failure, and gives the rows and bytes that are safe. Accepts NULL. */
mt_status mt_feature_writer_close(mt_feature_writer *writer, mt_status status, size_t *done,
                                  uint64_t *bytes, mt_error *err);

#endif
