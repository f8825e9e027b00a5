/* Our YOLO models, under their own names. Darknet's files are given the same ones. */
#include "io/architecture.h"

#include "io/darknet_file.h"

#include <stdio.h>

static void locate_as_it_is(const mt_naming *naming, const char *param, mt_tensor_origin *origin)
{
    (void)naming;
    snprintf(origin->name, sizeof origin->name, "%s", param);
}

static int64_t outputs_of(const mt_naming *naming, const mt_darknet *net, int layer)
{
    const mt_name name = mt_name_of("%s.weight", mt_darknet_names_of(net, layer).conv.text);
    const mt_file_tensor *tensor = mt_naming_tensor(naming, name.text);
    return tensor && tensor->rank == 4 && tensor->shape[0] <= INT32_MAX ? tensor->shape[0] : 0;
}

mt_architecture mt_yolo_architecture(const mt_naming *naming)
{
    const mt_darknet_file *file = mt_tensor_file_darknet(naming->file);
    const bool tiny =
        file ? file->cfg.net.tiny : !mt_naming_has(naming, MT_DARKNET_BODY "1.conv.weight");
    const mt_darknet usual = mt_darknet_of(tiny, MT_DARKNET_WIDTH, 1);
    const int widest = mt_darknet_widest(&usual);
    mt_architecture a = {.backbone = tiny ? "Darknet's tiny network" : "Darknet-53",
                         .recipe = tiny ? "yolov3_tiny.ini" : "yolov3.ini",
                         .yolo = tiny ? MT_DETECTOR_YOLOV3_TINY : MT_DETECTOR_YOLOV3,
                         .width = file ? file->cfg.net.width
                                       : outputs_of(naming, &usual, widest) * MT_DARKNET_WIDTH /
                                             usual.layers[widest].outputs};
    const int64_t length = outputs_of(naming, &usual, usual.count - 2) / MT_YOLO_ANCHORS;
    if (length <= MT_YOLO_CLASSES) return a;
    a.classes = length - MT_YOLO_CLASSES;
    a.type = tiny ? "yolov3_tiny" : "yolov3";
    a.title = tiny ? "YOLOv3-tiny" : "YOLOv3";
    return a;
}

static mt_status write_conventions(const mt_naming *naming, mt_text *ini, mt_error *err)
{
    mt_text_printf(ini, "[model]\nchannel_order = rgb\npixel_mean = 0, 0, 0\n"
                        "pixel_std = 255, 255, 255\n");
    const mt_darknet_file *file = mt_tensor_file_darknet(naming->file);
    if (file) mt_text_printf(ini, "norm_eps = %g\n", MT_DARKNET_EPS);
    if (file && mt_darknet_is_whole(file)) {
        const mt_darknet_cfg *cfg = &file->cfg;
        const bool darknet = cfg->coding == MT_YOLO_DARKNET;
        mt_text_printf(ini, "[data]\nletterbox = true\n%s[yolo]\nbox_coding = %s\nanchors = ",
                       darknet ? "fill = 127.5\n" : "", darknet ? "darknet" : "ultralytics");
        for (int i = 0; i < cfg->anchors.count; i++)
            mt_text_printf(ini, "%s%.9g", i ? ", " : "", cfg->anchors.values[i]);
        mt_text_printf(ini, "\n");
    }
    return mt_text_check(ini, err);
}

const mt_dialect mt_yolo_dialect = {.name = "Darknet",
                                    .landmark = MT_DARKNET_BODY "0.conv.weight",
                                    .stages = MT_DARKNET_BODY,
                                    .locate = locate_as_it_is,
                                    .conventions = write_conventions};
