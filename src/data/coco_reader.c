#include "data/coco_reader.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/coco_boxless.h"
#include "data/coco_segmentation.h"
#include "data/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Depths of events in {"images": [{"id": 1, "bbox": [0]}]}. */
enum { AT_ROOT, AT_SECTION, AT_RECORD, AT_FIELD, AT_ITEM };

static const mt_problem_kind repeated_id = {
    "repeated_annotation_id", "annotations that repeat an id, each kept on its own image"};
static const mt_problem_kind text_id = {"text_image_id",
                                        "image ids that are text, replaced by numbers"};
static const mt_problem_kind short_polygon = {"short_polygon",
                                              "polygons of fewer than three points, left out"};

typedef enum { IMAGES, ANNOTATIONS, CATEGORIES, SECTION_COUNT } section_id;
typedef enum {
    ID,
    IMAGE_ID,
    CATEGORY_ID,
    BBOX,
    AREA,
    ISCROWD,
    FILE_NAME,
    WIDTH,
    HEIGHT,
    NAME,
    SEGMENTATION,
    SPLIT,
    FIELD_COUNT
} field_id;

#define BIT(index) (1U << (index))

static const char *const field_names[FIELD_COUNT] = {"id",     "image_id", "category_id",  "bbox",
                                                     "area",   "iscrowd",  "file_name",    "width",
                                                     "height", "name",     "segmentation", "split"};

static const struct {
    const char *name;
    unsigned required, optional;
} sections[SECTION_COUNT] = {
    {"images", BIT(ID), BIT(FILE_NAME) | BIT(WIDTH) | BIT(HEIGHT) | BIT(SPLIT)},
    {"annotations", BIT(IMAGE_ID) | BIT(CATEGORY_ID) | BIT(BBOX),
     BIT(ID) | BIT(AREA) | BIT(ISCROWD) | BIT(SEGMENTATION)},
    {"categories", BIT(ID), BIT(NAME)}};

typedef struct {
    unsigned fields; /* those seen */
    int64_t numbers[FIELD_COUNT];
    mt_object object;
    size_t box_numbers, mask_numbers;
    bool has_mask, bad;
} coco_record;

typedef struct {
    const char *path;
    mt_builder *builder;
    unsigned sections_seen;
    section_id section;
    size_t index; /* of the record in its section */
    field_id field;
    coco_record record;
    char text[MT_PATH_MAX]; /* the record's file_name or name */
    uint64_t *annotation_ids;
    size_t id_count, id_capacity;
    char split[MT_PATH_MAX];
    char *image_folder;
    bool at_image_folder; /* the next event is its value */
    mt_coco_boxless boxless;
    mt_segmentation segmentation; /* if masks are wanted */
} coco_parser;

bool mt_coco_image_id(const mt_json_event *event, int64_t *id)
{
    if (mt_json_integer(event, id)) return true;
    if (event->kind != MT_JSON_STRING) return false;
    /* 53 bits survive tools that hold numbers as doubles. */
    const uint64_t hash = mt_hash_bytes(MT_HASH_START, event->text, event->length);
    *id = (int64_t)((hash ^ hash >> 53) & ((1ULL << 53) - 1));
    return true;
}

static mt_status bad_value(const coco_parser *p, const mt_json_event *event, const char *expected,
                           mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "%s must be %s%s%.*s", field_names[p->field], expected,
                   event->length ? ", not " : "", event->length < 60 ? (int)event->length : 60,
                   event->text);
}

static bool copy_text(const mt_json_event *event, char text[MT_PATH_MAX])
{
    if (event->length >= MT_PATH_MAX || memchr(event->text, 0, event->length)) return false;
    memcpy(text, event->text, event->length);
    text[event->length] = '\0';
    return true;
}

static mt_status take_text(coco_parser *p, const mt_json_event *event, mt_error *err)
{
    if (event->kind != MT_JSON_STRING && event->kind != MT_JSON_NUMBER)
        return bad_value(p, event, "a string", err);
    return copy_text(event, p->text) ? MT_OK
                                     : bad_value(p, event, "text of at most 4095 bytes", err);
}

