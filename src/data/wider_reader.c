#include "data/wider_reader.h"

#include "base/poll.h"
#include "data/finder.h"
#include "data/lines.h"
#include "data/names.h"
#include "data/number.h"
#include "data/shape.h"

#include <string.h>
#include <strings.h>

enum { ATTRIBUTES = 6, NO_COUNT = -1 };

typedef struct {
    const char *path;
    bool numeric_labels, has_counts;
    mt_builder *builder;
    /* The image being read. */
    size_t image_line;
    int64_t announced, rows;
} wider_parser;

/* Cuts the first word off `*rest`; "" after the last. */
static const char *next_word(char **rest)
{
    char *word = *rest, *end = word + strcspn(word, " \t");
    *rest = end + strspn(end, " \t");
    *end = '\0';
    return word;
}

static size_t count_words(const char *text)
{
    size_t count = 0;
    for (; *text; text += strspn(text, " \t"), count++)
        text += strcspn(text, " \t");
    return count;
}

/* The order is blur, expression, illumination, invalid, occlusion, pose. Datumaro and CVAT, whose
 * rows show by "-", "True" or "False", put invalid last. */
static mt_status read_attributes(char **rest, bool *invalid, mt_error *err)
{
    double values[ATTRIBUTES];
    bool invalid_is_last = false;
    for (int i = 0; i < ATTRIBUTES; i++) {
        const char *word = next_word(rest);
        if (mt_parse_number(word, '.', &values[i])) continue;
        values[i] = strcasecmp(word, "true") == 0;
        if (!values[i] && strcasecmp(word, "false") != 0 && strcmp(word, "-") != 0)
            return mt_fail(err, MT_ERR_INPUT, "the attribute \"%.60s\" is not a number", word);
        invalid_is_last = true;
    }
    *invalid = values[invalid_is_last ? 5 : 3] != 0;
    return MT_OK;
}

static mt_status add_face(wider_parser *p, char *line, mt_error *err)
{
    const size_t words = count_words(line);
    p->rows++;
    double box[4], number;
    for (int i = 0; i < 4; i++) {
        const char *word = next_word(&line);
        if (!mt_parse_number(word, '.', &box[i]))
            return *word ? mt_fail(err, MT_ERR_INPUT, "\"%.60s\" is not a number", word)
                         : mt_fail(err, MT_ERR_INPUT, "the box has %d of x, y, width, height", i);
    }
    bool invalid = false;
    if (words >= 4 + ATTRIBUTES) MT_TRY(read_attributes(&line, &invalid, err));
    const bool only_numbers = *line && !line[strspn(line, "0123456789.- \t")];
    if (only_numbers && !(p->numeric_labels && mt_parse_number(line, '.', &number)))
        return mt_fail(err, MT_ERR_INPUT, "the row has %zu numbers, and not 4 or 10", words);
    /* An image with no face has one row of zeros, which is not counted. */
    if (p->announced == 0 && p->rows == 1 && !box[0] && !box[1] && !box[2] && !box[3]) {
        p->rows = 0;
        return MT_OK;
    }
    if (strlen(line) >= MT_PATH_MAX)
        return mt_fail(err, MT_ERR_INPUT, "the label is longer than the limit of %d bytes",
                       MT_PATH_MAX - 1);
    mt_object object;
    MT_TRY(mt_object_of_box(box, invalid, &object, err));
    return mt_builder_add_named_object(p->builder, (int64_t)p->builder->store.image_count,
                                       *line ? line : "face", &object, err);
}

static mt_status survive(const wider_parser *p, size_t line, mt_status status, mt_error *err)
{
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s:%zu", p->path, line);
    return mt_problem_survive(p->builder->problems, &mt_bad_label_row, status, err);
}

static mt_status end_image(const wider_parser *p, bool is_last, mt_error *err)
{
    mt_status status = MT_OK;
    if (p->announced != NO_COUNT && p->announced != p->rows)
        status =
            mt_fail(err, MT_ERR_INPUT, "the image's count of faces is %lld, but its rows are %lld",
                    (long long)p->announced, (long long)p->rows);
    else if (p->announced == NO_COUNT && (p->rows || (is_last && p->has_counts)))
        status = mt_fail(err, MT_ERR_INPUT, "no count of faces follows the image");
    return survive(p, p->image_line, status, err);
}

static mt_status begin_image(wider_parser *p, const char *name, size_t line, mt_error *err)
{
    char checked[MT_PATH_MAX];
    MT_TRY(mt_path(checked, err, "%s", name));
    p->image_line = line;
    p->announced = NO_COUNT;
    p->rows = 0;
    return mt_builder_add_image(p->builder, (int64_t)p->builder->store.image_count + 1, name, 0, 0,
                                err);
}

static mt_status read_line(wider_parser *p, char *line, size_t number, mt_error *err)
{
    mt_status status = MT_OK;
    if (mt_is_image_name(line)) {
        MT_TRY(end_image(p, false, err));
        status = begin_image(p, line, number, err);
    } else if (!p->image_line) {
        status = mt_fail(err, MT_ERR_INPUT, "\"%.60s\" is not the name of an image", line);
    } else if (p->announced == NO_COUNT && !p->rows &&
               mt_parse_whole(line, MT_MAX_OBJECTS, &p->announced)) {
        p->has_counts = true;
    } else {
        status = add_face(p, line, err);
    }
    return survive(p, number, status, err);
}

mt_status mt_wider_parse(const char *path, bool numeric_labels, mt_builder *builder, mt_error *err)
{
    wider_parser parser = {
        .path = path, .numeric_labels = numeric_labels, .builder = builder, .announced = NO_COUNT};
    mt_lines lines = {0};
    mt_activity_item(path);
    builder->store.sizing = MT_SIZING_FILES;
    mt_status status = mt_lines_open(&lines, path, MT_MAX_LIST_BYTES, err);
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));) {
        status = mt_poll(builder->stop, err);
        if (status == MT_OK) status = read_line(&parser, line, lines.number, err);
    }
    mt_lines_free(&lines);
    return status == MT_OK ? end_image(&parser, true, err) : status;
}
