/* layout.h: finds the splits of a data set from its path alone, and picks one.
 * Ownership: see format.h. A picked split points into the layout.
 * Threads: no shared state. */
#ifndef MT_DATA_LAYOUT_H
#define MT_DATA_LAYOUT_H

#include "data/dataset.h"
#include "data/format.h"

/* It is an input error to find no split, or several data sets. */
mt_status mt_layout_find(const char *path, mt_stop stop, mt_layout *layout, mt_error *err);

/* The split called `name`, or with an empty name the usual one for `role`. Only an MT_SPLIT_VAL
 * that was not asked for by name can be NULL. */
mt_status mt_layout_pick(const mt_layout *layout, mt_split_role role, const char *name,
                         const mt_split **split, mt_error *err);

#endif
