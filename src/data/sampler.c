#include "data/sampler.h"

#include <math.h>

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

static mt_sample augmented(const mt_sampler *sampler, uint32_t image, uint64_t position)
{
    mt_sample sample = mt_augmented_sample(sampler->store, sampler->config, image, position);
    for (uint32_t k = 0; sample.mosaic.on && k < MT_MOSAIC_IMAGES - 1; k++)
        sample.mosaic.partners[k] = mt_order_partner(&sampler->order, position, k);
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