static mt_status take_id(coco_parser *p, const mt_json_event *event, mt_error *err)
{
    int64_t *id = &p->record.numbers[p->field];
    if (mt_json_integer(event, id)) return MT_OK;
    if (p->field == CATEGORY_ID || p->section == CATEGORIES || !mt_coco_image_id(event, id))
        return bad_value(p, event, "a whole number of at most 64 bits", err);
    if (p->section == IMAGES)
        mt_problem_note(p->builder->problems, &text_id, "%s: \"%.*s\"", p->path, (int)event->length,
                        event->text);
    return MT_OK;
}

static mt_status take_value(coco_parser *p, mt_json_event *event, mt_error *err)
{
    coco_record *record = &p->record;
    int64_t *number = &record->numbers[p->field];
    if (event->kind == MT_JSON_NULL) return MT_OK;
    record->fields |= BIT(p->field);
    switch (p->field) {
    case FILE_NAME:
    case NAME: return take_text(p, event, err);
    case SPLIT:
        event->skip = true;
        if (event->kind == MT_JSON_STRING) copy_text(event, p->split);
        return MT_OK;
    case BBOX:
        if (event->kind == MT_JSON_ARRAY_END && !record->box_numbers) {
            record->fields &= ~BIT(BBOX);
            return MT_OK;
        }
        if (event->kind == MT_JSON_ARRAY_BEGIN) record->box_numbers = 0;
        if (event->kind == MT_JSON_ARRAY_BEGIN || record->box_numbers == 4) return MT_OK;
        return bad_value(p, event, "four numbers: [x, y, width, height]", err);
    case AREA:
        if (mt_json_double(event, &record->object.area)) return MT_OK;
        return bad_value(p, event, "a finite number", err);
    case ISCROWD:
        *number = event->kind == MT_JSON_TRUE;
        if (*number || event->kind == MT_JSON_FALSE) return MT_OK;
        if (mt_json_integer(event, number) && (*number == 0 || *number == 1)) return MT_OK;
        return bad_value(p, event, "0 or 1", err);
    case WIDTH:
    case HEIGHT:
        if (mt_json_integer(event, number) && *number >= 0 && *number <= INT32_MAX) return MT_OK;
        return bad_value(p, event, "a whole number of pixels", err);
    default: return take_id(p, event, err);
    }
}

static mt_status take_box_number(coco_parser *p, const mt_json_event *event, mt_error *err)
{
    coco_record *record = &p->record;
    if (record->box_numbers == 4)
        return mt_fail(err, MT_ERR_INPUT, "bbox must be four numbers: [x, y, width, height]");
    if (mt_json_double(event, &record->object.box[record->box_numbers++])) return MT_OK;
    return bad_value(p, event, "made of finite numbers", err);
}

static void note_short_polygon(const coco_parser *p)
{
    mt_problem_note(p->builder->problems, &short_polygon, "%s: annotations[%zu]", p->path,
                    p->index);
}

/* Where masks are not wanted, only the length of a polygon matters, and that there are runs. */
static void skim_mask(coco_parser *p, mt_json_event *event)
{
    coco_record *record = &p->record;
    if (event->depth == AT_FIELD) return;
    event->skip = true;
    event->count = event->kind == MT_JSON_ARRAY_BEGIN;
    if (event->kind == MT_JSON_KEY) record->has_mask |= mt_json_equals(event, "counts");
    if (event->kind == MT_JSON_NUMBER)
        record->has_mask |= ++record->mask_numbers >= MT_MIN_POLYGON_NUMBERS;
    if (event->kind != MT_JSON_ARRAY_END || !event->items) return;
    if (event->items >= MT_MIN_POLYGON_NUMBERS)
        record->has_mask = true;
    else
        note_short_polygon(p);
}

static mt_status end_mask(coco_parser *p, mt_error *err)
{
    mt_segmentation *s = &p->segmentation;
    MT_TRY(mt_segmentation_end(s, err));
    for (size_t i = 0; i < s->short_polygons; i++)
        note_short_polygon(p);
    p->record.has_mask = s->has_runs || s->polygons.count;
    return MT_OK;
}

static mt_status take_mask(coco_parser *p, mt_json_event *event, mt_error *err)
{
    if (!p->builder->masks) {
        skim_mask(p, event);
        return MT_OK;
    }
    mt_segmentation_take(&p->segmentation, event, AT_FIELD);
    const bool goes_on = event->depth > AT_FIELD || event->kind == MT_JSON_ARRAY_BEGIN ||
                         event->kind == MT_JSON_OBJECT_BEGIN;
    return goes_on ? MT_OK : end_mask(p, err);
}

