/* parts.h: the pieces that detectors are built from. Each adds ops to a graph, where errors stay.
 * Parameters have torchvision's names. */
#ifndef MT_MODELS_PARTS_H
#define MT_MODELS_PARTS_H

#include "base/config.h"
#include "graph/layers.h"

#include <float.h>

/* Maps from fine to coarse, each at twice the stride of the one before. */
typedef struct {
    int count, finest_stride;
    mt_value levels[MT_MAX_LEVELS];
} mt_pyramid;

typedef struct {
    mt_value boxes, counts;
} mt_box_list;

/* Pixels to the input that the backbone expects. */
mt_value mt_image_input(mt_graph *g, const mt_model_config *config, const mt_inputs *in);

/* C2 to C5. */
mt_pyramid mt_resnet(mt_graph *g, const mt_model_config *config, mt_value image);
/* P2 to P6. */
mt_pyramid mt_fpn(mt_graph *g, int channels, mt_pyramid body);

/* The boxes that a stage learns from, and what it should say of them. */
typedef struct {
    mt_value picks, counts, boxes, labels, deltas;
} mt_examples;

typedef struct {
    const mt_sampling_config *config;
    bool keep_best; /* every object gets its closest box, however far off */
    mt_delta_weights weights;
    uint64_t seed;
    mt_random_purpose purpose;
} mt_example_rule;

mt_examples mt_sample_examples(mt_graph *g, const mt_inputs *in, mt_box_list candidates,
                               const mt_example_rule *rule);
/* Adds an RPN_LOSS or BOX_LOSS and names its class and box terms. */
void mt_head_losses(mt_graph *g, mt_op_kind kind, mt_value scores, mt_loss_attributes loss,
                    const mt_examples *examples, const char *class_name, const char *box_name);

/* A `min_side` key as ops take it. A box with no area is dropped even at 0. */
static inline float mt_least_side(double min_side)
{
    return fmaxf((float)min_side, FLT_MIN);
}

/* Proposals; in training also the RPN's losses. */
mt_box_list mt_rpn(mt_graph *g, const mt_config *config, const mt_inputs *in, mt_pyramid features);
/* In training the head's losses, else the detections. `classes` counts the background. */
void mt_box_head(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in,
                 mt_pyramid features, mt_box_list proposals);

/* A whole detector. */
typedef void mt_detector_fn(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in);
mt_detector_fn mt_faster_rcnn;

#endif
