/* folders.h: where folders lie from one another, so that file names can move between them.
 * Threads: no shared state. */
#ifndef MT_DATA_FOLDERS_H
#define MT_DATA_FOLDERS_H

#include "base/file.h"

/* From the root, with a slash after every name and no "." part. Links are followed only if the path
 * has ".." in it. The folder need not exist. */
mt_status mt_absolute_folder(const char *folder, char absolute[MT_PATH_MAX], mt_error *err);
/* The length of the part that two such paths share, up to and with a slash. */
size_t mt_shared_folder(const char *a, const char *b);
/* The way from the folder `from`, which exists, to `to`; from the root if they share nothing. */
mt_status mt_relative_folder(const char *from, const char *to, char way[MT_PATH_MAX],
                             mt_error *err);

#endif
