/* The region proposal network (Ren et al. 2015, section 3.1), on every level of a pyramid. */
#include "models/parts.h"

/* Each kind in the arithmetic of its source: torchvision's, or Detectron2's. */
static mt_box centred_anchor(mt_anchor_kind kind, double size, double ratio)
{
    if (kind == MT_ANCHORS_EXACT) {
        const double width = sqrt(size * size / ratio);
        const float half_width = (float)(width / 2), half_height = (float)(ratio * width / 2);
        return (mt_box){-half_width, -half_height, half_width, half_height};
    }
    const float tallness = sqrtf((float)ratio);
    const float half_width = rintf(1 / tallness * (float)size / 2);
    const float half_height = rintf(tallness * (float)size / 2);
    return (mt_box){-half_width, -half_height, half_width, half_height};
}

static mt_value anchor_boxes(mt_graph *g, const mt_rpn_config *config, mt_tensor image,
                             mt_pyramid features)
{
    /* torchvision divides sizes, so its coarsest stride need not be a power of two. */
    const bool divided = config->anchors == MT_ANCHORS_ROUNDED;
    mt_node node = {.op = {.kind = MT_OP_ANCHORS,
                           .anchors = {.levels = features.count,
                                       .anchors = config->ratios.count,
                                       .strides_follow_image = divided}}};
    for (int l = 0; l < features.count && g->error.status == MT_OK; l++) {
        const mt_tensor map = mt_shape(g, features.levels[l]);
        const int stride = features.finest_stride << l;
        const float shift = (float)(config->anchor_offset * stride);
        mt_anchor_level *level = &node.op.anchors.level[l];
        *level = (mt_anchor_level){.height = map.h,
                                   .width = map.w,
                                   .stride_y = divided ? image.h / map.h : stride,
                                   .stride_x = divided ? image.w / map.w : stride};
        for (int a = 0; a < config->ratios.count; a++) {
            const mt_box box =
                centred_anchor(config->anchors, config->sizes.values[l], config->ratios.values[a]);
            level->base[a] =
                (mt_box){box.x1 + shift, box.y1 + shift, box.x2 + shift, box.y2 + shift};
        }
    }
    return mt_graph_add(g, &node).at[0];
}

/* Per position: a logit for each anchor, then four deltas for each. */
static mt_value head(mt_graph *g, int anchors, mt_value x, int pad)
{
    const mt_init small = {MT_INIT_NORMAL, 0.01F};
    const mt_conv_layer hidden = {
        .parts = {{.name = {"rpn.head.conv.0.0"}, mt_shape(g, x).c, small}}, .size = 3, .pad = pad};
    const mt_conv_layer scores = {.parts = {{.name = {"rpn.head.cls_logits"}, anchors, small},
                                            {.name = {"rpn.head.bbox_pred"}, 4 * anchors, small}},
                                  .size = 1,
                                  .float_output = true};
    return mt_conv(g, &scores, mt_relu(g, mt_conv(g, &hidden, x)));
}

/* Only the sampled anchors have a gradient, so the head runs again on their windows alone, and the
 * pass over the whole pyramid needs no backward. */
static void losses(mt_graph *g, const mt_config *config, const mt_inputs *in, mt_pyramid features,
                   mt_value anchors)
{
    const int per_position = config->rpn.ratios.count;
    const mt_example_rule rule = {
        &config->rpn.sampling, true, {1, 1}, config->train.seed, MT_RANDOM_ANCHORS};
    const mt_examples examples = mt_sample_examples(g, in, (mt_box_list){.boxes = anchors}, &rule);
    mt_graph_name(g, examples.picks, "anchor_picks");

    mt_node windows = {
        .op = {.kind = MT_OP_PATCHES, .patches = {.anchors = per_position, .size = 3}},
        .in = {examples.picks}};
    memcpy(&windows.in[MT_PATCHES_LEVELS], features.levels, sizeof features.levels);
    const mt_value scores = head(g, per_position, mt_graph_add(g, &windows).at[0], 0);
    const mt_loss_attributes loss = {.dtype = g->options.dtype,
                                     .logits = per_position,
                                     .beta = (float)config->rpn.smooth_l1_beta};
    mt_head_losses(g, MT_OP_RPN_LOSS, scores, loss, &examples, "loss_objectness",
                   "loss_rpn_box_reg");
}

mt_box_list mt_rpn(mt_graph *g, const mt_config *config, const mt_inputs *in, mt_pyramid features)
{
    const mt_rpn_config *rpn = &config->rpn;
    const bool training = g->options.training;
    const mt_value anchors = anchor_boxes(g, rpn, mt_shape(g, in->pixels), features);

    mt_node propose = {
        .op = {.kind = MT_OP_PROPOSALS,
               .proposals = {.anchors = rpn->ratios.count,
                             .pre_nms = training ? rpn->pre_nms_train : rpn->pre_nms_test,
                             .post_nms = training ? rpn->post_nms_train : rpn->post_nms_test,
                             .nms_iou = (float)rpn->nms_iou,
                             .min_side = mt_least_side(rpn->min_side)}},
        .in = {anchors, in->infos}};
    for (int l = 0; l < features.count; l++)
        propose.in[MT_PROPOSALS_LEVELS + l] = head(g, rpn->ratios.count, features.levels[l], 1);
    const mt_outputs out = mt_graph_add(g, &propose);
    const mt_box_list proposals = {out.at[MT_PROPOSALS_OUT_BOXES], out.at[MT_PROPOSALS_OUT_COUNTS]};
    mt_graph_name(g, proposals.boxes, "proposals");
    mt_graph_name(g, proposals.counts, "proposal_counts");

    if (training) losses(g, config, in, features, anchors);
    return proposals;
}
