/* dialect.h: how other libraries name a model's parameters. Ours are torchvision's.
 * A new dialect is an mt_dialect and a row in the table of dialect.c.
 * Ownership: a naming borrows its file. Threads: no shared state. */
#ifndef MT_IO_DIALECT_H
#define MT_IO_DIALECT_H

#include "base/text.h"
#include "io/tensor_file.h"
#include "models/kinds.h"

#include <string.h>

/* How the names of some of our parameters start. */
#define MT_BODY "backbone.body."
#define MT_PLAIN_BODY "backbone."
#define MT_FC6 "roi_heads.box_head.fc6."
#define MT_FC7 "roi_heads.box_head.fc7."
#define MT_SCORES "roi_heads.box_predictor.cls_score."
#define MT_DELTAS "roi_heads.box_predictor.bbox_pred."
#define MT_MASK_CONVS "roi_heads.mask_head."
#define MT_MASK_DOUBLING "roi_heads.mask_predictor.conv5_mask."
#define MT_MASK_LOGITS "roi_heads.mask_predictor.mask_fcn_logits."

static inline bool mt_has_prefix(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* Where a file keeps one of our parameters. */
typedef struct {
    char name[MT_TENSOR_NAME_MAX]; /* empty if the dialect has none for it */
    bool optional;                 /* if the file lacks it, every element is `fallback` */
    float fallback;
} mt_tensor_origin;

typedef struct mt_naming mt_naming;

typedef struct {
    const char *name;       /* for messages */
    const char *landmark;   /* a file is in this dialect if a tensor's name ends so; in a bare
                             * backbone it is a whole name */
    const char *bodies[2];  /* what a detector may put before the backbone's names */
    const char *stages;     /* how the names of the backbone's blocks start */
    const char *last_stage; /* and those of a ResNet's layer4; or NULL */

    /* Fills the zeroed `origin`, naming the tensor without the file's prefixes, and without
     * `bodies`. It is also asked about layers that the file lacks, to find the architecture. */
    void (*locate)(const mt_naming *naming, const char *param, mt_tensor_origin *origin);

    /* The rest may be NULL. */

    /* Whether a tensor, by its full name, is no weight and is left out without a word. */
    bool (*is_spare)(const char *name);
    /* Appends INI text: the config that such weights need and that their shapes do not show. */
    mt_status (*conventions)(const mt_naming *naming, mt_text *ini, mt_error *err);
    /* What the file is, such as "a Cascade R-CNN", if mtrain has no such model; else NULL. */
    const char *(*unsupported)(const mt_naming *naming);
} mt_dialect;

extern const mt_dialect mt_torchvision_dialect, mt_transformers_dialect;
extern const mt_dialect mt_detectron2_dialect, mt_caffe2_dialect;
extern const mt_dialect mt_plain_classifier_dialect, mt_plain_detector_dialect, mt_yolo_dialect;

/* A file whose dialect is known. */
struct mt_naming {
    mt_tensor_file *file;
    const mt_dialect *dialect;
    char prefix[MT_TENSOR_NAME_MAX];      /* of all the model's names, such as "model.module." */
    char body_prefix[MT_TENSOR_NAME_MAX]; /* that, and in a detector one of `bodies` */
    char passed_over[MT_TENSOR_NAME_MAX]; /* the prefix of a second model in the file, if any */
    bool detector;                        /* it has more than a backbone */
};

/* False if the file is in no dialect; the naming then has only its file. */
bool mt_naming_find(mt_tensor_file *file, mt_naming *naming);
/* The index of the tensor for one of our parameters, or -1. `origin` gets its full name. The head
 * of a C4 model is also looked for in the backbone. */
ptrdiff_t mt_naming_locate(const mt_naming *naming, const char *param, mt_tensor_origin *origin);
/* That tensor, or NULL. */
const mt_file_tensor *mt_naming_tensor(const mt_naming *naming, const char *param);
/* Whether the file has a tensor of that name after `prefix`. */
bool mt_naming_has(const mt_naming *naming, const char *name);

/* The name of a ResNet's parameter, taken apart. */
typedef struct {
    int stage;         /* 1 to 4; 0 is the stem */
    int block;         /* from 0 */
    int conv;          /* from 1; 0 is the shortcut */
    bool norm;         /* it belongs to the norm after that convolution */
    const char *field; /* "weight", "bias", "running_mean" or "running_var" */
} mt_resnet_param;

/* False for a parameter outside a ResNet, which may be the backbone or a C4 model's head. */
bool mt_resnet_param_of(const char *param, mt_resnet_param *out);
/* Whether it is one of AlexNet's or VGG16's convolutions. */
bool mt_is_plain_param(const char *param);
/* The number, from 1, of the mask head's 3x3 convolution that it belongs to; or 0. */
int mt_mask_conv_of(const char *param);

#endif
