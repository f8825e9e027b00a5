/* finder.h: finds the file that an annotation means, although its name has backslashes, another
 * letter case or extension, or the folders of another machine. Each folder is listed once.
 * Ownership: a finder with only `stop` set is empty. Call mt_finder_free in every case.
 * Threads: one thread per finder. */
#ifndef MT_DATA_FINDER_H
#define MT_DATA_FINDER_H

#include "base/file.h"
#include "base/stop.h"

typedef struct {
    mt_stop stop;
    void *listings; /* a tsearch tree */
} mt_finder;

void mt_finder_free(mt_finder *finder);

/* Each gives in `found` the true name relative to `folder`, or "" if there is none. A name that
 * fits two entries, and neither exactly, is an input error. */

/* A file or folder, with all the folders that are written. */
mt_status mt_find_entry(mt_finder *finder, const char *folder, const char *written,
                        char found[MT_PATH_MAX], mt_error *err);
/* The same, but leading folders that `folder` lacks are dropped. */
mt_status mt_find_moved(mt_finder *finder, const char *folder, const char *written,
                        char found[MT_PATH_MAX], mt_error *err);
/* As mt_find_moved for a file, and failing that with the extension of any kind of image, or as
 * the address of a web tool. */
mt_status mt_find_image(mt_finder *finder, const char *folder, const char *written,
                        char found[MT_PATH_MAX], mt_error *err);
/* For the image "a", "a.jpg" or "sub/a.jpg" and the suffix ".txt": "a.txt", "a.jpg.txt" or
 * "sub/a.txt". No folder is dropped. */
mt_status mt_find_labels(mt_finder *finder, const char *folder, const char *image,
                         const char *suffix, char found[MT_PATH_MAX], mt_error *err);

/* The length of `name` without its extension, if that is an image's; otherwise the whole length.
 * Kinds of image that we do not decode count, so that they are refused and not overlooked. */
size_t mt_image_stem_length(const char *name);
bool mt_is_image_name(const char *name);

#endif
