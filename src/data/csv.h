/* csv.h: the rows of a CSV text, quoted as in RFC 4180. Messages here leave out the place.
 * Ownership: with only `next` and `separator` set it is ready; the text is borrowed. Cells are
 *   valid until the next row. Call mt_csv_free in every case.
 * Threads: one thread per mt_csv. */
#ifndef MT_DATA_CSV_H
#define MT_DATA_CSV_H

#include "base/text.h"

enum { MT_CSV_MAX_COLUMNS = 16384, MT_CSV_NO_COLUMN = -1 };
#define MT_CSV_SEPARATORS ",;\t|"

typedef struct {
    const char *text;
    size_t line; /* from 1 */
} mt_csv_place;

typedef struct {
    mt_csv_place next; /* may be set back to an earlier `row` */
    char separator;
    mt_csv_place row;
    int count;  /* of the row's cells; 0 after the last row */
    int filled; /* the same without the empty ones at its end */
    mt_text cells;
    size_t *starts, capacity;
} mt_csv;

/* Reads the next row that has anything in it. After an input error, `next` is the line after the
 * row's first, and `count` is not 0. */
mt_status mt_csv_next(mt_csv *csv, mt_error *err);
/* Without quotes and the white space at its ends; "" for a column that the row lacks. */
const char *mt_csv_cell(const mt_csv *csv, int column);
void mt_csv_free(mt_csv *csv);

#endif
