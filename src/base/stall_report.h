/* stall_report.h: the watchdog's words for what is on a board.
 * Threads: any. */
#ifndef MT_BASE_STALL_REPORT_H
#define MT_BASE_STALL_REPORT_H

#include "base/board.h"
#include "base/text.h"

/* Appends a line of titles and one for each thread. `idle` has, for each place, the seconds since
 * its thread advanced. */
void mt_stall_table(mt_board *board, const double *idle, mt_text *lines);

/* Names the threads at the root of the waits, and what they are at. Allocates nothing. */
void mt_stall_roots(mt_board *board, char *text, size_t size);

#endif
