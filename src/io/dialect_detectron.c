/* The names and conventions of Detectron2, and of Detectron, which ran on Caffe2. Neither stores
 * its config with the weights, so the conventions are those of Detectron2's published configs. */
#include "io/dialect.h"

#include "data/names.h"
#include "ops/op.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* The layers after the pyramid. */
typedef struct {
    const char *ours, *detectron2, *caffe2;
} head_layer;

static const head_layer head_layers[] = {
    {"rpn.head.conv.0.0.", "proposal_generator.rpn_head.conv", "conv_rpn_fpn2"},
    {"rpn.head.cls_logits.", "proposal_generator.rpn_head.objectness_logits",
     "rpn_cls_logits_fpn2"},
    {"rpn.head.bbox_pred.", "proposal_generator.rpn_head.anchor_deltas", "rpn_bbox_pred_fpn2"},
    {MT_FC6, "roi_heads.box_head.fc1", "fc6"},
    {MT_FC7, "roi_heads.box_head.fc2", "fc7"},
    {MT_SCORES, "roi_heads.box_predictor.cls_score", "cls_score"},
    {MT_DELTAS, "roi_heads.box_predictor.bbox_pred", "bbox_pred"},
    {MT_MASK_DOUBLING, "roi_heads.mask_head.deconv", "conv5_mask"},
    {MT_MASK_LOGITS, "roi_heads.mask_head.predictor", "mask_fcn_logits"}};

static const head_layer *head_layer_of(const char *param)
{
    for (size_t i = 0; i < MT_COUNT(head_layers); i++)
        if (mt_starts_with(param, head_layers[i].ours)) return &head_layers[i];
    return NULL;
}

/* The stage, from 2 to 5, that a layer of the pyramid belongs to; or 0. */
static int pyramid_stage_of(const char *param, bool *lateral)
{
    *lateral = mt_starts_with(param, "backbone.fpn.inner_blocks.");
    if (!*lateral && !mt_starts_with(param, "backbone.fpn.layer_blocks.")) return 0;
    return param[strlen("backbone.fpn.inner_blocks.")] - '0' + 2;
}

static bool any_name_holds(const mt_naming *naming, const char *part)
{
    for (size_t i = 0; i < mt_tensor_file_count(naming->file); i++)
        if (strstr(mt_tensor_file_at(naming->file, i)->name, part)) return true;
    return false;
}

/* A model that mtrain does not have, and a part of a name that gives it away. */
typedef struct {
    const char *mark, *model;
} other_model;

static const char *find_other_model(const mt_naming *naming, const other_model *models)
{
    for (; models->mark; models++)
        if (any_name_holds(naming, models->mark)) return models->model;
    return NULL;
}

static const char group_norm[] = "a ResNet with group norm";

/* How a ResNet was trained: MSRA's, which both libraries start from, or torchvision's. */
typedef struct {
    const char *layout, *pixels;
} body_conventions;

static const body_conventions msra = {
    "[model]\nchannel_order = bgr\nstride_in_1x1 = true\n",
    "pixel_mean = 103.53, 116.28, 123.675\npixel_std = 1, 1, 1\n"};
static const body_conventions torchvision = {
    "[model]\nchannel_order = rgb\nstride_in_1x1 = false\n",
    "pixel_mean = 123.675, 116.28, 103.53\npixel_std = 58.395, 57.12, 57.375\n"};

static const char either_detector[] = "[data]\nresize = antialias\n"
                                      "[rpn]\nanchors = exact\nmin_side = 0\n"
                                      "[roi]\nmin_side = 0\npool = align\n"
                                      "[mask]\npaste = pixel_centres\n";
static const char with_pyramid[] = "[rpn]\npost_nms_train = 1000\n";
static const char without_pyramid[] =
    "[rpn]\npre_nms_train = 12000\npre_nms_test = 6000\npost_nms_test = 1000\n";

static bool has_pyramid(const mt_naming *naming)
{
    return mt_naming_tensor(naming, "backbone.fpn.inner_blocks.0.0.weight") != NULL;
}

/* Detectron2 */

