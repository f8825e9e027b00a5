/* One image's proposals as text: a box on each line, perhaps under a line that names the columns.
 */
#include "base/poll.h"
#include "data/lines.h"
#include "data/number.h"
#include "io/proposals/formats.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { MOST_COLUMNS = 32, ABSENT = -1 };
typedef enum { X1, Y1, X2, Y2, SCORE, WIDTH, HEIGHT, ROLES } role;

typedef struct {
    size_t count;              /* in every line; 0 until one is read */
    int places[MT_ROW_VALUES]; /* the column of each value of a row */
} columns;

static role role_of(const char *word)
{
    static const char *const names[ROLES][5] = {
        [X1] = {"x1", "xmin", "x_min", "left", "x"},
        [Y1] = {"y1", "ymin", "y_min", "top", "y"},
        [X2] = {"x2", "xmax", "x_max", "right"},
        [Y2] = {"y2", "ymax", "y_max", "bottom"},
        [SCORE] = {"score", "confidence", "conf", "objectness"},
        [WIDTH] = {"w", "width"},
        [HEIGHT] = {"h", "height"}};
    for (role each = X1; each < ROLES; each++)
        for (size_t i = 0; i < MT_COUNT(names[each]) && names[each][i]; i++)
            if (strcasecmp(word, names[each][i]) == 0) return each;
    return ROLES;
}

/* False if the words do not name a box. */
static bool read_header(char *const *words, size_t count, columns *layout, mt_rows *rows)
{
    int places[ROLES + 1];
    for (role each = X1; each <= ROLES; each++)
        places[each] = ABSENT;
    for (size_t i = 0; i < count; i++)
        places[role_of(words[i])] = (int)i;
    const bool corners = places[X2] != ABSENT && places[Y2] != ABSENT;
    if (!corners) memcpy(&places[X2], &places[WIDTH], 2 * sizeof *places);
    for (role each = X1; each <= Y2; each++)
        if (places[each] == ABSENT) return false;
    layout->count = count;
    memcpy(layout->places, places, sizeof layout->places);
    rows->order = corners ? MT_ORDER_XYXY : MT_ORDER_XYWH;
    return true;
}

/* Keeps empty cells, such as the name of the index that pandas writes. */
static size_t split(char *line, char **words)
{
    const char *mark = strchr(line, ';') ? ";" : strchr(line, ',') ? "," : NULL;
    if (!mark) return mt_split_words(line, " \t", words, MOST_COLUMNS);
    size_t count = 0, filled = 0;
    for (char *word; (word = strsep(&line, mark)); count++) {
        word = mt_unquote(mt_trim(word));
        if (count < MOST_COLUMNS) words[count] = word;
        if (*word) filled = count + 1;
    }
    return filled;
}

static mt_status read_line(char *line, columns *layout, mt_rows *rows, mt_error *err)
{
    const bool comment = *line == '#' || *line == '%', semicolons = strchr(line, ';') != NULL;
    char *words[MOST_COLUMNS];
    const size_t count = split(line + comment, words);
    if (!layout->count && count <= MOST_COLUMNS && read_header(words, count, layout, rows))
        return MT_OK;
    const bool error_cell = comment && isupper((unsigned char)line[1]) && count >= MT_ROW_SCORE &&
                            !isalpha((unsigned char)*words[1]); /* such as #DIV/0! */
    if (error_cell) words[0] = line;
    if ((comment && !error_cell) || count == 0) return MT_OK;
    if (!layout->count && (count == MT_ROW_SCORE || count == MT_ROW_VALUES))
        *layout = (columns){count, {X1, Y1, X2, Y2, count == MT_ROW_VALUES ? SCORE : ABSENT}};
    const bool ends_with_empty_cells = rows->order && count < layout->count;
    if (count != layout->count && !ends_with_empty_cells)
        return mt_fail(err, MT_ERR_INPUT, "has %zu values; expected %s", count,
                       layout->count ? "as many as the first line" : "4, or 5 with the score");
    mt_row row = {0};
    for (int i = 0; i < MT_ROW_VALUES && layout->places[i] != ABSENT; i++) {
        const char *word = (size_t)layout->places[i] < count ? words[layout->places[i]] : "";
        double value;
        if (!mt_parse_number(word, semicolons && strchr(word, ',') ? ',' : '.', &value))
            return mt_fail(err, MT_ERR_INPUT, "\"%.40s\" is not a number%s", word,
                           rows->count || rows->order
                               ? ""
                               : ", nor is this a header such as x1,y1,x2,y2,score");
        row.values[i] = (float)value;
    }
    return mt_rows_add(rows, &row, 1, err);
}

mt_status mt_rows_of_text(const char *path, mt_stop stop, mt_rows *rows, mt_error *err)
{
    mt_lines lines;
    columns layout = {0};
    mt_status status = mt_lines_open(&lines, path, MT_MAX_PROPOSAL_TEXT_BYTES, err);
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));) {
        status = read_line(line, &layout, rows, err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s:%zu", path, lines.number);
        if (status == MT_OK) status = mt_poll(stop, err);
    }
    mt_lines_free(&lines);
    return status;
}
