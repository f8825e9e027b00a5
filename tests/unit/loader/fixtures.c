#include "fixtures.h"

#include "data/builtin.h"
#include "data/store_builder.h"

#include <stdio.h>

mt_config make_config(const char *const *assignments)
{
    mt_error err;
    mt_config config;
    mt_config_defaults(&config);
    for (; *assignments; assignments++)
        assert_ok(mt_config_assign(&config, *assignments, &err));
    return config;
}

mt_store *store_of_sizes(const mt_size *sizes, size_t count)
{
    mt_error err;
    mt_builder builder = {0};
    mt_store *store = NULL;
    for (size_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%zu.png", i);
        assert_ok(mt_builder_add_image(&builder, (int64_t)i, name, sizes[i].width, sizes[i].height,
                                       &err));
    }
    assert_ok(mt_builder_finish(&builder, "train", ".", &store, &err));
    mt_builder_free(&builder);
    return store;
}

mt_store *builtin_store(const mt_config *config, const char *split)
{
    mt_error err;
    mt_store *store = NULL;
    assert_ok(mt_builtin_store(&config->data, split, &store, &err));
    return store;
}

const mt_batch *next_batch(mt_loader *loader, int consumer)
{
    mt_error err;
    const mt_batch *batch = NULL;
    assert_ok(mt_loader_next(loader, consumer, &batch, &err));
    return batch;
}

static uint64_t mixed(uint64_t hash, uint64_t word)
{
    return (hash ^ word ^ hash >> 29) * 0x100000001B3;
}

uint64_t hash_of(const mt_batch *batch)
{
    const uint64_t *words = batch->block;
    uint64_t hash = batch->empty;
    for (size_t i = 0; i < mt_batch_layout_of(batch->shape).bytes / sizeof *words; i++)
        hash = mixed(hash, words[i]);
    for (int i = 0; i < batch->shape.images; i++)
        hash = mixed(hash, batch->images[i]);
    for (int i = 0; i < batch->unreadable_count; i++)
        hash = mixed(hash, batch->unreadable[i].image);
    return hash;
}
