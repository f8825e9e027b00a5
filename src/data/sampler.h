/* sampler.h: which image each training position gets, and how it is augmented.
 * A sample is a function of the seed, store, config and position, so any can be had in any order.
 * Ownership: a sampler borrows the store and the config.
 * Threads: read-only after mt_sampler_init. */
#ifndef MT_DATA_SAMPLER_H
#define MT_DATA_SAMPLER_H

#include "data/order.h"
#include "data/sample.h"

typedef struct {
    const mt_store *store;
    const mt_config *config;
    mt_order order;
} mt_sampler;

/* The store needs at least one image. */
mt_status mt_sampler_init(mt_sampler *sampler, const mt_store *store, const mt_config *config,
                          mt_error *err);
void mt_sampler_free(mt_sampler *sampler);

mt_sample mt_training_sample(const mt_sampler *sampler, uint64_t position);
/* Stands in for the sample at `position`, with its augmentation, and shrunk if it exceeds `room`.
 * Attempts from 0 to the number of images less 2 give each of the other images once. */
mt_sample mt_replacement_sample(const mt_sampler *sampler, uint64_t position, uint32_t attempt,
                                mt_size room);

#endif
