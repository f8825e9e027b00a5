#include "data/sampler.h"

#include "base/memory.h"
#include "math/philox.h"

#include <math.h>
#include <stdlib.h>

mt_group mt_group_of(const mt_config *config, const mt_image_record *image)
{
    const bool grouped = config->data.aspect_grouping && config->train.micro_batch > 1;
    return grouped && image->height > image->width ? MT_GROUP_PORTRAIT : MT_GROUP_LANDSCAPE;
}

mt_size mt_scaled_size(const mt_config *config, const mt_image_record *image, int min_size)
{
    return mt_resized_size((mt_size){image->width, image->height}, min_size, config->data.max_size,
                           config->data.resize);
}

mt_status mt_sampler_init(mt_sampler *sampler, const mt_store *store, const mt_config *config,
                          mt_error *err)
{
    *sampler = (mt_sampler){.store = store, .config = config};
    uint32_t *next = sampler->members = mt_alloc(store->image_count, sizeof *next, err);
    if (!next) return MT_ERR_MEMORY;
    for (mt_group group = 0; group < MT_GROUP_COUNT; group++)
        for (uint32_t image = 0; image < store->image_count; image++)
            if (mt_group_of(config, &store->images[image]) == group) {
                *next++ = image;
                sampler->group_size[group]++;
            }
    return MT_OK;
}

void mt_sampler_free(mt_sampler *sampler)
{
    free(sampler->members);
    *sampler = (mt_sampler){0};
}

/* One entry of a random permutation of [0, count), without making the others: the swap-or-not
 * shuffle (Hoang, Morris and Rogaway 2012). Each round pairs the numbers up and tosses one coin
 * for each pair. */
static uint32_t shuffled(uint32_t index, uint32_t count, uint64_t key)
{
    enum { ROUNDS = 48, PIVOT = 0, COIN = 1 };
    for (uint32_t round = 0; round < ROUNDS; round++) {
        const uint32_t pivot = mt_philox((mt_philox_block){{round, PIVOT}}, key).word[0] % count;
        const uint32_t partner = (pivot + count - index) % count;
        const uint32_t pair = index > partner ? index : partner;
        if (mt_philox((mt_philox_block){{round, COIN, pair}}, key).word[0] & 1) index = partner;
    }
    return index;
}

static uint64_t order_key(const mt_sampler *sampler, uint64_t number, uint32_t stream)
{
    const mt_philox_block key =
        mt_random_block(sampler->config->train.seed, MT_RANDOM_ORDER, number, stream);
    return (uint64_t)key.word[1] << 32 | key.word[0];
}

/* Each group is an endless stream of its images, shuffled anew for every epoch. */
static uint32_t stream_image(const mt_sampler *sampler, mt_group group, uint64_t place)
{
    const uint32_t count = sampler->group_size[group];
    const uint32_t first = group == MT_GROUP_PORTRAIT ? sampler->group_size[MT_GROUP_LANDSCAPE] : 0;
    const uint64_t key = order_key(sampler, place / count, group);
    return sampler->members[first + shuffled((uint32_t)(place % count), count, key)];
}

/* Portrait micro-batches are spread evenly among the rest, at their images' share, so that both
 * streams move through their epochs at the same pace. */
static uint64_t portraits_before(const mt_sampler *sampler, uint64_t micro_batch)
{
    const uint64_t all = sampler->store->image_count, some = sampler->group_size[MT_GROUP_PORTRAIT];
    return micro_batch / all * some + (micro_batch % all * some + all / 2) / all;
}

static uint32_t image_at(const mt_sampler *sampler, uint64_t position)
{
    const uint64_t size = (uint64_t)sampler->config->train.micro_batch;
    const uint64_t micro_batch = position / size, within = position % size;
    const uint64_t portraits = portraits_before(sampler, micro_batch);
    if (portraits_before(sampler, micro_batch + 1) > portraits)
        return stream_image(sampler, MT_GROUP_PORTRAIT, portraits * size + within);
    return stream_image(sampler, MT_GROUP_LANDSCAPE, (micro_batch - portraits) * size + within);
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
    return augmented(sampler, image_at(sampler, position), position);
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
    enum { REPLACEMENTS = MT_GROUP_COUNT }; /* a stream of keys that no group uses */
    const uint32_t other = shuffled(attempt, (uint32_t)sampler->store->image_count - 1,
                                    order_key(sampler, position, REPLACEMENTS));
    mt_sample sample = augmented(sampler, other + (other >= image_at(sampler, position)), position);
    sample.transform.size = shrunk_into(sample.transform.size, room);
    return sample;
}

mt_sample mt_evaluation_sample(const mt_store *store, const mt_config *config, uint32_t image)
{
    return plain_sample(store, config, image, image, config->eval.min_size);
}
