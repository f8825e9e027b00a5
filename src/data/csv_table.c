#include "data/csv_table.h"

#include "base/encoding.h"
#include "base/poll.h"
#include "data/finder.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A file with no header may start with many images that have no box. */
enum { MAX_TITLE_ROWS = 50, MAX_ROWS_TO_FIRST_BOX = 100000, MAX_TITLE_CELLS = 3 };

static mt_status copy_row(const mt_csv *csv, mt_csv_header *header, mt_error *err)
{
    mt_csv_header_free(header);
    for (int i = 0; i < csv->count; i++)
        MT_TRY(mt_csv_header_add(header, mt_csv_cell(csv, i), strlen(mt_csv_cell(csv, i)), err));
    return MT_OK;
}

/* A row that is badly quoted comes as one that is empty. */
static mt_status next_leniently(mt_csv_table *table, mt_error *err)
{
    MT_TRY(mt_poll(table->stop, err));
    const mt_status status = mt_csv_next(&table->csv, err);
    return status == MT_ERR_INPUT ? MT_OK : status;
}

static mt_status find_header(mt_csv_table *table, mt_error *err)
{
    for (int row = 0; row <= MAX_TITLE_ROWS; row++) {
        MT_TRY(next_leniently(table, err));
        if (!table->csv.count) break;
        MT_TRY(copy_row(&table->csv, &table->header, err));
        table->first_row = table->csv.next;
        if (mt_csv_is_header(&table->header)) return MT_OK;
    }
    mt_csv_header_free(&table->header);
    return MT_OK;
}

static bool names_an_image(const mt_csv *csv)
{
    for (int i = 0; i < csv->filled; i++)
        if (mt_is_image_name(mt_csv_cell(csv, i))) return true;
    return false;
}

static mt_status imply_header(mt_csv_table *table, mt_error *err)
{
    mt_csv *csv = &table->csv;
    for (int row = 0;; row++) {
        MT_TRY(mt_poll(table->stop, err));
        const mt_status status = mt_csv_next(csv, err);
        if (status != MT_OK) return status == MT_ERR_INPUT ? MT_OK : status;
        if (names_an_image(csv)) break;
        /* A longer row is a header that we do not know, and must not be overruled. */
        if (!csv->count || row == MAX_TITLE_ROWS || csv->filled > MAX_TITLE_CELLS) return MT_OK;
    }
    table->first_row = csv->row;
    for (int row = 0; row < MAX_ROWS_TO_FIRST_BOX && csv->count; row++) {
        if ((table->implied_header = mt_csv_implied_header(csv))) break;
        MT_TRY(next_leniently(table, err));
    }
    for (const char *name = table->implied_header; name && *name;) {
        const size_t length = strcspn(name, ",");
        MT_TRY(mt_csv_header_add(&table->header, name, length, err));
        name += length + (name[length] == ',');
    }
    return MT_OK;
}

mt_status mt_csv_table_open(mt_csv_table *table, const char *path, mt_stop stop, mt_error *err)
{
    *table = (mt_csv_table){.path = path, .stop = stop};
    size_t size;
    mt_activity_item(path);
    MT_TRY(mt_read_text(path, MT_CSV_MAX_BYTES, &table->text, &size, err));
    /* The separator is the one that shows a table, so Excel's "sep=" line is just a title. */
    for (int implied = 0; implied < 2; implied++)
        for (const char *mark = MT_CSV_SEPARATORS; *mark && !table->header.names.count; mark++) {
            table->csv.separator = *mark;
            table->csv.next = (mt_csv_place){table->text, 1};
            MT_TRY(implied ? imply_header(table, err) : find_header(table, err));
        }
    if (!table->text[strspn(table->text, " \t\r\n")])
        return mt_fail(err, MT_ERR_INPUT, "%s: the file is empty", path);
    if (!table->header.names.count)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: no header names the columns of a box; give it one such as "
                       "filename,class,xmin,ymin,xmax,ymax",
                       path);
    const mt_status status = mt_csv_assign(&table->header, &table->columns, err);
    if (status != MT_OK) mt_error_prefix(err, "%s:%zu", path, table->csv.row.line);
    return status;
}

void mt_csv_table_free(mt_csv_table *table)
{
    free(table->text);
    mt_csv_free(&table->csv);
    mt_csv_header_free(&table->header);
}

/* As in files that were joined. */
static bool repeats_header(const mt_csv_table *table)
{
    for (size_t i = 0; i < table->header.names.count; i++)
        if (strcmp(mt_csv_cell(&table->csv, (int)i), table->header.names.items[i]) != 0)
            return false;
    return true;
}

static mt_status check_length(const mt_csv_table *table, mt_error *err)
{
    const mt_csv *csv = &table->csv;
    const mt_csv_columns *columns = &table->columns;
    int last = columns->image > columns->class_name ? columns->image : columns->class_name;
    for (int i = 0; i < columns->box_count && i < 4; i++)
        if (columns->box[i] > last) last = columns->box[i];
    if (csv->count <= last)
        return mt_fail(err, MT_ERR_INPUT, "the row ends after %d of %zu columns", csv->count,
                       table->header.names.count);
    /* Separators at the end of the header do not make columns. */
    size_t named = table->header.names.count;
    while (!table->header.names.items[named - 1][0])
        named--;
    if ((size_t)csv->filled <= named) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "the row has %d cells for %zu columns; put quotes around a cell that holds the "
                   "separator, or name the column",
                   csv->filled, named);
}

mt_status mt_csv_each_row(mt_csv_table *table, mt_csv_visitor visit, void *context,
                          mt_problems *problems, mt_error *err)
{
    mt_csv *csv = &table->csv;
    csv->next = table->first_row;
    for (size_t row = 0;; row++) {
        if (row % 1024 == 0) MT_TRY(mt_poll(table->stop, err));
        mt_status status = mt_csv_next(csv, err);
        if (status == MT_OK && !csv->count) return MT_OK;
        if (status == MT_OK && repeats_header(table)) continue;
        if (status == MT_OK) status = check_length(table, err);
        if (status == MT_OK) status = visit(context, err);
        if (status == MT_ERR_INPUT && problems) {
            mt_error_prefix(err, "%s:%zu", table->path, csv->row.line);
            MT_TRY(mt_problem_survive(problems, &mt_bad_label_row, status, err));
        } else if (status != MT_ERR_INPUT) {
            MT_TRY(status);
        }
    }
}

bool mt_csv_is_missing(const char *cell)
{
    static const char *const words[] = {"", "nan", "na", "none", "null"};
    for (size_t i = 0; i < MT_COUNT(words); i++)
        if (strcasecmp(cell, words[i]) == 0) return true;
    return false;
}
