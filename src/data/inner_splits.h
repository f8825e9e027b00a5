/* inner_splits.h: for formats in which one file may hold several splits. The `list` of such a split
 * is that file; with no `list` the split is all of it.
 * Threads: no shared state. */
#ifndef MT_DATA_INNER_SPLITS_H
#define MT_DATA_INNER_SPLITS_H

#include "data/format.h"

enum { MT_MAX_INNER_SPLITS = 100 };

/* Adds `name` unless it is there in any letter case. One more than the limit is kept. */
mt_status mt_note_inner_split(mt_names *inner, const char *name, mt_error *err);
/* Adds the `inner` splits of the file at `path`; with fewer than two, the file as one. */
mt_status mt_layout_add_file(mt_layout *layout, const mt_format *format, const char *path,
                             mt_names *inner, mt_error *err);

#endif
