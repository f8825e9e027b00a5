#include "data/csv_box.h"

#include "base/log.h"
#include "data/lines.h"
#include "data/number.h"
#include "data/shape.h"

#include <math.h>
#include <string.h>

static const double largest_fraction = 1.5, largest_percent = 101; /* boxes overhang */
/* So many boxes that all fit another reading are no accident. */
enum { CONVINCING_BOXES = 8 };

/* A row's numbers as they are written. */
typedef struct {
    double values[8];
    int count;
    double size[2];
} raw_box;

static mt_status read_number(const mt_csv_table *table, mt_decimal_marks marks, int column,
                             double *value, mt_error *err)
{
    const char *cell = mt_csv_cell(&table->csv, column);
    const mt_status status =
        *cell ? mt_csv_number(cell, marks, value, err) : mt_fail(err, MT_ERR_INPUT, "is empty");
    if (status != MT_OK) mt_error_prefix(err, "%s", table->header.names.items[column]);
    return status;
}

static mt_status read_list(const mt_csv_table *table, raw_box *raw, mt_error *err)
{
    const int column = table->columns.box[0];
    const char *cell = mt_csv_cell(&table->csv, column);
    char copy[256], *words[4];
    if (mt_csv_is_missing(cell)) return MT_OK;
    if (strlen(cell) < sizeof copy) {
        const size_t count =
            mt_split_words(memcpy(copy, cell, strlen(cell) + 1), "[](), ", words, 4);
        while (count == 4 && raw->count < 4 &&
               mt_parse_number(words[raw->count], '.', &raw->values[raw->count]))
            raw->count++;
        if (!count || raw->count == 4) return MT_OK;
    }
    return mt_fail(err, MT_ERR_INPUT, "%s: \"%.60s\" is not a list of four numbers",
                   table->header.names.items[column], cell);
}

static bool are_missing(const mt_csv_table *table, const int *columns, int count)
{
    for (int i = 0; i < count; i++)
        if (!mt_csv_is_missing(mt_csv_cell(&table->csv, columns[i]))) return false;
    return true;
}

static mt_status read_raw(const mt_csv_table *table, mt_decimal_marks marks, raw_box *raw,
                          mt_error *err)
{
    const mt_csv_columns *columns = &table->columns;
    *raw = (raw_box){0};
    for (int axis = 0; axis < 2 && !are_missing(table, columns->size, 2); axis++)
        MT_TRY(read_number(table, marks, columns->size[axis], &raw->size[axis], err));
    if (columns->box_count == 1) return read_list(table, raw, err);
    if (are_missing(table, columns->box, columns->box_count)) return MT_OK;
    /* AutoML leaves out the second and the fourth point of an upright box. */
    const bool two_points = columns->box_count == 8 && are_missing(table, columns->box + 2, 2) &&
                            are_missing(table, columns->box + 6, 2);
    for (int i = 0; i < columns->box_count; i++)
        if (!two_points || i % 4 < 2)
            MT_TRY(read_number(table, marks, columns->box[i], &raw->values[raw->count++], err));
    return MT_OK;
}

static void to_box(mt_csv_form form, const raw_box *raw, double box[4])
{
    memcpy(box, raw->values, 4 * sizeof *box);
    for (int axis = 0; axis < 2; axis++) {
        if (form == MT_CSV_CORNERS) box[axis + 2] -= box[axis];
        if (form == MT_CSV_CENTRE_AND_SIZE) box[axis] -= box[axis + 2] / 2;
    }
    if (form != MT_CSV_FOUR_POINTS) return;
    mt_outline outline = {0};
    for (int i = 0; i < raw->count; i += 2)
        mt_outline_add(&outline, raw->values[i], raw->values[i + 1]);
    mt_outline_box(&outline, box);
}

static double largest_of(const raw_box *raw)
{
    double largest = 0;
    for (int i = 0; i < raw->count; i++)
        largest = fmax(largest, fabs(raw->values[i]));
    return largest;
}

/* Zeros and ones alone fit both units. */
static bool looks_like_fractions(const raw_box *raw)
{
    bool whole = true;
    for (int i = 0; i < raw->count; i++)
        whole &= raw->values[i] == floor(raw->values[i]);
    return !whole && largest_of(raw) <= largest_fraction;
}

typedef struct {
    const mt_csv_table *table;
    mt_csv_style *style;
    size_t boxes, in_pixels, in_fractions;
    size_t rising;       /* whose last two numbers exceed their first two */
    size_t sized_as_box; /* whose size columns give their own size */
    double largest;
} survey;

static mt_status note_marks(void *context, mt_error *err)
{
    (void)err;
    const survey *s = context;
    const mt_csv *csv = &s->table->csv;
    const mt_csv_columns *columns = &s->table->columns;
    for (int i = 0; i < columns->box_count && columns->box_count > 1; i++)
        mt_csv_note_mark(&s->style->marks, mt_csv_cell(csv, columns->box[i]), csv->separator);
    for (int axis = 0; axis < 2; axis++)
        mt_csv_note_mark(&s->style->marks, mt_csv_cell(csv, columns->size[axis]), csv->separator);
    return MT_OK;
}

