/* manuals.h: the man page and shell completion, made from the tables that parse the command line.
 * Threads: no shared state. */
#ifndef MT_PACKAGING_MANUALS_H
#define MT_PACKAGING_MANUALS_H

#include "cli/commands.h"

void write_man_page(mt_text *out);
void write_bash_completion(mt_text *out);
void write_zsh_completion(mt_text *out);
void write_fish_completion(mt_text *out);

/* Steps through a command's options, starting from a cursor that has only `tables` set. */
typedef struct {
    const cli_option *const *tables;
    const cli_option *option;
} option_cursor;
bool next_option(option_cursor *cursor);

/* Appends `text`, with `escape` before each of the `special` characters. */
void append_escaped(mt_text *out, const char *text, const char *special, const char *escape);

#endif
