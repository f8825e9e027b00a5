#include "data/yolo_rows.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/finder.h"
#include "data/lines.h"
#include "data/number.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 100000000, TITLE_LINES = 4 };

static const char gaps[] = " \t;\"", gaps_and_commas[] = " \t;\",";

static const mt_problem_kind clipped_label = {"clipped_label",
                                              "YOLO boxes that reach outside their image, clipped"};
static const mt_problem_kind extra_value = {
    "extra_value", "YOLO rows with one value more, ignored as a confidence or track id"};

typedef struct {
    const char *path;
    const mt_yolo_config *config;
    int64_t image_id;
    mt_builder *builder;
    size_t *class_count;
    mt_lines lines;
    double *values; /* of the row, the class first */
    size_t count, capacity;
    mt_polygons polygon;
} row_parser;

static size_t count_words(const char *line, const char *separators)
{
    size_t count = 0;
    for (; *(line += strspn(line, separators)); line += strcspn(line, separators))
        count++;
    return count;
}

static bool starts_with_number(const char *line)
{
    line += strspn(line, gaps_and_commas);
    return *line >= '0' && *line <= '9';
}

/* In "0 0,5 0,5 0,2 0,2" commas are decimal marks, and in "0,0.5,0.5,0.2,0.2" separators. */
static mt_status read_values(row_parser *p, char *line, mt_error *err)
{
    const size_t words = count_words(line, gaps);
    const bool has_point = strchr(line, '.'), one_word = words == 1 && strchr(line, ',');
    if (one_word && !has_point && count_words(line, gaps_and_commas) > 5)
        return mt_fail(err, MT_ERR_INPUT,
                       "commas could be separators or decimal marks; separate with spaces");
    const char *separators = words < 5 && (has_point || one_word) ? gaps_and_commas : gaps;
    p->count = 0;
    for (char *word; (word = strtok_r(line, separators, &line));) {
        for (size_t length = strlen(word); length && word[length - 1] == ',';)
            word[--length] = '\0';
        if (!*word) continue;
        MT_TRY(mt_reserve(&p->values, &p->capacity, p->count + 1, sizeof *p->values, err));
        if (!mt_parse_number(word, strchr(word, ',') ? ',' : '.', &p->values[p->count++]))
            return mt_fail(err, MT_ERR_INPUT, "%s must be a number, not \"%.60s\"",
                           p->count == 1 ? "the class" : "a coordinate", word);
    }
    if (p->count >= 5) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "the row has %zu values; it needs 5: class, centre x, centre y, width, height",
                   p->count);
}

static mt_status check_class(row_parser *p, double number, mt_error *err)
{
    const mt_names *names = &p->config->classes;
    const size_t given = names->count ? names->count : p->config->class_count;
    const size_t count = given ? given : MT_MAX_CLASSES;
    if (number != floor(number))
        return mt_fail(err, MT_ERR_INPUT, "the class must be a whole number, not %g", number);
    if (number < 0 || number >= (double)count)
        return mt_fail(err, MT_ERR_INPUT, "class %.15g is outside 0..%zu", number, count - 1);
    const size_t index = (size_t)number;
    if (names->count && !names->items[index][0])
        return mt_fail(err, MT_ERR_INPUT, "class %zu is not among the names", index);
    if (index >= *p->class_count) *p->class_count = index + 1;
    return MT_OK;
}

/* Whether a box is followed by (x, y, visibility) triples, where no config says so. A polygon has
 * an even count, no 2, and some area. */
static bool has_key_points(const double *values, size_t count)
{
    if (count < 7 || (count - 4) % 3) return false;
    bool visible = false, zeros = true;
    for (const double *point = values + 4; point < values + count; point += 3) {
        if (point[2] != 0 && point[2] != 1 && point[2] != 2) return false;
        visible |= point[2] == 2;
        zeros &= point[0] == 0 && point[1] == 0 && point[2] == 0;
    }
    return count % 2 || visible || zeros;
}

/* Gives x, y, width and height, and where masks are wanted keeps a polygon. */
static mt_status read_shape(row_parser *p, double box[4], mt_error *err)
{
    const double *values = p->values + 1;
    const size_t count = p->count - 1, points = p->config->key_point_values;
    const bool pose =
        points ? count == 4 + points || count == 5 + points : has_key_points(values, count);
    if (points && !pose && count > 5)
        return mt_fail(err, MT_ERR_INPUT, "the row has %zu values, but kpt_shape asks for %zu",
                       p->count, 5 + points);
    const size_t used = pose ? 4 : count - count % 2;
    for (size_t i = 0; i < used; i++)
        if (fabs(values[i]) > 2)
            return mt_fail(err, MT_ERR_INPUT,
                           "values such as %g look like pixels, not fractions of the image's size",
                           values[i]);
    if (!pose && count % 2)
        mt_problem_note(p->builder->problems, &extra_value, "%s:%zu", p->path, p->lines.number);
    for (size_t axis = 0; axis < 2; axis++) {
        double low = values[axis], high = low;
        for (size_t i = axis; i < used; i += 2) {
            low = fmin(low, values[i]);
            high = fmax(high, values[i]);
        }
        box[axis] = used == 4 ? values[axis] - values[axis + 2] / 2 : low;
        box[axis + 2] = used == 4 ? values[axis + 2] : high - low;
    }
    mt_polygons_clear(&p->polygon);
    for (size_t i = 0; p->builder->masks && i < used; i++)
        MT_TRY(mt_polygons_add(&p->polygon, values[i], err));
    return mt_polygons_close(&p->polygon, err);
}

