/* csv_columns.h: what the columns of a table of boxes hold, judged by their names.
 * Ownership: a zeroed header is empty; mt_csv_header_free releases it.
 * Threads: no shared state. */
#ifndef MT_DATA_CSV_COLUMNS_H
#define MT_DATA_CSV_COLUMNS_H

#include "data/csv.h"
#include "data/names.h"

typedef struct {
    mt_names names;
    mt_names keys; /* the same without capitals, punctuation or a unit of "px" */
} mt_csv_header;

mt_status mt_csv_header_add(mt_csv_header *header, const char *name, size_t length, mt_error *err);
void mt_csv_header_free(mt_csv_header *header);

typedef enum {
    MT_CSV_CORNERS,
    MT_CSV_CORNER_AND_SIZE,
    MT_CSV_CENTRE_AND_SIZE,
    MT_CSV_FOUR_POINTS,
    MT_CSV_REGIONS /* Label Studio's JSON, in any cell */
} mt_csv_form;

/* A column that the table lacks is MT_CSV_NO_COLUMN. */
typedef struct {
    mt_csv_form form;
    bool form_is_assumed;  /* the names would fit another */
    bool may_be_percent;   /* the names are Label Studio's */
    int box[8], box_count; /* one column holds a list of four */
    int image, class_name, split, crowd, angle;
    int size[2]; /* of the image, unless the values show that it is the box's */
} mt_csv_columns;

/* Whether the row is meant as the header of such a table, even if mt_csv_assign refuses it. */
bool mt_csv_is_header(const mt_csv_header *row);
/* The message leaves out the place. */
mt_status mt_csv_assign(const mt_csv_header *header, mt_csv_columns *columns, mt_error *err);

/* The header, with commas, of the tool whose files have none and have rows like this; or NULL. */
const char *mt_csv_implied_header(const mt_csv *row);

#endif
