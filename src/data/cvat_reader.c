#include "data/cvat_reader.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/class_index.h"
#include "data/cvat_mask.h"
#include "data/cvat_shape.h"
#include "data/inner_splits.h"
#include "data/shape.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_FILE_BYTES = 700000000 };

static bool is(const mt_xml_element *element, const char *tag)
{
    return strcasecmp(element->tag, tag) == 0;
}

static mt_status check_root(const mt_xml_element *element, mt_error *err)
{
    if (element->depth || is(element, "annotations")) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "not CVAT XML: the root is <%.60s>, not <annotations>",
                   element->tag);
}

static const char *subset_of(const mt_xml_element *image)
{
    const char *subset = mt_xml_attribute(image, "subset");
    return subset && *subset ? subset : MT_UNNAMED_SPLIT;
}

typedef struct {
    mt_stop stop;
    bool is_cvat;
    mt_names *subsets;
} cvat_survey;

static mt_status survey_element(void *context, const mt_xml_element *element, mt_error *err)
{
    cvat_survey *s = context;
    MT_TRY(check_root(element, err));
    s->is_cvat = true;
    if (element->depth != 1 || !is(element, "image")) return MT_OK;
    MT_TRY(mt_poll(s->stop, err));
    return mt_note_inner_split(s->subsets, subset_of(element), err);
}

mt_status mt_cvat_survey(const char *path, mt_stop stop, bool *is_cvat, mt_names *subsets,
                         mt_error *err)
{
    cvat_survey survey = {.stop = stop, .subsets = subsets};
    mt_activity_item(path);
    const mt_status status = mt_xml_parse_file(
        path, MAX_FILE_BYTES, &(mt_xml_handlers){.open = survey_element}, &survey, err);
    *is_cvat = survey.is_cvat;
    return status == MT_ERR_INPUT ? MT_OK : status;
}

typedef enum {
    OTHER,
    IMAGE,
    TRACK,
    LABELS,
    LABEL,
    FRAME_SIZE,
    LABEL_NAME, /* the first that holds text */
    LABEL_PARENT,
    FRAME_WIDTH,
    FRAME_HEIGHT
} element_id;

typedef struct {
    const char *path, *subset;
    mt_builder *builder;
    mt_class_index classes;
    element_id open[MT_XML_MAX_DEPTH];
    int depth;
    char text[MT_PATH_MAX];
    size_t length;

    char label[MT_PATH_MAX]; /* being listed, or of the track at hand */
    bool is_part;            /* of a skeleton */
    int frame_size[2];
    bool has_tracks;
    mt_polygons outline; /* of the shape at hand, like the next */
    mt_rle mask;
} cvat_parser;

static element_id id_in_meta(const mt_xml_element *element, element_id parent)
{
    static const struct {
        const char *tag;
        element_id parent, id;
    } known[] = {{"labels", OTHER, LABELS},
                 {"label", LABELS, LABEL},
                 {"name", LABEL, LABEL_NAME},
                 {"parent", LABEL, LABEL_PARENT},
                 {"original_size", OTHER, FRAME_SIZE},
                 {"width", FRAME_SIZE, FRAME_WIDTH},
                 {"height", FRAME_SIZE, FRAME_HEIGHT}};
    for (size_t i = 0; i < MT_COUNT(known); i++)
        if (known[i].parent == parent && is(element, known[i].tag)) return known[i].id;
    return OTHER;
}

static mt_status copy_name(char name[MT_PATH_MAX], const char *text, mt_error *err)
{
    if (snprintf(name, MT_PATH_MAX, "%s", text ? text : "") >= MT_PATH_MAX)
        return mt_fail(err, MT_ERR_INPUT, "a name is longer than the limit of %d bytes",
                       MT_PATH_MAX - 1);
    const char *trimmed = mt_trim(name);
    memmove(name, trimmed, strlen(trimmed) + 1);
    return MT_OK;
}

static mt_status add_class(cvat_parser *p, mt_error *err)
{
    return mt_class_index_add(&p->classes, (int64_t)p->builder->store.class_count + 1, p->label,
                              err);
}

