#include "data/voc_reader.h"

#include "data/names.h"
#include "data/number.h"
#include "data/xml.h"

#include <math.h>
#include <string.h>
#include <strings.h>

enum { MAX_FILE_BYTES = 100000000 };

/* Elements are known by their parent too, so the name and box of a <part> are not the object's. */
typedef enum {
    DOCUMENT,
    ANNOTATION,
    SIZE,
    OBJECT,
    BNDBOX,
    FILENAME, /* the first that holds text */
    WIDTH,
    HEIGHT,
    NAME,
    DIFFICULT,
    XMIN,
    YMIN,
    XMAX,
    YMAX,
    ELEMENT_COUNT
} element_id;

static const struct {
    const char *tag;
    element_id parent;
} elements[ELEMENT_COUNT] = {
    {"", DOCUMENT},     {"annotation", DOCUMENT}, {"size", ANNOTATION}, {"object", ANNOTATION},
    {"bndbox", OBJECT}, {"filename", ANNOTATION}, {"width", SIZE},      {"height", SIZE},
    {"name", OBJECT},   {"difficult", OBJECT},    {"xmin", BNDBOX},     {"ymin", BNDBOX},
    {"xmax", BNDBOX},   {"ymax", BNDBOX}};

typedef struct {
    mt_builder *builder;
    int64_t image_id;
    mt_voc_image *image;
    mt_error *err;

    element_id element; /* the innermost that we know */
    int unknown_depth;  /* open elements inside it */
    char text[MT_PATH_MAX];
    size_t length;

    /* The object being read. */
    bool seen[ELEMENT_COUNT], difficult;
    char name[MT_PATH_MAX];
    double corners[4];
} voc_parser;

static mt_status wrong_root(const char *tag, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "not Pascal VOC XML: the root is <%.60s>, not <annotation>",
                   tag);
}

static mt_status open_element(void *context, const mt_xml_element *element, mt_error *err)
{
    voc_parser *p = context;
    const char *tag = element->tag;
    for (element_id id = ANNOTATION; id < ELEMENT_COUNT && !p->unknown_depth; id++) {
        if (elements[id].parent != p->element || strcasecmp(tag, elements[id].tag) != 0) continue;
        if (id == OBJECT) {
            memset(p->seen, 0, sizeof p->seen);
            p->difficult = false;
        }
        p->element = id;
        p->length = 0;
        return MT_OK;
    }
    if (p->element == DOCUMENT) return wrong_root(tag, err);
    p->unknown_depth++;
    return MT_OK;
}

/* A comma is a decimal mark, unless it could be one of thousands, as in "1,024". */
static bool parse_number(const char *text, double *value)
{
    const char *comma = strchr(text, ',');
    return mt_parse_number(text, comma && strlen(comma + 1) != 3 ? ',' : '.', value);
}

static mt_status bad_value(voc_parser *p, const char *text, const char *expected)
{
    return mt_fail(p->err, MT_ERR_INPUT, "<%s> must be %s, not \"%.60s\"", elements[p->element].tag,
                   expected, text);
}

/* An empty element is the same as none. */
static mt_status take_value(voc_parser *p)
{
    p->text[p->length] = '\0';
    char *text = mt_trim(p->text);
    if (!*text) return MT_OK;
    if (p->element >= XMIN && p->seen[p->element])
        return mt_fail(p->err, MT_ERR_INPUT, "the object has a second <%s>",
                       elements[p->element].tag);
    p->seen[p->element] = true;
    double number;
    switch (p->element) {
    case FILENAME: memcpy(p->image->file_name, mt_forward_slashes(text), strlen(text) + 1); break;
    case NAME: memcpy(p->name, text, strlen(text) + 1); break;
    case WIDTH:
    case HEIGHT:
        if (!parse_number(text, &number) || number < 0 || number > INT32_MAX ||
            number != floor(number))
            return bad_value(p, text, "a whole number of pixels");
        *(p->element == WIDTH ? &p->image->width : &p->image->height) = (int)number;
        break;
    case DIFFICULT:
        if (!strcasecmp(text, "true"))
            number = 1;
        else if (!strcasecmp(text, "false") || !strcasecmp(text, "unspecified"))
            number = 0;
        else if (!parse_number(text, &number) || (number != 0 && number != 1))
            return bad_value(p, text, "0 or 1");
        p->difficult = number == 1;
        break;
    default:
        if (!parse_number(text, &p->corners[p->element - XMIN]))
            return bad_value(p, text,
                             strchr(text, ',')
                                 ? "a number with a decimal point and no marks of thousands"
                                 : "a finite number");
    }
    return MT_OK;
}

static mt_status add_object(voc_parser *p)
{
    for (element_id id = NAME; id <= YMAX; id++)
        if (id != DIFFICULT && !p->seen[id])
            return mt_fail(p->err, MT_ERR_INPUT, "the object has no <%s>%s", elements[id].tag,
                           id == NAME ? "" : " in a <bndbox>");
    /* VOC numbers pixels from 1 and includes both ends. Many tools write 0 for the edge. */
    const double x = fmax(p->corners[0] - 1, 0), y = fmax(p->corners[1] - 1, 0);
    const double width = p->corners[2] - x, height = p->corners[3] - y;
    const mt_object object = {
        .box = {x, y, width, height}, .area = width * height, .crowd = p->difficult};
    return mt_builder_add_named_object(p->builder, p->image_id, p->name, &object, p->err);
}

static mt_status close_element(void *context, mt_error *err)
{
    (void)err;
    voc_parser *p = context;
    if (p->unknown_depth) {
        p->unknown_depth--;
        return MT_OK;
    }
    if (p->element >= FILENAME) MT_TRY(take_value(p));
    if (p->element == OBJECT) MT_TRY(add_object(p));
    p->element = elements[p->element].parent;
    return MT_OK;
}

static mt_status add_text(void *context, const char *text, size_t length, mt_error *err)
{
    voc_parser *p = context;
    if (p->element < FILENAME || p->unknown_depth) return MT_OK;
    if (p->length + length >= sizeof p->text)
        return mt_fail(err, MT_ERR_INPUT, "<%s> is longer than the limit of %zu bytes",
                       elements[p->element].tag, sizeof p->text - 1);
    memcpy(p->text + p->length, text, length);
    p->length += length;
    return MT_OK;
}

mt_status mt_voc_parse(const char *path, int64_t image_id, mt_builder *builder, mt_voc_image *image,
                       mt_error *err)
{
    static const mt_xml_handlers handlers = {open_element, add_text, close_element};
    *image = (mt_voc_image){0};
    voc_parser parser = {.builder = builder, .image_id = image_id, .image = image, .err = err};
    return mt_xml_parse_file(path, MAX_FILE_BYTES, &handlers, &parser, err);
}

static mt_status judge_root(void *context, const mt_xml_element *element, mt_error *err)
{
    *(bool *)context = strcasecmp(element->tag, elements[ANNOTATION].tag) == 0;
    return wrong_root(element->tag, err); /* which ends the parse in either case */
}

mt_status mt_voc_sniff(const char *path, bool *may_be_voc, mt_error *err)
{
    static const mt_xml_handlers handlers = {.open = judge_root};
    *may_be_voc = true;
    const mt_status status = mt_xml_parse_file(path, MAX_FILE_BYTES, &handlers, may_be_voc, err);
    return status == MT_ERR_INPUT ? MT_OK : status;
}
