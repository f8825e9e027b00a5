/* locate.h: where the images of a split are, when its annotations only name them.
 * Threads: no shared state. */
#ifndef MT_DATA_LOCATE_H
#define MT_DATA_LOCATE_H

#include "data/finder.h"
#include "data/names.h"
#include "data/store.h"

/* Adds the folders that exist and may hold the images of a split whose annotations are in
 * `label_folder`, the likeliest first. */
mt_status mt_image_folders(mt_finder *finder, const char *label_folder, const char *split,
                           mt_names *folders, mt_error *err);

/* The one of `folders` that best fits a sample of the `written` names; NULL if none has any. */
mt_status mt_choose_image_folder(mt_finder *finder, const mt_names *folders,
                                 const mt_names *written, const char **best, mt_error *err);

/* For a store that has no image folder yet: takes the best of `folders`, or else the first, and
 * replaces each file name by the true one. A name that is not found stays. It is an input error if
 * two different names turn out to be one file. */
mt_status mt_locate_images_in(mt_store *store, const mt_names *folders, mt_stop stop,
                              mt_error *err);
/* The same, with the usual folders for annotations in the file `labels`. */
mt_status mt_locate_images(mt_store *store, const char *labels, mt_stop stop, mt_error *err);

#endif
