/* csv_reader.h: the splits, images and objects of a table of boxes.
 * Threads: no shared state. */
#ifndef MT_DATA_CSV_READER_H
#define MT_DATA_CSV_READER_H

#include "data/csv_table.h"
#include "data/store_builder.h"

/* The splits that the table's rows name, in lower case; none unless one has a usual name. */
mt_status mt_csv_list_splits(mt_csv_table *table, mt_names *splits, mt_error *err);
/* Adds the rows of one of those splits, or with NULL all rows. The builder has `problems`. */
mt_status mt_csv_read(mt_csv_table *table, const char *split, mt_builder *builder, mt_error *err);

#endif
