/* json.h: streaming JSON input, with errors that name the file, line and column.
 * Ownership: an event's text is lent for the call.
 * Threads: no shared state. */
#ifndef MT_BASE_JSON_H
#define MT_BASE_JSON_H

#include "base/error.h"
#include "base/stop.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MT_JSON_MAX_DEPTH = 128, MT_JSON_MAX_TOKEN_BYTES = 1 << 24 };

typedef enum {
    MT_JSON_NULL,
    MT_JSON_FALSE,
    MT_JSON_TRUE,
    MT_JSON_NUMBER,
    MT_JSON_STRING,
    MT_JSON_KEY,
    MT_JSON_OBJECT_BEGIN,
    MT_JSON_OBJECT_END,
    MT_JSON_ARRAY_BEGIN,
    MT_JSON_ARRAY_END
} mt_json_kind;

typedef struct {
    mt_json_kind kind;
    int depth;        /* containers around the event: 0 for the root's begin and end */
    const char *text; /* numbers, strings and keys; not NUL-terminated */
    size_t length;
    bool skip;  /* set by the handler on a key or a begin: no events for that value, nor its end */
    bool count; /* set with `skip` on an array's begin: its end does come, with `items` */
    size_t items; /* how many values that array holds */
} mt_json_event;

/* A handler's MT_ERR_INPUT message gives the cause; the parser puts the place before it. */
typedef mt_status (*mt_json_handler)(void *context, mt_json_event *event, mt_error *err);

/* The file is UTF-8, or UTF-16, which is read whole. Returns MT_STOPPED soon after `stop` asks. */
mt_status mt_json_parse_file(const char *path, mt_stop stop, mt_json_handler handler, void *context,
                             mt_error *err);
/* `name` stands for the file in messages. */
mt_status mt_json_parse_text(const char *name, const char *text, size_t length,
                             mt_json_handler handler, void *context, mt_error *err);

bool mt_json_equals(const mt_json_event *event, const char *text);
/* True for a finite number, or a string that holds one. */
bool mt_json_double(const mt_json_event *event, double *value);
/* Likewise for whole numbers; 3.0 counts. */
bool mt_json_integer(const mt_json_event *event, int64_t *value);

#endif
