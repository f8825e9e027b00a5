/* architecture.h: what the names and shapes of a file's tensors say about its model.
 * Threads: no shared state. */
#ifndef MT_IO_ARCHITECTURE_H
#define MT_IO_ARCHITECTURE_H

#include "io/dialect.h"

/* A field is zero if the file lacks the layer that shows it. */
typedef struct {
    const char *backbone; /* as model.backbone */
    int64_t width, fpn_channels, anchors, pool_size, head_channels;
    int64_t classes; /* without the background */
} mt_architecture;

mt_architecture mt_architecture_of(const mt_naming *naming);
/* Appends it as INI text. */
void mt_architecture_write(const mt_architecture *architecture, mt_text *ini);

/* What the file is, such as "a RetinaNet", if mtrain has no such model; else NULL. The naming need
 * have no dialect. */
const char *mt_unsupported_model(const mt_naming *naming);
/* "mask" or "keypoint" for a tensor of such a head, which a box detector does without; else NULL.
 */
const char *mt_further_head(const char *name);

#endif
