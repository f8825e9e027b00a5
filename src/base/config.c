#include "base/config_keys.h"

#include "base/ini.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Exact gradient sums have headroom for this many terms. */
enum { MAX_MICRO_BATCHES = 4096 };
enum { PYRAMID_LEVELS = 5, MAX_ANCHORS = 16 };

/* Of a long origin the end is kept: it has the file's name and the line. */
static void note_origin(mt_config *config, const mt_config_key *key, const char *origin,
                        bool chosen)
{
    config->chosen[key - mt_config_keys] = chosen;
    const size_t size = sizeof config->origins[0], length = strlen(origin);
    char *note = config->origins[key - mt_config_keys];
    memset(note, 0, size);
    if (length < size)
        memcpy(note, origin, length + 1);
    else
        snprintf(note, size, "...%s", origin + length - (size - sizeof "..."));
}

void mt_config_defaults(mt_config *config)
{
    memset(config, 0, sizeof *config);
    for (size_t i = 0; i < mt_config_key_count; i++) {
        const mt_config_key *key = &mt_config_keys[i];
        mt_error ignored; /* a test reads every default back */
        if (key->initial) mt_key_parse(key, key->initial, NULL, config, &ignored);
        note_origin(config, key, "default", false);
    }
}

mt_status mt_key_set(const mt_config_key *key, const char *text, const char *folder,
                     const char *origin, bool chosen, mt_config *config, mt_error *err)
{
    MT_TRY(mt_key_parse(key, text, folder, config, err));
    note_origin(config, key, origin, chosen);
    if (key->replaces) {
        const mt_config_key *replaced;
        MT_TRY(mt_key_find(key->replaces, &replaced, err));
        memset((char *)config + replaced->offset, 0, replaced->size);
        note_origin(config, replaced, origin, chosen);
    }
    return MT_OK;
}

static mt_status set_last(mt_config *config, const char *key, const char *value, const char *origin,
                          mt_error *err)
{
    if (mt_is_stage_key(key))
        return mt_stage_set(config, key, value,
                            &(mt_stage_origin){origin, .layer = MT_LAYER_LAST, .chosen = true},
                            err);
    const mt_config_key *found;
    MT_TRY(mt_key_find(key, &found, err));
    MT_TRY(mt_key_set(found, value, NULL, origin, true, config, err));
    mt_stages_yield(config, found, MT_LAYER_LAST);
    return MT_OK;
}

mt_status mt_config_set(mt_config *config, const char *key, const char *value, const char *origin,
                        mt_error *err)
{
    const mt_status status = set_last(config, key, value, origin, err);
    if (status != MT_OK) mt_error_prefix(err, "%s", origin);
    return status;
}

mt_status mt_config_assign(mt_config *config, const char *assignment, mt_error *err)
{
    const size_t equals = strcspn(assignment, "=");
    if (!assignment[equals])
        return mt_fail(err, MT_ERR_INPUT, "--set %.200s: expected section.key=value", assignment);
    char *copy = mt_strdup(assignment, err);
    if (!copy) return MT_ERR_MEMORY;
    copy[equals] = '\0';
    const mt_status status =
        mt_config_set(config, mt_ini_trim(copy), mt_ini_trim(copy + equals + 1), "--set", err);
    free(copy);
    return status;
}

static mt_status require_path(const char *path, const char *flag, mt_error *err)
{
    return *path ? MT_OK : mt_fail(err, MT_ERR_INPUT, "%s: the path is empty", flag);
}

/* `list` is the field of `key`. */
static mt_status set_paths(mt_config *config, const char *key, mt_path_list *list,
                           const char *const *paths, const char *flag, mt_error *err)
{
    MT_TRY(mt_config_set(config, key, "", flag, err));
    for (; paths && *paths; paths++) {
        MT_TRY(require_path(*paths, flag, err));
        if (mt_path_list_add(list, NULL, *paths, err) == MT_OK) continue;
        mt_error_prefix(err, "%s", flag);
        return err->status;
    }
    return MT_OK;
}

