/* kinds.h: what a config says about the layers of its model, for code that reads and writes them.
 * Threads: no shared state. */
#ifndef MT_MODELS_KINDS_H
#define MT_MODELS_KINDS_H

#include "base/config.h"

/* Where a C4 model keeps its ResNet's last stage. */
#define MT_C4_HEAD "roi_heads.box_head."
/* Where SSH keeps its modules. */
#define MT_SSH "ssh."
/* The layers that have a row for each word id, and for each answer. */
#define MT_EMBEDDING "seq2vec.embedding."
#define MT_ANSWER_LOGITS "linear_classif."

static inline bool mt_is_resnet(const mt_model_config *config)
{
    return config->backbone != MT_ALEXNET && config->backbone != MT_VGG16;
}

static inline bool mt_is_c4(const mt_model_config *config)
{
    return mt_is_resnet(config) && config->neck == MT_NECK_NONE;
}

/* The part that a parameter of this name belongs to. */
mt_part mt_part_of(const char *name);

#endif
