/* A config as torchvision's classes state it. */
#include "io/state_dict.h"

#include "base/memory.h"
#include "models/model.h"

#include <stdlib.h>

static const struct {
    int depth, expansion;
    const char *block, *blocks;
} resnets[] = {[MT_RESNET18] = {18, 1, "BasicBlock", "2, 2, 2, 2"},
               [MT_RESNET34] = {34, 1, "BasicBlock", "3, 4, 6, 3"},
               [MT_RESNET50] = {50, 4, "Bottleneck", "3, 4, 6, 3"},
               [MT_RESNET101] = {101, 4, "Bottleneck", "3, 4, 23, 3"},
               [MT_RESNET152] = {152, 4, "Bottleneck", "3, 8, 36, 3"}};

/* Of the maps that the RPN and the heads read. */
static int map_channels(const mt_model_config *model)
{
    if (model->neck == MT_NECK_FPN) return model->fpn_channels;
    if (mt_is_resnet(model)) return 4 * model->width * resnets[model->backbone].expansion;
    return (model->backbone == MT_ALEXNET ? 4 : 8) * model->width;
}

static void list_key(mt_text *keys, const char *text)
{
    mt_text_printf(keys, "%s%s", keys->length ? "; " : "", text);
}

mt_status mt_state_dict_check(const mt_state_dict *dict, mt_error *err)
{
    if (mt_model_gives_of(dict->config).answers) return MT_OK;
    if (mt_yolo_anchor_count(&dict->config->model))
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: torchvision has no YOLO; export it as .weights or .onnx", dict->path);
    mt_config *usual = mt_alloc(2, sizeof *usual, err);
    if (!usual) return MT_ERR_MEMORY;
    mt_config_defaults(usual);
    /* FasterRCNN takes these three conventions as arguments. */
    mt_config *rest = usual + 1;
    *rest = *dict->config;
    rest->model.pixel_mean = usual->model.pixel_mean;
    rest->model.pixel_std = usual->model.pixel_std;
    rest->roi.pool_samples = usual->roi.pool_samples;
    const mt_model_gives gives = mt_model_gives_of(rest);
    if (!gives.proposals) rest->rpn = usual->rpn;
    if (!gives.detections) rest->roi = usual->roi;
    if (!gives.masks) rest->mask = usual->mask;

    mt_text keys = {0};
    mt_config_list_conventions(rest, &keys);
    if (rest->roi.min_side != usual->roi.min_side) {
        list_key(&keys, "roi.min_side = ");
        mt_text_json_number(&keys, rest->roi.min_side);
    }
    if (rest->data.letterbox) list_key(&keys, "data.letterbox = true");
    if (rest->roi.pool == MT_POOL_MAX && rest->model.neck == MT_NECK_FPN)
        list_key(&keys, "roi.pool = max on a pyramid");
    if (rest->rpn.channels != MT_AUTO && rest->rpn.channels != map_channels(&rest->model)) {
        list_key(&keys, "rpn.channels = ");
        mt_text_json_number(&keys, rest->rpn.channels);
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

static void put_plain_net(const mt_model_config *model, mt_text *out)
{
    const bool alexnet = model->backbone == MT_ALEXNET;
    mt_text_printf(out,
                   "with torch.device(\"meta\"):\n"
                   "    body = models.%s().features\n"
                   "inputs = 3\n"
                   "for i, conv in enumerate(body):\n"
                   "    if isinstance(conv, nn.Conv2d):\n"
                   "        outputs = conv.out_channels * %d // 64\n"
                   "        body[i] = nn.Conv2d(inputs, outputs, conv.kernel_size, conv.stride, "
                   "conv.padding)\n"
                   "        inputs = outputs\n"
                   "backbone = backbone_utils.IntermediateLayerGetter(body, {\"%d\": \"0\"})\n",
                   alexnet ? "alexnet" : "vgg16", model->width, alexnet ? 11 : 29);
}

static void put_resnet(const mt_model_config *model, mt_text *out)
{
    const int width = model->width, finest = width * resnets[model->backbone].expansion;
    mt_text_printf(out, "norm = lambda channels: %sBatchNorm2d(channels",
                   model->norm == MT_NORM_BATCH ? "nn." : "ops.Frozen");
    put_number(out, ", eps=", model->norm_eps);
    mt_text_printf(out, ")\nbody = resnet.resnet%d(norm_layer=norm)\n",
                   resnets[model->backbone].depth);
    if (width != 64) /* the only one that torchvision's constructor makes */
        mt_text_printf(out,
                       "body.inplanes, body.bn1 = %d, norm(%d)\n"
                       "body.conv1 = nn.Conv2d(3, %d, 7, 2, 3, bias=False)\n"
                       "for i, blocks in enumerate([%s]):\n"
                       "    stage = body._make_layer(resnet.%s, %d << i, blocks, 2 if i else 1)\n"
                       "    setattr(body, f\"layer{i + 1}\", stage)\n\n",
                       width, width, width, resnets[model->backbone].blocks,
                       resnets[model->backbone].block, width);
    if (mt_is_c4(model)) {
        mt_text_printf(
            out,
            "backbone = nn.Sequential()\n"
            "backbone.body = backbone_utils.IntermediateLayerGetter(body, {\"layer3\": \"0\"})\n");
        return;
    }
    mt_text_printf(
        out,
        "levels = {f\"layer{i + 1}\": str(i) for i in range(4)}\n"
        "backbone = backbone_utils.BackboneWithFPN(body, levels, [%d, %d, %d, %d], %d)\n",
        finest, 2 * finest, 4 * finest, 8 * finest, model->fpn_channels);
}

/* torchvision's pooler has only RoIAlign, and guesses the stride from the sizes. */
static void put_single_map(const mt_config *config, mt_text *out)
{
    mt_text_printf(out, "backbone.out_channels = %d\n", map_channels(&config->model));
    if (!mt_model_gives_of(config).detections) return;
    mt_text_printf(out, "\nclass Pool(ops.MultiScaleRoIAlign):\n"
                        "    def __init__(self, pool):\n"
                        "        super().__init__([\"0\"], pool.output_size, 0)\n"
                        "        self.pool = pool\n\n"
                        "    def forward(self, maps, boxes, sizes):\n"
                        "        return self.pool(maps[\"0\"], boxes)\n\n");
    if (mt_is_c4(&config->model))
        mt_text_printf(out, "head = nn.Sequential()\n"
                            "head.layer4, head.average = body.layer4, nn.AdaptiveAvgPool2d(1)\n");
}

static void put_pool(const mt_config *config, const char *head, mt_pool_kind kind, int size,
                     mt_text *out)
{
    const int samples = config->roi.pool_samples == MT_AUTO ? 0 : config->roi.pool_samples;
    mt_text_printf(out, "    %s_roi_pool=", head);
    if (config->model.neck == MT_NECK_FPN)
        mt_text_printf(out, "ops.MultiScaleRoIAlign(list(\"0123\"), %d, %d),\n", size, samples);
    else if (kind == MT_POOL_MAX)
        mt_text_printf(out, "Pool(ops.RoIPool(%d, 1 / 16)),\n", size);
    else
        mt_text_printf(out, "Pool(ops.RoIAlign(%d, 1 / 16, %d)),\n", size, samples);
}

static void put_anchors(const mt_config *config, mt_text *out)
{
    const mt_rpn_config *rpn = &config->rpn;
    const bool pyramid = config->model.neck == MT_NECK_FPN;
    if (pyramid)
        put_list(out, "anchors = rpn.AnchorGenerator(", &rpn->sizes, "[", "]");
    else
        put_list(out, "anchors = rpn.AnchorGenerator([", &rpn->sizes, "", "");
    put_list(out, pyramid ? ", [" : "], [", &rpn->ratios, "", "");
    mt_text_printf(out, "] * %d)\n", pyramid ? rpn->sizes.count : 1);
}

static void put_box_head(const mt_config *config, size_t classes, mt_text *out)
{
    const mt_roi_config *roi = &config->roi;
    const int channels = map_channels(&config->model);
    const bool c4 = mt_is_c4(&config->model);
    put_pool(config, "box", roi->pool, roi->pool_size, out);
    if (c4)
        mt_text_printf(out, "    box_head=head,\n");
    else
        mt_text_printf(out, "    box_head=faster_rcnn.TwoMLPHead(%d, %d),\n",
                       channels * roi->pool_size * roi->pool_size, roi->channels);
    mt_text_printf(out, "    box_predictor=faster_rcnn.FastRCNNPredictor(%d, %zu),\n",
                   c4 ? 2 * channels : roi->channels, classes + 1);
    put_number(out, "    box_score_thresh=", roi->score_threshold);
    put_number(out, ", box_nms_thresh=", roi->nms_iou);
    mt_text_printf(out, ", box_detections_per_img=%d,\n", roi->detections);
}

static void put_mask_head(const mt_config *config, size_t classes, mt_text *out)
{
    const mt_mask_config *mask = &config->mask;
    const int channels = map_channels(&config->model);
    put_pool(config, "mask", MT_POOL_ALIGN, mask->pool_size, out);
    mt_text_printf(out,
                   "    mask_head=mask_rcnn.MaskRCNNHeads(%d, [%d] * %d, 1),\n"
                   "    mask_predictor=mask_rcnn.MaskRCNNPredictor(%d, %d, %zu),\n",
                   channels, mask->channels, mask->layers, mask->layers ? mask->channels : channels,
                   mask->channels, classes + 1);
}

/* torchvision has no class for half a Faster R-CNN, so a function stands in for the forward pass.
 */
static const char rpn_alone[] =
    "del model.roi_heads\n\n"
    "def propose(image):\n"
    "    batch = model.transform([image])[0]\n"
    "    boxes = model.rpn(batch, model.backbone(batch.tensors))[0][0]\n"
    "    return transform.resize_boxes(boxes, batch.image_sizes[0], image.shape[1:])\n\n";
static const char head_alone[] =
    "del model.rpn\n\n"
    "def detect(image, proposals):\n"
    "    batch = model.transform([image])[0]\n"
    "    boxes = transform.resize_boxes(proposals, image.shape[1:], batch.image_sizes[0])\n"
    "    found = model.roi_heads(model.backbone(batch.tensors), [boxes], batch.image_sizes)[0]\n"
    "    return model.transform.postprocess(found, batch.image_sizes, [image.shape[1:]])[0]\n\n";

static void put_detector(const mt_config *config, size_t classes, mt_text *out)
{
    const mt_rpn_config *rpn = &config->rpn;
    const mt_model_gives gives = mt_model_gives_of(config);
    if (gives.proposals) put_anchors(config, out);
    mt_text_printf(out, "model = %s(\n    backbone, %smin_size=%d, max_size=%d,\n",
                   gives.masks ? "mask_rcnn.MaskRCNN" : "faster_rcnn.FasterRCNN",
                   gives.detections ? "" : "num_classes=2, ", config->eval.min_size,
                   config->data.max_size);
    put_list(out, "    image_mean=", &config->model.pixel_mean, "", " / 255");
    put_list(out, ",\n    image_std=", &config->model.pixel_std, "", " / 255");
    mt_text_printf(out, ",\n");
    if (gives.proposals) {
        put_number(out, "    rpn_anchor_generator=anchors, rpn_nms_thresh=", rpn->nms_iou);
        mt_text_printf(out, ",\n    rpn_pre_nms_top_n_test=%d, rpn_post_nms_top_n_test=%d,\n",
                       rpn->pre_nms_test, rpn->post_nms_test);
    }
    if (gives.detections) put_box_head(config, classes, out);
    if (gives.masks) put_mask_head(config, classes, out);
    mt_text_printf(out, ").eval()\n");
    if (gives.proposals) put_number(out, "model.rpn.min_size = ", rpn->min_side);
    mt_text_printf(out, "\n%s", !gives.detections ? rpn_alone : !gives.proposals ? head_alone : "");
}

static void put_rcnn(const mt_state_dict *dict, mt_text *out)
{
    const mt_model_config *model = &dict->config->model;
    const mt_model_gives gives = mt_model_gives_of(dict->config);
    mt_text_printf(out,
                   "from torch import nn\nfrom torchvision import %s\n"
                   "from torchvision.models.detection import backbone_utils, faster_rcnn%s%s%s\n\n",
                   mt_is_resnet(model) ? "ops\nfrom torchvision.models import resnet"
                                       : "models, ops",
                   gives.masks ? ", mask_rcnn" : "", gives.proposals ? ", rpn" : "",
                   gives.proposals && gives.detections ? "" : ", transform");
    (mt_is_resnet(model) ? put_resnet : put_plain_net)(model, out);
    if (model->neck == MT_NECK_NONE) put_single_map(dict->config, out);
    put_detector(dict->config, dict->class_count, out);
}

/* torchvision has none. */
static void put_ssh(const mt_state_dict *dict, mt_text *out)
{
    const mt_config *config = dict->config;
    const bool resnet = mt_is_resnet(&config->model);
    mt_text_printf(out,
                   "from ssh import SSH  # bench/peers/ssh.py, in mtrain's sources\n\n"
                   "# It normalises pixels and suppresses as ssh.ini does.\n"
                   "model = SSH(\"%s%d\", %d, %d",
                   resnet ? "resnet" : "vgg", resnet ? resnets[config->model.backbone].depth : 16,
                   config->model.width, config->ssh.channels);
    put_list(out, ", ", &config->ssh.sizes, "", "");
    mt_text_printf(out, ", %d, %d)\n", config->eval.min_size, config->data.max_size);
}

/* No library has this model, so it gets as far as the tensors and the meaning of their rows. */
static mt_status put_answering(const mt_state_dict *dict, mt_text *python, mt_error *err)
{
    const bool pth = dict->format == MT_STATE_DICT_PTH;
    mt_text_printf(python, "state = %s(", pth ? "torch.load" : "load_file");
    mt_text_json_string(python, dict->path);
    mt_text_printf(python,
                   "%s)  # in vqa.pytorch's names\n"
                   "# Word ids 0 and 1 are padding and the unknown word; the words follow from 2.\n"
                   "# The lists of words and answers are in the checkpoint's metadata, as "
                   "mtrain.vocabulary.\n",
                   pth ? ", weights_only=True" : "");
    return mt_text_check(python, err);
}

mt_status mt_state_dict_python(const mt_state_dict *dict, mt_text *python, mt_error *err)
{
    MT_TRY(mt_state_dict_check(dict, err));
    const bool pth = dict->format == MT_STATE_DICT_PTH;
    mt_text_printf(python, "import torch\n%s",
                   pth ? "" : "from safetensors.torch import load_file\n");
    if (mt_model_gives_of(dict->config).answers) return put_answering(dict, python, err);
    (dict->config->model.type == MT_DETECTOR_SSH ? put_ssh : put_rcnn)(dict, python);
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
