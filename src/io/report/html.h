/* html.h: pieces of a page, appended to an mt_text; check once at the end with mt_text_check.
 * Threads: no shared state. */
#ifndef MT_IO_REPORT_HTML_H
#define MT_IO_REPORT_HTML_H

#include "base/text.h"

#include <stdint.h>

/* Any text, for an element's content or a quoted attribute. Control characters and stray bytes are
 * written as \xNN. */
void mt_html_text(mt_text *out, const char *text);
/* Likewise a class's or file's name, which is cut at 512 bytes. */
void mt_html_name(mt_text *out, const char *name);
/* That name between two pieces of markup. */
void mt_html_named(mt_text *out, const char *before, const char *name, const char *after);

/* "12,345" */
mt_short_text mt_html_count(uint64_t count);
/* Three decimals; a dash if it is negative or NaN. */
mt_short_text mt_html_share(double share);
/* Three significant digits or more; a dash if it is not finite. */
mt_short_text mt_html_number(double value);

/* A bar that fills `share` of its place. */
void mt_html_bar(mt_text *out, double share);

#endif
