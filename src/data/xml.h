/* xml.h: reads an XML file as a run of events, with errors that name the file and the line.
 * Ownership: tags, attributes and text are lent for the call.
 * Threads: no shared state. */
#ifndef MT_DATA_XML_H
#define MT_DATA_XML_H

#include "base/error.h"

#include <stddef.h>

enum { MT_XML_MAX_DEPTH = 128 };

typedef struct {
    const char *tag;
    const char **attributes; /* name, value, name, value, ..., NULL */
    int depth;               /* 0 for the root */
    size_t line;
} mt_xml_element;

/* A handler's message gives the cause; the parser puts the place before it. */
typedef struct {
    mt_status (*open)(void *context, const mt_xml_element *element, mt_error *err);
    /* These two may be NULL. Text comes in pieces, and is not NUL-terminated. */
    mt_status (*text)(void *context, const char *text, size_t length, mt_error *err);
    mt_status (*close)(void *context, mt_error *err);
} mt_xml_handlers;

/* `limit` is in bytes, and at most a third of INT_MAX since text may grow as UTF-8.
 * A file that declares entities is refused. */
mt_status mt_xml_parse_file(const char *path, int limit, const mt_xml_handlers *handlers,
                            void *context, mt_error *err);

/* The value of an attribute, whatever its letter case, or NULL. */
const char *mt_xml_attribute(const mt_xml_element *element, const char *name);

#endif
