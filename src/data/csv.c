#include "data/csv.h"

#include "base/memory.h"
#include "data/names.h"

#include <stdlib.h>
#include <string.h>

static bool ends_line(const char *at)
{
    return *at == '\n' || (*at == '\r' && at[1] != '\n');
}

static void skip_line(mt_csv_place *place)
{
    place->text += strcspn(place->text, "\r\n");
    place->text += *place->text == '\r';
    place->text += *place->text == '\n';
    place->line++;
}

static void skip_spaces(mt_csv *csv)
{
    csv->next.text += strspn(csv->next.text, csv->separator == '\t' ? " " : " \t");
}

static mt_status read_quoted(mt_csv *csv, const char *ends, mt_error *err)
{
    const size_t first_line = csv->next.line;
    for (bool doubled = true; doubled;) {
        const char *start = csv->next.text + 1, *quote = strchr(start, '"');
        if (!quote) return mt_fail(err, MT_ERR_INPUT, "a quotation mark is never closed");
        for (const char *at = start; at < quote; at++)
            csv->next.line += ends_line(at);
        doubled = quote[1] == '"';
        mt_text_append(&csv->cells, start, (size_t)(quote - start) + doubled);
        csv->next.text = quote + 1;
    }
    if (csv->next.line == first_line) return MT_OK;
    /* A stray quote would otherwise swallow the rows up to the next one. */
    skip_spaces(csv);
    if (strchr(ends, *csv->next.text)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "a quotation mark is not closed before the next, on line %zu",
                   csv->next.line);
}

static mt_status read_cell(mt_csv *csv, mt_error *err)
{
    if (csv->count == MT_CSV_MAX_COLUMNS)
        return mt_fail(err, MT_ERR_INPUT, "more than the limit of %d columns", MT_CSV_MAX_COLUMNS);
    MT_TRY(mt_reserve(&csv->starts, &csv->capacity, (size_t)csv->count + 1, sizeof(size_t), err));
    const char ends[] = {csv->separator, '\r', '\n', '\0'};
    const size_t start = csv->cells.length;
    skip_spaces(csv);
    if (*csv->next.text == '"') MT_TRY(read_quoted(csv, ends, err));
    const size_t length = strcspn(csv->next.text, ends);
    mt_text_append(&csv->cells, csv->next.text, length);
    mt_text_append(&csv->cells, "", 1);
    csv->next.text += length;
    MT_TRY(mt_text_check(&csv->cells, err));

    const char *cell = mt_trim(csv->cells.data + start);
    csv->starts[csv->count++] = (size_t)(cell - csv->cells.data);
    if (*cell) csv->filled = csv->count;
    return MT_OK;
}

mt_status mt_csv_next(mt_csv *csv, mt_error *err)
{
    for (csv->filled = 0; !csv->filled; skip_line(&csv->next)) {
        csv->row = csv->next;
        csv->count = 0;
        csv->cells.length = 0;
        if (!*csv->next.text) break;
        mt_status status;
        while ((status = read_cell(csv, err)) == MT_OK && *csv->next.text == csv->separator)
            csv->next.text++;
        if (status == MT_OK) continue;
        csv->next = csv->row;
        skip_line(&csv->next);
        csv->count = 1;
        csv->filled = 0;
        return status;
    }
    return MT_OK;
}

const char *mt_csv_cell(const mt_csv *csv, int column)
{
    return column >= 0 && column < csv->filled ? csv->cells.data + csv->starts[column] : "";
}

void mt_csv_free(mt_csv *csv)
{
    mt_text_free(&csv->cells);
    free(csv->starts);
    *csv = (mt_csv){0};
}
