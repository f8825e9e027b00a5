/* csv_number.h: coordinates as spreadsheets write them: 1234.5, 1,234.5, 1.234,5 or 1 234,5.
 * Threads: no shared state. */
#ifndef MT_DATA_CSV_NUMBER_H
#define MT_DATA_CSV_NUMBER_H

#include "base/error.h"

#include <stdbool.h>

/* The decimal marks that a file's numbers show. They settle what 1.234 and 1,234 mean. */
typedef struct {
    bool point, comma;
} mt_decimal_marks;

void mt_csv_note_mark(mt_decimal_marks *marks, const char *cell, char separator);
/* In either reading. */
bool mt_csv_is_number(const char *cell);
/* The message starts with the cell. */
mt_status mt_csv_number(const char *cell, mt_decimal_marks marks, double *value, mt_error *err);

#endif
