#include "data/sampler.h"

#include "math/philox.h"

#include <math.h>

mt_size mt_scaled_size(const mt_config *config, const mt_image_record *image, int min_size)
{
    return mt_resized_size((mt_size){image->width, image->height}, min_size, config->data.max_size,
                           config->data.resize);
}

mt_status mt_sampler_init(mt_sampler *sampler, const mt_store *store, const mt_config *config,
                          mt_error *err)
{
    *sampler = (mt_sampler){.store = store, .config = config};
    return mt_order_init(&sampler->order, store, config, err);
}

void mt_sampler_free(mt_sampler *sampler)
{
    mt_order_free(&sampler->order);
    *sampler = (mt_sampler){0};
}

static mt_sample plain_sample(const mt_store *store, const mt_config *config, uint32_t image,
                              uint64_t position, int min_size)
{
    const mt_size size = mt_scaled_size(config, &store->images[image], min_size);
    return (mt_sample){image, position, {.kind = config->data.resize, .size = size}};
}

static mt_sample augmented(const mt_sampler *sampler, uint32_t image, uint64_t position)
{
    const mt_config *config = sampler->config;
    const mt_number_list *scales = &config->data.min_size;
    mt_random random = mt_random_open(config->train.seed, MT_RANDOM_AUGMENT, position);
    const int min_size = (int)scales->values[mt_random_below(&random, (uint32_t)scales->count)];

    mt_sample sample = plain_sample(sampler->store, config, image, position, min_size);
    sample.transform.flip_x = mt_random_uniform(&random) < config->data.flip;
    sample.transform.flip_y = mt_random_uniform(&random) < config->data.flip_vertical;
    return sample;
}

mt_sample mt_training_sample(const mt_sampler *sampler, uint64_t position)
{
    return augmented(sampler, mt_order_image(&sampler->order, position), position);
}

static mt_size shrunk_into(mt_size size, mt_size room)
{
    const double scale = fmin((double)room.width / size.width, (double)room.height / size.height);
    if (scale >= 1) return size;
    return (mt_size){(int)fmax(round(size.width * scale), 1),
                     (int)fmax(round(size.height * scale), 1)};
}

mt_sample mt_replacement_sample(const mt_sampler *sampler, uint64_t position, uint32_t attempt,
                                mt_size room)
{
    mt_sample sample =
        augmented(sampler, mt_order_replacement(&sampler->order, position, attempt), position);
    sample.transform.size = shrunk_into(sample.transform.size, room);
    return sample;
}

mt_sample mt_evaluation_sample(const mt_store *store, const mt_config *config, uint32_t image)
{
    return plain_sample(store, config, image, image, config->eval.min_size);
}
