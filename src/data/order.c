#include "data/order.h"

#include "base/memory.h"
#include "data/image_weights.h"
#include "math/philox.h"

#include <math.h>
#include <stdlib.h>

/* Streams of random keys. Each group has one for its shuffles, by its own number. */
enum { REPLACEMENTS = MT_GROUP_COUNT, DRAWS, PHASES, PARTNERS = PHASES + MT_GROUP_COUNT };

/* A weight of 1. Weights are whole numbers, so that a draw can never fall outside its group. */
static const double unit = 0x1p30;

typedef struct {
    uint32_t begin, end; /* in `members` */
} member_range;

mt_group mt_group_of(const mt_config *config, const mt_image_record *image)
{
    const bool grouped =
        config->data.aspect_grouping && !config->data.letterbox && config->train.micro_batch > 1;
    return grouped && image->height > image->width ? MT_GROUP_PORTRAIT : MT_GROUP_LANDSCAPE;
}

static mt_status set_weights(mt_order *order, const double *class_ap, mt_error *err)
{
    const mt_store *store = order->store;
    const mt_data_config *data = &order->config->data;
    double *weights = mt_alloc(store->image_count, sizeof *weights, err);
    if (!weights) return MT_ERR_MEMORY;
    const mt_status status = data->sampler == MT_SAMPLER_IMAGE_WEIGHTS
                                 ? mt_image_weights(store, class_ap, weights, err)
                                 : mt_repeat_factors(store, data->repeat_threshold, weights, err);
    for (size_t i = 0; status == MT_OK && i < store->image_count; i++)
        order->before[i + 1] = order->before[i] + (uint64_t)ceil(weights[order->members[i]] * unit);
    free(weights);
    return status;
}

mt_status mt_order_init(mt_order *order, const mt_store *store, const mt_config *config,
                        mt_error *err)
{
    *order = (mt_order){.store = store, .config = config};
    uint32_t *next = order->members = mt_alloc(store->image_count, sizeof *next, err);
    if (!next) return MT_ERR_MEMORY;
    for (mt_group group = 0; group < MT_GROUP_COUNT; group++)
        for (uint32_t image = 0; image < store->image_count; image++)
            if (mt_group_of(config, &store->images[image]) == group) {
                *next++ = image;
                order->group_size[group]++;
            }
    if (config->data.sampler == MT_SAMPLER_SHUFFLE) return MT_OK;
    order->before = mt_alloc(store->image_count + 1, sizeof *order->before, err);
    return order->before ? set_weights(order, NULL, err) : MT_ERR_MEMORY;
}

mt_status mt_order_weigh(mt_order *order, const double *class_ap, mt_error *err)
{
    const bool renews = class_ap && order->config->data.sampler == MT_SAMPLER_IMAGE_WEIGHTS;
    return renews ? set_weights(order, class_ap, err) : MT_OK;
}