mt_status mt_config_set_data(mt_config *config, const char *first, const char *const *more,
                             mt_error *err)
{
    MT_TRY(require_path(first, "--data", err));
    MT_TRY(mt_config_set(config, "data.path", first, "--data", err));
    return set_paths(config, "data.join", &config->data.join, more, "--data", err);
}

mt_status mt_config_set_features(mt_config *config, const char *const *paths, mt_error *err)
{
    return set_paths(config, "data.features", &config->data.features, paths, "--features", err);
}

const char *mt_config_origin(const mt_config *config, const char *key)
{
    const mt_config_key *found;
    mt_error ignored;
    if (mt_key_find(key, &found, &ignored) != MT_OK) return "unknown key";
    return config->origins[found - mt_config_keys];
}

/* Fails unless `holds`; the message reads "<key> must <rule> <other>", with values and origins. */
static mt_status require(const mt_config *config, bool holds, const char *key, double value,
                         const char *rule, const char *other, double other_value, mt_error *err)
{
    if (holds) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s = %g (%s) must %s %s = %g (%s)", key, value,
                   mt_config_origin(config, key), rule, other, other_value,
                   mt_config_origin(config, other));
}

static mt_status check_sampling(const mt_config *config, const mt_sampling_config *sampling,
                                const char *negative, const char *positive, mt_error *err)
{
    return require(config, sampling->negative_iou <= sampling->positive_iou, negative,
                   sampling->negative_iou, "not exceed", positive, sampling->positive_iou, err);
}

/* Fails unless `holds`; the message reads "<origin>: <key> = <value>: <rule>, and <other> is ...".
 */
static mt_status suit(const mt_config *config, bool holds, const char *key, const char *rule,
                      const char *other, mt_error *err)
{
    if (holds) return MT_OK;
    const mt_config_key *first, *second;
    MT_TRY(mt_key_find(key, &first, err));
    MT_TRY(mt_key_find(other, &second, err));
    mt_text text = {0};
    mt_text_printf(&text, "%s: %s = ", mt_config_origin(config, key), key);
    mt_key_format(first, config, &text);
    mt_text_printf(&text, ": %s, and %s = ", rule, other);
    mt_key_format(second, config, &text);
    mt_text_printf(&text, " (%s)", mt_config_origin(config, other));
    if (mt_text_check(&text, err) == MT_OK) mt_error_set(err, MT_ERR_INPUT, "%s", text.data);
    mt_text_free(&text);
    return err->status;
}

static mt_status check_ssh(const mt_config *config, mt_error *err)
{
    MT_TRY(suit(config, config->model.backbone != MT_ALEXNET, "model.backbone",
                "SSH needs VGG16 or a ResNet", "model.type", err));
    MT_TRY(suit(config, config->model.neck == MT_NECK_NONE, "model.neck",
                "SSH needs model.neck = none", "model.type", err));
    MT_TRY(suit(config, config->ssh.sizes.count % MT_SSH_MODULES == 0, "ssh.sizes",
                "each of the three modules needs as many sizes", "model.type", err));
    return check_sampling(config, &config->ssh.sampling, "ssh.negative_iou", "ssh.positive_iou",
                          err);
}

