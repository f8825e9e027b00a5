/* hub_download.h: brings one file from the hub into a folder of blobs. Private to hub*.c.
 * Threads: call from one thread at a time. */
#ifndef MT_IO_HUB_DOWNLOAD_H
#define MT_IO_HUB_DOWNLOAD_H

#include "base/file.h"
#include "base/stop.h"
#include "io/hub_answer.h"

#include <stdlib.h>
#include <string.h>

/* After MT_OK, `blobs` holds the whole, checked file. MT_ERR_INPUT means that the server cannot
 * be reached or does not offer the file. `model` is for the log. */
mt_status mt_hub_download(const char *url, const char *model, const char *blobs, const mt_log *log,
                          mt_stop stop, mt_hub_file *file, mt_error *err);

/* An environment variable; NULL when it is unset or empty. */
static inline const char *mt_setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

#endif
