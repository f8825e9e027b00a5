/* Faster R-CNN with a feature pyramid (Lin et al. 2017, section 4). */
#include "models/parts.h"

void mt_faster_rcnn(mt_graph *g, const mt_config *config, int classes, const mt_inputs *in)
{
    const mt_pyramid body = mt_resnet(g, &config->model, mt_image_input(g, &config->model, in));
    mt_pyramid features = mt_fpn(g, config->model.fpn_channels, body);
    const mt_box_list proposals = mt_rpn(g, config, in, features);
    features.count = body.count; /* P6 serves the RPN alone */
    mt_box_head(g, config, classes, in, features, proposals);
}
