/* darknet_cfg.h: Darknet's .cfg files, for the networks of models/darknet.h.
 * Threads: no shared state. */
#ifndef MT_IO_DARKNET_CFG_H
#define MT_IO_DARKNET_CFG_H

#include "base/config.h"
#include "models/darknet.h"

enum { MT_DARKNET_MAX_CFG_BYTES = 1000000, MT_DARKNET_MAX_CLASSES = 50000 };

typedef struct {
    mt_darknet net;
    mt_number_list anchors; /* as yolo.anchors */
    mt_yolo_coding coding;
    int size; /* the longer side of its input */
} mt_darknet_cfg;

void mt_darknet_cfg_write(const mt_darknet_cfg *cfg, mt_text *out);
/* Any other network is an input error that names the first layer that differs. */
mt_status mt_darknet_cfg_read(const char *path, mt_darknet_cfg *cfg, mt_error *err);

#endif
