/* columns.h: the room that users' text takes in a terminal, once made printable.
 * Threads: call cli_columns_init before any thread starts; the rest from any. */
#ifndef MT_CLI_COLUMNS_H
#define MT_CLI_COLUMNS_H

#include "base/text.h"

/* Sets LC_CTYPE to UTF-8, which our text is, and says whether the user's locale was. */
bool cli_columns_init(void);

int cli_columns(const char *string);
/* Appends as much of `string` as fits in `room` columns, and returns how many it took. */
int cli_append_clipped(mt_text *out, const char *string, int room);

#endif
