/* csv_box.h: the box in a table's row, and what only the whole table can tell about it.
 * Threads: no shared state. */
#ifndef MT_DATA_CSV_BOX_H
#define MT_DATA_CSV_BOX_H

#include "data/csv_number.h"
#include "data/csv_table.h"

typedef enum { MT_CSV_PIXELS, MT_CSV_FRACTIONS, MT_CSV_PERCENT } mt_csv_unit;

typedef struct {
    mt_decimal_marks marks;
    mt_csv_unit unit;
    size_t fraction_line; /* the first whose box looks like fractions */
    bool has_sizes;       /* of the images */
} mt_csv_style;

typedef struct {
    bool present;
    double box[4]; /* x, y, width, height: in fractions unless the unit is pixels */
    bool looks_like_fractions;
    int size[2]; /* of the image, or zero */
} mt_csv_box;

/* Reads all rows, of every split. Logs what it assumes, and refuses what it cannot tell. */
mt_status mt_csv_survey(mt_csv_table *table, const mt_log *log, mt_csv_style *style, mt_error *err);
/* Of the row at hand. The message leaves out the place. */
mt_status mt_csv_read_box(const mt_csv_table *table, const mt_csv_style *style, mt_csv_box *box,
                          mt_error *err);

#endif
