/* encoding.h: reads text files as editors save them.
 * Ownership: the returned text is the caller's, to free().
 * Threads: no shared state. */
#ifndef MT_BASE_ENCODING_H
#define MT_BASE_ENCODING_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Reads a file of at most `limit` bytes as one NUL-terminated string. A byte order mark is dropped
 * and UTF-16 becomes UTF-8; other bytes stay as they are. A file that holds a NUL is refused. */
mt_status mt_read_text(const char *path, size_t limit, char **text, size_t *length, mt_error *err);

/* "UTF-16LE" or "UTF-16BE" if the bytes start as such text does, else NULL. */
const char *mt_utf16_flavour(const char *bytes, size_t size);
/* `text` is NUL-terminated. */
bool mt_is_utf8(const char *text);
/* Replaces the buffer at `*text`, which is in `encoding`, by its UTF-8; `path` is for messages. */
mt_status mt_convert_to_utf8(const char *path, const char *encoding, char **text, size_t *length,
                             mt_error *err);

#endif
