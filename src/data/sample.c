#include "data/sample.h"

#include "base/memory.h"
#include "math/philox.h"

#include <math.h>

enum { SIZE_STEP = 32, LARGEST_SIZE = 16384 };

_Static_assert((int)MT_LIST_MAX <= (int)MT_MOST_SIZES, "data.min_size fits in an mt_size_list");

/* Multiples of 32. Each costs a plan, so a wide range is crossed in longer strides. */
static mt_size_list sizes_between(double low, double high)
{
    const int first = (int)fmax(round(low / SIZE_STEP), 1);
    const int last = (int)fmax(round(fmin(high, LARGEST_SIZE) / SIZE_STEP), first);
    const int stride = (last - first) / MT_MOST_SIZES + 1;
    mt_size_list sizes = {0};
    for (int at = first + (last - first) % stride / 2; at <= last; at += stride)
        sizes.values[sizes.count++] = at * SIZE_STEP;
    return sizes;
}

mt_size_list mt_training_sizes(const mt_config *config)
{
    const mt_number_list *listed = &config->data.min_size;
    const double spread = config->augment.multi_scale;
    mt_size_list sizes = {.count = listed->count};
    double low = LARGEST_SIZE, high = 0;
    for (int i = 0; i < listed->count; i++) {
        sizes.values[i] = (int)listed->values[i];
        low = fmin(low, listed->values[i]);
        high = fmax(high, listed->values[i]);
    }
    return spread > 0 ? sizes_between(low * (1 - spread), high * (1 + spread)) : sizes;
}

mt_size mt_sized(mt_size_rule sizing, const mt_image_record *image)
{
    if (!sizing.letterbox)
        return mt_resized_size((mt_size){image->width, image->height}, sizing.min_size,
                               sizing.max_size, sizing.kind);
    /* Halves round to even, as in Python and ONNX. */
    const double scale = sizing.min_size / fmax(image->width, image->height);
    return (mt_size){(int)fmax(rint(image->width * scale), 1),
                     (int)fmax(rint(image->height * scale), 1)};
}

static mt_size_rule sizing_of(const mt_config *config, int min_size)
{
    const mt_data_config *data = &config->data;
    return (mt_size_rule){data->resize, data->letterbox, min_size, data->max_size};
}

mt_size mt_scaled_size(const mt_config *config, const mt_image_record *image, int min_size)
{
    return mt_sized(sizing_of(config, min_size), image);
}

uint16_t mt_fill_value(const mt_config *config)
{
    return (uint16_t)lround(config->data.fill * MT_PIXEL_ONE);
}

/* Both bars of an axis together. */
static int bars_around(int length, int side, bool square)
{
    const int padded = (int)mt_round_up((size_t)length, MT_EVALUATION_PAD);
    return (square || padded > side ? side : padded) - length;
}

static mt_sample sized_sample(const mt_store *store, const mt_config *config, uint32_t image,
                              mt_size_rule sizing, bool training)
{
    const mt_size size = mt_sized(sizing, &store->images[image]);
    mt_sample sample = {.image = image,
                        .position = image,
                        .transform = {.kind = sizing.kind, .size = size},
                        .fill = mt_fill_value(config),
                        .sizing = sizing};
    if (sizing.letterbox) {
        const bool square = training || config->eval.square;
        const int across = bars_around(size.width, sizing.min_size, square);
        const int down = bars_around(size.height, sizing.min_size, square);
        sample.bars = (mt_bars){across / 2, down / 2, across - across / 2, down - down / 2};
    }
    return sample;
}

mt_sample mt_plain_sample(const mt_store *store, const mt_config *config, uint32_t image,
                          int min_size, bool training)
{
    return sized_sample(store, config, image, sizing_of(config, min_size), training);
}

int mt_view_count(const mt_config *config)
{
    return config->eval.pyramid.count ? config->eval.pyramid.count : 1;
}

int mt_largest_view(const mt_config *config)
{
    const mt_number_list *sizes = &config->eval.pyramid;
    int largest = 0;
    for (int view = 1; view < sizes->count; view++)
        if (sizes->values[view] > sizes->values[largest]) largest = view;
    return largest;
}

bool mt_is_largest_of_several(const mt_config *config, int view)
{
    return mt_view_count(config) > 1 && view == mt_largest_view(config);
}