mt_status mt_config_check_model(const mt_config *config, mt_error *err)
{
    const mt_model_config *model = &config->model;
    if (model->type == MT_MODEL_MLB)
        return suit(config, config->data.sampler == MT_SAMPLER_SHUFFLE, "data.sampler",
                    "questions are only shuffled", "model.type", err);
    if (model->type == MT_DETECTOR_SSH) return check_ssh(config, err);
    const bool pyramid = model->neck == MT_NECK_FPN, has_rpn = model->type != MT_DETECTOR_FAST_RCNN;
    const int sizes = config->rpn.sizes.count, sides = config->yolo.anchors.count;
    if (mt_yolo_anchor_count(model))
        return suit(config, sides == 0 || sides == 2 * mt_yolo_anchor_count(model), "yolo.anchors",
                    "yolov3 needs 18 numbers and yolov3_tiny 12", "model.type", err);
    MT_TRY(suit(config, !pyramid || model->backbone < MT_ALEXNET, "model.backbone",
                "it needs model.neck = none", "model.neck", err));
    MT_TRY(suit(config, !has_rpn || !pyramid || sizes == PYRAMID_LEVELS, "rpn.sizes",
                "a pyramid needs exactly 5 numbers", "model.neck", err));
    return suit(config, !has_rpn || pyramid || sizes * config->rpn.ratios.count <= MAX_ANCHORS,
                "rpn.sizes", "one map takes at most 16 anchors, sizes times ratios", "rpn.ratios",
                err);
}

mt_status mt_config_resolve_metric(mt_config *config, mt_error *err)
{
    const bool answers = config->model.type == MT_MODEL_MLB;
    const bool rpn = config->model.type == MT_DETECTOR_RPN;
    const bool masks = config->model.type == MT_DETECTOR_MASK_RCNN;
    const bool wider = config->eval.protocol == MT_PROTOCOL_WIDER;
    const bool voc = !wider && config->eval.protocol != MT_PROTOCOL_COCO;
    if (config->eval.metric == MT_METRIC_AUTO)
        config->eval.metric = answers ? MT_METRIC_ACCURACY
                              : rpn   ? MT_METRIC_AR1000
                              : voc   ? MT_METRIC_VOC_AP
                              : wider ? MT_METRIC_WIDER_AP
                              : masks ? MT_METRIC_MASK_AP
                                      : MT_METRIC_AP;
    const mt_metric_kind metric = config->eval.metric;
    MT_TRY(suit(config, answers == (metric == MT_METRIC_ACCURACY), "eval.metric",
                answers ? "answers have only an accuracy" : "it measures answers to questions",
                "model.type", err));
    if (answers) return MT_OK;
    const bool of_masks = metric >= MT_METRIC_MASK_AP && metric <= MT_METRIC_MASK_AR;
    MT_TRY(suit(config, rpn == (metric >= MT_METRIC_AR100), "eval.metric",
                rpn ? "an RPN alone has only ar100 and ar1000" : "it measures an RPN alone",
                "model.type", err));
    MT_TRY(suit(config, masks || !of_masks, "eval.metric", "it measures masks", "model.type", err));
    MT_TRY(suit(config, wider || metric < MT_METRIC_WIDER_AP || metric > MT_METRIC_WIDER_HARD,
                "eval.metric", "it needs the protocol wider", "eval.protocol", err));
    return suit(config, voc || metric != MT_METRIC_VOC_AP, "eval.metric", "it needs a VOC protocol",
                "eval.protocol", err);
}

mt_status mt_config_check(const mt_config *config, mt_error *err)
{
    const int batch = config->train.batch, micro = config->train.micro_batch;
    char limit[64];
    snprintf(limit, sizeof limit, "be at most %d times", MAX_MICRO_BATCHES);
    MT_TRY(require(config, batch % micro == 0, "train.micro_batch", micro, "divide", "train.batch",
                   batch, err));
    MT_TRY(require(config, batch / micro <= MAX_MICRO_BATCHES, "train.batch", batch, limit,
                   "train.micro_batch", micro, err));
    const int scale = config->train.loss_scale;
    if (scale & (scale - 1))
        return mt_fail(err, MT_ERR_INPUT, "%s: train.loss_scale = %d: must be a power of two",
                       mt_config_origin(config, "train.loss_scale"), scale);
    MT_TRY(
        check_sampling(config, &config->rpn.sampling, "rpn.negative_iou", "rpn.positive_iou", err));
    return check_sampling(config, &config->roi.sampling, "roi.negative_iou", "roi.positive_iou",
                          err);
}
