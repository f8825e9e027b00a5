#include "io/architecture.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static int64_t extent(const mt_naming *naming, const char *param, int axis)
{
    const mt_file_tensor *tensor = mt_naming_tensor(naming, param);
    return tensor && axis < tensor->rank ? tensor->shape[axis] : 0;
}

/* The depths differ in the third stage. */
static bool has_block(const mt_naming *naming, int block)
{
    char param[64];
    snprintf(param, sizeof param, MT_BODY "layer3.%d.conv1.weight", block);
    return mt_naming_tensor(naming, param) != NULL;
}

mt_architecture mt_architecture_of(const mt_naming *naming)
{
    mt_architecture a = {.width = extent(naming, MT_BODY "conv1.weight", 0),
                         .fpn_channels = extent(naming, "backbone.fpn.inner_blocks.0.0.weight", 0),
                         .anchors = extent(naming, "rpn.head.cls_logits.weight", 0),
                         .head_channels = extent(naming, "roi_heads.box_head.fc6.weight", 0)};
    if (mt_naming_tensor(naming, MT_BODY "layer1.0.conv3.weight"))
        a.backbone = has_block(naming, 6) ? "resnet101" : "resnet50";
    else
        a.backbone = has_block(naming, 2) ? "resnet34" : "resnet18";
    if (a.fpn_channels)
        a.pool_size = (int64_t)sqrt((double)extent(naming, "roi_heads.box_head.fc6.weight", 1) /
                                    (double)a.fpn_channels);
    const int64_t outputs = extent(naming, "roi_heads.box_predictor.cls_score.weight", 0);
    a.classes = outputs ? outputs - 1 : 0;
    return a;
}

static void write_size(mt_text *ini, const char *key, int64_t size)
{
    if (size) mt_text_printf(ini, "%s = %" PRId64 "\n", key, size);
}

void mt_architecture_write(const mt_architecture *architecture, mt_text *ini)
{
    mt_text_printf(ini, "[model]\nbackbone = %s\n", architecture->backbone);
    write_size(ini, "width", architecture->width);
    write_size(ini, "fpn_channels", architecture->fpn_channels);
    mt_text_printf(ini, "[roi]\n");
    write_size(ini, "pool_size", architecture->pool_size);
    write_size(ini, "channels", architecture->head_channels);
}

/* Parts of names that give a model away. Detectors come before the backbones that they may have. */
static const char *const markers[][2] = {
    {"roi_heads.box_head.0.0.", "a fasterrcnn_resnet50_fpn_v2, or another R-CNN with convolutions "
                                "in its box head"},
    {"regression_head.bbox_ctrness.", "an FCOS detector"},
    {"classification_head.cls_logits.", "a RetinaNet"},
    {"classification_head.module_list.", "an SSD detector"},
    {"model.0.conv.weight", "a YOLO detector"},
    {"module_list.0.", "a YOLO detector"},
    {"query_position_embeddings.", "a DETR detector"},
    {"query_embed.", "a DETR detector"},
    {"neck.lateral_convs.", "a detector of MMDetection"},
    {"cls_token", "a vision transformer (ViT)"},
    {"class_token", "a vision transformer (ViT)"},
    {"relative_position_bias_table", "a Swin transformer"},
    {"features.1.0.layer_scale", "a ConvNeXt"},
    {"stages.0.blocks.0.conv_dw.", "a ConvNeXt"},
    {"blocks.0.0.conv_dw.", "a MobileNet or an EfficientNet"},
    {"features.1.0.block.", "an EfficientNet"},
    {".1.block.0.0.weight", "built on a MobileNet"},
    {".1.conv.0.0.weight", "built on a MobileNet"},
    {"layer1.0.se.", "built on an SE-ResNet"},
};

static const char *find_marker(const mt_naming *naming)
{
    /* A training checkpoint may hold other models beside a detector of ours. */
    const char *within = naming->detector ? naming->prefix : "";
    for (size_t m = 0; m < MT_COUNT(markers); m++)
        for (size_t i = 0; i < mt_tensor_file_count(naming->file); i++) {
            const char *name = mt_tensor_file_at(naming->file, i)->name;
            if (strncmp(name, within, strlen(within)) == 0 && strstr(name, markers[m][0]))
                return markers[m][1];
        }
    return NULL;
}

const char *mt_unsupported_model(const mt_naming *naming)
{
    const mt_dialect *dialect = naming->dialect;
    const char *model = dialect && dialect->unsupported ? dialect->unsupported(naming) : NULL;
    if (!model) model = find_marker(naming);
    if (model || !dialect) return model;

    const char *const middle = MT_BODY "layer1.0.conv2.weight";
    const int64_t stem = extent(naming, MT_BODY "conv1.weight", 0);
    if (extent(naming, middle, 1) < extent(naming, middle, 0)) return "built on a ResNeXt";
    if (stem && extent(naming, middle, 0) > stem) return "built on a wide ResNet";
    return has_block(naming, 23) ? "built on a ResNet-152 or a deeper one" : NULL;
}

const char *mt_further_head(const char *name)
{
    if (strstr(name, "mask_")) return "mask";
    return strstr(name, "keypoint_") || strstr(name, "kps_") ? "keypoint" : NULL;
}
