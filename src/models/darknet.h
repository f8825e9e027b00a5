/* darknet.h: YOLOv3 and YOLOv3-tiny as Darknet's lists of layers, from which the graph is built and
 * Darknet's files are read and written.
 * Threads: no shared state. */
#ifndef MT_MODELS_DARKNET_H
#define MT_MODELS_DARKNET_H

#include "graph/layers.h"

/* How the names of their parameters start. A layer's number follows. */
#define MT_DARKNET_BODY "backbone.darknet."
#define MT_DARKNET_OUTPUT "head.output."

enum { MT_DARKNET_MAX_LAYERS = 107, MT_DARKNET_WIDTH = 64 /* model.width as published */ };

typedef enum {
    MT_DARKNET_CONV,   /* with a norm and a leaky ReLU */
    MT_DARKNET_LOGITS, /* a convolution with biases */
    MT_DARKNET_SHORTCUT,
    MT_DARKNET_ROUTE,
    MT_DARKNET_UPSAMPLE,
    MT_DARKNET_MAX_POOL,
    MT_DARKNET_YOLO
} mt_darknet_kind;

typedef struct {
    mt_darknet_kind kind;
    int inputs, outputs, size, stride;
    int from[2]; /* what a shortcut adds or a route joins; 0 for no second */
    int level;   /* of logits and their yolo layer; 0 is the finest */
    int stage;   /* as model.freeze counts, from 0; in the body only */
} mt_darknet_layer;

typedef struct {
    bool tiny;
    int width, classes;
    int count, body_count;
    int levels, finest_stride;
    mt_darknet_layer layers[MT_DARKNET_MAX_LAYERS];
} mt_darknet;

mt_darknet mt_darknet_of(bool tiny, int width, int classes);

static inline bool mt_darknet_has_weights(const mt_darknet_layer *layer)
{
    return layer->kind == MT_DARKNET_CONV || layer->kind == MT_DARKNET_LOGITS;
}

/* The first layer with the most channels, which show model.width without rounding. */
static inline int mt_darknet_widest(const mt_darknet *net)
{
    return net->tiny ? 12 : 62;
}

/* Of the modules of a layer that has weights. Logits have no norm. */
typedef struct {
    mt_name conv, norm;
} mt_darknet_names;
mt_darknet_names mt_darknet_names_of(const mt_darknet *net, int layer);

/* Those of the models trained on COCO, as yolo.anchors has them. */
const double *mt_darknet_anchors(bool tiny);

#endif
