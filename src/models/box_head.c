/* The Fast R-CNN head (Girshick 2015) with RoIAlign and two hidden layers. */
#include "models/model.h"
#include "models/parts.h"

static const mt_delta_weights delta_weights = {10, 5};

/* PyTorch's default for a linear layer. */
static mt_layer_part linear_part(const mt_graph *g, const char *name, mt_value x, int outputs)
{
    const mt_tensor shape = mt_shape(g, x);
    const mt_init init = {MT_INIT_UNIFORM, 1 / sqrtf((float)(shape.h * shape.w * shape.c))};
    return (mt_layer_part){mt_name_of("roi_heads.%s", name), outputs, init, init};
}

static mt_value hidden(mt_graph *g, const char *name, mt_value x, int outputs)
{
    const mt_conv_layer layer = {.parts = {linear_part(g, name, x, outputs)}, .linear = true};
    return mt_relu(g, mt_conv(g, &layer, x));
}

static bool background_last(const mt_roi_config *config)
{
    return config->background == MT_BACKGROUND_LAST;
}

/* Per box: a logit for each class, then four deltas for each but a background that is last. */
static mt_value score_boxes(mt_graph *g, const mt_roi_config *config, int classes,
                            mt_pyramid features, mt_box_list rois)
{
    mt_node pool = {
        .op = {.kind = MT_OP_ROI_ALIGN,
               .roi = {.size = config->pool_size,
                       .samples = config->pool_samples == MT_AUTO ? MT_ADAPTIVE_SAMPLES
                                                                  : config->pool_samples,
                       .finest_stride = features.finest_stride,
                       .aligned = config->pool_aligned}},
        .in = {rois.boxes, rois.counts}};
    for (int l = 0; l < features.count; l++)
        pool.in[MT_ROI_LEVELS + l] = features.levels[l];

    mt_value x = mt_graph_add(g, &pool).at[0];
    x = hidden(g, "box_head.fc6", x, config->channels);
    x = hidden(g, "box_head.fc7", x, config->channels);
    const mt_conv_layer predictor = {
        .parts = {linear_part(g, "box_predictor.cls_score", x, classes),
                  linear_part(g, "box_predictor.bbox_pred", x,
                              4 * (classes - background_last(config)))},
        .linear = true,
        .float_output = true};
    return mt_conv(g, &predictor, x);
}

static void losses(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in,
                   mt_pyramid features, mt_box_list proposals)
{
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

    const mt_value scores = score_boxes(g, &config->roi, classes, features,
                                        (mt_box_list){examples.boxes, examples.counts});
    const mt_loss_attributes loss = {g->options.dtype, classes, (float)config->roi.smooth_l1_beta,
                                     background_last(&config->roi)};
    mt_head_losses(g, MT_OP_BOX_LOSS, scores, loss, &examples, "loss_classifier", "loss_box_reg");
}

static void detections(mt_graph *g, const mt_roi_config *config, int classes, const mt_inputs *in,
                       mt_pyramid features, mt_box_list proposals)
{
    const mt_node node = {.op = {.kind = MT_OP_DETECTIONS,
                                 .detect = {.classes = classes,
                                            .limit = config->detections,
                                            .weights = delta_weights,
                                            .score_threshold = (float)config->score_threshold,
                                            .nms_iou = (float)config->nms_iou,
                                            .min_side = mt_least_side(config->min_side),
                                            .background_last = background_last(config)}},
                          .in = {score_boxes(g, config, classes, features, proposals),
                                 proposals.boxes, proposals.counts, in->infos}};
    const mt_outputs out = mt_graph_add(g, &node);
    mt_graph_name(g, out.at[MT_DETECT_OUT_BOXES], MT_RESULT_BOXES);
    mt_graph_name(g, out.at[MT_DETECT_OUT_SCORES], MT_RESULT_SCORES);
    mt_graph_name(g, out.at[MT_DETECT_OUT_LABELS], MT_RESULT_LABELS);
    mt_graph_name(g, out.at[MT_DETECT_OUT_COUNTS], MT_RESULT_COUNTS);
}

void mt_box_head(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in,
                 mt_pyramid features, mt_box_list proposals)
{
    if (g->options.training)
        losses(g, config, classes, in, features, proposals);
    else
        detections(g, &config->roi, classes, in, features, proposals);
}
