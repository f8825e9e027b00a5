#include "data/xml.h"

#include "base/encoding.h"

#include <expat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    XML_Parser expat;
    const mt_xml_handlers *handlers;
    void *context;
    mt_error *err;
    mt_status status;
    size_t skipped_lines, failed_line;
    int depth;
} xml_parser;

static size_t current_line(const xml_parser *p)
{
    return p->skipped_lines + XML_GetCurrentLineNumber(p->expat);
}

static void stop_on_failure(xml_parser *p, mt_status status)
{
    if (status == MT_OK) return;
    p->status = status;
    p->failed_line = current_line(p);
    XML_StopParser(p->expat, XML_FALSE);
}

static void XMLCALL on_start(void *context, const char *tag, const char **attributes)
{
    xml_parser *p = context;
    if (p->status != MT_OK) return;
    const mt_xml_element element = {tag, attributes, p->depth++, current_line(p)};
    stop_on_failure(p, p->depth > MT_XML_MAX_DEPTH
                           ? mt_fail(p->err, MT_ERR_INPUT,
                                     "nested deeper than the limit of %d levels", MT_XML_MAX_DEPTH)
                           : p->handlers->open(p->context, &element, p->err));
}

static void XMLCALL on_end(void *context, const char *tag)
{
    (void)tag;
    xml_parser *p = context;
    p->depth--;
    if (p->status == MT_OK && p->handlers->close)
        stop_on_failure(p, p->handlers->close(p->context, p->err));
}

static void XMLCALL on_text(void *context, const char *text, int length)
{
    xml_parser *p = context;
    if (p->status == MT_OK && p->handlers->text)
        stop_on_failure(p, p->handlers->text(p->context, text, (size_t)length, p->err));
}

/* No labelling tool declares entities, and without them nothing can expand or name another file. */
static void XMLCALL on_entity(void *context, const char *name, int is_parameter, const char *value,
                              int length, const char *base, const char *system_id,
                              const char *public_id, const char *notation)
{
    (void)is_parameter, (void)value, (void)length, (void)base;
    (void)system_id, (void)public_id, (void)notation;
    xml_parser *p = context;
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

static mt_status parse_text(xml_parser *p, const char *path, const char *text, size_t size)
{
    /* XML forbids white space before the declaration, but scripts put it there. */
    for (; size && strchr(" \t\r\n", *text); text++, size--)
        p->skipped_lines += *text == '\n';

    if (!(p->expat = XML_ParserCreate("UTF-8")))
        return mt_fail(p->err, MT_ERR_MEMORY, "out of host memory for an XML parser");
    XML_SetUserData(p->expat, p);
    XML_SetElementHandler(p->expat, on_start, on_end);
    XML_SetCharacterDataHandler(p->expat, on_text);
    XML_SetEntityDeclHandler(p->expat, on_entity);
    if (XML_Parse(p->expat, text, (int)size, XML_TRUE) != XML_STATUS_OK && p->status == MT_OK) {
        const enum XML_Error cause = XML_GetErrorCode(p->expat);
        p->status = cause == XML_ERROR_NO_MEMORY ? MT_ERR_MEMORY : MT_ERR_INPUT;
        p->failed_line = current_line(p);
        mt_error_set(p->err, p->status, "not valid XML (%s)",
                     !mt_is_utf8(text)                ? "it is not UTF-8 and declares no encoding"
                     : cause == XML_ERROR_NO_ELEMENTS ? "it is empty or cut short"
                                                      : XML_ErrorString(cause));
    }
    XML_ParserFree(p->expat);
    if (p->status == MT_ERR_INPUT) mt_error_prefix(p->err, "%s:%zu", path, p->failed_line);
    return p->status;
}

mt_status mt_xml_parse_file(const char *path, int limit, const mt_xml_handlers *handlers,
                            void *context, mt_error *err)
{
    char *text;
    size_t size;
    MT_TRY(mt_read_text(path, (size_t)limit, &text, &size, err));
    xml_parser parser = {.handlers = handlers, .context = context, .err = err};
    mt_status status = follow_declared_encoding(path, &text, &size, err);
    if (status == MT_OK) status = parse_text(&parser, path, text, size);
    free(text);
    return status;
}

const char *mt_xml_attribute(const mt_xml_element *element, const char *name)
{
    for (const char **pair = element->attributes; *pair; pair += 2)
        if (strcasecmp(pair[0], name) == 0) return pair[1];
    return NULL;
}
