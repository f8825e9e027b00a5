/* text.h: a growing string, and escaping that keeps users' text as text.
 * Ownership: a zeroed mt_text is empty; mt_text_free releases it.
 * Threads: one thread per mt_text. */
#ifndef MT_BASE_TEXT_H
#define MT_BASE_TEXT_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Appending never fails on the spot: check once at the end with mt_text_check. */
typedef struct {
    char *data; /* NUL-terminated, or NULL while empty */
    size_t length, capacity;
    bool failed;
} mt_text;

void mt_text_append(mt_text *text, const char *bytes, size_t length);
void mt_text_printf(mt_text *text, const char *format, ...) MT_PRINTF(2);
/* A quoted JSON string. Bytes that are not UTF-8 become U+FFFD. */
void mt_text_json_string(mt_text *text, const char *string);
/* The shortest decimal that reads back as `value`; null when it is not finite. */
void mt_text_json_number(mt_text *text, double value);
/* `string` with control characters and stray bytes written as \xNN, safe for a terminal. */
void mt_text_printable(mt_text *text, const char *string);

/* Never NULL. Valid until the next append. */
const char *mt_text_string(const mt_text *text);
mt_status mt_text_check(const mt_text *text, mt_error *err);
void mt_text_free(mt_text *text);

/* Length of the well-formed UTF-8 character at `string`, or 0. */
size_t mt_utf8_length(const char *string);

/* Edits between two short strings, ignoring letter case; for "did you mean". */
size_t mt_edit_distance(const char *a, const char *b);

/* For messages: mt_bytes(n).text is "1.5 GB", mt_duration(s).text is "3m05s". */
typedef struct {
    char text[32];
} mt_short_text;
mt_short_text mt_bytes(double bytes);
mt_short_text mt_duration(double seconds);

#endif
