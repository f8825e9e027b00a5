/* rows.h: boxes as a file gives them, before their order is known.
 * Ownership: zeroed rows are empty; call mt_rows_free in every case. Messages leave out the place.
 * Threads: one thread per mt_rows. */
#ifndef MT_IO_PROPOSALS_ROWS_H
#define MT_IO_PROPOSALS_ROWS_H

#include "base/config.h"
#include "io/array.h"

enum { MT_ROW_SCORE = 4, MT_ROW_VALUES };

typedef struct {
    float values[MT_ROW_VALUES]; /* a box without a score has 0 */
} mt_row;

typedef struct {
    mt_row *items;
    size_t count, capacity;
    mt_box_order order; /* if the rows name their own columns */
} mt_rows;

void mt_rows_free(mt_rows *rows);
mt_status mt_rows_add(mt_rows *rows, const mt_row *added, size_t count, mt_error *err);
/* Replaces them by a matrix of four columns, or five with the score. */
mt_status mt_rows_from_array(mt_rows *rows, const mt_array *array, const void *data, mt_error *err);
/* An input error unless there are as many rows as `scores`. */
mt_status mt_rows_expect_scores(const mt_rows *rows, size_t scores, mt_error *err);
mt_status mt_rows_set_scores(mt_rows *rows, const mt_array *array, const void *data, mt_error *err);

/* What files call their parts; each list ends with NULL. */
extern const char *const mt_id_names[], *const mt_box_names[], *const mt_score_names[];

#endif