/* A box with nothing inside the image stays as it is, for the checks that all formats get. */
static void clip(const row_parser *p, double box[4])
{
    const double rounding = 1e-3; /* of values with three decimals */
    double low[2], high[2], overhang = 0;
    for (int axis = 0; axis < 2; axis++) {
        low[axis] = fmax(box[axis], 0);
        high[axis] = fmin(box[axis] + box[axis + 2], 1);
        if (high[axis] <= low[axis]) return;
        overhang = fmax(overhang, fmax(-box[axis], box[axis] + box[axis + 2] - 1));
    }
    if (overhang <= 0) return;
    for (int axis = 0; axis < 2; axis++) {
        box[axis] = low[axis];
        box[axis + 2] = high[axis] - low[axis];
    }
    if (overhang > rounding)
        mt_problem_note(p->builder->problems, &clipped_label, "%s:%zu", p->path, p->lines.number);
}

static mt_status add_row(row_parser *p, char *line, mt_error *err)
{
    mt_object object = {0};
    MT_TRY(read_values(p, line, err));
    MT_TRY(read_shape(p, object.box, err));
    MT_TRY(check_class(p, p->values[0], err));
    clip(p, object.box);
    object.area = object.box[2] * object.box[3];
    MT_TRY(mt_builder_add_object(p->builder, p->image_id, (int64_t)p->values[0], &object, err));
    return mt_builder_set_polygons(p->builder, &p->polygon, err);
}

/* Text above the rows, unless it could be a damaged row: "cat 0.5 0.5 0.2 0.2". */
static bool is_title(const char *line)
{
    size_t numbers = 0;
    for (const char *at = line; *(at += strspn(at, gaps_and_commas));
         at += strcspn(at, gaps_and_commas))
        numbers += starts_with_number(at);
    return !starts_with_number(line) && numbers < 4;
}

static mt_status parse_lines(row_parser *p, mt_error *err)
{
    size_t rows = 0, title = 0;
    for (char *line; (line = mt_lines_next(&p->lines));) {
        if (p->lines.number % 1024 == 0) MT_TRY(mt_poll(p->builder->stop, err));
        const char *first = line + strspn(line, gaps_and_commas);
        if (!*first || *first == '#') continue;
        if (!rows && is_title(line)) {
            title = mt_starts_with(first, "class") ? 0 : p->lines.number;
            continue;
        }
        rows++;
        const mt_status status = add_row(p, line, err);
        if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s:%zu", p->path, p->lines.number);
        MT_TRY(mt_problem_survive(p->builder->problems, &mt_bad_label_row, status, err));
    }
    if (rows || !title) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s:%zu: text, but no row of class, centre x, centre y, width, height", p->path,
                   title);
}

mt_status mt_yolo_parse_rows(const char *path, const mt_yolo_config *config, int64_t image_id,
                             mt_builder *builder, size_t *class_count, mt_error *err)
{
    row_parser p = {path, config, image_id, builder, class_count, .count = 0};
    mt_status status = mt_lines_open(&p.lines, path, MAX_FILE_BYTES, err);
    if (status == MT_OK) status = parse_lines(&p, err);
    mt_lines_free(&p.lines);
    free(p.values);
    mt_polygons_free(&p.polygon);
    return status;
}

/* WIDER FACE's files, which mix image names with numbers, are neither rows nor lists. */
static mt_text_content judge(mt_lines *lines)
{
    size_t seen = 0, images = 0;
    for (char *line; seen <= TITLE_LINES && (line = mt_lines_next(lines));) {
        if (*line == '#') continue;
        seen++;
        if (mt_is_image_name(mt_unquote(line)))
            images++;
        else if (images)
            return MT_TEXT_OTHER;
        else if (starts_with_number(line) && count_words(line, gaps_and_commas) > 2 &&
                 !line[strspn(line, "0123456789+-eE. \t;\",")])
            return MT_TEXT_YOLO_ROWS;
    }
    return images ? MT_TEXT_IMAGE_LIST : seen ? MT_TEXT_OTHER : MT_TEXT_EMPTY;
}

mt_status mt_yolo_sniff(const char *path, mt_text_content *content, mt_error *err)
{
    mt_lines lines;
    const mt_status status = mt_lines_open(&lines, path, MT_MAX_LIST_BYTES, err);
    *content = status == MT_OK ? judge(&lines) : MT_TEXT_OTHER;
    mt_lines_free(&lines);
    return status == MT_ERR_INPUT ? MT_OK : status;
}
