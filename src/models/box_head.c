/* The Fast R-CNN head (Girshick 2015): two hidden layers, or a ResNet's last stage. */
#include "models/parts.h"

static const mt_delta_weights delta_weights = {10, 5};

mt_value mt_pool_boxes(mt_graph *g, const mt_heads *heads, mt_pool_kind kind, int size,
                       mt_box_list boxes)
{
    const mt_roi_config *config = &heads->config->roi;
    const mt_pyramid *features = &heads->features;
    mt_node pool = {.op = {.kind = kind == MT_POOL_MAX ? MT_OP_ROI_POOL : MT_OP_ROI_ALIGN,
                           .roi = {.size = size, .finest_stride = features->finest_stride}},
                    .in = {boxes.boxes, boxes.counts}};
    memcpy(&pool.in[MT_ROI_LEVELS], features->levels, sizeof features->levels);
    if (kind == MT_POOL_ALIGN) {
        mt_roi_attributes *roi = &pool.op.roi;
        roi->samples = config->pool_samples == MT_AUTO ? MT_ADAPTIVE_SAMPLES : config->pool_samples;
        roi->aligned = config->pool_aligned;
    }
    return mt_graph_add(g, &pool).at[MT_ROI_OUT_POOLED];
}

static mt_layer_part linear_part(const mt_graph *g, const char *name, mt_value x, int outputs)
{
    const mt_tensor shape = mt_shape(g, x);
    return mt_linear_part(mt_name_of("roi_heads.%s", name), shape.h * shape.w * shape.c, outputs);
}

static mt_value hidden_layers(mt_graph *g, const mt_heads *heads, mt_value x)
{
    static const char *const names[] = {"box_head.fc6", "box_head.fc7"};
    const mt_config *config = heads->config;
    for (int i = 0; i < (int)MT_COUNT(names); i++) {
        const mt_conv_layer layer = {.parts = {linear_part(g, names[i], x, config->roi.channels)},
                                     .linear = true,
                                     .frozen = mt_is_frozen(&config->model, MT_PART_HEAD)};
        const mt_dropout_attributes dropout = {(float)config->roi.dropout, i,
                                               .seed = config->train.seed};
        x = mt_dropout(g, mt_relu(g, mt_conv(g, &layer, x)), heads->in->infos, dropout);
    }
    return x;
}

/* Per box: a logit for each class, then four deltas for each but a background that is last. */
static mt_value score_boxes(mt_graph *g, const mt_heads *heads, mt_box_list rois)
{
    const mt_model_config *model = &heads->config->model;
    const mt_roi_config *roi = &heads->config->roi;
    mt_value x = mt_pool_boxes(g, heads, roi->pool, roi->pool_size, rois);
    x = mt_is_c4(model) ? mt_resnet_head(g, model, x) : hidden_layers(g, heads, x);

    mt_conv_layer predictor = {
        .parts = {linear_part(g, "box_predictor.cls_score", x, heads->classes),
                  linear_part(g, "box_predictor.bbox_pred", x,
                              4 * (heads->classes - mt_background_last(heads)))},
        .linear = true,
        .float_output = true,
        .frozen = mt_is_frozen(model, MT_PART_HEAD)};
    /* Pretrained hidden layers give large features, so the classic models start smaller. */
    for (int i = 0; i < MT_FILTER_PARTS && model->neck == MT_NECK_NONE; i++) {
        predictor.parts[i].weights = (mt_init){MT_INIT_NORMAL, i ? 0.001F : 0.01F};
        predictor.parts[i].biases = (mt_init){MT_INIT_CONSTANT, 0};
    }
    return mt_conv(g, &predictor, x);
}

mt_examples mt_box_losses(mt_graph *g, const mt_heads *heads, mt_box_list proposals)
{
    const mt_config *config = heads->config;
    const mt_inputs *in = heads->in;
    const mt_outputs with_truth = mt_graph_add(
        g,
        &(mt_node){.op = {.kind = MT_OP_APPEND_BOXES},
                   .in = {proposals.boxes, proposals.counts, in->truth_boxes, in->truth_counts}});
    const mt_box_list candidates = {with_truth.at[MT_LIST_OUT_ITEMS],
                                    with_truth.at[MT_LIST_OUT_COUNTS]};
    const mt_example_rule rule = {&config->roi.sampling, false, delta_weights, config->train.seed,
                                  MT_RANDOM_ROIS};
    const mt_examples examples = mt_sample_examples(g, in, candidates, &rule);
    mt_graph_name(g, examples.picks, "roi_picks");

    const mt_value scores = score_boxes(g, heads, (mt_box_list){examples.boxes, examples.counts});
    const mt_loss_attributes loss = {g->options.dtype, heads->classes,
                                     (float)config->roi.smooth_l1_beta,
                                     .background_last = mt_background_last(heads)};
    mt_head_losses(g, MT_OP_BOX_LOSS, scores, loss, &examples, "loss_classifier", "loss_box_reg");
    return examples;
}

mt_outputs mt_box_detections(mt_graph *g, const mt_heads *heads, mt_box_list proposals,
                             bool resized_boxes)
{
    const mt_roi_config *config = &heads->config->roi;
    const mt_node node = {.op = {.kind = MT_OP_DETECTIONS,
                                 .detect = {.classes = heads->classes,
                                            .limit = config->detections,
                                            .weights = delta_weights,
                                            .score_threshold = (float)config->score_threshold,
                                            .nms_iou = (float)config->nms_iou,
                                            .min_side = mt_least_side(config->min_side),
                                            .background_last = mt_background_last(heads),
                                            .resized_boxes = resized_boxes}},
                          .in = {score_boxes(g, heads, proposals), proposals.boxes,
                                 proposals.counts, heads->in->infos}};
    return mt_graph_add(g, &node);
}
