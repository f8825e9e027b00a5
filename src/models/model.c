#include "models/model.h"

#include "data/quiz.h"
#include "models/parts.h"
#include "models/yolo_anchors.h"

static const struct {
    mt_detector_fn *build, *propose;
    mt_model_gives gives;
    mt_model_needs (*needs)(const mt_config *config); /* NULL: a detector's */
    bool own_boxes;                                   /* a single stage, which takes no proposals */
    mt_status (*resolve)(mt_config *config, const mt_store *train, mt_error *err);
} detectors[] = {
    [MT_DETECTOR_FASTER_RCNN] = {mt_rcnn, mt_rcnn_proposer,
                                 .gives = {.detections = true, .proposals = true}},
    [MT_DETECTOR_RPN] = {mt_rcnn, mt_rcnn_proposer, .gives = {.proposals = true}},
    [MT_DETECTOR_SSH] = {mt_ssh, NULL, {.detections = true}, .own_boxes = true},
    [MT_DETECTOR_YOLOV3] =
        {mt_yolo, NULL, {.detections = true}, .own_boxes = true, .resolve = mt_yolo_fit_anchors},
    [MT_DETECTOR_YOLOV3_TINY] =
        {mt_yolo, NULL, {.detections = true}, .own_boxes = true, .resolve = mt_yolo_fit_anchors},
    [MT_DETECTOR_FAST_RCNN] = {mt_rcnn, NULL, .gives = {.detections = true}},
    [MT_DETECTOR_MASK_RCNN] = {mt_rcnn, mt_rcnn_proposer,
                               .gives = {.detections = true, .masks = true, .proposals = true}},
    [MT_MODEL_MLB] = {mt_mlb, NULL, {.answers = true}, .needs = mt_mlb_needs}};

mt_dtype mt_precision_dtype(mt_precision precision)
{
    return precision == MT_PRECISION_BF16   ? MT_BF16
           : precision == MT_PRECISION_FP16 ? MT_F16
                                            : MT_F32;
}

mt_part mt_part_of(const char *name)
{
    if (strncmp(name, "backbone.", strlen("backbone.")) == 0) return MT_PART_BACKBONE;
    return strncmp(name, "rpn.", strlen("rpn.")) == 0 ? MT_PART_RPN : MT_PART_HEAD;
}

mt_model_needs mt_model_needs_of(const mt_config *config)
{
    const mt_model_gives gives = mt_model_gives_of(config);
    if (detectors[config->model.type].needs) return detectors[config->model.type].needs(config);
    if (detectors[config->model.type].own_boxes) return (mt_model_needs){0};
    const bool fixed = !gives.proposals || config->roi.proposals == MT_PROPOSALS_FIXED;
    return (mt_model_needs){.masks = gives.masks,
                            .training_proposals = gives.detections && fixed,
                            .test_proposals = !gives.proposals};
}

mt_model_gives mt_model_gives_of(const mt_config *config)
{
    return detectors[config->model.type].gives;
}

mt_status mt_model_resolve(mt_config *config, const mt_store *train, mt_error *err)
{
    const mt_detector_kind type = config->model.type;
    return detectors[type].resolve ? detectors[type].resolve(config, train, err) : MT_OK;
}

static mt_status new_graph(const mt_model *model, bool training, mt_graph **out, mt_error *err)
{
    mt_graph_options options = model->options;
    options.training = training;
    return mt_graph_create(&options, &model->params, out, err);
}

static void add_detector(const mt_model *model, mt_detector_fn *build, mt_graph *g,
                         mt_batch_shape shape)
{
    const mt_inputs in = mt_batch_inputs(g, shape);
    build(g, model->config, model->classes + !model->gives.answers, &in);
}

static mt_detector_fn *builder_of(const mt_model *model)
{
    return model->bare ? mt_bare_backbone : detectors[model->config->model.type].build;
}

static mt_status finish(mt_graph **graph, mt_error *err)
{
    const mt_status status = mt_graph_check(*graph, err);
    if (status != MT_OK) {
        mt_graph_free(*graph);
        *graph = NULL;
    }
    return status;
}