static void locate_in_detectron2(const mt_naming *naming, const char *param,
                                 mt_tensor_origin *origin)
{
    (void)naming;
    static const char *const convs[] = {"shortcut", "conv1", "conv2", "conv3"};
    char *name = origin->name;
    const size_t size = sizeof origin->name;
    const char *field = strrchr(param, '.') + 1;
    const head_layer *head = head_layer_of(param);
    bool lateral;
    const int stage = pyramid_stage_of(param, &lateral);
    mt_resnet_param p;
    if (head)
        snprintf(name, size, "%s.%s", head->detectron2, field);
    else if (stage)
        snprintf(name, size, "backbone.fpn_%s%d.%s", lateral ? "lateral" : "output", stage, field);
    else if (mt_mask_conv_of(param))
        snprintf(name, size, "roi_heads.mask_head.mask_fcn%d.%s", mt_mask_conv_of(param), field);
    else if (!mt_resnet_param_of(param, &p))
        return;
    else if (p.stage == 0)
        snprintf(name, size, "stem.conv1.%s%s", p.norm ? "norm." : "", field);
    else
        snprintf(name, size, "%sres%d.%d.%s.%s%s",
                 mt_has_prefix(param, MT_BODY) ? "" : "roi_heads.", p.stage + 1, p.block,
                 convs[p.conv], p.norm ? "norm." : "", field);
}

static bool is_spare_in_detectron2(const char *name)
{
    return strstr(name, "anchor_generator.cell_anchors.") || strstr(name, "pixel_mean") ||
           strstr(name, "pixel_std");
}

static const char *unsupported_in_detectron2(const mt_naming *naming)
{
    static const other_model models[] = {
        {"head.cls_subnet.", "a RetinaNet or an FCOS"},
        {"roi_heads.box_head.0.", "a Cascade R-CNN"},
        {".conv2_offset.", "a ResNet with deformable convolutions"},
        {"backbone.fpn_lateral2.norm.", "a detector with norms in its pyramid"},
        {"roi_heads.box_head.conv1.", "a detector with convolutions in its box head"},
        {"rpn_head.conv.conv0.", "a detector with several convolutions in its RPN"},
        {0}};
    const char *model = find_other_model(naming, models);
    if (!model && naming->detector && !has_pyramid(naming) &&
        mt_naming_tensor(naming, MT_BODY "layer4.0.conv1.weight"))
        return "a DC5, or another detector without a feature pyramid that reads res5";
    return model || any_name_holds(naming, "stem.conv1.norm.running_var") ? model : group_norm;
}

/* Older versions saved some of their config as tensors. `*count` is 0 if this file has none of that
 * name. */
static mt_status read_setting(const mt_naming *naming, const char *name, float *values,
                              size_t capacity, size_t *count, mt_error *err)
{
    char full[2 * MT_TENSOR_NAME_MAX];
    snprintf(full, sizeof full, "%s%s", naming->prefix, name);
    const ptrdiff_t index = mt_tensor_file_find(naming->file, full);
    *count =
        index < 0 ? 0 : mt_file_tensor_elements(mt_tensor_file_at(naming->file, (size_t)index));
    if (*count > capacity)
        return mt_fail(err, MT_ERR_INPUT, "%s: tensor %s has %zu elements; the limit is %zu",
                       mt_tensor_file_path(naming->file), full, *count, capacity);
    return *count ? mt_tensor_file_read(naming->file, (size_t)index, values, err) : MT_OK;
}

/* As they were typed before they became floats. */
static void write_numbers(mt_text *ini, const char *key, const float *values, size_t count)
{
    mt_text_printf(ini, "%s = ", key);
    for (size_t i = 0; i < count; i++) {
        const double scale = values[i] < 10 ? 1e5 : 1e3;
        mt_text_json_number(ini, round(values[i] * scale) / scale);
        mt_text_printf(ini, i + 1 < count ? ", " : "\n");
    }
}

static mt_status describe_backbone(const mt_naming *naming, mt_text *ini, mt_error *err)
{
    float mean[3] = {0}, std[3] = {0};
    size_t means, stds;
    MT_TRY(read_setting(naming, "pixel_mean", mean, MT_COUNT(mean), &means, err));
    MT_TRY(read_setting(naming, "pixel_std", std, MT_COUNT(std), &stds, err));
    /* A bare backbone has these names only if it was converted from torchvision's. So was one whose
     * first colour is red, the strongest in ImageNet. */
    const bool bare = !naming->detector && !strstr(naming->body_prefix, "bottom_up.");
    const bool converted = bare || mean[0] > mean[2];
    const body_conventions *body = converted ? &torchvision : &msra;
    mt_text_printf(ini, "%s", body->layout);
    if (means && stds) {
        write_numbers(ini, "pixel_mean", mean, means);
        write_numbers(ini, "pixel_std", std, stds);
    } else {
        mt_text_printf(ini, "%s", body->pixels);
    }
    return MT_OK;
}