static mt_status count_box(void *context, mt_error *err)
{
    survey *s = context;
    raw_box raw;
    MT_TRY(read_raw(s->table, s->style->marks, &raw, err));
    if (!raw.count) return MT_OK;
    double box[4];
    to_box(s->table->columns.form, &raw, box);
    s->boxes++;
    s->largest = fmax(s->largest, largest_of(&raw));
    s->in_pixels += largest_of(&raw) > largest_fraction;
    if (looks_like_fractions(&raw) && !s->in_fractions++)
        s->style->fraction_line = s->table->csv.row.line;
    s->rising += raw.values[2] > raw.values[0] && raw.values[3] > raw.values[1];
    s->sized_as_box += fabs(raw.size[0] - box[2]) <= 1 && fabs(raw.size[1] - box[3]) <= 1;
    return MT_OK;
}

static mt_status settle_assumed_form(const survey *s, const mt_log *log, mt_error *err)
{
    const mt_csv_table *table = s->table;
    const int *box = table->columns.box;
    char *const *names = table->header.names.items;
    const bool fractions = s->style->unit == MT_CSV_FRACTIONS;
    if (table->columns.box_count == 1) {
        if (fractions || (s->boxes >= CONVINCING_BOXES && s->rising == s->boxes))
            return mt_fail(err, MT_ERR_INPUT,
                           "%s: column %s may hold two corners, a corner and a size, or a centre "
                           "and a size; rename it to xyxy, xywh or cxcywh",
                           table->path, names[box[0]]);
        mt_info(log,
                "%s: taking %s as left, top, width, height; if not, rename it to xyxy or cxcywh",
                table->path, names[box[0]]);
    } else if (fractions) {
        return mt_fail(err, MT_ERR_INPUT,
                       "%s:%zu: %s and %s are fractions, and may be a corner or the centre; rename "
                       "them to xmin and ymin, or to x_center and y_center",
                       table->path, s->style->fraction_line, names[box[0]], names[box[1]]);
    } else {
        mt_info(log,
                "%s: taking %s and %s as the top left corner, and %s and %s as the box's size; for "
                "the centre, rename them to x_center and y_center",
                table->path, names[box[0]], names[box[1]], names[box[2]], names[box[3]]);
    }
    return MT_OK;
}

mt_status mt_csv_survey(mt_csv_table *table, const mt_log *log, mt_csv_style *style, mt_error *err)
{
    const mt_csv_columns *columns = &table->columns;
    survey s = {.table = table, .style = style};
    *style = (mt_csv_style){0};
    MT_TRY(mt_csv_each_row(table, note_marks, &s, NULL, err));
    MT_TRY(mt_csv_each_row(table, count_box, &s, NULL, err));
    style->has_sizes = columns->size[0] >= 0 && (!s.boxes || s.sized_as_box < s.boxes);
    if (!s.boxes) return MT_OK;

    if (s.in_fractions >= s.in_pixels && s.largest > 0)
        style->unit = MT_CSV_FRACTIONS;
    else if (columns->may_be_percent && s.largest <= largest_percent)
        style->unit = MT_CSV_PERCENT;
    if (style->unit != MT_CSV_PIXELS)
        mt_info(log, "%s: taking the boxes as %s of the image's size", table->path,
                style->unit == MT_CSV_PERCENT ? "percentages" : "fractions");
    if (columns->form == MT_CSV_CORNERS && s.boxes >= CONVINCING_BOXES && s.rising <= s.boxes / 2)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: %zu of %zu boxes end before they start; if their last two numbers are "
                       "a size, name the columns xmin, ymin, w, h",
                       table->path, s.boxes - s.rising, s.boxes);
    return columns->form_is_assumed ? settle_assumed_form(&s, log, err) : MT_OK;
}

static mt_status check_upright(const mt_csv_table *table, mt_error *err)
{
    const int column = table->columns.angle;
    const char *cell = mt_csv_cell(&table->csv, column);
    if (!mt_csv_is_number(cell) || !strpbrk(cell, "123456789")) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s is %s, and tools turn boxes in different ways; give the corners as x1, y1, "
                   "... x4, y4, or rename the column if the box is upright",
                   table->header.names.items[column], cell);
}

mt_status mt_csv_read_box(const mt_csv_table *table, const mt_csv_style *style, mt_csv_box *box,
                          mt_error *err)
{
    raw_box raw;
    MT_TRY(read_raw(table, style->marks, &raw, err));
    *box = (mt_csv_box){.present = raw.count, .looks_like_fractions = looks_like_fractions(&raw)};
    for (int axis = 0; axis < 2 && style->has_sizes; axis++) {
        const double side = raw.size[axis];
        if (side < 0 || side > INT32_MAX || side != floor(side))
            return mt_fail(err, MT_ERR_INPUT,
                           "%s is taken for the image's, but %g is not a whole number of pixels",
                           table->header.names.items[table->columns.size[axis]], side);
        box->size[axis] = (int)side;
    }
    if (style->unit == MT_CSV_FRACTIONS && largest_of(&raw) > largest_fraction)
        return mt_fail(err, MT_ERR_INPUT,
                       "%g looks like pixels, but line %zu has fractions of the image's size; use "
                       "one unit throughout",
                       largest_of(&raw), style->fraction_line);
    if (table->columns.form != MT_CSV_FOUR_POINTS) MT_TRY(check_upright(table, err));
    to_box(table->columns.form, &raw, box->box);
    for (int i = 0; i < 4 && style->unit == MT_CSV_PERCENT; i++)
        box->box[i] /= 100;
    return MT_OK;
}
