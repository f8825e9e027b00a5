#include "base/config_keys.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define KEY_AT(name_, field, type_, initial_)                                                      \
    .name = (name_), .type = MT_KEY_##type_, .offset = offsetof(mt_config, field),                 \
    .size = sizeof(((mt_config *)0)->field), .initial = (initial_)
#define KEY(field, type, initial) KEY_AT(#field, field, type, initial)
#define RPN_SAMPLING(field, type, initial) KEY_AT("rpn." #field, rpn.sampling.field, type, initial)
#define SSH_SAMPLING(field, type, initial) KEY_AT("ssh." #field, ssh.sampling.field, type, initial)
#define ROI_SAMPLING(field, type, initial) KEY_AT("roi." #field, roi.sampling.field, type, initial)

#define RANGE(low, high) .min = (low), .max = (high)
#define FRACTION RANGE(0, 1)
#define NOT_NEGATIVE RANGE(0, INFINITY)
#define POSITIVE NOT_NEGATIVE, .above = true
#define CHANNELS(high) RANGE(8, high), .multiple = 8
#define PIXELS RANGE(32, 16384)
#define PROPOSALS RANGE(1, 16384)
#define COUNT(low, high) .min_count = (low), .max_count = (high)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})
#define INCIDENTAL .incidental = true
#define INHERITED .inherited = true
#define CONVENTION INHERITED, .convention = true
#define QUIET .quiet = true
#define NINTH "0.11111111" /* the same float as 1/9 */
#define LOCAL INCIDENTAL, .local = true

static const char *const metric_names[] = {
    "auto",       "ap",        "ap50",    "ap75",     "ar",       "fitness",    "mask_ap",
    "mask_ap50",  "mask_ap75", "mask_ar", "voc_ap",   "wider_ap", "wider_easy", "wider_medium",
    "wider_hard", "ar100",     "ar1000",  "accuracy", NULL};

