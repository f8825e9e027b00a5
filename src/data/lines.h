/* lines.h: a text file, line by line, however an editor saved it.
 * Ownership: a zeroed mt_lines is empty. Lines point into it, and may be changed in place. Call
 *   mt_lines_free in every case.
 * Threads: one thread per mt_lines. */
#ifndef MT_DATA_LINES_H
#define MT_DATA_LINES_H

#include "base/error.h"

#include <stddef.h>

enum { MT_MAX_LIST_BYTES = 1000000000 }; /* for a file that names a split's images */

typedef struct {
    char *text, *rest;
    size_t number; /* of the last line given, from 1 */
} mt_lines;

/* Reads the whole file, which may have at most `limit` bytes. */
mt_status mt_lines_open(mt_lines *lines, const char *path, size_t limit, mt_error *err);
/* The next line that is not blank, without the white space at its ends; or NULL. A line ends at
 * CR, LF or both. */
char *mt_lines_next(mt_lines *lines);
void mt_lines_free(mt_lines *lines);

/* Cuts `line` in place at runs of `separators`. Counts all words, and keeps the first `capacity`.
 */
size_t mt_split_words(char *line, const char *separators, char **words, size_t capacity);

#endif
