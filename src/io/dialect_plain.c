/* AlexNet and VGG16 as torchvision and timm name them: as a classifier's `features`, or as the
 * backbone of a FasterRCNN. */
#include "io/dialect.h"

#include <stdio.h>
#include <string.h>

/* A classifier's hidden layers are the detector's. */
static void locate_head(const mt_naming *naming, const char *param, mt_tensor_origin *origin)
{
    static const char *const alexnet[] = {"classifier.1", "classifier.4"};
    static const char *const vgg[] = {"classifier.0", "classifier.3"};
    static const char *const timm[] = {"pre_logits.fc1", "pre_logits.fc2"};
    mt_torchvision_dialect.locate(naming, param, origin);
    const bool first = mt_has_prefix(param, MT_FC6);
    if ((!first && !mt_has_prefix(param, MT_FC7)) || mt_naming_has(naming, origin->name)) return;
    const char *const *layers = mt_naming_has(naming, "pre_logits.fc1.weight") ? timm
                                : mt_naming_has(naming, "classifier.1.weight") ? alexnet
                                : mt_naming_has(naming, "classifier.0.weight") ? vgg
                                                                               : NULL;
    if (layers)
        snprintf(origin->name, sizeof origin->name, "%s%s", layers[!first], strrchr(param, '.'));
}

static void locate_in_plain(const mt_naming *naming, const char *param, mt_tensor_origin *origin)
{
    if (mt_is_plain_param(param))
        snprintf(origin->name, sizeof origin->name, "%s%s", naming->dialect->stages,
                 param + strlen(MT_PLAIN_BODY));
    else if (mt_part_of(param) != MT_PART_BACKBONE)
        locate_head(naming, param, origin);
}

const mt_dialect mt_plain_classifier_dialect = {.name = "torchvision",
                                                .landmark = "features.10.weight",
                                                .bodies = {MT_PLAIN_BODY},
                                                .stages = "features.",
                                                .locate = locate_in_plain};

const mt_dialect mt_plain_detector_dialect = {.name = "torchvision",
                                              .landmark = MT_PLAIN_BODY "10.weight",
                                              .stages = MT_PLAIN_BODY,
                                              .locate = locate_in_plain};
