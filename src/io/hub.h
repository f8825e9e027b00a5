/* hub.h: turns "hf:OWNER/NAME" into a local file, through the standard Hugging Face cache.
 * Threads: call from one thread at a time. */
#ifndef MT_IO_HUB_H
#define MT_IO_HUB_H

#include "base/file.h"
#include "base/stop.h"

/* `model` is "OWNER/NAME". Gives the path of its model.safetensors, downloading and checking it
 * first unless it is cached. Returns MT_STOPPED soon after `stop` asks. */
mt_status mt_hub_fetch(const char *model, const mt_log *log, mt_stop stop, char path[MT_PATH_MAX],
                       mt_error *err);

#endif