void mt_order_free(mt_order *order)
{
    free(order->members);
    free(order->before);
    *order = (mt_order){0};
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

static uint64_t random_key(const mt_config *config, uint64_t number, uint32_t stream)
{
    const mt_philox_block key =
        mt_random_block(config->train.seed, MT_RANDOM_ORDER, number, stream);
    return (uint64_t)key.word[1] << 32 | key.word[0];
}

static member_range all_members(const mt_order *order)
{
    return (member_range){0, (uint32_t)order->store->image_count};
}

static member_range members_of(const mt_order *order, mt_group group)
{
    const uint32_t begin = group == MT_GROUP_PORTRAIT ? order->group_size[MT_GROUP_LANDSCAPE] : 0;
    return (member_range){begin, begin + order->group_size[group]};
}

static uint64_t weight_of(const mt_order *order, member_range range)
{
    return order->before[range.end] - order->before[range.begin];
}

/* Lays the members' weights end to end, and finds the image at `point`. */
static uint32_t image_under(const mt_order *order, member_range range, uint64_t point)
{
    point += order->before[range.begin];
    while (range.end - range.begin > 1) {
        const uint32_t middle = range.begin + (range.end - range.begin) / 2;
        *(order->before[middle] <= point ? &range.begin : &range.end) = middle;
    }
    return order->members[range.begin];
}

static uint32_t draw(const mt_order *order, member_range range, uint64_t key)
{
    if (!order->before) return order->members[range.begin + key % (range.end - range.begin)];
    return image_under(order, range, key % weight_of(order, range));
}

/* With replacement. A micro-batch's first image is drawn from all and the rest from its group,
 * which gives every position the same chances. */
static uint32_t drawn_image(const mt_order *order, uint64_t position)
{
    const uint64_t first = position - position % (uint64_t)order->config->train.micro_batch;
    const uint32_t image = draw(order, all_members(order), random_key(order->config, first, DRAWS));
    if (position == first) return image;
    const mt_group group = mt_group_of(order->config, &order->store->images[image]);
    return draw(order, members_of(order, group), random_key(order->config, position, DRAWS));
}

/* A pass takes evenly spaced points, at most a weight of 1 apart, from a random start. So it has
 * every image, and each as often as its weight says, rounded up or down. */
static uint32_t repeated_image(const mt_order *order, mt_group group, uint64_t place)
{
    const member_range range = members_of(order, group);
    const double weight = (double)weight_of(order, range);
    const uint32_t count = (uint32_t)fmin(ceil(weight / unit), INT32_MAX);
    const uint64_t pass = place / count;
    const uint32_t index =
        shuffled((uint32_t)(place % count), count, random_key(order->config, pass, group));
    const double phase = (double)(random_key(order->config, pass, PHASES + group) >> 44) * 0x1p-20;
    return image_under(order, range, (uint64_t)((index + phase) * (weight / count)));
}

/* Each group is an endless stream of its images, shuffled anew for every pass. */
static uint32_t stream_image(const mt_order *order, mt_group group, uint64_t place)
{
    if (order->before) return repeated_image(order, group, place);
    const uint32_t count = order->group_size[group];
    const uint64_t key = random_key(order->config, place / count, group);
    return order
        ->members[members_of(order, group).begin + shuffled((uint32_t)(place % count), count, key)];
}

/* Portrait micro-batches are spread evenly among the rest, at their images' share, so that both
 * streams move through their passes at the same pace. */
static uint64_t portraits_before(const mt_order *order, uint64_t micro_batch)
{
    uint64_t all = order->store->image_count, some = order->group_size[MT_GROUP_PORTRAIT];
    if (order->before) {
        all = UINT64_C(1) << 31;
        some = (uint64_t)((double)weight_of(order, members_of(order, MT_GROUP_PORTRAIT)) /
                          (double)weight_of(order, all_members(order)) * (double)all);
    }
    return micro_batch / all * some + (micro_batch % all * some + all / 2) / all;
}

uint32_t mt_order_image(const mt_order *order, uint64_t position)
{
    if (order->config->data.sampler == MT_SAMPLER_IMAGE_WEIGHTS)
        return drawn_image(order, position);
    const uint64_t size = (uint64_t)order->config->train.micro_batch;
    const uint64_t micro_batch = position / size, within = position % size;
    const uint64_t portraits = portraits_before(order, micro_batch);
    if (portraits_before(order, micro_batch + 1) > portraits)
        return stream_image(order, MT_GROUP_PORTRAIT, portraits * size + within);
    return stream_image(order, MT_GROUP_LANDSCAPE, (micro_batch - portraits) * size + within);
}

uint32_t mt_order_shuffled(const mt_config *config, uint32_t count, uint64_t position)
{
    return shuffled((uint32_t)(position % count), count, random_key(config, position / count, 0));
}

uint32_t mt_order_partner(const mt_order *order, uint64_t position, uint32_t number)
{
    return draw(order, all_members(order), random_key(order->config, position, PARTNERS + number));
}

uint32_t mt_order_replacement(const mt_order *order, uint64_t position, uint32_t attempt)
{
    const uint32_t other = shuffled(attempt, (uint32_t)order->store->image_count - 1,
                                    random_key(order->config, position, REPLACEMENTS));
    return other + (other >= mt_order_image(order, position));
}
