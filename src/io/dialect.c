#include "io/dialect.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const mt_dialect *const dialects[] = {
    &mt_torchvision_dialect, &mt_transformers_dialect,     &mt_detectron2_dialect,
    &mt_caffe2_dialect,      &mt_plain_classifier_dialect, &mt_plain_detector_dialect,
    &mt_yolo_dialect};

static bool cut_end(char *text, const char *end)
{
    const size_t length = strlen(text), cut = strlen(end);
    if (length < cut || strcmp(text + length - cut, end) != 0) return false;
    text[length - cut] = '\0';
    return true;
}

static bool try_landmark(mt_tensor_file *file, const mt_dialect *dialect, const char *name,
                         mt_naming *naming)
{
    *naming = (mt_naming){.file = file, .dialect = dialect};
    snprintf(naming->body_prefix, sizeof naming->body_prefix, "%s", name);
    if (strstr(name, "optimizer.") || !cut_end(naming->body_prefix, dialect->landmark))
        return false;
    memcpy(naming->prefix, naming->body_prefix, sizeof naming->prefix);
    for (size_t i = 0; i < MT_COUNT(dialect->bodies) && dialect->bodies[i]; i++)
        if (cut_end(naming->prefix, dialect->bodies[i])) break;

    static const char *const heads[] = {"backbone.fpn.inner_blocks.0.0.weight",
                                        "rpn.head.cls_logits.weight", MT_SCORES "weight",
                                        MT_SSH "m1.cls_score.weight"};
    for (size_t i = 0; i < MT_COUNT(heads); i++)
        naming->detector |= mt_naming_tensor(naming, heads[i]) != NULL;
    return true;
}

/* Lower is better: a detector before a backbone, then the weights before their moving average. */
static size_t rank_of(const mt_naming *naming)
{
    const bool average = strcasestr(naming->prefix, "ema") || strcasestr(naming->prefix, "swa");
    return (size_t)(2 * !naming->detector + average) * MT_TENSOR_NAME_MAX + strlen(naming->prefix);
}

bool mt_naming_find(mt_tensor_file *file, mt_naming *naming)
{
    mt_naming best = {.file = file}, second = {0}, next;
    for (size_t d = 0; d < MT_COUNT(dialects); d++)
        for (size_t i = 0; i < mt_tensor_file_count(file); i++) {
            if (!try_landmark(file, dialects[d], mt_tensor_file_at(file, i)->name, &next)) continue;
            if (!best.dialect || rank_of(&next) < rank_of(&best)) {
                second = best;
                best = next;
            } else if (!second.dialect) {
                second = next;
            }
        }
    *naming = best;
    memcpy(naming->passed_over, second.prefix, sizeof second.prefix);
    return best.dialect != NULL;
}

/* Puts `prefix` before the name and looks it up. */
static ptrdiff_t find_under(const mt_naming *naming, const char *prefix,
                            char name[MT_TENSOR_NAME_MAX])
{
    char full[2 * MT_TENSOR_NAME_MAX];
    snprintf(full, sizeof full, "%s%s", prefix, name);
    snprintf(name, MT_TENSOR_NAME_MAX, "%.*s", MT_TENSOR_NAME_MAX - 1, full);
    return mt_tensor_file_find(naming->file, full);
}

static ptrdiff_t locate(const mt_naming *naming, const char *param, mt_tensor_origin *origin)
{
    *origin = (mt_tensor_origin){0};
    naming->dialect->locate(naming, param, origin);
    if (!origin->name[0]) return -1;
    const bool body = mt_has_prefix(param, MT_BODY) || mt_is_plain_param(param);
    return find_under(naming, body ? naming->body_prefix : naming->prefix, origin->name);
}

ptrdiff_t mt_naming_locate(const mt_naming *naming, const char *param, mt_tensor_origin *origin)
{
    const ptrdiff_t index = locate(naming, param, origin);
    if (index >= 0 || !mt_has_prefix(param, MT_C4_HEAD "layer")) return index;
    char in_body[MT_TENSOR_NAME_MAX];
    snprintf(in_body, sizeof in_body, MT_BODY "%s", param + strlen(MT_C4_HEAD));
    return locate(naming, in_body, origin);
}

const mt_file_tensor *mt_naming_tensor(const mt_naming *naming, const char *param)
{
    mt_tensor_origin origin;
    const ptrdiff_t index = mt_naming_locate(naming, param, &origin);
    return index < 0 ? NULL : mt_tensor_file_at(naming->file, (size_t)index);
}

bool mt_naming_has(const mt_naming *naming, const char *name)
{
    char copy[MT_TENSOR_NAME_MAX];
    snprintf(copy, sizeof copy, "%s", name);
    return find_under(naming, naming->prefix, copy) >= 0;
}

bool mt_resnet_param_of(const char *param, mt_resnet_param *out)
{
    const bool body = mt_has_prefix(param, MT_BODY);
    if (!body && !mt_has_prefix(param, MT_C4_HEAD "layer")) return false;
    const char *layer = param + strlen(body ? MT_BODY : MT_C4_HEAD);
    *out = (mt_resnet_param){.field = strrchr(param, '.') + 1};
    if (strncmp(layer, "layer", 5) == 0) {
        char *end;
        out->stage = (int)strtol(layer + 5, &end, 10);
        out->block = (int)strtol(end + 1, &end, 10);
        layer = end + 1;
    }
    /* conv1, bn1, downsample.0 or downsample.1 */
    const int number = out->field[-2] - '0';
    const bool shortcut = layer[0] == 'd';
    out->conv = shortcut ? 0 : number;
    out->norm = shortcut ? number == 1 : layer[0] == 'b';
    return true;
}

bool mt_is_plain_param(const char *param)
{
    return mt_has_prefix(param, MT_PLAIN_BODY) &&
           isdigit((unsigned char)param[strlen(MT_PLAIN_BODY)]);
}

int mt_mask_conv_of(const char *param)
{
    if (!mt_has_prefix(param, MT_MASK_CONVS)) return 0;
    return 1 + (int)strtol(param + strlen(MT_MASK_CONVS), NULL, 10);
}
