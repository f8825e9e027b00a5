/* pickle_text.h: the ways in which pickles spell strings. Each function decodes in place, since
 * the result is never longer, and is false for a bad spelling.
 * Threads: no shared state. */
#ifndef MT_IO_PICKLE_TEXT_H
#define MT_IO_PICKLE_TEXT_H

#include "io/pickle.h"

/* Python 2's repr of a str, with its quotes. */
bool mt_pickle_unquote(mt_pickle_value *string);
/* Python's raw-unicode-escape to UTF-8. A character of Latin-1 would grow, so text that has one
 * becomes MT_PICKLE_BYTES, in Latin-1. */
bool mt_pickle_unescape(mt_pickle_value *string);
/* Text to the bytes that it stands for: Python 3 has no other way to write them before protocol 3.
 */
bool mt_pickle_to_latin1(mt_pickle_value *string);

#endif
