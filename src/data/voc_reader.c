#include "data/voc_reader.h"

#include "base/encoding.h"
#include "data/names.h"

#include <expat.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_FILE_BYTES = 100000000, MAX_DEPTH = 128 };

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
    XML_Parser expat;
    mt_builder *builder;
    int64_t image_id;
    mt_voc_image *image;
    mt_error *err;
    mt_status status;
    size_t failed_line;

    element_id element; /* the innermost that we know */
    int unknown_depth;  /* open elements inside it */
    char text[MT_PATH_MAX];
    size_t length;

    /* The object being read. */
    bool seen[ELEMENT_COUNT], difficult;
    char name[MT_PATH_MAX];
    double corners[4];
} voc_parser;

static void stop_on_failure(voc_parser *p, mt_status status)
{
    if (status == MT_OK) return;
    p->status = status;
    p->failed_line = XML_GetCurrentLineNumber(p->expat);
    XML_StopParser(p->expat, XML_FALSE);
}

static mt_status open_element(voc_parser *p, const char *tag)
{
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
    if (p->element == DOCUMENT)
        return mt_fail(p->err, MT_ERR_INPUT,
                       "not Pascal VOC XML: the root is <%.60s>, not <annotation>", tag);
    if (++p->unknown_depth > MAX_DEPTH)
        return mt_fail(p->err, MT_ERR_INPUT, "nested deeper than the limit of %d levels",
                       MAX_DEPTH);
    return MT_OK;
}

static bool parse_number(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return !*end && isfinite(*value);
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
            return bad_value(p, text, "a finite number");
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

static void XMLCALL on_start(void *context, const char *tag, const char **attributes)
{
    (void)attributes;
    voc_parser *p = context;
    if (p->status == MT_OK) stop_on_failure(p, open_element(p, tag));
}

static void XMLCALL on_end(void *context, const char *tag)
{
    (void)tag;
    voc_parser *p = context;
    if (p->status != MT_OK) return;
    if (p->unknown_depth) {
        p->unknown_depth--;
        return;
    }
    if (p->element >= FILENAME) stop_on_failure(p, take_value(p));
    if (p->element == OBJECT) stop_on_failure(p, add_object(p));
    p->element = elements[p->element].parent;
}

static void XMLCALL on_text(void *context, const char *text, int length)
{
    voc_parser *p = context;
    if (p->status != MT_OK || p->element < FILENAME || p->unknown_depth) return;
    if (p->length + (size_t)length >= sizeof p->text) {
        stop_on_failure(p,
                        mt_fail(p->err, MT_ERR_INPUT, "<%s> is longer than the limit of %zu bytes",
                                elements[p->element].tag, sizeof p->text - 1));
        return;
    }
    memcpy(p->text + p->length, text, (size_t)length);
    p->length += (size_t)length;
}

/* No labelling tool declares entities, and without them nothing can expand or name another file. */
static void XMLCALL on_entity(void *context, const char *name, int is_parameter, const char *value,
                              int length, const char *base, const char *system_id,
                              const char *public_id, const char *notation)
{
    (void)is_parameter, (void)value, (void)length, (void)base;
    (void)system_id, (void)public_id, (void)notation;
    voc_parser *p = context;
    stop_on_failure(p, mt_fail(p->err, MT_ERR_INPUT,
                               "declares the entity \"%.60s\"; entities are not supported", name));
}

/* Editors re-save files without changing the declaration, so it counts only if UTF-8 fails. */
static mt_status follow_declared_encoding(const char *path, char **text, size_t *size,
                                          mt_error *err)
{
    if (mt_is_utf8(*text)) return MT_OK;
    char encoding[41];
    if (sscanf(*text, " <?xml version = %*[\"'0-9.] encoding = %*[\"']%40[-_A-Za-z0-9]",
               encoding) != 1)
        return MT_OK;
    return mt_convert_to_utf8(path, encoding, text, size, err);
}

static mt_status parse_text(voc_parser *p, const char *path, const char *text, size_t size)
{
    /* XML forbids white space before the declaration, but scripts put it there. */
    size_t skipped_lines = 0;
    for (; size && strchr(" \t\r\n", *text); text++, size--)
        skipped_lines += *text == '\n';

    if (!(p->expat = XML_ParserCreate("UTF-8")))
        return mt_fail(p->err, MT_ERR_MEMORY, "out of host memory for an XML parser");
    XML_SetUserData(p->expat, p);
    XML_SetElementHandler(p->expat, on_start, on_end);
    XML_SetCharacterDataHandler(p->expat, on_text);
    XML_SetEntityDeclHandler(p->expat, on_entity);
    if (XML_Parse(p->expat, text, (int)size, XML_TRUE) != XML_STATUS_OK && p->status == MT_OK) {
        const enum XML_Error cause = XML_GetErrorCode(p->expat);
        p->status = cause == XML_ERROR_NO_MEMORY ? MT_ERR_MEMORY : MT_ERR_INPUT;
        p->failed_line = XML_GetCurrentLineNumber(p->expat);
        mt_error_set(p->err, p->status, "not valid XML (%s)",
                     !mt_is_utf8(text)                ? "it is not UTF-8 and declares no encoding"
                     : cause == XML_ERROR_NO_ELEMENTS ? "it is empty or cut short"
                                                      : XML_ErrorString(cause));
    }
    XML_ParserFree(p->expat);
    if (p->status != MT_OK) mt_error_prefix(p->err, "%s:%zu", path, p->failed_line + skipped_lines);
    return p->status;
}

mt_status mt_voc_parse(const char *path, int64_t image_id, mt_builder *builder, mt_voc_image *image,
                       mt_error *err)
{
    *image = (mt_voc_image){0};
    char *text;
    size_t size;
    MT_TRY(mt_read_text(path, MAX_FILE_BYTES, &text, &size, err));
    voc_parser parser = {.builder = builder, .image_id = image_id, .image = image, .err = err};
    mt_status status = follow_declared_encoding(path, &text, &size, err);
    if (status == MT_OK) status = parse_text(&parser, path, text, size);
    free(text);
    return status;
}