static bool are_near(float a, float b)
{
    return fabsf(a - b) <= 1e-4F * b;
}

typedef struct {
    float sizes[MT_MAX_LEVELS * MT_MAX_ANCHORS], ratios[MT_MAX_ANCHORS];
    size_t size_count, ratio_count;
} anchor_grid;

/* Adds a level's sizes. Each must come with the ratios that the very first size has. */
static bool add_anchors(anchor_grid *grid, const float *corners, size_t anchors)
{
    const bool first_level = grid->size_count == 0;
    for (size_t a = 0; a < anchors; a++) {
        const float *box = corners + 4 * a, width = box[2] - box[0], height = box[3] - box[1];
        const float size = sqrtf(width * height), ratio = height / width;
        if (first_level && a == grid->ratio_count && (a == 0 || are_near(size, grid->sizes[0])))
            grid->ratios[grid->ratio_count++] = ratio;
        const size_t place = a % grid->ratio_count;
        if (place == 0) grid->sizes[grid->size_count++] = size;
        if (!are_near(size, grid->sizes[grid->size_count - 1]) ||
            !are_near(ratio, grid->ratios[place]))
            return false;
    }
    return anchors > 0 && anchors % grid->ratio_count == 0;
}

static mt_status describe_anchors(const mt_naming *naming, mt_text *ini, mt_error *err)
{
    const size_t levels = has_pyramid(naming) ? MT_MAX_LEVELS : 1;
    anchor_grid grid = {0};
    for (size_t l = 0; l < levels; l++) {
        char name[MT_TENSOR_NAME_MAX];
        snprintf(name, sizeof name, "proposal_generator.anchor_generator.cell_anchors.%zu", l);
        float corners[4 * MT_MAX_ANCHORS];
        size_t count;
        MT_TRY(read_setting(naming, name, corners, MT_COUNT(corners), &count, err));
        if (l == 0 && count == 0) return MT_OK;
        if (count % 4 || !add_anchors(&grid, corners, count / 4) ||
            (levels > 1 && grid.size_count != l + 1))
            return mt_fail(err, MT_ERR_INPUT,
                           "%s: tensor %s: anchors must have %sthe same ratios at every size",
                           mt_tensor_file_path(naming->file), name,
                           levels > 1 ? "one size on each level, and " : "");
    }
    mt_text_printf(ini, "[rpn]\n");
    write_numbers(ini, "sizes", grid.sizes, grid.size_count);
    write_numbers(ini, "ratios", grid.ratios, grid.ratio_count);
    return MT_OK;
}

static mt_status detectron2_conventions(const mt_naming *naming, mt_text *ini, mt_error *err)
{
    MT_TRY(describe_backbone(naming, ini, err));
    if (!naming->detector) return MT_OK;
    mt_text_printf(ini,
                   "%s%s[rpn]\nsmooth_l1_beta = 0\n"
                   "[roi]\npool_samples = auto\npool_aligned = true\nbackground = last\n"
                   "smooth_l1_beta = 0\n",
                   either_detector, has_pyramid(naming) ? with_pyramid : without_pyramid);
    return describe_anchors(naming, ini, err);
}

const mt_dialect mt_detectron2_dialect = {.name = "Detectron2",
                                          .landmark = "res2.0.conv1.weight",
                                          .bodies = {"backbone.bottom_up.", "backbone."},
                                          .stages = "res",
                                          .last_stage = "res5.",
                                          .locate = locate_in_detectron2,
                                          .is_spare = is_spare_in_detectron2,
                                          .conventions = detectron2_conventions,
                                          .unsupported = unsupported_in_detectron2};

/* Caffe2 */