static mt_status whole_attribute(const mt_xml_element *element, const char *name, int *value,
                                 mt_error *err)
{
    return mt_cvat_whole(name, mt_xml_attribute(element, name), value, err);
}

static mt_status add_image(cvat_parser *p, const mt_xml_element *element, mt_error *err)
{
    char name[MT_PATH_MAX];
    int width, height;
    MT_TRY(copy_name(name, mt_xml_attribute(element, "name"), err));
    if (!*name) return mt_fail(err, MT_ERR_INPUT, "<image> has no name");
    MT_TRY(whole_attribute(element, "width", &width, err));
    MT_TRY(whole_attribute(element, "height", &height, err));
    return mt_builder_add_image(p->builder, (int64_t)p->builder->store.image_count + 1, name, width,
                                height, err);
}

static mt_status read_mask(cvat_parser *p, const char *runs, const double box[4], bool in_track,
                           mt_error *err)
{
    if (in_track) return mt_cvat_mask(runs, box, p->frame_size[0], p->frame_size[1], &p->mask, err);
    const mt_image_record *image = &p->builder->store.images[p->builder->store.image_count - 1];
    return mt_cvat_mask(runs, box, image->width, image->height, &p->mask, err);
}

static mt_status add_shape(cvat_parser *p, const mt_xml_element *shape, bool in_track,
                           mt_error *err)
{
    if (is(shape, "tag") || is(shape, "attribute")) return MT_OK;
    int64_t image_id = (int64_t)p->builder->store.image_count;
    if (in_track) {
        int frame, outside;
        if (!mt_xml_attribute(shape, "frame"))
            return mt_fail(err, MT_ERR_INPUT, "<%.60s> has no frame", shape->tag);
        MT_TRY(whole_attribute(shape, "frame", &frame, err));
        MT_TRY(whole_attribute(shape, "outside", &outside, err));
        if (outside) return MT_OK;
        image_id = (int64_t)frame + 1;
    } else {
        MT_TRY(copy_name(p->label, mt_xml_attribute(shape, "label"), err));
    }
    bool has_box;
    double box[4];
    const bool masks = p->builder->masks;
    mt_polygons_clear(&p->outline);
    MT_TRY(mt_cvat_shape_box(shape, &has_box, box, masks ? &p->outline : NULL, err));
    if (!has_box || !p->label[0]) {
        mt_problem_note(p->builder->problems,
                        has_box ? &mt_shape_without_class : &mt_shape_without_box,
                        "%s:%zu: <%.60s>", p->path, shape->line, shape->tag);
        return MT_OK;
    }
    mt_object object;
    MT_TRY(mt_object_of_box(box, false, &object, err));
    const char *runs = masks && is(shape, "mask") ? mt_xml_attribute(shape, "rle") : NULL;
    if (runs) MT_TRY(read_mask(p, runs, box, in_track, err));
    MT_TRY(add_class(p, err));
    MT_TRY(mt_builder_add_object(p->builder, image_id,
                                 mt_class_index_find(&p->classes, p->label)->id, &object, err));
    return runs ? mt_builder_set_runs(p->builder, &p->mask, err)
                : mt_builder_set_polygons(p->builder, &p->outline, err);
}

/* The parser puts the place before a message that ends the reading. */
static mt_status survive(const cvat_parser *p, size_t line, mt_status status, const mt_error *err)
{
    if (status != MT_ERR_INPUT) return status;
    mt_error placed = *err;
    mt_error_prefix(&placed, "%s:%zu", p->path, line);
    return mt_problem_survive(p->builder->problems, &mt_bad_label_row, status, &placed);
}

