/* Stacks of convolutions without norms, as torchvision has them: AlexNet (Krizhevsky 2014) and
 * VGG16 (Simonyan and Zisserman 2015). Both lack their last pooling, and so end at stride 16. */
#include "models/parts.h"

enum { STAGES = 5 };

typedef struct {
    int convs, widths; /* each gives this many times model.width */
    int size, stride, pad;
    int pool; /* the window of the pooling that follows, or 0 */
} stage;

static const stage alexnet[STAGES] = {{1, 1, 11, 4, 2, 3},
                                      {1, 3, 5, 1, 2, 3},
                                      {1, 6, 3, 1, 1, 0},
                                      {1, 4, 3, 1, 1, 0},
                                      {1, 4, 3, 1, 1, 0}};
static const stage vgg16[STAGES] = {{2, 1, 3, 1, 1, 2},
                                    {2, 2, 3, 1, 1, 2},
                                    {3, 4, 3, 1, 1, 2},
                                    {3, 8, 3, 1, 1, 2},
                                    {3, 8, 3, 1, 1, 0}};

mt_pyramid mt_plain_net(mt_graph *g, const mt_model_config *config, mt_value image)
{
    const stage *stages = config->backbone == MT_ALEXNET ? alexnet : vgg16;
    mt_pyramid last = {.count = 2, .finest_stride = 8};
    mt_value x = image;
    int module = 0; /* torchvision numbers the ReLUs and poolings too */
    for (int s = 0; s < STAGES; s++) {
        const stage *own = &stages[s];
        for (int i = 0; i < own->convs; i++, module += 2) {
            const int inputs = module ? mt_shape(g, x).c : 3;
            const mt_init he = {MT_INIT_NORMAL,
                                sqrtf(2.0F / (float)(inputs * own->size * own->size))};
            const mt_conv_layer layer = {
                .parts = {{mt_name_of("backbone.%d", module), own->widths * config->width, he}},
                .size = own->size,
                .stride = own->stride,
                .pad = own->pad,
                .inputs = inputs,
                .frozen = s < config->freeze || mt_is_frozen(config, MT_PART_BACKBONE),
                .backbone = true};
            x = mt_relu(g, mt_conv(g, &layer, x));
        }
        last.levels[0] = last.levels[1];
        last.levels[1] = x;
        if (!own->pool) continue;
        x = mt_max_pool(g, x, own->pool, 2, 0);
        module++;
    }
    return last;
}
