/* The region proposal network (Ren et al. 2015, section 3.1), on every map that it is given. */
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

/* A pyramid has one size on each level, and a single map has them all. */
static int sizes_per_map(const mt_rpn_config *config, mt_pyramid maps)
{
    return config->sizes.count / maps.count;
}

static int anchors_per_cell(const mt_rpn_config *config, mt_pyramid maps)
{
    return sizes_per_map(config, maps) * config->ratios.count;
}

static mt_value anchor_boxes(mt_graph *g, const mt_rpn_config *config, mt_tensor image,
                             mt_pyramid features)
{
    /* torchvision divides sizes, so its coarsest stride need not be a power of two. */
    const bool torchvision = config->anchors == MT_ANCHORS_ROUNDED;
    const int sizes = sizes_per_map(config, features), ratios = config->ratios.count;
    mt_node node = {.op = {.kind = MT_OP_ANCHORS,
                           .anchors = {.levels = features.count,
                                       .anchors = anchors_per_cell(config, features),
                                       .strides_follow_image = torchvision}}};
    for (int l = 0; l < features.count && g->error.status == MT_OK; l++) {
        const mt_tensor map = mt_shape(g, features.levels[l]);
        const int stride = features.finest_stride << l;
        const float shift = (float)(config->anchor_offset * stride);
        mt_anchor_level *level = &node.op.anchors.level[l];
        *level = (mt_anchor_level){.height = map.h,
                                   .width = map.w,
                                   .stride_y = torchvision ? image.h / map.h : stride,
                                   .stride_x = torchvision ? image.w / map.w : stride};
        for (int a = 0; a < node.op.anchors.anchors; a++) {
            /* torchvision runs through the sizes first, and Detectron2 through the ratios. */
            const int size = torchvision ? a % sizes : a / ratios;
            const int ratio = torchvision ? a / sizes : a % ratios;
            const mt_box box =
                centred_anchor(config->anchors, config->sizes.values[l * sizes + size],
                               config->ratios.values[ratio]);
            level->base[a] =
                (mt_box){box.x1 + shift, box.y1 + shift, box.x2 + shift, box.y2 + shift};
        }
    }
    return mt_graph_add(g, &node).at[0];
}

mt_rpn mt_rpn_over(mt_graph *g, const mt_config *config, const mt_inputs *in, mt_pyramid features)
{
    if (config->model.neck == MT_NECK_FPN) { /* P6 serves the RPN alone */
        features.levels[features.count] =
            mt_max_pool(g, features.levels[features.count - 1], 1, 2, 0);
        features.count++;
    }
    return (mt_rpn){config, in, features,
                    anchor_boxes(g, &config->rpn, mt_shape(g, in->pixels), features)};
}

/* Per position: a logit for each anchor, then four deltas for each. */
static mt_value head(mt_graph *g, const mt_rpn *rpn, mt_value x, int pad)
{
    const mt_rpn_config *config = &rpn->config->rpn;
    const int anchors = anchors_per_cell(config, rpn->maps);
    const int channels = config->channels == MT_AUTO ? mt_shape(g, x).c : config->channels;
    const bool frozen = mt_is_frozen(&rpn->config->model, MT_PART_RPN);
    const mt_init small = {MT_INIT_NORMAL, 0.01F};
    const mt_conv_layer hidden = {.parts = {{.name = {"rpn.head.conv.0.0"}, channels, small}},
                                  .size = 3,
                                  .pad = pad,
                                  .frozen = frozen};
    const mt_conv_layer scores = {.parts = {{.name = {"rpn.head.cls_logits"}, anchors, small},
                                            {.name = {"rpn.head.bbox_pred"}, 4 * anchors, small}},
                                  .size = 1,
                                  .float_output = true,
                                  .frozen = frozen};
    return mt_conv(g, &scores, mt_relu(g, mt_conv(g, &hidden, x)));
}

mt_outputs mt_rpn_propose(mt_graph *g, const mt_rpn *rpn, bool training_limits)
{
    const mt_rpn_config *config = &rpn->config->rpn;
    mt_node propose = {.op = {.kind = MT_OP_PROPOSALS,
                              .proposals = {.anchors = anchors_per_cell(config, rpn->maps),
                                            .pre_nms = training_limits ? config->pre_nms_train
                                                                       : config->pre_nms_test,
                                            .post_nms = training_limits ? config->post_nms_train
                                                                        : config->post_nms_test,
                                            .nms_iou = (float)config->nms_iou,
                                            .min_side = mt_least_side(config->min_side)}},
                       .in = {rpn->anchors, rpn->in->infos}};
    for (int l = 0; l < rpn->maps.count; l++)
        propose.in[MT_PROPOSALS_LEVELS + l] = head(g, rpn, rpn->maps.levels[l], 1);
    return mt_graph_add(g, &propose);
}

/* Only the sampled anchors have a gradient, so the head runs on their windows alone, and a pass
 * over the whole maps needs no backward. */
void mt_rpn_losses(mt_graph *g, const mt_rpn *rpn)
{
    const mt_config *config = rpn->config;
    const int per_cell = anchors_per_cell(&config->rpn, rpn->maps);
    const mt_example_rule rule = {
        &config->rpn.sampling, true, {1, 1}, config->train.seed, MT_RANDOM_ANCHORS};
    const mt_examples examples =
        mt_sample_examples(g, rpn->in, (mt_box_list){.boxes = rpn->anchors}, &rule);
    mt_graph_name(g, examples.picks, "anchor_picks");

    mt_node windows = {.op = {.kind = MT_OP_PATCHES, .patches = {.anchors = per_cell, .size = 3}},
                       .in = {examples.picks}};
    memcpy(&windows.in[MT_PATCHES_LEVELS], rpn->maps.levels, sizeof rpn->maps.levels);
    const mt_value scores = head(g, rpn, mt_graph_add(g, &windows).at[0], 0);
    const mt_loss_attributes loss = {
        .dtype = g->options.dtype, .logits = per_cell, .beta = (float)config->rpn.smooth_l1_beta};
    mt_head_losses(g, MT_OP_RPN_LOSS, scores, loss, &examples, "loss_objectness",
                   "loss_rpn_box_reg");
}