static void locate_caffe2_body(const mt_naming *naming, mt_resnet_param p, mt_tensor_origin *origin)
{
    static const char *const branches[] = {"1", "2a", "2b", "2c"};
    static const struct {
        const char *ours, *spellings[2];
        bool statistic;
        float neutral;
    } fields[] = {{"weight", {"s", "gamma"}, false, 1},
                  {"bias", {"b", "beta"}, false, 0},
                  {"running_mean", {"rm", "running_mean"}, true, 0},
                  {"running_var", {"riv", "running_var"}, true, 1}};
    char layer[64];
    if (p.stage == 0)
        snprintf(layer, sizeof layer, "%sconv1", p.norm ? "res_" : "");
    else
        snprintf(layer, sizeof layer, "res%d_%d_branch%s", p.stage + 1, p.block, branches[p.conv]);
    snprintf(origin->name, sizeof origin->name, "%s_w", layer);

    for (size_t i = 0; p.norm && i < MT_COUNT(fields); i++) {
        if (strcmp(p.field, fields[i].ours) != 0) continue;
        snprintf(origin->name, sizeof origin->name, "%s_bn_%s", layer, fields[i].spellings[1]);
        if (!mt_naming_has(naming, origin->name))
            snprintf(origin->name, sizeof origin->name, "%s_bn_%s", layer, fields[i].spellings[0]);
        /* An AffineChannel has the statistics folded into its scale and bias. */
        origin->optional = fields[i].statistic;
        origin->fallback = fields[i].neutral;
    }
}

/* The pyramid's layers are named after the blocks that they read. */
static int last_block(const mt_naming *naming, int stage)
{
    for (int block = 0;; block++) {
        char name[64];
        snprintf(name, sizeof name, "res%d_%d_branch2a_w", stage, block + 1);
        if (!mt_naming_has(naming, name)) return block;
    }
}

static void locate_in_caffe2(const mt_naming *naming, const char *param, mt_tensor_origin *origin)
{
    const char field = strrchr(param, '.')[1]; /* w or b */
    const head_layer *head = head_layer_of(param);
    bool lateral;
    const int stage = pyramid_stage_of(param, &lateral);
    mt_resnet_param p;
    if (head)
        snprintf(origin->name, sizeof origin->name, "%s_%c", head->caffe2, field);
    else if (stage)
        snprintf(origin->name, sizeof origin->name, "fpn_%sres%d_%d_sum%s_%c",
                 lateral ? "inner_" : "", stage, last_block(naming, stage),
                 lateral && stage < 5 ? "_lateral" : "", field);
    else if (mt_mask_conv_of(param))
        snprintf(origin->name, sizeof origin->name, "_[mask]_fcn%d_%c", mt_mask_conv_of(param),
                 field);
    else if (mt_resnet_param_of(param, &p))
        locate_caffe2_body(naming, p, origin);
}

/* Some files have a bias for each convolution of the body, which neither library reads. */
static bool is_spare_in_caffe2(const char *name)
{
    const char *dot = strrchr(name, '.'), *blob = dot ? dot + 1 : name;
    const char *field = strrchr(blob, '_');
    const bool in_body = mt_starts_with(blob, "conv1_") || strstr(blob, "_branch");
    return field && (strcmp(field, "_momentum") == 0 ||
                     (strcmp(field, "_b") == 0 && in_body && !strstr(blob, "_bn_")));
}

static const char *unsupported_in_caffe2(const mt_naming *naming)
{
    static const other_model models[] = {
        {"conv1_gn_s", group_norm},
        {"conv_rpn_w", "one of Detectron's without a feature pyramid"},
        {"retnet_", "a RetinaNet"},
        {"head_conv1_w", "a detector with convolutions in its box head"},
        {0}};
    return find_other_model(naming, models);
}

static mt_status caffe2_conventions(const mt_naming *naming, mt_text *ini, mt_error *err)
{
    (void)err;
    mt_text_printf(ini, "%s%s", msra.layout, msra.pixels);
    if (naming->detector)
        mt_text_printf(ini,
                       "%s%s[roi]\npool_samples = 2\npool_aligned = false\nbackground = first\n"
                       "smooth_l1_beta = 1\n",
                       either_detector, with_pyramid);
    return MT_OK;
}

const mt_dialect mt_caffe2_dialect = {.name = "Detectron",
                                      .landmark = "res2_0_branch2a_w",
                                      .stages = "res",
                                      .last_stage = "res5_",
                                      .locate = locate_in_caffe2,
                                      .is_spare = is_spare_in_caffe2,
                                      .conventions = caffe2_conventions,
                                      .unsupported = unsupported_in_caffe2};
