/* architecture.h: what the names and shapes of a file's tensors say about its model.
 * Threads: no shared state. */
#ifndef MT_IO_ARCHITECTURE_H
#define MT_IO_ARCHITECTURE_H

#include "io/dialect.h"

/* A field is zero if the file lacks the layer that shows it. */
typedef struct {
    const char *backbone; /* as model.backbone */
    bool one_map;         /* it can have no pyramid */
    int64_t width, fpn_channels, anchors, pool_size, head_channels;
    int64_t rpn_channels;               /* if not those of its input */
    int64_t classes;                    /* without the background */
    int64_t mask_channels, mask_layers; /* of a mask head that mtrain can compute */
    int64_t ssh_channels;
    const char *type, *title; /* as model.type, and for people; NULL unless it is a whole model */
    const char *recipe;       /* of YOLO's weights: the shipped config that trains them */
    mt_detector_kind yolo;    /* and their model */
    bool proposes_only;
} mt_architecture;

mt_architecture mt_architecture_of(const mt_naming *naming);
/* dialect_yolo.c. The same, for a file in that dialect. */
mt_architecture mt_yolo_architecture(const mt_naming *naming);
/* Appends it as INI text, without the type. */
void mt_architecture_write(const mt_architecture *architecture, mt_text *ini);

/* What the file is, such as "a RetinaNet", if mtrain has no such model; else NULL. The naming need
 * have no dialect. */
const char *mt_unsupported_model(const mt_naming *naming);
/* "mask" or "keypoint" for a tensor of such a head; else NULL. */
const char *mt_further_head(const char *name);

#endif
