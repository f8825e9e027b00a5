/* ini.h: INI syntax, with no knowledge of the keys.
 * Ownership: an entry's strings are lent for the call.
 * Threads: no shared state. */
#ifndef MT_BASE_INI_H
#define MT_BASE_INI_H

#include "base/text.h"

typedef struct {
    const char *section; /* NULL before the first header */
    const char *key;     /* NULL for the header itself */
    const char *value;   /* without quotes, comment or the space around it */
    int line;
} mt_ini_entry;

/* A handler's MT_ERR_INPUT message gives the cause; the parser puts "name:line" before it. */
typedef mt_status (*mt_ini_handler)(void *context, const mt_ini_entry *entry, mt_error *err);

mt_status mt_ini_parse(const char *name, const char *text, mt_ini_handler handler, void *context,
                       mt_error *err);

/* Appends `value` so that it reads back the same, in quotes if it needs them. */
void mt_ini_write_value(mt_text *out, const char *value);

/* Cuts white space, no-break spaces included, from both ends in place. */
char *mt_ini_trim(char *text);

#endif
