/* From pixels to the maps that the RPN and the heads read. */
#include "models/model.h"
#include "models/parts.h"

mt_value mt_image_input(mt_graph *g, const mt_model_config *config, const mt_inputs *in)
{
    mt_node node = {.op = {.kind = MT_OP_NORMALIZE,
                           .normalize = {.dtype = g->options.dtype,
                                         .channels = g->options.image_channels,
                                         .bgr = config->channel_order == MT_CHANNELS_BGR}},
                    .in = {in->pixels, in->infos}};
    for (int c = 0; c < 3; c++) {
        node.op.normalize.mean[c] = (float)(config->pixel_mean.values[c] / 255);
        node.op.normalize.std[c] = (float)(config->pixel_std.values[c] / 255);
    }
    return mt_graph_add(g, &node).at[0];
}

mt_pyramid mt_backbone_stages(mt_graph *g, const mt_model_config *config, const mt_inputs *in)
{
    const mt_value image = mt_image_input(g, config, in);
    if (!mt_is_resnet(config)) return mt_plain_net(g, config, image);
    return mt_resnet(g, config, image, mt_is_c4(config) ? 3 : 4);
}

mt_pyramid mt_backbone(mt_graph *g, const mt_model_config *config, const mt_inputs *in)
{
    const mt_pyramid body = mt_backbone_stages(g, config, in);
    if (config->neck == MT_NECK_FPN) return mt_fpn(g, config, body);
    return (mt_pyramid){1, 16, {body.levels[body.count - 1]}};
}

void mt_bare_backbone(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in)
{
    (void)classes;
    mt_model_config fixed = config->model;
    fixed.norm = MT_NORM_FROZEN;
    fixed.frozen = MT_PART_BACKBONE;
    /* Weights are refused if a stage before their last has no place in the model. */
    const int stages = mt_max_int(config->extract.stage, g->declaring ? 3 : 1);
    const mt_value image = mt_image_input(g, &fixed, in);
    const mt_pyramid body =
        mt_is_resnet(&fixed) ? mt_resnet(g, &fixed, image, stages) : mt_plain_net(g, &fixed, image);
    mt_graph_name(g, body.levels[body.count - 1], MT_RESULT_FEATURES);
}
