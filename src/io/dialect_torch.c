/* The names of torchvision, which timm shares, and of transformers. */
#include "io/dialect.h"

#include <stdio.h>
#include <string.h>

/* Before version 0.13, the pyramid's and the RPN's layers lacked their last one or two ".0", and
 * the mask head's had other names. */
static void take_older_name(const mt_naming *naming, char name[MT_TENSOR_NAME_MAX])
{
    char older[MT_TENSOR_NAME_MAX];
    memcpy(older, name, sizeof older);
    if (mt_mask_conv_of(name) && !mt_naming_has(naming, name))
        snprintf(older, sizeof older, MT_MASK_CONVS "mask_fcn%d%s", mt_mask_conv_of(name),
                 strrchr(name, '.'));
    while (!mt_naming_has(naming, older)) {
        char *field = strrchr(older, '.');
        if (field - older < 2 || strncmp(field - 2, ".0", 2) != 0) return;
        memmove(field - 2, field, strlen(field) + 1);
    }
    memcpy(name, older, sizeof older);
}

static void locate_in_torchvision(const mt_naming *naming, const char *param,
                                  mt_tensor_origin *origin)
{
    if (mt_is_plain_param(param)) return;
    const bool body = mt_has_prefix(param, MT_BODY);
    snprintf(origin->name, sizeof origin->name, "%s", param + (body ? strlen(MT_BODY) : 0));
    if (!body) take_older_name(naming, origin->name);
}

/* torchvision runs these three downloads with no epsilon. Their names end in their SHA-256. */
static mt_status torchvision_conventions(const mt_naming *naming, mt_text *ini, mt_error *err)
{
    static const char *const coco_v1[] = {"-258fb6c6", "-bf2d0c1e", "-fc266e95"};
    const char *name = mt_path_name(mt_tensor_file_path(naming->file));
    for (size_t i = 0; i < MT_COUNT(coco_v1); i++)
        if (strstr(name, coco_v1[i])) mt_text_printf(ini, "[model]\nnorm_eps = 0\n");
    return mt_text_check(ini, err);
}

const mt_dialect mt_torchvision_dialect = {.name = "torchvision",
                                           .landmark = "layer1.0.conv1.weight",
                                           .bodies = {MT_BODY},
                                           .stages = "layer",
                                           .last_stage = "layer4.",
                                           .locate = locate_in_torchvision,
                                           .conventions = torchvision_conventions};

static void locate_in_transformers(const mt_naming *naming, const char *param,
                                   mt_tensor_origin *origin)
{
    (void)naming;
    mt_resnet_param p;
    if (!mt_resnet_param_of(param, &p)) return;
    char *name = origin->name;
    const size_t size = sizeof origin->name;
    const char *part = p.norm ? "normalization" : "convolution";
    if (p.stage == 0)
        snprintf(name, size, "embedder.embedder.%s.%s", part, p.field);
    else if (p.conv == 0)
        snprintf(name, size, "encoder.stages.%d.layers.%d.shortcut.%s.%s", p.stage - 1, p.block,
                 part, p.field);
    else
        snprintf(name, size, "encoder.stages.%d.layers.%d.layer.%d.%s.%s", p.stage - 1, p.block,
                 p.conv - 1, part, p.field);
}

const mt_dialect mt_transformers_dialect = {
    .name = "transformers",
    .landmark = "encoder.stages.0.layers.0.layer.0.convolution.weight",
    .stages = "encoder.",
    .last_stage = "encoder.stages.3.",
    .locate = locate_in_transformers};
