/* ResNet (He et al. 2016). */
#include "models/parts.h"

typedef struct {
    mt_graph *g;
    const mt_model_config *config;
    mt_part part;
    int stage; /* 0 is the stem */
    mt_name scope;
} builder;

static mt_conv_layer conv_norm(const builder *b, const char *conv, const char *norm, int outputs,
                               int size, int stride)
{
    const mt_init he = {MT_INIT_NORMAL, sqrtf(2.0F / (float)(outputs * size * size))};
    /* A head's batch is padded with empty boxes, which must not count in any statistics. */
    const bool trains = b->config->norm == MT_NORM_BATCH && b->part != MT_PART_HEAD;
    return (mt_conv_layer){
        .parts = {{.name = mt_name_of("%s.%s", b->scope.text, conv), outputs, he}},
        .norm = {mt_name_of("%s.%s", b->scope.text, norm), trains, (float)b->config->norm_eps, 1},
        .size = size,
        .stride = stride,
        .pad = size / 2,
        .frozen = b->stage < b->config->freeze || mt_is_frozen(b->config, b->part),
        .backbone = true};
}

static mt_value residual_block(const builder *b, mt_value x, bool bottleneck, int width, int stride)
{
    mt_graph *g = b->g;
    const int outputs = bottleneck ? 4 * width : width, depth = bottleneck ? 3 : 2;
    mt_conv_layer layers[3];
    if (bottleneck) {
        const bool early = b->config->stride_in_1x1;
        layers[0] = conv_norm(b, "conv1", "bn1", width, 1, early ? stride : 1);
        layers[1] = conv_norm(b, "conv2", "bn2", width, 3, early ? 1 : stride);
        layers[2] = conv_norm(b, "conv3", "bn3", outputs, 1, 1);
    } else {
        layers[0] = conv_norm(b, "conv1", "bn1", width, 3, stride);
        layers[1] = conv_norm(b, "conv2", "bn2", width, 3, 1);
    }
    /* A weak branch at the start keeps a deep untrained body from blowing up. */
    layers[depth - 1].norm.gamma = 0.25F;

    mt_value branch = x;
    for (int i = 0; i < depth; i++)
        branch = mt_conv(g, &layers[i], i ? mt_relu(g, branch) : branch);
    if (stride != 1 || mt_shape(g, x).c != outputs) {
        const mt_conv_layer projection =
            conv_norm(b, "downsample.0", "downsample.1", outputs, 1, stride);
        x = mt_conv(g, &projection, x);
    }
    return mt_relu(g, mt_add(g, branch, x));
}

static mt_value stage(builder b, const char *prefix, mt_value x)
{
    static const struct {
        bool bottleneck;
        int blocks[4];
    } variants[] = {[MT_RESNET18] = {false, {2, 2, 2, 2}},
                    [MT_RESNET34] = {false, {3, 4, 6, 3}},
                    [MT_RESNET50] = {true, {3, 4, 6, 3}},
                    [MT_RESNET101] = {true, {3, 4, 23, 3}},
                    [MT_RESNET152] = {true, {3, 8, 36, 3}}};
    const mt_model_config *config = b.config;
    for (int block = 0; block < variants[config->backbone].blocks[b.stage - 1]; block++) {
        b.scope = mt_name_of("%slayer%d.%d", prefix, b.stage, block);
        x = residual_block(&b, x, variants[config->backbone].bottleneck,
                           config->width << (b.stage - 1), block == 0 && b.stage > 1 ? 2 : 1);
    }
    return x;
}

mt_pyramid mt_resnet(mt_graph *g, const mt_model_config *config, mt_value image, int stages)
{
    builder b = {g, config, MT_PART_BACKBONE, 0, mt_name_of("backbone.body")};
    mt_conv_layer stem = conv_norm(&b, "conv1", "bn1", config->width, 7, 2);
    stem.inputs = 3;
    mt_value x = mt_max_pool(g, mt_relu(g, mt_conv(g, &stem, image)), 3, 2, 1);

    mt_pyramid body = {.count = stages, .finest_stride = 4};
    for (b.stage = 1; b.stage <= body.count; b.stage++)
        body.levels[b.stage - 1] = x = stage(b, "backbone.body.", x);
    return body;
}

mt_value mt_resnet_head(mt_graph *g, const mt_model_config *config, mt_value pooled)
{
    const builder b = {g, config, MT_PART_HEAD, .stage = 4};
    return mt_average_pool(g, stage(b, MT_C4_HEAD, pooled));
}
