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

/* Stages count from 1, and their blocks from 0. */
static bool has_block(const mt_naming *naming, int stage, int block)
{
    char param[64];
    snprintf(param, sizeof param, MT_BODY "layer%d.%d.conv1.weight", stage, block);
    return mt_naming_tensor(naming, param) != NULL;
}

static bool has_module(const mt_naming *naming, int number)
{
    char param[64];
    snprintf(param, sizeof param, MT_PLAIN_BODY "%d.weight", number);
    return mt_naming_tensor(naming, param) != NULL;
}

static bool is_plain(const mt_naming *naming)
{
    return has_module(naming, 10);
}

static bool is_alexnet(const mt_naming *naming)
{
    return extent(naming, MT_PLAIN_BODY "0.weight", 2) == 11;
}

/* Returns the channels of the maps that boxes are pooled from, where hidden layers follow. */
static int64_t find_backbone(const mt_naming *naming, mt_architecture *a)
{
    if (is_plain(naming)) {
        a->backbone = is_alexnet(naming) ? "alexnet" : "vgg16";
        a->one_map = true;
        a->width = extent(naming, MT_PLAIN_BODY "0.weight", 0);
        return extent(
            naming, is_alexnet(naming) ? MT_PLAIN_BODY "10.weight" : MT_PLAIN_BODY "28.weight", 0);
    }
    if (mt_naming_tensor(naming, MT_BODY "layer1.0.conv3.weight"))
        a->backbone = has_block(naming, 3, 23)  ? "resnet152"
                      : has_block(naming, 3, 6) ? "resnet101"
                                                : "resnet50";
    else
        a->backbone = has_block(naming, 3, 2) ? "resnet34" : "resnet18";
    a->width = extent(naming, MT_BODY "conv1.weight", 0);
    a->fpn_channels = extent(naming, "backbone.fpn.inner_blocks.0.0.weight", 0);
    a->one_map = naming->detector && !a->fpn_channels &&
                 !mt_naming_tensor(naming, MT_BODY "layer4.0.conv1.weight");
    return a->fpn_channels;
}

/* Ours has one width, no norms, a mask for each class, and pools its own boxes. */
static void find_mask_head(const mt_naming *naming, mt_architecture *a)
{
    const int64_t channels = extent(naming, MT_MASK_DOUBLING "weight", 1);
    const int64_t outputs = extent(naming, MT_MASK_LOGITS "weight", 0);
    if (!channels || outputs != extent(naming, MT_DELTAS "weight", 0) / 4) return;
    int layers = 0;
    for (;; layers++) {
        char weights[64], biases[64];
        snprintf(weights, sizeof weights, MT_MASK_CONVS "%d.0.weight", layers);
        snprintf(biases, sizeof biases, MT_MASK_CONVS "%d.0.bias", layers);
        if (!mt_naming_tensor(naming, weights)) break;
        if (extent(naming, weights, 0) != channels || extent(naming, biases, 0) != channels) return;
    }
    const int64_t pooled = extent(naming, "rpn.head.conv.0.0.weight", 1);
    if (layers == 0 && extent(naming, MT_MASK_DOUBLING "weight", 0) != pooled) return;
    a->mask_channels = channels;
    a->mask_layers = layers;
}

static void find_type(const mt_naming *naming, mt_architecture *a)
{
    static const char *const types[][2] = {{"rpn", "RPN"},
                                           {"fast_rcnn", "Fast R-CNN"},
                                           {"faster_rcnn", "Faster R-CNN"},
                                           {"mask_rcnn", "Mask R-CNN"}};
    const bool c4_head = a->one_map && mt_naming_tensor(naming, MT_C4_HEAD "layer4.0.conv1.weight");
    a->proposes_only = a->anchors && !a->classes && !a->head_channels && !c4_head;
    if (!a->proposes_only && !a->classes) return;
    const int kind = a->proposes_only ? 0 : !a->anchors ? 1 : !a->mask_channels ? 2 : 3;
    a->type = types[kind][0];
    a->title = types[kind][1];
}

static void find_ssh(const mt_naming *naming, mt_architecture *a)
{
    if (!(a->ssh_channels = extent(naming, MT_SSH "m1.window3.weight", 0))) return;
    a->classes = 1;
    a->type = "ssh";
    a->title = "SSH";
}

