/* number.h: numbers in annotation files, read the same under any locale.
 * Threads: no shared state. */
#ifndef MT_DATA_NUMBER_H
#define MT_DATA_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

/* Whether all of `text` is one finite decimal number, such as -1.5e2. `decimal_mark` is '.' or ','.
 */
bool mt_parse_number(const char *text, char decimal_mark, double *value);
/* Likewise for a whole number from 0 to `limit`, which is at most 2^53; "3.0" counts. */
bool mt_parse_whole(const char *text, int64_t limit, int64_t *value);

#endif
