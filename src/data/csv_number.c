#include "data/csv_number.h"

#include "data/number.h"

#include <string.h>

static const char digits[] = "0123456789";
enum { NO_MARK = 0, EITHER = '?' };

/* The decimal mark that a cell shows by itself. */
static char mark_of(const char *cell)
{
    const char *point = strrchr(cell, '.'), *comma = strrchr(cell, ',');
    if (!point && !comma) return NO_MARK;
    if (point && comma) return point > comma ? '.' : ',';
    const char *mark = point ? point : comma;
    if (strchr(cell, *mark) != mark) return point ? ',' : '.';
    /* From 20.000 on, thousands would be too many pixels. */
    cell += *cell == '-';
    const bool may_be_thousands = strspn(mark + 1, digits) == 3 && !mark[4] && *cell != '0' &&
                                  (mark - cell == 1 || (mark - cell == 2 && *cell == '1'));
    return may_be_thousands ? EITHER : *mark;
}

/* The length of the mark between thousands at `at`, or 0. */
static size_t grouping_length(const char *at, char decimal_mark)
{
    const char *const marks[] = {decimal_mark == ',' ? "." : ",", " ", "'", "\u00a0", "\u202f"};
    for (size_t i = 0; i < MT_COUNT(marks); i++) {
        const size_t length = strlen(marks[i]);
        if (strncmp(at, marks[i], length) == 0 && strspn(at + length, digits) == 3) return length;
    }
    return 0;
}

static bool parse(const char *cell, char decimal_mark, double *value)
{
    if (mt_parse_number(cell, decimal_mark, value)) return true;
    char plain[64];
    if (strlen(cell) >= sizeof plain) return false;
    const size_t sign = *cell == '-', first_group = strspn(cell + sign, digits);
    if (first_group < 1 || first_group > 3) return false;
    char *end = mempcpy(plain, cell, sign + first_group);
    cell += sign + first_group;
    for (size_t length; (length = grouping_length(cell, decimal_mark)); cell += length + 3)
        end = mempcpy(end, cell + length, 3);
    memcpy(end, cell, strlen(cell) + 1);
    return mt_parse_number(plain, decimal_mark, value);
}

bool mt_csv_is_number(const char *cell)
{
    double value;
    return parse(cell, mark_of(cell) == ',' ? ',' : '.', &value);
}

void mt_csv_note_mark(mt_decimal_marks *marks, const char *cell, char separator)
{
    char mark = mark_of(cell);
    /* Where points part thousands, spreadsheets do not part cells with commas. */
    if (mark == EITHER && separator == ',' && strchr(cell, '.')) mark = '.';
    if (mark == '.' && !marks->point) marks->point = mt_csv_is_number(cell);
    if (mark == ',' && !marks->comma) marks->comma = mt_csv_is_number(cell);
}

mt_status mt_csv_number(const char *cell, mt_decimal_marks marks, double *value, mt_error *err)
{
    const char mark = mark_of(cell);
    const bool comma = mark == EITHER ? marks.comma : mark == ',';
    if (!parse(cell, comma ? ',' : '.', value))
        return mt_fail(err, MT_ERR_INPUT, "\"%.60s\" is not a number", cell);
    if (mark != EITHER || marks.point != marks.comma) return MT_OK;
    const int whole = (int)strcspn(cell, ".,");
    return mt_fail(err, MT_ERR_INPUT,
                   "\"%s\" may have decimals or be %.*s%s; write %s0 for the first, or save the "
                   "file without thousands separators",
                   cell, whole, cell, cell + whole + 1, cell);
}
