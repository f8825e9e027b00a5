/* The feature pyramid (Lin et al. 2017, section 3). */
#include "models/parts.h"

static mt_value conv(mt_graph *g, const mt_model_config *config, const char *name, int level,
                     mt_value x, int size)
{
    const float fan_in = (float)(mt_shape(g, x).c * size * size);
    const mt_conv_layer layer = {.parts = {{.name = mt_name_of("backbone.fpn.%s.%d.0", name, level),
                                            .outputs = config->fpn_channels,
                                            .weights = {MT_INIT_UNIFORM, sqrtf(3 / fan_in)}}},
                                 .size = size,
                                 .pad = size / 2,
                                 .frozen = mt_is_frozen(config, MT_PART_BACKBONE)};
    return mt_conv(g, &layer, x);
}

mt_pyramid mt_fpn(mt_graph *g, const mt_model_config *config, mt_pyramid body)
{
    mt_pyramid p = body;
    mt_value merged = MT_NO_VALUE;
    for (int l = body.count - 1; l >= 0; l--) {
        const mt_value lateral = conv(g, config, "inner_blocks", l, body.levels[l], 1);
        merged = merged ? mt_add(g, lateral, mt_upsample(g, merged)) : lateral;
        p.levels[l] = conv(g, config, "layer_blocks", l, merged, 3);
    }
    return p;
}
