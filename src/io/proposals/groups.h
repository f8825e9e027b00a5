/* groups.h: gathers rows that each name their image, in any order, into one entry per image.
 * Ownership: a zeroed mt_groups is empty; call mt_groups_free in every case.
 * Threads: one thread per mt_groups. */
#ifndef MT_IO_PROPOSALS_GROUPS_H
#define MT_IO_PROPOSALS_GROUPS_H

#include "io/proposals/intake.h"

typedef struct {
    char *key;
    size_t first, count;
} mt_row_run;

typedef struct {
    mt_rows rows; /* the caller adds to these */
    mt_row_run *runs;
    size_t count, capacity, named;
    bool has_text; /* the caller sets it for a key that was not a number */
} mt_groups;

/* Names the image of the next row that has none yet. */
mt_status mt_groups_name_row(mt_groups *groups, const char *key, mt_error *err);
mt_status mt_groups_take(mt_groups *groups, mt_intake *intake, const char *path, mt_box_order order,
                         mt_error *err);
void mt_groups_free(mt_groups *groups);

#endif
