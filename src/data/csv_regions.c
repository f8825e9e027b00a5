#include "data/csv_regions.h"

#include "base/json.h"
#include "data/shape.h"

#include <math.h>
#include <string.h>

/* Positions and lengths are percentages of the image's sides. */
typedef enum {
    X,
    Y,
    WIDTH,
    HEIGHT,
    RADIUS_X,
    RADIUS_Y,
    IMAGE_WIDTH,
    IMAGE_HEIGHT,
    ROTATION,
    POINTS,
    LABELS,
    FIELD_COUNT
} field_id;

static const char *const keys[LABELS] = {"x",        "y",       "width",          "height",
                                         "radiusX",  "radiusY", "original_width", "original_height",
                                         "rotation", "points"};

typedef struct {
    mt_region_visitor visit;
    void *context;
    field_id field;
    struct {
        mt_region region;
        bool seen[FIELD_COUNT];
        double numbers[FIELD_COUNT]; /* for POINTS, the last */
        size_t coordinates;
        mt_outline outline;
    } at_hand;
} region_parser;

static field_id field_of(const mt_json_event *key)
{
    for (field_id id = X; id < LABELS; id++)
        if (mt_json_equals(key, keys[id])) return id;
    /* "rectanglelabels", "polygonlabels" and so on. */
    const size_t tail = strlen("labels");
    return key->length >= tail && memcmp(key->text + key->length - tail, "labels", tail) == 0
               ? LABELS
               : FIELD_COUNT;
}

/* Label Studio turns a rectangle clockwise about its top left corner. */
static void turn_about_corner(double box[4], double degrees)
{
    const double c = cos(degrees * M_PI / 180), s = sin(degrees * M_PI / 180);
    box[0] += (box[2] * (c - 1) - box[3] * s) / 2;
    box[1] += (box[2] * s + box[3] * (c - 1)) / 2;
    mt_turn_box(box, degrees, false);
}

static mt_status finish_region(region_parser *p, mt_error *err)
{
    mt_region *region = &p->at_hand.region;
    const bool *seen = p->at_hand.seen;
    const double *numbers = p->at_hand.numbers;
    const bool rectangle = seen[X] && seen[Y] && seen[WIDTH] && seen[HEIGHT];
    const bool ellipse = seen[X] && seen[Y] && seen[RADIUS_X] && seen[RADIUS_Y];
    region->has_box = rectangle || ellipse || p->at_hand.outline.count;
    mt_outline_box(&p->at_hand.outline, region->box);
    for (int axis = 0; axis < 2 && region->has_box; axis++) {
        const double side = numbers[IMAGE_WIDTH + axis], radius = numbers[RADIUS_X + axis];
        if (side < 1 || side > INT32_MAX || side != floor(side))
            return mt_fail(err, MT_ERR_INPUT, "%s must be a whole number of pixels",
                           keys[IMAGE_WIDTH + axis]);
        region->size[axis] = (int)side;
        if (rectangle || ellipse) {
            region->box[axis] = numbers[X + axis] - (ellipse ? radius : 0);
            region->box[axis + 2] = ellipse ? 2 * radius : numbers[WIDTH + axis];
        }
        region->box[axis] = region->box[axis] * side / 100;
        region->box[axis + 2] = region->box[axis + 2] * side / 100;
    }
    if (ellipse)
        mt_turn_box(region->box, numbers[ROTATION], true);
    else if (rectangle)
        turn_about_corner(region->box, numbers[ROTATION]);
    return p->visit(p->context, region, err);
}

static mt_status take_value(region_parser *p, const mt_json_event *event, mt_error *err)
{
    char *label = p->at_hand.region.label;
    if (p->field == LABELS) {
        if (event->length >= MT_PATH_MAX)
            return mt_fail(err, MT_ERR_INPUT, "a label is longer than the limit of %d bytes",
                           MT_PATH_MAX - 1);
        if (!*label && event->length) memcpy(label, event->text, event->length);
        return MT_OK;
    }
    double number;
    if (!mt_json_double(event, &number))
        return mt_fail(err, MT_ERR_INPUT, "%s must be a finite number", keys[p->field]);
    if (p->field == POINTS && p->at_hand.coordinates++ % 2)
        mt_outline_add(&p->at_hand.outline, p->at_hand.numbers[POINTS], number);
    p->at_hand.numbers[p->field] = number;
    p->at_hand.seen[p->field] = true;
    return MT_OK;
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    region_parser *p = context;
    if (event->depth == 1) {
        if (event->kind == MT_JSON_OBJECT_END) return finish_region(p, err);
        memset(&p->at_hand, 0, sizeof p->at_hand);
        event->skip = event->kind == MT_JSON_ARRAY_BEGIN;
    } else if (event->kind == MT_JSON_KEY) {
        if (event->depth == 2) p->field = field_of(event);
        event->skip = event->depth > 2 || p->field == FIELD_COUNT;
    } else if (event->kind == MT_JSON_NUMBER || event->kind == MT_JSON_STRING) {
        return take_value(p, event, err);
    }
    return MT_OK;
}

mt_status mt_each_region(const char *column, const char *cell, mt_region_visitor visit,
                         void *context, mt_error *err)
{
    region_parser parser = {.visit = visit, .context = context};
    return mt_json_parse_text(column, cell, strlen(cell), on_event, &parser, err);
}
