/* encoding.h: reads text files as editors save them.
 * Ownership: the returned text is the caller's, to free().
 * Threads: no shared state. */
#ifndef MT_BASE_ENCODING_H
#define MT_BASE_ENCODING_H

#include "base/error.h"

#include <stddef.h>

/* Reads a file of at most `limit` bytes as one NUL-terminated string. A byte order mark is dropped
 * and UTF-16 becomes UTF-8; other bytes stay as they are. A file that holds a NUL is refused. */
mt_status mt_read_text(const char *path, size_t limit, char **text, size_t *length, mt_error *err);

#endif
