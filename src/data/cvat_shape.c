#include "data/cvat_shape.h"

#include "data/names.h"
#include "data/number.h"
#include "data/shape.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* The first `length` bytes of `text`, which may have white space around them. */
static mt_status parse(const char *name, const char *text, size_t length, double *value,
                       mt_error *err)
{
    char copy[128];
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    if (length < sizeof copy && mt_parse_number(mt_trim(copy), '.', value)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: \"%.60s\" is not a number", name, copy);
}

mt_status mt_cvat_whole(const char *name, const char *text, int *value, mt_error *err)
{
    double number = 0;
    if (text && *text) MT_TRY(parse(name, text, strlen(text), &number, err));
    if (number < 0 || number > INT32_MAX || number != (int)number)
        return mt_fail(err, MT_ERR_INPUT, "%s: %g is not a whole number from 0", name, number);
    *value = (int)number;
    return MT_OK;
}

static mt_status require(const mt_xml_element *shape, const char *name, const char **text,
                         mt_error *err)
{
    if ((*text = mt_xml_attribute(shape, name))) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "<%s> has no %s", shape->tag, name);
}

/* "1,2;3,4;5,6" */
static mt_status read_polygon(const mt_xml_element *shape, double box[4], mt_polygons *polygons,
                              mt_error *err)
{
    const char *text;
    MT_TRY(require(shape, "points", &text, err));
    mt_outline outline = {0};
    do {
        double point[2];
        for (int axis = 0; axis < 2; axis++) {
            const size_t length = strcspn(text, axis ? ";" : ",");
            MT_TRY(parse("points", text, length, &point[axis], err));
            if (polygons) MT_TRY(mt_polygons_add(polygons, point[axis], err));
            text += length + (text[length] != '\0');
        }
        mt_outline_add(&outline, point[0], point[1]);
    } while (*text);
    mt_outline_box(&outline, box);
    return polygons ? mt_polygons_close(polygons, err) : MT_OK;
}

/* Turned clockwise about its centre. */
static mt_status add_turned(const double box[4], double degrees, bool ellipse,
                            mt_polygons *polygons, mt_error *err)
{
    enum { ELLIPSE_POINTS = 64 };
    static const double corners[4][2] = {{-1, -1}, {1, -1}, {1, 1}, {-1, 1}};
    const double c = cos(degrees * M_PI / 180), s = sin(degrees * M_PI / 180);
    for (int i = 0; i < (ellipse ? ELLIPSE_POINTS : 4); i++) {
        const double angle = 2 * M_PI * i / ELLIPSE_POINTS;
        const double x = box[2] / 2 * (ellipse ? cos(angle) : corners[i][0]);
        const double y = box[3] / 2 * (ellipse ? sin(angle) : corners[i][1]);
        const double point[2] = {box[0] + box[2] / 2 + x * c - y * s,
                                 box[1] + box[3] / 2 + x * s + y * c};
        /* Two decimals, as CVAT's own numbers have, pack into a quarter of the room. */
        for (int axis = 0; axis < 2; axis++)
            MT_TRY(mt_polygons_add(polygons, round(point[axis] * 100) / 100, err));
    }
    return mt_polygons_close(polygons, err);
}

static mt_status read_four(const mt_xml_element *shape, const char *const names[4], double box[4],
                           mt_error *err)
{
    for (int i = 0; i < 4; i++) {
        const char *text;
        MT_TRY(require(shape, names[i], &text, err));
        MT_TRY(parse(names[i], text, strlen(text), &box[i], err));
    }
    return MT_OK;
}

mt_status mt_cvat_shape_box(const mt_xml_element *shape, bool *has_box, double box[4],
                            mt_polygons *outline, mt_error *err)
{
    static const char *const of_box[] = {"xtl", "ytl", "xbr", "ybr"};
    static const char *const of_ellipse[] = {"cx", "cy", "rx", "ry"};
    static const char *const of_mask[] = {"left", "top", "width", "height"};
    *has_box = true;
    if (strcasecmp(shape->tag, "polygon") == 0) return read_polygon(shape, box, outline, err);
    if (strcasecmp(shape->tag, "mask") == 0) return read_four(shape, of_mask, box, err);
    const bool ellipse = strcasecmp(shape->tag, "ellipse") == 0;
    *has_box = ellipse || strcasecmp(shape->tag, "box") == 0;
    if (!*has_box) return MT_OK;

    MT_TRY(read_four(shape, ellipse ? of_ellipse : of_box, box, err));
    for (int axis = 0; axis < 2; axis++) {
        if (ellipse) box[axis] -= box[axis + 2];
        box[axis + 2] = ellipse ? 2 * box[axis + 2] : box[axis + 2] - box[axis];
    }
    const char *rotation = mt_xml_attribute(shape, "rotation");
    double degrees = 0;
    if (rotation && *rotation) MT_TRY(parse("rotation", rotation, strlen(rotation), &degrees, err));
    if (outline && (ellipse || degrees != 0))
        MT_TRY(add_turned(box, degrees, ellipse, outline, err));
    mt_turn_box(box, degrees, ellipse);
    return MT_OK;
}