static void take_field_name(coco_parser *p, mt_json_event *event)
{
    const unsigned wanted = sections[p->section].required | sections[p->section].optional;
    for (p->field = 0; p->field < FIELD_COUNT; p->field++)
        if (wanted & BIT(p->field) && mt_json_equals(event, field_names[p->field])) return;
    p->field = ID;
    event->skip = true;
}

static mt_status add_annotation(coco_parser *p, mt_error *err)
{
    coco_record *record = &p->record;
    mt_object *object = &record->object;
    if (!(record->fields & BIT(BBOX)))
        MT_TRY(mt_coco_boxless_add(&p->boxless, p->index, p->builder->store.object_count,
                                   record->fields & BIT(AREA), err));
    if (!(record->fields & BIT(AREA))) object->area = object->box[2] * object->box[3];
    object->crowd = record->numbers[ISCROWD];
    if (record->fields & BIT(ID)) {
        object->id_is_zero = record->numbers[ID] == 0;
        MT_TRY(mt_reserve(&p->annotation_ids, &p->id_capacity, p->id_count + 1, sizeof(uint64_t),
                          err));
        p->annotation_ids[p->id_count++] = (uint64_t)record->numbers[ID];
    }
    MT_TRY(mt_builder_add_object(p->builder, record->numbers[IMAGE_ID],
                                 record->numbers[CATEGORY_ID], object, err));
    if (!p->builder->masks || !record->has_mask) return MT_OK;
    const mt_segmentation *s = &p->segmentation;
    return s->has_runs ? mt_builder_set_runs(p->builder, &s->runs, err)
                       : mt_builder_set_polygons(p->builder, &s->polygons, err);
}

static mt_status end_record(coco_parser *p, mt_error *err)
{
    const int64_t *numbers = p->record.numbers;
    const unsigned missing =
        sections[p->section].required & ~p->record.fields & ~(p->record.has_mask ? BIT(BBOX) : 0);
    /* A damaged image or category stays if it can, so that its annotations are not blamed too. */
    if (p->record.bad && (missing || p->section == ANNOTATIONS)) return MT_OK;
    if (missing)
        return mt_fail(err, MT_ERR_INPUT, "has no %s", field_names[__builtin_ctz(missing)]);
    if (p->section == ANNOTATIONS) return add_annotation(p, err);
    if (p->section == IMAGES) {
        MT_TRY(mt_builder_add_image(p->builder, numbers[ID], mt_forward_slashes(p->text),
                                    (int)numbers[WIDTH], (int)numbers[HEIGHT], err));
        return p->split[0] ? mt_builder_set_split(p->builder, p->split, err) : MT_OK;
    }
    if (!*mt_trim(p->text)) snprintf(p->text, sizeof p->text, "%" PRId64, numbers[ID]);
    return mt_builder_add_class(p->builder, numbers[ID], mt_trim(p->text), err);
}

static mt_status in_record(coco_parser *p, mt_json_event *event, mt_error *err)
{
    if (event->depth >= AT_ITEM)
        return p->field == BBOX ? take_box_number(p, event, err) : take_mask(p, event, err);
    if (event->kind == MT_JSON_KEY) {
        take_field_name(p, event);
        return MT_OK;
    }
    if (event->depth == AT_FIELD)
        return p->field == SEGMENTATION ? take_mask(p, event, err) : take_value(p, event, err);
    if (event->kind == MT_JSON_OBJECT_END) return end_record(p, err);
    p->record = (coco_record){0};
    p->text[0] = p->split[0] = '\0';
    return event->kind == MT_JSON_OBJECT_BEGIN ? MT_OK
                                               : mt_fail(err, MT_ERR_INPUT, "must be an object");
}

/* While problems are collected, a record's first one is noted and the rest of that value skipped.
 */
static mt_status survive(coco_parser *p, mt_json_event *event, mt_status status, mt_error *err)
{
    mt_error_prefix(err, "%s[%zu]", sections[p->section].name, p->index);
    if (status != MT_ERR_INPUT || !p->builder->problems->collecting) return status;
    mt_error_prefix(err, "%s", p->path);
    const bool known = p->record.bad;
    p->record.bad = event->skip = true;
    p->record.fields &= ~BIT(p->field);
    p->record.numbers[p->field] = 0;
    return known ? MT_OK : mt_problem_survive(p->builder->problems, &mt_bad_label_row, status, err);
}

