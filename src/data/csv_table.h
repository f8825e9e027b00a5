/* csv_table.h: a CSV file of boxes: its separator, its header and the rows below that.
 * Ownership: call mt_csv_table_free after mt_csv_table_open, in every case.
 * Threads: one thread per table. */
#ifndef MT_DATA_CSV_TABLE_H
#define MT_DATA_CSV_TABLE_H

#include "data/csv_columns.h"
#include "data/problems.h"

enum { MT_CSV_MAX_BYTES = 2000000000 };

typedef struct {
    const char *path;
    mt_stop stop;
    char *text;
    mt_csv csv; /* the row at hand */
    mt_csv_place first_row;
    mt_csv_header header;
    const char *implied_header; /* if the file has none */
    mt_csv_columns columns;
} mt_csv_table;

/* If it fails and `header` is not empty, the file is meant as such a table. */
mt_status mt_csv_table_open(mt_csv_table *table, const char *path, mt_stop stop, mt_error *err);
void mt_csv_table_free(mt_csv_table *table);

/* Its message leaves out the place. */
typedef mt_status (*mt_csv_visitor)(void *context, mt_error *err);

/* Calls `visit` with each row at hand in turn. The input errors of rows go to `problems`, or with
 * NULL are dropped. */
mt_status mt_csv_each_row(mt_csv_table *table, mt_csv_visitor visit, void *context,
                          mt_problems *problems, mt_error *err);

/* Whether the cell is empty, or is what pandas or R write for that. */
bool mt_csv_is_missing(const char *cell);

#endif
