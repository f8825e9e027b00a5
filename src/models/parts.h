/* parts.h: the pieces that detectors are built from. Each adds ops to a graph, where errors stay.
 * Parameters have torchvision's names. */
#ifndef MT_MODELS_PARTS_H
#define MT_MODELS_PARTS_H

#include "data/batch_needs.h"
#include "graph/layers.h"
#include "models/kinds.h"

#include <float.h>

/* Maps from fine to coarse, each at twice the stride of the one before. */
typedef struct {
    int count, finest_stride;
    mt_value levels[MT_MAX_LEVELS];
} mt_pyramid;

typedef struct {
    mt_value boxes, counts;
} mt_box_list;

static inline bool mt_is_frozen(const mt_model_config *config, mt_part part)
{
    return config->frozen & part;
}

/* With PyTorch's first values for a linear layer. */
static inline mt_layer_part mt_linear_part(mt_name name, int inputs, int outputs)
{
    const mt_init init = {MT_INIT_UNIFORM, 1 / sqrtf((float)inputs)};
    return (mt_layer_part){name, outputs, init, init};
}

/* backbone.c. From pixels to P2 to P5, or without a neck to one map at stride 16. */
mt_pyramid mt_backbone(mt_graph *g, const mt_model_config *config, const mt_inputs *in);

/* The backbone's own maps. Without a neck, the last two are at strides 8 and 16, but in AlexNet. */
mt_pyramid mt_backbone_stages(mt_graph *g, const mt_model_config *config, const mt_inputs *in);

/* The normalised pixels. */
mt_value mt_image_input(mt_graph *g, const mt_model_config *config, const mt_inputs *in);

/* Up to four of C2 to C5. */
mt_pyramid mt_resnet(mt_graph *g, const mt_model_config *config, mt_value image, int stages);
/* The last stage, on boxes pooled from C4, and its average. */
mt_value mt_resnet_head(mt_graph *g, const mt_model_config *config, mt_value pooled);
/* The last convolutions of AlexNet's or VGG16's last two stages. */
mt_pyramid mt_plain_net(mt_graph *g, const mt_model_config *config, mt_value image);
/* P2 to P5. */
mt_pyramid mt_fpn(mt_graph *g, const mt_model_config *config, mt_pyramid body);

/* The boxes that a stage learns from, and what it should say of them. */
typedef struct {
    mt_value picks, counts, boxes, labels, deltas;
    mt_value matches; /* of all candidates */
} mt_examples;

typedef struct {
    const mt_sampling_config *config;
    bool keep_best; /* every object gets its closest box, however far off */
    mt_delta_weights weights;
    uint64_t seed;
    mt_random_purpose purpose;
} mt_example_rule;

static inline int mt_most_positives(const mt_sampling_config *config)
{
    return (int)(config->samples * config->positive_fraction);
}

/* The two ends of mt_sample_examples. `picked` is the outputs of SAMPLE or MINE. */
mt_value mt_match_examples(mt_graph *g, const mt_inputs *in, mt_box_list candidates,
                           const mt_example_rule *rule);
mt_examples mt_picked_examples(mt_graph *g, const mt_inputs *in, mt_value boxes, mt_value matches,
                               mt_outputs picked, mt_delta_weights weights);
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

/* rpn.c. The maps that an RPN reads, and their anchors. */
typedef struct {
    const mt_config *config;
    const mt_inputs *in;
    mt_pyramid maps;
    mt_value anchors;
} mt_rpn;

mt_rpn mt_rpn_over(mt_graph *g, const mt_config *config, const mt_inputs *in, mt_pyramid features);
/* The outputs of PROPOSALS, within the limits of training or those of testing. */
mt_outputs mt_rpn_propose(mt_graph *g, const mt_rpn *rpn, bool training_limits);
void mt_rpn_losses(mt_graph *g, const mt_rpn *rpn);

/* What the heads read. */
typedef struct {
    const mt_config *config;
    int classes; /* with the background */
    const mt_inputs *in;
    mt_pyramid features;
} mt_heads;

static inline bool mt_background_last(const mt_heads *heads)
{
    return heads->config->roi.background == MT_BACKGROUND_LAST;
}

/* box_head.c. A square of features for each box. */
mt_value mt_pool_boxes(mt_graph *g, const mt_heads *heads, mt_pool_kind kind, int size,
                       mt_box_list boxes);
mt_examples mt_box_losses(mt_graph *g, const mt_heads *heads, mt_box_list proposals);
/* The outputs of DETECTIONS. */
mt_outputs mt_box_detections(mt_graph *g, const mt_heads *heads, mt_box_list proposals,
                             bool resized_boxes);

/* mask_head.c */
void mt_mask_loss(mt_graph *g, const mt_heads *heads, const mt_examples *examples);
mt_value mt_masks(mt_graph *g, const mt_heads *heads, mt_outputs detections);

/* rcnn.c. Makes the model's results of the outputs of DETECTIONS. */
void mt_name_results(mt_graph *g, mt_outputs results);

/* A whole detector. `classes` counts the background. */
typedef void mt_detector_fn(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in);
/* rcnn.c. Any of the R-CNN family; and its backbone and RPN alone. */
mt_detector_fn mt_rcnn, mt_rcnn_proposer;
/* Makes the model's results of outputs like those of PROPOSALS. */
void mt_give_proposals(mt_graph *g, const mt_inputs *in, mt_outputs found);
/* backbone.c. No detector: it names the map that [extract] asks for. */
mt_detector_fn mt_bare_backbone;
/* ssh.c and yolo.c */
mt_detector_fn mt_ssh, mt_yolo;

/* question_encoder.c. Each question's vector. It takes the first 2 * MT_GATES of dropout's layers.
 */
mt_value mt_encode_questions(mt_graph *g, const mt_config *config, const mt_question_inputs *in);
/* mlb.c. Its classes are the answers, with no background. */
mt_detector_fn mt_mlb;
mt_model_needs mt_mlb_needs(const mt_config *config);

#endif