static mt_status at_section(coco_parser *p, mt_json_event *event, mt_error *err)
{
    if (p->at_image_folder) {
        p->at_image_folder = false;
        event->skip = true;
        if (event->kind == MT_JSON_STRING) copy_text(event, p->image_folder);
        return MT_OK;
    }
    if (event->kind != MT_JSON_KEY) {
        if (event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT, "\"%s\" must be a list", sections[p->section].name);
    }
    for (p->section = 0; p->section < SECTION_COUNT; p->section++) {
        if (!mt_json_equals(event, sections[p->section].name)) continue;
        if (p->sections_seen & BIT(p->section))
            return mt_fail(err, MT_ERR_INPUT, "\"%s\" appears twice", sections[p->section].name);
        p->sections_seen |= BIT(p->section);
        p->index = 0;
        return MT_OK;
    }
    p->at_image_folder = mt_json_equals(event, "image_folder");
    event->skip = !p->at_image_folder;
    return MT_OK;
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    coco_parser *p = context;
    if (event->depth == AT_SECTION) return at_section(p, event, err);
    if (event->depth == AT_ROOT) {
        if (event->kind == MT_JSON_OBJECT_BEGIN) return MT_OK;
        if (event->kind == MT_JSON_OBJECT_END && p->sections_seen & BIT(IMAGES)) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT,
                       "not COCO annotations, which are an object with the lists \"images\", "
                       "\"annotations\" and \"categories\"");
    }
    mt_status status = in_record(p, event, err);
    if (status != MT_OK) status = survive(p, event, status, err);
    p->index += event->depth == AT_RECORD && event->kind != MT_JSON_OBJECT_BEGIN;
    return status;
}

/* A radix sort: unlike qsort it takes linear time, and can be stopped. */
static mt_status sort_annotation_ids(coco_parser *p, mt_error *err)
{
    enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };
    uint64_t varying = 0, *spare = mt_alloc(p->id_count, sizeof *spare, err);
    for (size_t i = 1; i < p->id_count; i++)
        varying |= p->annotation_ids[i] ^ p->annotation_ids[0];
    mt_status status = spare ? MT_OK : MT_ERR_MEMORY;
    for (int shift = 0; shift < 64 && varying >> shift && status == MT_OK; shift += DIGIT_BITS) {
        uint64_t *ids = p->annotation_ids;
        size_t starts[DIGITS + 1] = {0};
        for (size_t i = 0; i < p->id_count; i++)
            starts[(ids[i] >> shift) % DIGITS + 1]++;
        for (size_t digit = 0; digit < DIGITS; digit++)
            starts[digit + 1] += starts[digit];
        for (size_t i = 0; i < p->id_count; i++)
            spare[starts[(ids[i] >> shift) % DIGITS]++] = ids[i];
        p->annotation_ids = spare;
        spare = ids;
        status = mt_poll(p->builder->stop, err);
    }
    free(spare);
    return status;
}

static void note_repeated_ids(const coco_parser *p)
{
    const uint64_t *ids = p->annotation_ids;
    for (size_t i = 1; i < p->id_count; i++)
        if (ids[i] == ids[i - 1])
            mt_problem_note(p->builder->problems, &repeated_id, "%s: id %" PRId64, p->path,
                            (int64_t)ids[i]);
}

mt_status mt_coco_parse(const char *path, mt_builder *builder, char image_folder[MT_PATH_MAX],
                        mt_error *err)
{
    coco_parser parser = {.path = path, .builder = builder, .image_folder = image_folder};
    image_folder[0] = '\0';
    mt_status status = mt_json_parse_file(path, builder->stop, on_event, &parser, err);
    if (status == MT_OK) status = mt_coco_bound_masks(path, &parser.boxless, builder, err);
    if (status == MT_OK) status = sort_annotation_ids(&parser, err);
    if (status == MT_OK) note_repeated_ids(&parser);
    mt_segmentation_free(&parser.segmentation);
    free(parser.boxless.items);
    free(parser.annotation_ids);
    return status;
}
