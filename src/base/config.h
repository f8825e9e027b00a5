/* config.h: every setting of a run, read from INI files and checked.
 * The keys, their defaults and ranges are the table in config_keys.c; docs/config.md explains them.
 * Ownership: an mt_config is plain data and can be copied.
 * Threads: read-only once the run starts. */
#ifndef MT_BASE_CONFIG_H
#define MT_BASE_CONFIG_H

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

#include <stdbool.h>
#include <stdint.h>

enum { MT_CONFIG_VERSION = 1, MT_LIST_MAX = 16, MT_NAME_MAX = 128, MT_CONFIG_MAX_KEYS = 224 };

enum { MT_ORIGIN_MAX = 256, MT_MAX_STAGES = 16, MT_STAGE_NAME_MAX = 32 };

/* The value of a numeric key that was given as `auto`. */
enum { MT_AUTO = -1 };

typedef struct {
    int count;
    double values[MT_LIST_MAX + 2]; /* YOLOv3 has nine anchors of two sides */
} mt_number_list;

typedef struct {
    int count;
    char values[MT_LIST_MAX - 1][MT_PATH_MAX];
} mt_path_list;

/* A length of training: "500" or "500 steps", "2 epochs", "10%" of the run, or "never". */
typedef enum { MT_SPAN_STEPS, MT_SPAN_EPOCHS, MT_SPAN_PERCENT, MT_SPAN_NEVER } mt_span_unit;
typedef struct {
    mt_span_unit unit;
    double amount;
} mt_span;

typedef struct {
    int count;
    mt_span values[MT_LIST_MAX];
} mt_span_list;

typedef enum {
    MT_DETECTOR_FASTER_RCNN,
    MT_DETECTOR_RPN,
    MT_DETECTOR_FAST_RCNN,
    MT_DETECTOR_MASK_RCNN,
    MT_DETECTOR_SSH,
    MT_DETECTOR_YOLOV3,
    MT_DETECTOR_YOLOV3_TINY,
    MT_MODEL_MLB
} mt_detector_kind;
typedef enum {
    MT_RESNET18,
    MT_RESNET34,
    MT_RESNET50,
    MT_RESNET101,
    MT_RESNET152,
    MT_ALEXNET,
    MT_VGG16
} mt_backbone_kind;
typedef enum { MT_NECK_FPN, MT_NECK_NONE } mt_neck_kind;
/* The backbone includes the pyramid; the head includes the mask head, and layer4 without a neck. */
typedef enum { MT_PART_BACKBONE = 1, MT_PART_RPN = 2, MT_PART_HEAD = 4 } mt_part;
typedef enum { MT_POOL_ALIGN, MT_POOL_MAX } mt_pool_kind;
typedef enum { MT_PROPOSALS_OWN, MT_PROPOSALS_FIXED } mt_proposal_source;
typedef enum {
    MT_PASTE_WHOLE_PIXELS, /* torchvision's: resized to the box, which is cut to whole pixels */
    MT_PASTE_PIXEL_CENTRES /* Detectron2's: sampled at the centre of each pixel */
} mt_paste_rule;
typedef enum { MT_ORDER_AUTO, MT_ORDER_XYXY, MT_ORDER_XYWH, MT_ORDER_YXYX } mt_box_order;
typedef enum {
    MT_PROTOCOL_COCO,
    MT_PROTOCOL_VOC07,
    MT_PROTOCOL_VOC,
    MT_PROTOCOL_WIDER
} mt_protocol_kind;
typedef enum { MT_NORM_FROZEN, MT_NORM_BATCH } mt_norm_kind;
typedef enum { MT_CHANNELS_RGB, MT_CHANNELS_BGR } mt_channel_order;
typedef enum { MT_ANCHORS_ROUNDED, MT_ANCHORS_EXACT } mt_anchor_kind;
typedef enum { MT_BACKGROUND_FIRST, MT_BACKGROUND_LAST } mt_background_place;
typedef enum { MT_RESIZE_BILINEAR, MT_RESIZE_ANTIALIAS } mt_resize_kind;
typedef enum { MT_LAYOUT_AUTO, MT_LAYOUT_NCHW, MT_LAYOUT_NHWC } mt_feature_layout;
typedef enum { MT_STORED_FP32, MT_STORED_FP16, MT_STORED_BF16 } mt_stored_type;
typedef enum { MT_FIT_CROP, MT_FIT_STRETCH } mt_fit_kind;
typedef enum { MT_CACHE_FILES, MT_CACHE_PIXELS } mt_cache_kind;
typedef enum { MT_OPTIMIZER_SGD, MT_OPTIMIZER_ADAMW } mt_optimizer_kind;
typedef enum {
    MT_SCHEDULE_CONSTANT,
    MT_SCHEDULE_STEP,
    MT_SCHEDULE_COSINE,
    MT_SCHEDULE_LINEAR
} mt_schedule_kind;
typedef enum {
    MT_SAMPLER_SHUFFLE,
    MT_SAMPLER_IMAGE_WEIGHTS,
    MT_SAMPLER_REPEAT_FACTOR
} mt_sampler_kind;
typedef enum { MT_ACCUMULATE_EXACT, MT_ACCUMULATE_FP32 } mt_accumulate_kind;
typedef enum { MT_WIRE_EXACT, MT_WIRE_16BIT, MT_WIRE_1BIT } mt_wire_kind;
typedef enum {
    MT_METRIC_AUTO,
    MT_METRIC_AP,
    MT_METRIC_AP50,
    MT_METRIC_AP75,
    MT_METRIC_AR,
    MT_METRIC_FITNESS,
    MT_METRIC_MASK_AP,
    MT_METRIC_MASK_AP50,
    MT_METRIC_MASK_AP75,
    MT_METRIC_MASK_AR,
    MT_METRIC_VOC_AP,
    MT_METRIC_WIDER_AP,
    MT_METRIC_WIDER_EASY,
    MT_METRIC_WIDER_MEDIUM,
    MT_METRIC_WIDER_HARD,
    MT_METRIC_AR100,
    MT_METRIC_AR1000,
    MT_METRIC_ACCURACY
} mt_metric_kind;
typedef enum {
    MT_PRECISION_AUTO,
    MT_PRECISION_FP32,
    MT_PRECISION_BF16,
    MT_PRECISION_FP16
} mt_precision;