mt_batch_shape mt_model_question_shape(const mt_config *config, int questions)
{
    mt_batch_shape shape = mt_quiz_largest_shape(config);
    shape.images = questions;
    return shape;
}

/* Building the model at any size declares its parameters. */
static mt_status declare(mt_model *model, bool training, mt_error *err)
{
    const mt_batch_shape picture = {.images = 1,
                                    .height = 64,
                                    .width = 64,
                                    .truth_capacity = 1,
                                    .proposal_capacity = 1,
                                    .mask_capacity = 1};
    const mt_batch_shape any =
        model->needs.questions ? mt_model_question_shape(model->config, 1) : picture;
    mt_graph *g;
    MT_TRY(new_graph(model, training, &g, err));
    g->declaring = &model->params;
    add_detector(model, builder_of(model), g, any);
    for (; model->loss_count < g->loss_count; model->loss_count++)
        model->loss_names[model->loss_count] = g->losses[model->loss_count].name;
    const mt_status status = mt_graph_check(g, err);
    mt_graph_free(g);
    return status;
}

mt_status mt_model_create(mt_model *model, const mt_config *config, int classes, int image_channels,
                          mt_error *err)
{
    const mt_train_config *train = &config->train;
    const mt_model_gives gives = mt_model_gives_of(config);
    *model = (mt_model){
        .config = config,
        .classes = classes,
        .needs = mt_model_needs_of(config),
        .gives = gives,
        .result_limit = gives.detections ? config->roi.detections : config->rpn.post_nms_test,
        .mask_size = gives.masks ? 2 * config->mask.pool_size : 0,
        .options = {.dtype = mt_precision_dtype(train->precision),
                    .sum_dtype = train->accumulate == MT_ACCUMULATE_EXACT ? MT_I64 : MT_F32,
                    .passes = train->batch / train->micro_batch,
                    .image_channels = image_channels}};

    if (model->needs.questions && config->data.features_shape.count == 0)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: data.features_shape = auto: there are no features to take it from",
                       mt_config_origin(config, "data.features_shape"));
    MT_TRY(declare(model, true, err));
    if (model->loss_count == 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: model.frozen leaves nothing to train",
                       mt_config_origin(config, "model.frozen"));
    MT_TRY(declare(model, false, err)); /* frozen parts that training does not run */
    mt_params_lay_out(&model->params);
    return MT_OK;
}

mt_status mt_model_create_backbone(mt_model *model, const mt_config *config, int image_channels,
                                   mt_error *err)
{
    *model = (mt_model){.config = config,
                        .bare = true,
                        .options = {.dtype = mt_precision_dtype(config->train.precision),
                                    .image_channels = image_channels}};
    MT_TRY(declare(model, false, err));
    mt_params_lay_out(&model->params);
    return MT_OK;
}

void mt_model_free(mt_model *model)
{
    mt_params_free(&model->params);
}

mt_status mt_model_graph(const mt_model *model, bool training, mt_batch_shape shape, mt_graph **out,
                         mt_error *err)
{
    MT_TRY(new_graph(model, training, out, err));
    add_detector(model, builder_of(model), *out, shape);
    mt_graph_fuse(*out);
    if (training) mt_graph_derive_backward(*out);
    return finish(out, err);
}

mt_status mt_model_proposal_graph(const mt_model *model, mt_batch_shape shape, mt_graph **out,
                                  mt_error *err)
{
    *out = NULL;
    if (!model->gives.proposals) return mt_fail(err, MT_ERR_INPUT, "this model has no RPN");
    MT_TRY(new_graph(model, false, out, err));
    add_detector(model, detectors[model->config->model.type].propose, *out, shape);
    mt_graph_fuse(*out);
    return finish(out, err);
}

mt_status mt_model_fold_graph(const mt_model *model, bool training, bool frozen, mt_graph **out,
                              mt_error *err)
{
    MT_TRY(new_graph(model, training, out, err));
    mt_fold_filters(*out, frozen);
    return finish(out, err);
}