mt_architecture mt_architecture_of(const mt_naming *naming)
{
    if (naming->dialect == &mt_yolo_dialect) return mt_yolo_architecture(naming);
    const char *const hidden = "rpn.head.conv.0.0.weight";
    mt_architecture a = {.anchors = extent(naming, "rpn.head.cls_logits.weight", 0),
                         .head_channels = extent(naming, MT_FC6 "weight", 0)};
    const int64_t pooled = find_backbone(naming, &a);
    if (extent(naming, hidden, 0) != extent(naming, hidden, 1))
        a.rpn_channels = extent(naming, hidden, 0);
    if (pooled && a.head_channels) {
        const size_t weights = mt_file_tensor_elements(mt_naming_tensor(naming, MT_FC6 "weight"));
        a.pool_size = (int64_t)sqrt((double)weights / (double)a.head_channels / (double)pooled);
    }
    const int64_t outputs = extent(naming, MT_SCORES "weight", 0);
    a.classes = outputs ? outputs - 1 : 0;
    find_mask_head(naming, &a);
    find_type(naming, &a);
    find_ssh(naming, &a);
    return a;
}

static void write_size(mt_text *ini, const char *key, int64_t size)
{
    if (size) mt_text_printf(ini, "%s = %" PRId64 "\n", key, size);
}

void mt_architecture_write(const mt_architecture *architecture, mt_text *ini)
{
    mt_text_printf(ini, "[model]\n");
    if (!architecture->recipe) mt_text_printf(ini, "backbone = %s\n", architecture->backbone);
    if (architecture->one_map || architecture->fpn_channels)
        mt_text_printf(ini, "neck = %s\n", architecture->one_map ? "none" : "fpn");
    write_size(ini, "width", architecture->width);
    write_size(ini, "fpn_channels", architecture->fpn_channels);
    if (architecture->ssh_channels) {
        mt_text_printf(ini, "[ssh]\nchannels = %" PRId64 "\n[roi]\nnms_iou = 0.3\n",
                       architecture->ssh_channels);
        return;
    }
    mt_text_printf(ini, "[rpn]\n");
    write_size(ini, "channels", architecture->rpn_channels);
    mt_text_printf(ini, "[roi]\n");
    if (architecture->fpn_channels && architecture->head_channels)
        mt_text_printf(ini, "pool = align\n");
    /* No shape shows the size that a C4 model pools to. This is the published one. */
    const bool c4 = architecture->one_map && architecture->classes && !architecture->head_channels;
    write_size(ini, "pool_size", c4 ? 14 : architecture->pool_size);
    write_size(ini, "channels", architecture->head_channels);
    if (architecture->mask_channels)
        mt_text_printf(ini, "[mask]\nchannels = %" PRId64 "\nlayers = %" PRId64 "\n",
                       architecture->mask_channels, architecture->mask_layers);
}

/* Parts of names that give a model away. Detectors come before the backbones that they may have. */
static const char *const markers[][2] = {
    {"roi_heads.box_head.0.0.", "a fasterrcnn_resnet50_fpn_v2, or another R-CNN with convolutions "
                                "in its box head"},
    {"regression_head.bbox_ctrness.", "an FCOS detector"},
    {"classification_head.cls_logits.", "a RetinaNet"},
    {"classification_head.module_list.", "an SSD detector"},
    {"model.0.conv.weight", "a YOLO detector in PyTorch's form, not Darknet's .weights"},
    {"module_list.0.", "a YOLO detector in PyTorch's form, not Darknet's .weights"},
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
            if (mt_has_prefix(name, within) && strstr(name, markers[m][0])) return markers[m][1];
        }
    return NULL;
}

const char *mt_unsupported_model(const mt_naming *naming)
{
    const mt_dialect *dialect = naming->dialect;
    const char *model = dialect && dialect->unsupported ? dialect->unsupported(naming) : NULL;
    if (!model) model = find_marker(naming);
    if (model || !dialect) return model;

    if (is_plain(naming)) {
        const bool vgg16 = has_module(naming, 28) && !has_module(naming, 16);
        if (has_module(naming, 1))
            return "built on a VGG with batch norm, or another plain network";
        return vgg16 || is_alexnet(naming) ? NULL
                                           : "built on another VGG, or another plain network";
    }
    const char *const middle = MT_BODY "layer1.0.conv2.weight";
    const int64_t stem = extent(naming, MT_BODY "conv1.weight", 0);
    if (extent(naming, middle, 1) < extent(naming, middle, 0)) return "built on a ResNeXt";
    if (stem && extent(naming, middle, 0) > stem) return "built on a wide ResNet";
    const bool deeper = has_block(naming, 2, 8) || has_block(naming, 3, 36);
    return deeper ? "built on a ResNet deeper than 152" : NULL;
}

const char *mt_further_head(const char *name)
{
    if (strstr(name, "mask_")) return "mask";
    return strstr(name, "keypoint_") || strstr(name, "kps_") ? "keypoint" : NULL;
}