typedef struct {
    mt_detector_kind type;
    mt_backbone_kind backbone;
    mt_neck_kind neck;
    int width; /* channels of the stem; each stage doubles them */
    mt_norm_kind norm;
    double norm_eps, norm_momentum;
    int freeze;      /* 0 nothing, 1 the stem, 2 also layer1, ... 5 the whole body */
    unsigned frozen; /* mt_part bits */
    int fpn_channels;
    mt_channel_order channel_order;
    mt_number_list pixel_mean, pixel_std; /* in that order, of pixels from 0 to 255 */
    bool stride_in_1x1;
    char weights[MT_PATH_MAX];
} mt_model_config;

static inline bool mt_is_tiny_yolo(const mt_model_config *config)
{
    return config->type == MT_DETECTOR_YOLOV3_TINY;
}

/* 0 for the other models. */
static inline int mt_yolo_anchor_count(const mt_model_config *config)
{
    return mt_is_tiny_yolo(config) ? 6 : config->type == MT_DETECTOR_YOLOV3 ? 9 : 0;
}

/* How a stage picks its training examples. */
typedef struct {
    double positive_iou, negative_iou;
    int samples;
    double positive_fraction;
} mt_sampling_config;

typedef struct {
    mt_number_list sizes; /* one per pyramid level, or all on the one map */
    mt_number_list ratios;
    int channels; /* or MT_AUTO: those of its input */
    mt_anchor_kind anchors;
    double anchor_offset; /* in cells */
    mt_sampling_config sampling;
    int pre_nms_train, post_nms_train, pre_nms_test, post_nms_test;
    double nms_iou, min_side, smooth_l1_beta;
} mt_rpn_config;

typedef struct {
    mt_proposal_source proposals; /* in training */
    mt_pool_kind pool;
    int pool_size;
    int pool_samples; /* or MT_AUTO */
    bool pool_aligned;
    int channels;
    double dropout;
    mt_background_place background;
    mt_sampling_config sampling;
    double score_threshold, nms_iou, min_side, smooth_l1_beta;
    int detections;
} mt_roi_config;

typedef struct {
    int pool_size; /* masks have twice this side */
    int channels, layers;
    double threshold;
    mt_paste_rule paste;
} mt_mask_config;

enum { MT_SSH_MODULES = 3 };

typedef struct {
    mt_number_list sizes; /* of square anchors: as many for each module, the finest first */
    int channels;         /* of M1; the others have twice as many */
    mt_sampling_config sampling;
    double smooth_l1_beta;
    int pre_nms; /* per module */
} mt_ssh_config;

typedef enum { MT_YOLO_ULTRALYTICS, MT_YOLO_DARKNET } mt_yolo_coding;

typedef struct {
    mt_number_list anchors; /* widths and heights, from the finest level. Empty: auto */
    mt_yolo_coding box_coding;
    double anchor_ratio;
    double box_gain, objectness_gain, class_gain;
} mt_yolo_settings;

typedef struct {
    int embedding, question_channels;
    int channels; /* of the fusion, for each glimpse */
    int glimpses; /* 0: no attention */
    int attention_channels;
    double dropout, question_dropout;
} mt_mlb_config;