const mt_config_key mt_config_keys[] = {
    {KEY(model.type, CHOICE, "faster_rcnn"),
     CHOICES("faster_rcnn", "rpn", "fast_rcnn", "mask_rcnn", "ssh", "yolov3", "yolov3_tiny", "mlb"),
     INHERITED},
    {KEY(model.backbone, CHOICE, "resnet50"),
     CHOICES("resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "alexnet", "vgg16"),
     INHERITED},
    {KEY(model.neck, CHOICE, "fpn"), CHOICES("fpn", "none"), INHERITED, QUIET},
    {KEY(model.width, INT, "64"), CHANNELS(512), INHERITED},
    {KEY(model.norm, CHOICE, "frozen"), CHOICES("frozen", "batch")},
    {KEY(model.norm_eps, REAL, "1e-5"), FRACTION, INHERITED},
    {KEY(model.norm_momentum, REAL, "0.1"), FRACTION},
    {KEY(model.freeze, INT, "2"), RANGE(0, 5)},
    {KEY(model.frozen, CHOICES, "none"), CHOICES("backbone", "rpn", "head"), .word = "none", QUIET},
    {KEY(model.fpn_channels, INT, "256"), CHANNELS(2048), INHERITED},
    {KEY(model.channel_order, CHOICE, "rgb"), CHOICES("rgb", "bgr"), CONVENTION},
    {KEY(model.pixel_mean, NUMBERS, "123.675, 116.28, 103.53"), RANGE(0, 255), COUNT(3, 3),
     CONVENTION},
    {KEY(model.pixel_std, NUMBERS, "58.395, 57.12, 57.375"), RANGE(1, 255), COUNT(3, 3),
     CONVENTION},
    {KEY(model.stride_in_1x1, BOOL, "false"), CONVENTION},
    {KEY(model.weights, WEIGHTS, "none"), LOCAL},

    {KEY(rpn.sizes, NUMBERS, "32, 64, 128, 256, 512"), RANGE(1, 16384), COUNT(1, MT_LIST_MAX),
     INHERITED},
    {KEY(rpn.ratios, NUMBERS, "0.5, 1, 2"), RANGE(0.01, 100), COUNT(1, 8), INHERITED},
    {KEY(rpn.channels, INT, "auto"), CHANNELS(4096), .word = "auto", INHERITED, QUIET},
    {KEY(rpn.anchors, CHOICE, "rounded"), CHOICES("rounded", "exact"), CONVENTION},
    {KEY(rpn.anchor_offset, REAL, "0"), FRACTION, .below = true, CONVENTION},
    {RPN_SAMPLING(positive_iou, REAL, "0.7"), FRACTION, .above = true},
    {RPN_SAMPLING(negative_iou, REAL, "0.3"), FRACTION},
    {RPN_SAMPLING(samples, INT, "256"), RANGE(1, 4096)},
    {RPN_SAMPLING(positive_fraction, REAL, "0.5"), FRACTION, .above = true},
    {KEY(rpn.pre_nms_train, INT, "2000"), PROPOSALS},
    {KEY(rpn.post_nms_train, INT, "2000"), PROPOSALS, INHERITED},
    {KEY(rpn.pre_nms_test, INT, "1000"), PROPOSALS},
    {KEY(rpn.post_nms_test, INT, "1000"), PROPOSALS},
    {KEY(rpn.nms_iou, REAL, "0.7"), FRACTION},
    {KEY(rpn.min_side, REAL, "0.001"), RANGE(0, 16384), INHERITED},
    {KEY(rpn.smooth_l1_beta, REAL, NINTH), RANGE(0, 1000), INHERITED},

    {KEY(roi.proposals, CHOICE, "own"), CHOICES("own", "fixed"), QUIET},
    {KEY(roi.pool, CHOICE, "align"), CHOICES("align", "max"), INHERITED, QUIET},
    {KEY(roi.pool_size, INT, "7"), RANGE(1, 16), INHERITED},
    {KEY(roi.pool_samples, INT, "2"), RANGE(1, 4), .word = "auto", CONVENTION},
    {KEY(roi.pool_aligned, BOOL, "false"), CONVENTION},
    {KEY(roi.channels, INT, "1024"), CHANNELS(8192), INHERITED},
    {KEY(roi.dropout, REAL, "0"), RANGE(0, 0.9), QUIET},
    {KEY(roi.background, CHOICE, "first"), CHOICES("first", "last"), CONVENTION},
    {ROI_SAMPLING(positive_iou, REAL, "0.5"), FRACTION, .above = true},
    {ROI_SAMPLING(negative_iou, REAL, "0.5"), FRACTION},
    {ROI_SAMPLING(samples, INT, "512"), RANGE(1, 4096)},
    {ROI_SAMPLING(positive_fraction, REAL, "0.25"), FRACTION, .above = true},
    {KEY(roi.score_threshold, REAL, "0.05"), FRACTION},
    {KEY(roi.nms_iou, REAL, "0.5"), FRACTION},
    {KEY(roi.detections, INT, "100"), RANGE(1, 4096)},
    {KEY(roi.min_side, REAL, "0.01"), RANGE(0, 16384), INHERITED},
    {KEY(roi.smooth_l1_beta, REAL, NINTH), RANGE(0, 1000), INHERITED},

    {KEY(mask.pool_size, INT, "14"), RANGE(1, 16), INHERITED, QUIET},
    {KEY(mask.channels, INT, "256"), CHANNELS(2048), INHERITED, QUIET},
    {KEY(mask.layers, INT, "4"), RANGE(0, 8), INHERITED, QUIET},
    {KEY(mask.threshold, REAL, "0.5"), FRACTION, .above = true, .below = true, QUIET},
    {KEY(mask.paste, CHOICE, "whole_pixels"), CHOICES("whole_pixels", "pixel_centres"), CONVENTION,
     QUIET},

    {KEY(ssh.sizes, NUMBERS, "16, 32, 64, 128, 256, 512"), RANGE(1, 16384), COUNT(3, 15), INHERITED,
     QUIET},
    {KEY(ssh.channels, INT, "128"), RANGE(16, 2048), .multiple = 16, INHERITED, QUIET},
    {SSH_SAMPLING(positive_iou, REAL, "0.5"), FRACTION, .above = true, QUIET},
    {SSH_SAMPLING(negative_iou, REAL, "0.3"), FRACTION, QUIET},
    {SSH_SAMPLING(samples, INT, "256"), RANGE(1, 4096), QUIET},
    {SSH_SAMPLING(positive_fraction, REAL, "0.25"), FRACTION, .above = true, QUIET},
    {KEY(ssh.smooth_l1_beta, REAL, NINTH), RANGE(0, 1000), QUIET},
    {KEY(ssh.pre_nms, INT, "1000"), RANGE(1, 4096), QUIET},

    {KEY(yolo.anchors, NUMBERS, "auto"), RANGE(1, 16384), COUNT(12, 18), .word = "auto", INHERITED,
     QUIET},
    {KEY(yolo.box_coding, CHOICE, "ultralytics"), CHOICES("ultralytics", "darknet"), INHERITED,
     QUIET},
    {KEY(yolo.anchor_ratio, REAL, "4"), RANGE(1, 100), .above = true, QUIET},
    {KEY(yolo.box_gain, REAL, "0.05"), NOT_NEGATIVE, QUIET},
    {KEY(yolo.objectness_gain, REAL, "1"), NOT_NEGATIVE, QUIET},
    {KEY(yolo.class_gain, REAL, "0.5"), NOT_NEGATIVE, QUIET},

    {KEY(mlb.embedding, INT, "620"), RANGE(1, 4096), INHERITED, QUIET},
    {KEY(mlb.question_channels, INT, "2400"), CHANNELS(8192), INHERITED, QUIET},
    {KEY(mlb.channels, INT, "1200"), CHANNELS(8192), INHERITED, QUIET},
    {KEY(mlb.glimpses, INT, "4"), RANGE(0, 8), INHERITED, QUIET},
    {KEY(mlb.attention_channels, INT, "1200"), CHANNELS(8192), INHERITED, QUIET},
    {KEY(mlb.dropout, REAL, "0.5"), RANGE(0, 0.9), QUIET},
    {KEY(mlb.question_dropout, REAL, "0.25"), RANGE(0, 0.9), QUIET},

    {KEY(data.path, PATH, ""), LOCAL},
    {KEY(data.join, PATHS, ""), LOCAL},
    {KEY(data.train_split, NAME, ""), INCIDENTAL},
    {KEY(data.val_split, NAME, ""), INCIDENTAL},
    {KEY(data.classes, NAME, ""), QUIET},
    {KEY(data.val_fraction, REAL, "0.2"), FRACTION, .below = true},
    {KEY(data.split_seed, SEED, "0")},
    {KEY(data.sampler, CHOICE, "shuffle"), CHOICES("shuffle", "image_weights", "repeat_factor"),
     QUIET},
    {KEY(data.repeat_threshold, REAL, "0.001"), FRACTION, QUIET},
    {KEY(data.min_size, NUMBERS, "800"), PIXELS, .multiple = 1, COUNT(1, MT_LIST_MAX),
     .word = "auto"},
    {KEY(data.max_size, INT, "1333"), PIXELS},
    {KEY(data.resize, CHOICE, "bilinear"), CHOICES("bilinear", "antialias"), INHERITED},
    {KEY(data.letterbox, BOOL, "false"), INHERITED, QUIET},
    {KEY(data.fill, REAL, "114"), RANGE(0, 255), INHERITED, QUIET},
    {KEY(data.flip, REAL, "0.5"), FRACTION},
    {KEY(data.flip_vertical, REAL, "0"), FRACTION},
    {KEY(data.aspect_grouping, BOOL, "true")},
    {KEY(data.pad_to, INT, "auto"), PIXELS, .multiple = 32, .word = "auto"},
    {KEY(data.loaders, INT, "auto"), RANGE(0, 256), .word = "auto", LOCAL},
    {KEY(data.scaled_jpeg, BOOL, "false")},
    {KEY(data.cache_mb, REAL, "0"), RANGE(0, 1e8), LOCAL},
    {KEY(data.cache, CHOICE, "files"), CHOICES("files", "pixels"), LOCAL},
    {KEY(data.skip_unreadable, INT, "0"), RANGE(0, 100000), INCIDENTAL},
    {KEY(data.proposals, PATHS, ""), LOCAL},
    {KEY(data.val_proposals, PATHS, ""), LOCAL},
    {KEY(data.proposals_train, INT, "2000"), PROPOSALS, QUIET},
    {KEY(data.proposals_test, INT, "1000"), PROPOSALS, QUIET},
    {KEY(data.proposal_order, CHOICE, "auto"), CHOICES("auto", "xyxy", "xywh", "yxyx"), LOCAL},
    {KEY(data.features, PATHS, ""), LOCAL},
    {KEY(data.features_mb, REAL, "auto"), RANGE(0, 1e8), .word = "auto", LOCAL},
    {KEY(data.features_layout, CHOICE, "auto"), CHOICES("auto", "nchw", "nhwc"), LOCAL},
    {KEY(data.features_array, NAME, ""), LOCAL},
    {KEY(data.features_shape, NUMBERS, "auto"), RANGE(1, 65536), .multiple = 1, COUNT(3, 3),
     .word = "auto", QUIET},
    {KEY(data.features_blank, BOOL, "false"), QUIET},
    {KEY(data.builtin_train, INT, "2000"), RANGE(1, 1e6)},
    {KEY(data.builtin_val, INT, "200"), RANGE(1, 1e6), INCIDENTAL},
    {KEY(data.builtin_size, INT, "128"), RANGE(32, 4096)},

    {KEY(questions.max_words, INT, "26"), RANGE(1, MT_MAX_QUESTION_WORDS), INHERITED, QUIET},
    {KEY(questions.min_word_count, INT, "1"), RANGE(1, 1e9), QUIET},
    {KEY(questions.answers, INT, "2000"), RANGE(2, 50000), QUIET},
    {KEY(questions.target, CHOICE, "drawn"), CHOICES("drawn", "commonest"), QUIET},

    {KEY(extract.weights, WEIGHTS, "none"), LOCAL},
    {KEY(extract.size, INT, "448"), RANGE(32, 2048), .multiple = 32, QUIET},
    {KEY(extract.fit, CHOICE, "crop"), CHOICES("crop", "stretch"), QUIET},
    {KEY(extract.stage, INT, "4"), RANGE(1, 4), QUIET},
    {KEY(extract.pooled, BOOL, "false"), QUIET},
    {KEY(extract.type, CHOICE, "fp32"), CHOICES("fp32", "fp16", "bf16"), LOCAL},
    {KEY(extract.compress, BOOL, "false"), LOCAL},

    {KEY(augment.mosaic, REAL, "0"), FRACTION, QUIET},
    {KEY(augment.scale, REAL, "0"), RANGE(0, 0.95), QUIET},
    {KEY(augment.shift, REAL, "0"), FRACTION, QUIET},
    {KEY(augment.rotate, REAL, "0"), RANGE(0, 180), QUIET},
    {KEY(augment.shear, REAL, "0"), RANGE(0, 40), QUIET},
    {KEY(augment.hue, REAL, "0"), FRACTION, QUIET},
    {KEY(augment.saturation, REAL, "0"), FRACTION, QUIET},
    {KEY(augment.value, REAL, "0"), FRACTION, QUIET},
    {KEY(augment.multi_scale, REAL, "0"), RANGE(0, 0.9), QUIET},

    {KEY(train.steps, INT, NULL), RANGE(1, 1e9), .replaces = "train.epochs"},
    {KEY(train.epochs, REAL, "12"), RANGE(0, 1e6), .above = true, .word = "auto",
     .replaces = "train.steps"},
    {KEY(train.batch, INT, "8"), RANGE(1, 65536)},
    {KEY(train.micro_batch, INT, "1"), RANGE(1, 1024)},
    {KEY(train.seed, SEED, "0")},
    {KEY(train.precision, CHOICE, "auto"), CHOICES("auto", "fp32", "bf16", "fp16")},
    {KEY(train.accumulate, CHOICE, "exact"), CHOICES("exact", "fp32")},
    {KEY(train.threads, INT, "1"), RANGE(1, 1024)},
    {KEY(train.bucket_mb, REAL, "25"), RANGE(0, 65536), .above = true, INCIDENTAL},
    {KEY(train.tf32, BOOL, "false")},
    {KEY(train.loss_scale, INT, "4096"), RANGE(1, 1 << 30)},
    {KEY(train.workspace_mb, INT, "1024"), RANGE(1, 1 << 20)},
    {KEY(train.peer_copies, BOOL, "true"), LOCAL},
    {KEY(train.share_devices, BOOL, "false"), LOCAL},
    {KEY(train.link_timeout, REAL, "30"), RANGE(0, 86400), .above = true, LOCAL},
    {KEY(train.skip_nonfinite, INT, "0"), RANGE(0, 1e9), INCIDENTAL},
    {KEY(train.replica_check, SPAN, "1000"), POSITIVE, .word = "never", INCIDENTAL},
    {KEY(train.optimizer, CHOICE, "sgd"), CHOICES("sgd", "adamw")},
    {KEY(train.lr, REAL, "0.01"), NOT_NEGATIVE},
    {KEY(train.momentum, REAL, "0.9"), FRACTION, .below = true},
    {KEY(train.nesterov, BOOL, "false"), QUIET},
    {KEY(train.beta2, REAL, "0.999"), FRACTION, .below = true},
    {KEY(train.eps, REAL, "1e-8"), FRACTION, .above = true},
    {KEY(train.weight_decay, REAL, "1e-4"), NOT_NEGATIVE},
    {KEY(train.bias_lr_factor, REAL, "1"), NOT_NEGATIVE},
    {KEY(train.bias_decay_factor, REAL, "1"), NOT_NEGATIVE},
    {KEY(train.norm_decay_factor, REAL, "1"), NOT_NEGATIVE},
    {KEY(train.backbone_lr_factor, REAL, "1"), NOT_NEGATIVE},
    {KEY(train.clip_norm, REAL, "0"), NOT_NEGATIVE},
    {KEY(train.ema, REAL, "0"), FRACTION, .below = true, QUIET},
    {KEY(train.ema_ramp, SPAN, "2000"), NOT_NEGATIVE, QUIET},
    {KEY(train.schedule, CHOICE, "step"), CHOICES("constant", "step", "cosine", "linear")},
    {KEY(train.warmup, SPAN, "0"), NOT_NEGATIVE},
    {KEY(train.warmup_min_steps, INT, "0"), RANGE(0, 1e9), QUIET},
    {KEY(train.warmup_factor, REAL, "0.001"), FRACTION},
    {KEY(train.warmup_momentum, REAL, "auto"), FRACTION, .below = true, .word = "auto", QUIET},
    {KEY(train.warmup_bias_lr, REAL, "auto"), NOT_NEGATIVE, .word = "auto", QUIET},
    {KEY(train.drops, SPANS, "none"), POSITIVE, COUNT(0, MT_LIST_MAX), .word = "none"},
    {KEY(train.drop_factor, REAL, "0.1"), FRACTION},
    {KEY(train.final_factor, REAL, "0"), FRACTION},

    {KEY(eval.every, SPAN, "1 epoch"), POSITIVE, .word = "never", INCIDENTAL},
    {KEY(eval.min_size, INT, "auto"), PIXELS, .word = "auto"},
    {KEY(eval.square, BOOL, "true"), QUIET},
    {KEY(eval.pyramid, NUMBERS, "none"), PIXELS, .multiple = 1, COUNT(0, 8), .word = "none", QUIET},
    {KEY(eval.pyramid_aspect, REAL, "1.5"), RANGE(1, 16), QUIET},
    {KEY(eval.protocol, CHOICE, "coco"), CHOICES("coco", "voc07", "voc", "wider"), QUIET},
    {KEY(eval.wider_truth, PATH, ""), LOCAL},
    {KEY(eval.metric, CHOICE, "auto"), .choices = metric_names},
    {KEY(eval.max_detections, INT, "100"), RANGE(1, 1e6)},
    {KEY(eval.patience, INT, "0"), RANGE(0, 1e6), INCIDENTAL},
    {KEY(eval.min_gain, REAL, "0"), FRACTION, INCIDENTAL},

    {KEY(checkpoint.every, SPAN, "1 epoch"), POSITIVE, .word = "never", INCIDENTAL},
    {KEY(checkpoint.keep, INT, "2"), RANGE(1, 100000), INCIDENTAL},

    {KEY(report.html, BOOL, "true"), INCIDENTAL},
    {KEY(report.tensorboard, BOOL, "true"), INCIDENTAL},

    {KEY(ranks.wire, CHOICE, "exact"), CHOICES("exact", "16bit", "1bit")},
    {KEY(ranks.exact_steps, INT, "0"), RANGE(0, 1e9)},
    {KEY(ranks.nccl, BOOL, "true"), INCIDENTAL},
    {KEY(ranks.timeout, REAL, "120"), RANGE(0, 1e6), .above = true, INCIDENTAL},

    {KEY(watchdog.report_after, REAL, "120"), RANGE(0, 1e6), INCIDENTAL},
    {KEY(watchdog.exit_after, REAL, "900"), RANGE(0, 1e6), INCIDENTAL},
};
const size_t mt_config_key_count = MT_COUNT(mt_config_keys);

_Static_assert(MT_COUNT(mt_config_keys) <= MT_CONFIG_MAX_KEYS, "each key needs an origin");
_Static_assert(sizeof(mt_precision) == sizeof(int), "choices are stored as int");

const char *mt_metric_name(mt_metric_kind metric)
{
    return metric_names[metric];
}

bool mt_key_same(const mt_config_key *key, const mt_config *a, const mt_config *b)
{
    return memcmp((const char *)a + key->offset, (const char *)b + key->offset, key->size) == 0;
}

static const char *after_section(const char *name)
{
    const char *dot = strchr(name, '.');
    return dot ? dot + 1 : name;
}

/* Lower is nearer. Slips of typing rank first, then the right key in the wrong section, then
 * names of which one holds the other (batch_size for batch). */
static size_t remoteness(const char *typed, const char *name)
{
    const char *typed_key = after_section(typed), *key = after_section(name);
    const size_t whole = mt_edit_distance(typed, name), part = mt_edit_distance(typed_key, key);
    const bool nested = strcasestr(typed_key, key) || strcasestr(key, typed_key);
    const size_t rank = part == 0 ? 0 : part <= 2 && part < strlen(key) ? 1 : nested ? 2 : 3;
    return rank * 1000 + whole;
}

mt_status mt_key_find(const char *name, const mt_config_key **key, mt_error *err)
{
    for (*key = mt_config_keys; *key < mt_config_keys + mt_config_key_count; ++*key)
        if (strcasecmp(name, (*key)->name) == 0) return MT_OK;
    *key = NULL;

    const char *nearest = mt_config_keys[0].name;
    for (size_t i = 1; i < mt_config_key_count; i++)
        if (remoteness(name, mt_config_keys[i].name) < remoteness(name, nearest))
            nearest = mt_config_keys[i].name;
    return mt_fail(err, MT_ERR_INPUT, "unknown key '%.100s'; did you mean %s?", name, nearest);
}

mt_status mt_key_check_section(const char *section, mt_error *err)
{
    char nearest[MT_NAME_MAX] = "";
    for (size_t i = 0; i < mt_config_key_count; i++) {
        const char *name = mt_config_keys[i].name;
        char known[MT_NAME_MAX];
        snprintf(known, sizeof known, "%.*s", (int)strcspn(name, "."), name);
        if (strcasecmp(section, known) == 0) return MT_OK;
        if (i == 0 || mt_edit_distance(section, known) < mt_edit_distance(section, nearest))
            memcpy(nearest, known, sizeof known);
    }
    return mt_fail(err, MT_ERR_INPUT, "unknown section [%.100s]; did you mean [%s]?", section,
                   nearest);
}
