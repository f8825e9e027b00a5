/* model.h: a model as the trainer sees it: parameters, and a graph for each use and shape.
 * Ownership: a model owns its parameter table and borrows the config. Graphs are the caller's, and
 *   must not outlive the model.
 * Threads: read-only once created, so all workers build their graphs from the one model. */
#ifndef MT_MODELS_MODEL_H
#define MT_MODELS_MODEL_H

#include "data/batch_needs.h"
#include "data/store.h"
#include "graph/graph.h"
#include "math/batch_layout.h"
#include "models/kinds.h"

/* The values that every detector names outside training, as DETECTIONS writes them: by falling
 * score, in the original image's pixels. Proposals have the label 1. */
#define MT_RESULT_BOXES "boxes"
#define MT_RESULT_SCORES "scores"
#define MT_RESULT_LABELS "labels"
#define MT_RESULT_COUNTS "counts"
/* With `gives.masks`: f32 [n * limit,mask_size,mask_size,1], probabilities over each box. */
#define MT_RESULT_MASKS "masks"
/* The boxes that a head refines, in the resized image's pixels. */
#define MT_HEAD_PROPOSALS "proposals"
/* With `gives.answers`, in place of those: f32 [n,1,1,at least `classes`], each answer's logit.
 */
#define MT_RESULT_ANSWERS "answers"
/* Beside it, in a model with attention: f32 [n,h,w,glimpses], each cell's share of a glimpse. */
#define MT_RESULT_ATTENTION "attention"
/* Of a bare backbone: T [n,h,w,c]. */
#define MT_RESULT_FEATURES "features"

typedef struct {
    bool answers;    /* to questions, and no boxes at all */
    bool detections; /* else its boxes are proposals, which have no class */
    bool masks;
    bool proposals; /* it has an RPN, and so a proposal graph */
} mt_model_gives;

typedef struct {
    const mt_config *config;
    int classes; /* without the background; or the answers */
    mt_model_needs needs;
    mt_model_gives gives;
    int result_limit; /* per image */
    int mask_size;    /* 0 without masks */
    bool bare;        /* only the backbone, whatever model.type is */
    mt_graph_options options;
    mt_params params;
    const char *loss_names[MT_MAX_LOSSES];
    int loss_count;
} mt_model;

mt_dtype mt_precision_dtype(mt_precision precision);

/* A model's fields of these names, for use before the classes are known. */
mt_model_needs mt_model_needs_of(const mt_config *config);
mt_model_gives mt_model_gives_of(const mt_config *config);

/* Resolves the model's keys that are fitted to the data. Image sizes must be resolved first. */
mt_status mt_model_resolve(mt_config *config, const mt_store *train, mt_error *err);

/* With `needs.questions`: the largest shape of a batch. data.features_shape must be resolved. */
mt_batch_shape mt_model_question_shape(const mt_config *config, int questions);

/* config->train.precision must be resolved. Free the model also after a failure. */
mt_status mt_model_create(mt_model *model, const mt_config *config, int classes, int image_channels,
                          mt_error *err);
/* The same for the backbone alone, which gives features and cannot be trained. */
mt_status mt_model_create_backbone(mt_model *model, const mt_config *config, int image_channels,
                                   mt_error *err);
void mt_model_free(mt_model *model);

/* Forward and backward to the gradient sums, or forward to the results. */
mt_status mt_model_graph(const mt_model *model, bool training, mt_batch_shape shape, mt_graph **out,
                         mt_error *err);
/* With `gives.proposals`: forward to the RPN's proposals as the results, with the limits of
 * training (rpn.post_nms_train per image). It reads the filters of the graph outside training. */
mt_status mt_model_proposal_graph(const mt_model *model, mt_batch_shape shape, mt_graph **out,
                                  mt_error *err);
/* Makes the frozen filters that those graphs read, or the others, from the master weights. */
mt_status mt_model_fold_graph(const mt_model *model, bool training, bool frozen, mt_graph **out,
                              mt_error *err);

#endif