static mt_status open_image_or_track(cvat_parser *p, const mt_xml_element *element, element_id *id,
                                     mt_error *err)
{
    const bool track = is(element, "track");
    MT_TRY(mt_poll(p->builder->stop, err));
    /* Frame numbers would not tell which image is meant. */
    if (track ? p->builder->store.image_count || mt_xml_attribute(element, "task_id")
              : p->has_tracks)
        return mt_fail(err, MT_ERR_INPUT,
                       "tracks are read only from a single video; export as \"CVAT for images\"");
    if (track) {
        *id = TRACK;
        p->has_tracks = true;
        return copy_name(p->label, mt_xml_attribute(element, "label"), err);
    }
    if (p->subset && strcasecmp(subset_of(element), p->subset) != 0) return MT_OK;
    const mt_status status = add_image(p, element, err);
    if (status == MT_OK) *id = IMAGE;
    return survive(p, element->line, status, err);
}

static mt_status open_element(void *context, const mt_xml_element *element, mt_error *err)
{
    cvat_parser *p = context;
    MT_TRY(check_root(element, err));
    const element_id parent = p->depth ? p->open[p->depth - 1] : OTHER;
    element_id *id = &p->open[p->depth++];
    *id = id_in_meta(element, parent);
    p->length = 0;
    if (*id == LABEL) p->label[0] = p->is_part = false;
    if (parent == IMAGE || parent == TRACK)
        return survive(p, element->line, add_shape(p, element, parent == TRACK, err), err);
    if (element->depth == 1 && (is(element, "image") || is(element, "track")))
        return open_image_or_track(p, element, id, err);
    return MT_OK;
}

static mt_status add_text(void *context, const char *text, size_t length, mt_error *err)
{
    cvat_parser *p = context;
    if (p->open[p->depth - 1] < LABEL_NAME) return MT_OK;
    if (p->length + length >= sizeof p->text)
        return mt_fail(err, MT_ERR_INPUT, "a text is longer than the limit of %zu bytes",
                       sizeof p->text - 1);
    memcpy(p->text + p->length, text, length);
    p->length += length;
    return MT_OK;
}

static mt_status close_element(void *context, mt_error *err)
{
    cvat_parser *p = context;
    p->text[p->length] = '\0';
    switch (p->open[--p->depth]) {
    case LABEL_NAME: return copy_name(p->label, p->text, err);
    case LABEL_PARENT: p->is_part = *mt_trim(p->text); return MT_OK;
    case LABEL: return p->is_part || !p->label[0] ? MT_OK : add_class(p, err);
    case FRAME_WIDTH: return mt_cvat_whole("width", p->text, &p->frame_size[0], err);
    case FRAME_HEIGHT: return mt_cvat_whole("height", p->text, &p->frame_size[1], err);
    default: return MT_OK;
    }
}

/* A video's images are the frames that its tracks have a shape in. */
static mt_status add_frames(cvat_parser *p, mt_error *err)
{
    const size_t count = p->builder->store.object_count;
    int64_t *ids = mt_alloc(count, sizeof *ids, err);
    if (!ids) return MT_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        ids[i] = p->builder->links[i].image_id;
    qsort(ids, count, sizeof *ids, mt_compare_ids);
    mt_status status = MT_OK;
    for (size_t i = 0; i < count && status == MT_OK; i++) {
        if (i && ids[i] == ids[i - 1]) continue;
        char name[32];
        snprintf(name, sizeof name, "frame_%06d.png", (int)(ids[i] - 1));
        status =
            mt_builder_add_image(p->builder, ids[i], name, p->frame_size[0], p->frame_size[1], err);
    }
    free(ids);
    return status;
}

mt_status mt_cvat_parse(const char *path, const char *subset, mt_builder *builder, mt_error *err)
{
    static const mt_xml_handlers handlers = {open_element, add_text, close_element};
    cvat_parser parser = {
        .path = path, .subset = subset, .builder = builder, .classes.builder = builder};
    mt_activity_item(path);
    mt_status status = mt_xml_parse_file(path, MAX_FILE_BYTES, &handlers, &parser, err);
    if (status == MT_OK && parser.has_tracks) status = add_frames(&parser, err);
    mt_polygons_free(&parser.outline);
    mt_rle_free(&parser.mask);
    free(parser.classes.by_name);
    return status;
}