mt_size_rule mt_view_sizing(const mt_config *config, int view)
{
    const mt_eval_config *eval = &config->eval;
    if (!eval->pyramid.count) return sizing_of(config, eval->min_size);
    mt_size_rule sizing = sizing_of(config, (int)eval->pyramid.values[view]);
    sizing.max_size = (int)lround(sizing.min_size * eval->pyramid_aspect);
    return sizing;
}

mt_sample mt_evaluation_view(const mt_store *store, const mt_config *config, uint32_t image,
                             int view)
{
    return sized_sample(store, config, image, mt_view_sizing(config, view), false);
}

mt_sample mt_evaluation_sample(const mt_store *store, const mt_config *config, uint32_t image)
{
    return mt_evaluation_view(store, config, image, mt_largest_view(config));
}

/* Uniform between -reach and reach. */
static double either_way(mt_random *random, double reach)
{
    return (2 * mt_random_uniform(random) - 1) * reach;
}

static mt_mosaic draw_mosaic(mt_random *random, const mt_augment_config *limits)
{
    mt_mosaic mosaic = {.on = mt_random_uniform(random) < limits->mosaic};
    mosaic.own_corner = (int)mt_random_below(random, MT_MOSAIC_IMAGES);
    for (int axis = 0; axis < 2; axis++)
        mosaic.joint[axis] = 1 + either_way(random, 0.5);
    return mosaic;
}

static mt_motion draw_motion(mt_random *random, const mt_augment_config *limits)
{
    const double degree = M_PI / 180;
    mt_motion motion = {.on = limits->scale + limits->shift + limits->rotate + limits->shear > 0,
                        .largest_zoom = 1 + limits->scale};
    motion.zoom = 1 + either_way(random, limits->scale);
    motion.angle = either_way(random, limits->rotate * degree);
    for (int axis = 0; axis < 2; axis++)
        motion.shear[axis] = either_way(random, limits->shear * degree);
    for (int axis = 0; axis < 2; axis++)
        motion.shift[axis] = either_way(random, limits->shift);
    return motion;
}

static mt_colour_gains draw_colours(mt_random *random, const mt_augment_config *limits)
{
    mt_colour_gains gains = {.on = limits->hue + limits->saturation + limits->value > 0};
    gains.hue = (float)(1 + either_way(random, limits->hue));
    gains.saturation = (float)(1 + either_way(random, limits->saturation));
    gains.value = (float)(1 + either_way(random, limits->value));
    return gains;
}

/* Where a whole step has one size, nothing is lost to padding and no worker waits for another. */
static int draw_size(mt_random *random, const mt_config *config, uint64_t position)
{
    const mt_size_list sizes = mt_training_sizes(config);
    const int own = sizes.values[mt_random_below(random, (uint32_t)sizes.count)];
    if (!config->data.letterbox && config->augment.multi_scale == 0) return own;
    mt_random of_step = mt_random_open(config->train.seed, MT_RANDOM_AUGMENT,
                                       position - position % (uint64_t)config->train.batch);
    return sizes.values[mt_random_below(&of_step, (uint32_t)sizes.count)];
}

/* Everything is drawn, used or not, so that changing one key leaves the other draws as they are. */
mt_sample mt_augmented_sample(const mt_store *store, const mt_config *config, uint32_t image,
                              uint64_t position)
{
    mt_random random = mt_random_open(config->train.seed, MT_RANDOM_AUGMENT, position);
    mt_sample sample =
        mt_plain_sample(store, config, image, draw_size(&random, config, position), true);
    sample.position = position;
    sample.transform.flip_x = mt_random_uniform(&random) < config->data.flip;
    sample.transform.flip_y = mt_random_uniform(&random) < config->data.flip_vertical;
    sample.mosaic = draw_mosaic(&random, &config->augment);
    sample.motion = draw_motion(&random, &config->augment);
    sample.motion.on |= sample.mosaic.on;
    sample.colours = draw_colours(&random, &config->augment);
    return sample;
}

mt_size mt_sample_frame(const mt_sample *sample)
{
    const mt_size size = sample->transform.size;
    const mt_bars bars = sample->bars;
    return (mt_size){bars.left + size.width + bars.right, bars.top + size.height + bars.bottom};
}
