/* A config as torchvision's classes state it. */
#include "io/state_dict.h"

#include "base/memory.h"

#include <stdlib.h>

mt_status mt_state_dict_check(const mt_state_dict *dict, mt_error *err)
{
    mt_config *usual = mt_alloc(2, sizeof *usual, err);
    if (!usual) return MT_ERR_MEMORY;
    mt_config_defaults(usual);
    /* FasterRCNN takes these three conventions as arguments. */
    mt_config *rest = usual + 1;
    *rest = *dict->config;
    rest->model.pixel_mean = usual->model.pixel_mean;
    rest->model.pixel_std = usual->model.pixel_std;
    rest->roi.pool_samples = usual->roi.pool_samples;

    mt_text keys = {0};
    mt_config_list_conventions(rest, &keys);
    if (rest->roi.min_side != usual->roi.min_side) {
        mt_text_printf(&keys, "%sroi.min_side = ", keys.length ? "; " : "");
        mt_text_json_number(&keys, rest->roi.min_side);
    }
    mt_status status = mt_text_check(&keys, err);
    if (status == MT_OK && keys.length)
        status = mt_fail(err, MT_ERR_INPUT,
                         "%s: torchvision cannot compute a model with %s; export it as .onnx",
                         dict->path, keys.data);
    mt_text_free(&keys);
    free(usual);
    return status;
}

static void put_number(mt_text *out, const char *before, double number)
{
    mt_text_printf(out, "%s", before);
    mt_text_json_number(out, number);
}

/* Each number between `left` and `right`. */
static void put_list(mt_text *out, const char *before, const mt_number_list *list, const char *left,
                     const char *right)
{
    mt_text_printf(out, "%s[", before);
    for (int i = 0; i < list->count; i++) {
        mt_text_printf(out, "%s", i ? ", " : "");
        put_number(out, left, list->values[i]);
        mt_text_printf(out, "%s", right);
    }
    mt_text_printf(out, "]");
}

static void put_backbone(const mt_model_config *model, mt_text *out)
{
    static const struct {
        int depth, expansion;
        const char *block, *blocks;
    } resnets[] = {[MT_RESNET18] = {18, 1, "BasicBlock", "2, 2, 2, 2"},
                   [MT_RESNET34] = {34, 1, "BasicBlock", "3, 4, 6, 3"},
                   [MT_RESNET50] = {50, 4, "Bottleneck", "3, 4, 6, 3"},
                   [MT_RESNET101] = {101, 4, "Bottleneck", "3, 4, 23, 3"}};
    const int width = model->width, finest = width * resnets[model->backbone].expansion;
    mt_text_printf(out, "norm = lambda channels: %sBatchNorm2d(channels",
                   model->norm == MT_NORM_BATCH ? "torch.nn." : "ops.Frozen");
    put_number(out, ", eps=", model->norm_eps);
    mt_text_printf(out, ")\nbody = resnet.resnet%d(norm_layer=norm)\n",
                   resnets[model->backbone].depth);
    if (width != 64) /* the only one that torchvision's constructor makes */
        mt_text_printf(out,
                       "body.inplanes, body.bn1 = %d, norm(%d)\n"
                       "body.conv1 = torch.nn.Conv2d(3, %d, 7, 2, 3, bias=False)\n"
                       "for i, blocks in enumerate([%s]):\n"
                       "    stage = body._make_layer(resnet.%s, %d << i, blocks, 2 if i else 1)\n"
                       "    setattr(body, f\"layer{i + 1}\", stage)\n\n",
                       width, width, width, resnets[model->backbone].blocks,
                       resnets[model->backbone].block, width);
    mt_text_printf(
        out,
        "levels = {f\"layer{i + 1}\": str(i) for i in range(4)}\n"
        "backbone = backbone_utils.BackboneWithFPN(body, levels, [%d, %d, %d, %d], %d)\n",
        finest, 2 * finest, 4 * finest, 8 * finest, model->fpn_channels);
}

static void put_detector(const mt_config *config, size_t classes, mt_text *out)
{
    const mt_rpn_config *rpn = &config->rpn;
    const mt_roi_config *roi = &config->roi;
    put_list(out, "anchors = rpn.AnchorGenerator(", &rpn->sizes, "[", "]");
    put_list(out, ", [", &rpn->ratios, "", "");
    mt_text_printf(
        out, "] * %d)\nmodel = faster_rcnn.FasterRCNN(\n    backbone, min_size=%d, max_size=%d,\n",
        rpn->sizes.count, config->eval.min_size, config->data.max_size);
    put_list(out, "    image_mean=", &config->model.pixel_mean, "", " / 255");
    put_list(out, ",\n    image_std=", &config->model.pixel_std, "", " / 255");
    put_number(out, ",\n    rpn_anchor_generator=anchors, rpn_nms_thresh=", rpn->nms_iou);
    mt_text_printf(out,
                   ",\n    rpn_pre_nms_top_n_test=%d, rpn_post_nms_top_n_test=%d,\n"
                   "    box_roi_pool=ops.MultiScaleRoIAlign(list(\"0123\"), %d, %d),\n"
                   "    box_head=faster_rcnn.TwoMLPHead(%d, %d),\n"
                   "    box_predictor=faster_rcnn.FastRCNNPredictor(%d, %zu),\n",
                   rpn->pre_nms_test, rpn->post_nms_test, roi->pool_size,
                   roi->pool_samples == MT_AUTO ? 0 : roi->pool_samples,
                   config->model.fpn_channels * roi->pool_size * roi->pool_size, roi->channels,
                   roi->channels, classes + 1);
    put_number(out, "    box_score_thresh=", roi->score_threshold);
    put_number(out, ", box_nms_thresh=", roi->nms_iou);
    mt_text_printf(out, ", box_detections_per_img=%d,\n).eval()\n", roi->detections);
    put_number(out, "model.rpn.min_size = ", rpn->min_side);
    mt_text_printf(out, "\n");
}

mt_status mt_state_dict_python(const mt_state_dict *dict, mt_text *python, mt_error *err)
{
    MT_TRY(mt_state_dict_check(dict, err));
    const bool pth = dict->format == MT_STATE_DICT_PTH;
    mt_text_printf(
        python,
        "import torch\n%sfrom torchvision import ops\nfrom torchvision.models import resnet\n"
        "from torchvision.models.detection import backbone_utils, faster_rcnn, rpn\n\n",
        pth ? "" : "from safetensors.torch import load_file\n");
    put_backbone(&dict->config->model, python);
    put_detector(dict->config, dict->class_count, python);
    if (dict->config->data.resize != MT_RESIZE_BILINEAR)
        mt_text_printf(python, "# torchvision has no data.resize = antialias, so it sees scaled "
                               "images a little otherwise.\n");

    /* A JSON string is a Python one too. */
    mt_text_printf(python, "model.load_state_dict(%s(", pth ? "torch.load" : "load_file");
    mt_text_json_string(python, dict->path);
    mt_text_printf(python, "%s))\nclasses = [\"__background__\"", pth ? ", weights_only=True" : "");
    for (size_t i = 0; i < dict->class_count; i++) {
        mt_text_printf(python, ", ");
        mt_text_json_string(python, dict->classes[i].name);
    }
    mt_text_printf(python, "]\n");
    return mt_text_check(python, err);
}
