/* order.h: which image each training position gets, by data.sampler (docs/sampling.md).
 * That is a function of the seed, store, config, class APs and position, so every worker and rank
 * sees the same draws, and any can be had in any order.
 * Ownership: an order owns its arrays, and borrows the store and the config.
 * Threads: read-only once it is set up. */
#ifndef MT_DATA_ORDER_H
#define MT_DATA_ORDER_H

#include "base/config.h"
#include "data/store.h"

/* A micro-batch draws from one group. Without aspect grouping every image is in the first. */
typedef enum { MT_GROUP_LANDSCAPE, MT_GROUP_PORTRAIT, MT_GROUP_COUNT } mt_group;

typedef struct {
    const mt_store *store;
    const mt_config *config;
    uint32_t *members; /* image indices, group after group */
    uint32_t group_size[MT_GROUP_COUNT];
    uint64_t *before; /* the weight of all members before each, and of all; NULL in a shuffle */
} mt_order;

mt_group mt_group_of(const mt_config *config, const mt_image_record *image);

/* The store needs at least one image. Free the order also after a failure. */
mt_status mt_order_init(mt_order *order, const mt_store *store, const mt_config *config,
                        mt_error *err);
/* Renews image weights; other samplers stay as they are. `class_ap` is as for mt_image_weights. */
mt_status mt_order_weigh(mt_order *order, const double *class_ap, mt_error *err);
void mt_order_free(mt_order *order);

uint32_t mt_order_image(const mt_order *order, uint64_t position);
/* A further image for that position, as for a mosaic. Each `number` is an independent draw from all
 * images, by their weights. */
uint32_t mt_order_partner(const mt_order *order, uint64_t position, uint32_t number);
/* Attempts from 0 to the number of images less 2 give each of the other images once. */
uint32_t mt_order_replacement(const mt_order *order, uint64_t position, uint32_t attempt);

/* For samples that have no groups and no weights: all `count`, shuffled anew for every pass. */
uint32_t mt_order_shuffled(const mt_config *config, uint32_t count, uint64_t position);

#endif
