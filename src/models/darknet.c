/* The layers of YOLOv3 (Redmon and Farhadi 2018), numbered as in Darknet's own .cfg files. */
#include "models/darknet.h"

#include "base/memory.h"

/* Returns its number. Unless told otherwise, a layer keeps the channels of the one before. */
static int append(mt_darknet *net, mt_darknet_layer layer)
{
    const mt_darknet_layer before =
        net->count ? net->layers[net->count - 1] : (mt_darknet_layer){.outputs = 3, .stage = -1};
    layer.inputs = before.outputs;
    if (!layer.outputs) layer.outputs = layer.inputs;
    layer.stage = before.stage + (layer.stride == 2);
    net->layers[net->count] = layer;
    return net->count++;
}

/* `channels` are those of the published width. */
static int conv(mt_darknet *net, int channels, int size, int stride)
{
    const int outputs = (int)mt_round_up((size_t)(channels * net->width / MT_DARKNET_WIDTH), 8);
    return append(net, (mt_darknet_layer){MT_DARKNET_CONV, .outputs = outputs, size, stride});
}

static void route(mt_darknet *net, int first, int second)
{
    const int outputs = net->layers[first].outputs + (second ? net->layers[second].outputs : 0);
    append(net, (mt_darknet_layer){MT_DARKNET_ROUTE, .outputs = outputs, .from = {first, second}});
}

/* From the last layer, `channels` wide, to one level's boxes. Then, but for the finest level, from
 * that same layer up to `finer`, a map of the body. */
static void predict(mt_darknet *net, int level, int channels, int finer)
{
    const int branch = net->count - 1;
    conv(net, 2 * channels, 3, 1);
    append(net, (mt_darknet_layer){MT_DARKNET_LOGITS,
                                   .outputs = MT_YOLO_ANCHORS * (MT_YOLO_CLASSES + net->classes),
                                   .size = 1, .stride = 1, .level = level});
    append(net, (mt_darknet_layer){MT_DARKNET_YOLO, .level = level});
    if (level == 0) return;
    route(net, branch, 0);
    conv(net, channels / 2, 1, 1);
    route(net, append(net, (mt_darknet_layer){MT_DARKNET_UPSAMPLE, .stride = 2}), finer);
}

static void list_full(mt_darknet *net)
{
    static const int blocks[] = {1, 2, 8, 8, 4};
    int ends[MT_COUNT(blocks)];
    conv(net, 32, 3, 1);
    for (size_t s = 0; s < MT_COUNT(blocks); s++) {
        ends[s] = conv(net, 64 << s, 3, 2);
        for (int block = 0; block < blocks[s]; block++) {
            conv(net, 32 << s, 1, 1);
            conv(net, 64 << s, 3, 1);
            ends[s] = append(net, (mt_darknet_layer){MT_DARKNET_SHORTCUT, .from = {ends[s]}});
        }
    }
    net->body_count = net->count;
    for (int level = 2; level >= 0; level--) {
        for (int i = 0; i < 5; i++)
            conv(net, (i % 2 ? 256 : 128) << level, i % 2 ? 3 : 1, 1);
        predict(net, level, 128 << level, ends[level + 1]);
    }
}

static void list_tiny(mt_darknet *net)
{
    int ends[6];
    for (int s = 0; s < 6; s++) {
        ends[s] = conv(net, 16 << s, 3, 1);
        append(net, (mt_darknet_layer){MT_DARKNET_MAX_POOL, .size = 2, .stride = s < 5 ? 2 : 1});
    }
    net->body_count = conv(net, 1024, 3, 1) + 1;
    conv(net, 256, 1, 1);
    predict(net, 1, 256, ends[4]);
    predict(net, 0, 128, 0);
}

mt_darknet mt_darknet_of(bool tiny, int width, int classes)
{
    mt_darknet net = {tiny, width, classes, .levels = tiny ? 2 : 3, .finest_stride = tiny ? 16 : 8};
    (tiny ? list_tiny : list_full)(&net);
    /* The stem, as a ResNet's, reaches beyond the first halving. */
    for (int i = 0; i < net.body_count; i++)
        net.layers[i].stage = mt_max_int(net.layers[i].stage, 0);
    return net;
}

mt_darknet_names mt_darknet_names_of(const mt_darknet *net, int layer)
{
    if (net->layers[layer].kind == MT_DARKNET_LOGITS)
        return (mt_darknet_names){.conv = mt_name_of(MT_DARKNET_OUTPUT "%d", layer)};
    const char *part = layer < net->body_count ? MT_DARKNET_BODY : "head.darknet.";
    return (mt_darknet_names){mt_name_of("%s%d.conv", part, layer),
                              mt_name_of("%s%d.norm", part, layer)};
}

const double *mt_darknet_anchors(bool tiny)
{
    static const double of_tiny[] = {10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319};
    static const double of_full[] = {10, 13, 16,  30,  33, 23,  30,  61,  62,
                                     45, 59, 119, 116, 90, 156, 198, 373, 326};
    return tiny ? of_tiny : of_full;
}