typedef struct {
    char path[MT_PATH_MAX];                                /* empty: the built-in set */
    mt_path_list join;                                     /* further data sets */
    char train_split[MT_NAME_MAX], val_split[MT_NAME_MAX]; /* empty: found by the usual names */
    char classes[MT_PATH_MAX]; /* names with commas between them; empty: all */
    mt_number_list min_size;   /* empty: auto. Several: multi-scale */
    int max_size;
    double val_fraction; /* held out of a data set that has no validation split */
    uint64_t split_seed;
    mt_sampler_kind sampler;
    double repeat_threshold;
    mt_resize_kind resize;
    bool letterbox; /* min_size is then the side of a square, and max_size has no effect */
    double fill;    /* the grey around and between images, from 0 to 255 */
    double flip, flip_vertical; /* probabilities */
    bool aspect_grouping;
    int pad_to;  /* training images are padded to a multiple of this; or MT_AUTO */
    int loaders; /* threads; or MT_AUTO */
    bool scaled_jpeg;
    double cache_mb;
    mt_cache_kind cache;
    int skip_unreadable;                   /* distinct images */
    mt_path_list proposals, val_proposals; /* without the second, the first serves validation too */
    int proposals_train, proposals_test;   /* the best that are kept per image */
    mt_box_order proposal_order;
    mt_path_list features;
    double features_mb; /* or MT_AUTO */
    mt_feature_layout features_layout;
    char features_array[MT_NAME_MAX]; /* empty: found by the usual names */
    mt_number_list
        features_shape; /* height, width and channels, as a model reads them. Empty: auto */
    bool features_blank;
    int builtin_train, builtin_val, builtin_size;
    bool masks; /* not a key: set from the model, and makes the readers keep masks */
} mt_data_config;

enum { MT_MAX_QUESTION_WORDS = 64 };

typedef enum { MT_TARGET_DRAWN, MT_TARGET_COMMONEST } mt_target_kind;

typedef struct {
    int max_words; /* of a question; later ones are dropped */
    int min_word_count, answers;
    mt_target_kind target;
    int words; /* not a key: the vocabulary's highest id */
} mt_questions_config;

/* How pictures become features, with the backbone that [model] describes. */
typedef struct {
    char weights[MT_PATH_MAX];
    int size; /* the side of the square that the backbone sees */
    mt_fit_kind fit;
    int stage;
    bool pooled;
    mt_stored_type type;
    bool compress;
} mt_extract_config;

/* But for the probability, each is how far a draw may go either way. All zero: none. */
typedef struct {
    double mosaic; /* a probability */
    double scale, shift;
    double rotate, shear; /* degrees */
    double hue, saturation, value;
    double multi_scale;
} mt_augment_config;

typedef struct {
    int steps;     /* 0 when the length is given in epochs */
    double epochs; /* 0 when it is given in steps; or MT_AUTO */
    int batch, micro_batch;
    uint64_t seed;
    mt_precision precision;
    mt_accumulate_kind accumulate;
    int threads;
    double bucket_mb;
    bool tf32;
    int loss_scale, workspace_mb;
    bool peer_copies, share_devices;
    double link_timeout;
    int skip_nonfinite; /* steps */
    mt_span replica_check;

    mt_optimizer_kind optimizer;
    double lr, momentum, beta2, eps, weight_decay;
    double bias_lr_factor, bias_decay_factor, norm_decay_factor, backbone_lr_factor;
    double clip_norm; /* 0: off */
    bool nesterov;
    double ema; /* the moving average's decay; 0: none is kept */
    mt_span ema_ramp;

    mt_schedule_kind schedule;
    mt_span warmup;
    int warmup_min_steps;
    double warmup_factor;
    double warmup_momentum, warmup_bias_lr; /* or MT_AUTO: no warm-up of their own */
    mt_span_list drops;
    double drop_factor, final_factor;
} mt_train_config;

typedef struct {
    mt_span every;
    int min_size;           /* or MT_AUTO: the largest of data.min_size */
    bool square;            /* false: a letterbox is cut down to the next multiple of 32 */
    mt_number_list pyramid; /* short sides; empty: the one size */
    double pyramid_aspect;  /* each one's limit on the long side, as a multiple of it */
    mt_protocol_kind protocol;
    char wider_truth[MT_PATH_MAX]; /* the folder of the .mat files; empty: looked for */
    mt_metric_kind metric;
    int max_detections; /* per image and class */
    int patience;       /* evaluations; 0: never stop early */
    double min_gain;
} mt_eval_config;

typedef struct {
    mt_span every;
    int keep;
} mt_checkpoint_config;

typedef struct {
    bool html, tensorboard;
} mt_report_config;

typedef struct {
    mt_wire_kind wire;
    int exact_steps;
    bool nccl;
    double timeout;
} mt_ranks_config;

