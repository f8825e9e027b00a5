/* unread_format.h: knows the annotation formats and archives that we do not read, to name them.
 * Threads: no shared state. */
#ifndef MT_DATA_UNREAD_FORMAT_H
#define MT_DATA_UNREAD_FORMAT_H

#include "base/error.h"
#include "base/stop.h"

/* An input error that says what to do, if the file is of such a format, or the folder or one just
 * below it holds such a file. Otherwise MT_OK. */
mt_status mt_refuse_unread_format(const char *path, mt_stop stop, mt_error *err);
/* The same for a file that is named as an archive. */
mt_status mt_refuse_archive(const char *path, mt_error *err);

#endif
