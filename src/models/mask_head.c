/* The mask head (He et al. 2017, figure 4, right). */
#include "models/parts.h"

static mt_init he(int fan_out)
{
    return (mt_init){MT_INIT_NORMAL, sqrtf(2.0F / (float)fan_out)};
}

/* Per box: a square of logits for each class but a background that is last. */
static mt_value mask_logits(mt_graph *g, const mt_heads *heads, mt_box_list boxes)
{
    const mt_mask_config *config = &heads->config->mask;
    const bool frozen = mt_is_frozen(&heads->config->model, MT_PART_HEAD);
    mt_value x = mt_pool_boxes(g, heads, MT_POOL_ALIGN, config->pool_size, boxes);
    mt_graph_skip_padding(g, x, boxes.counts);
    for (int i = 0; i < config->layers; i++) {
        const mt_conv_layer layer = {.parts = {{mt_name_of("roi_heads.mask_head.%d.0", i),
                                                config->channels, he(9 * config->channels)}},
                                     .size = 3,
                                     .pad = 1,
                                     .frozen = frozen};
        x = mt_relu(g, mt_conv(g, &layer, x));
    }
    const mt_layer_part doubling = {.name = {"roi_heads.mask_predictor.conv5_mask"},
                                    config->channels,
                                    he(4 * mt_shape(g, x).c)};
    x = mt_relu(g, mt_transposed_conv(g, &doubling, 2, frozen, x));

    const int outputs = heads->classes - mt_background_last(heads);
    const mt_conv_layer predictor = {
        .parts = {{.name = {"roi_heads.mask_predictor.mask_fcn_logits"}, outputs, he(outputs)}},
        .size = 1,
        .float_output = true,
        .frozen = frozen};
    return mt_conv(g, &predictor, x);
}

void mt_mask_loss(mt_graph *g, const mt_heads *heads, const mt_examples *examples)
{
    const mt_config *config = heads->config;
    const mt_inputs *in = heads->in;
    const int positives = mt_most_positives(&config->roi.sampling);
    /* Each library cuts its targets in the way that it pastes. */
    const bool detectron2 = config->mask.paste == MT_PASTE_PIXEL_CENTRES;
    const mt_node cut = {.op = {.kind = MT_OP_MASK_TARGETS,
                                .mask_targets = {.capacity = positives ? positives : 1,
                                                 .size = 2 * config->mask.pool_size,
                                                 .aligned = detectron2,
                                                 .rounded = detectron2}},
                         .in = {examples->picks, examples->matches, examples->boxes,
                                examples->labels, in->infos, in->mask_spans, in->mask_ends}};
    const mt_outputs targets = mt_graph_add(g, &cut);
    mt_graph_name(g, targets.at[MT_MASK_OUT_LABELS], "mask_labels");

    const mt_box_list boxes = {targets.at[MT_MASK_OUT_BOXES], targets.at[MT_MASK_OUT_COUNTS]};
    mt_node loss = {
        .op = {.kind = MT_OP_MASK_LOSS,
               .loss = {.dtype = g->options.dtype, .background_last = mt_background_last(heads)}},
        .in = {mask_logits(g, heads, boxes), targets.at[MT_MASK_OUT_LABELS],
               targets.at[MT_MASK_OUT_TARGETS]}};
    loss.in[MT_LOSS_CONTROLS] = mt_graph_controls(g);
    mt_graph_name_loss(g, mt_graph_add(g, &loss).at[MT_LOSS_OUT_TERMS], 0, "loss_mask");
}

mt_value mt_masks(mt_graph *g, const mt_heads *heads, mt_outputs detections)
{
    const mt_box_list boxes = {detections.at[MT_DETECT_OUT_RESIZED],
                               detections.at[MT_DETECT_OUT_COUNTS]};
    const mt_node node = {
        .op = {.kind = MT_OP_MASKS, .masks = {mt_background_last(heads)}},
        .in = {mask_logits(g, heads, boxes), detections.at[MT_DETECT_OUT_LABELS]}};
    return mt_graph_add(g, &node).at[0];
}