typedef struct {
    double report_after, exit_after; /* seconds; 0: never */
} mt_watchdog_config;

/* A key of one stage, as it was typed. */
typedef struct {
    int stage, key;
    int layer, line;
    bool chosen;
    int value, folder, file; /* places in `strings` */
} mt_stage_setting;

/* Beyond the names, it is read through config_stages.h. */
typedef struct {
    int count; /* 0 in a config without stages */
    char names[MT_MAX_STAGES][MT_STAGE_NAME_MAX];
    int layers, setting_count;
    mt_stage_setting settings[512];
    size_t string_bytes;
    char strings[32768];
} mt_stage_table;

typedef struct {
    mt_model_config model;
    mt_rpn_config rpn;
    mt_roi_config roi;
    mt_mask_config mask;
    mt_ssh_config ssh;
    mt_yolo_settings yolo;
    mt_mlb_config mlb;
    mt_data_config data;
    mt_questions_config questions;
    mt_extract_config extract;
    mt_augment_config augment;
    mt_train_config train;
    mt_eval_config eval;
    mt_checkpoint_config checkpoint;
    mt_report_config report;
    mt_ranks_config ranks;
    mt_watchdog_config watchdog;
    /* Where each key got its value ("file:line", "--set"), for messages. */
    char origins[MT_CONFIG_MAX_KEYS][MT_ORIGIN_MAX];
    /* Not by default, a shipped config or mt_config_adopt. */
    bool chosen[MT_CONFIG_MAX_KEYS];
    mt_stage_table stages;
} mt_config;

void mt_config_defaults(mt_config *config);

/* Applies a file, or failing that the shipped config of that name, after those it extends. */
mt_status mt_config_load(mt_config *config, const char *path_or_name, mt_error *err);
/* Applies INI text that extends nothing; `name` stands for the file in messages. */
mt_status mt_config_parse(mt_config *config, const char *name, const char *text, mt_error *err);
/* Sets "section.key", for all stages, or "stage.NAME.section.key" from `value`. `origin` says who
 * asked, such as "--data". */
mt_status mt_config_set(mt_config *config, const char *key, const char *value, const char *origin,
                        mt_error *err);
/* Applies "section.key=value" as given to --set. */
mt_status mt_config_assign(mt_config *config, const char *assignment, mt_error *err);

/* Sets data.path to `first`, and data.join to `more`, which is NULL or ends with NULL. */
mt_status mt_config_set_data(mt_config *config, const char *first, const char *const *more,
                             mt_error *err);
/* Likewise data.features. */
mt_status mt_config_set_features(mt_config *config, const char *const *paths, mt_error *err);

/* Sets a key as the weights in `file` need it. A value that the user chose stays, with a warning if
 * it is another. */
mt_status mt_config_adopt(mt_config *config, const char *key, const char *value, const char *file,
                          const mt_log *log, mt_error *err);
/* Appends "key = value; ..." for the conventions that are not torchvision's, if any. These are the
 * keys that decide what weights mean, and on which libraries differ. */
void mt_config_list_conventions(const mt_config *config, mt_text *out);

/* Checks the rules that span several keys. Call it after the last change. */
mt_status mt_config_check(const mt_config *config, mt_error *err);
/* Those among the keys of the model, which initial weights may still set after that check. */
mt_status mt_config_check_model(const mt_config *config, mt_error *err);
/* Replaces an eval.metric of `auto`, and refuses one that the model and protocol do not give. */
mt_status mt_config_resolve_metric(mt_config *config, mt_error *err);
/* As eval.metric is written, which is the figure's key in mt_metrics_figure. */
const char *mt_metric_name(mt_metric_kind metric);
/* Where "section.key" got its value. */
const char *mt_config_origin(const mt_config *config, const char *key);

typedef enum {
    MT_CONFIG_ALL,
    MT_CONFIG_RESULT, /* only keys that decide the trained weights, and no paths */
    MT_CONFIG_MODEL   /* of those, the ones that a run inherits from its initial weights */
} mt_config_scope;
/* Appends INI text that reads back to the same values. It leaves out the stages. */
void mt_config_write(const mt_config *config, mt_config_scope scope, mt_text *out);
/* The same for some keys, ended by NULL. Those of a section are adjacent. */
void mt_config_write_keys(const mt_config *config, const char *const *names, mt_text *out);

/* Appends a line "section.key = value" for each key that all ranks must agree on. */
void mt_config_list_shared(const mt_config *config, mt_text *out);

/* Calls `changed` for each MT_CONFIG_RESULT key whose values differ, until one call fails. */
typedef mt_status (*mt_config_change_fn)(void *context, const char *key, const char *before,
                                         const char *after, mt_error *err);
mt_status mt_config_compare(const mt_config *before, const mt_config *after,
                            mt_config_change_fn changed, void *context, mt_error *err);

#endif
