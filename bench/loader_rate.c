/* Measures how fast one thread reads, decodes, flips and resizes training images.
 * usage: loader_rate CONFIG [section.key=value]... */
#include "base/clock.h"
#include "data/dataset.h"
#include "data/loader.h"

#include <stdio.h>

enum { SLOTS = 4 };
static const double warm_up_seconds = 0.3, timed_seconds = 1.5; /* of CPU time */

typedef struct {
    mt_config config;
    mt_store *store;
    mt_image_cache *cache;
    mt_loader *loader;
} bench;

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static mt_status open_bench(bench *b, char **arguments, mt_error *err)
{
    const mt_data_config *data = &b->config.data;
    mt_config_defaults(&b->config);
    MT_TRY(mt_config_load(&b->config, *arguments++, err));
    for (; *arguments; arguments++)
        MT_TRY(mt_config_assign(&b->config, *arguments, err));
    MT_TRY(mt_config_check(&b->config, err));
    MT_TRY(mt_dataset_read(data, MT_SPLIT_TRAIN, data->train_split, NULL, (mt_stop){0}, &b->store,
                           err));
    MT_TRY(mt_loader_resolve(&b->config, b->store, err));
    const mt_store *store = b->store;
    MT_TRY(mt_image_cache_create(data->cache, (size_t)(data->cache_mb * 1e6), &store, 1, &b->cache,
                                 err));

    /* A loader without threads works in its caller, so exactly one thread is timed. */
    const mt_loader_options options = {.store = store,
                                       .config = &b->config,
                                       .training = true,
                                       .consumers = 1,
                                       .slots = SLOTS,
                                       .cache = b->cache};
    return mt_loader_open(&options, &b->loader, err);
}

static mt_status load(mt_loader *loader, double seconds, int *images, mt_error *err)
{
    const double end = cpu_seconds() + seconds;
    for (*images = 0; cpu_seconds() < end; mt_loader_release(loader, 0)) {
        const mt_batch *batch;
        MT_TRY(mt_loader_next(loader, 0, &batch, err));
        if (batch->unreadable_count > 0)
            return mt_fail(err, MT_ERR_INPUT, "%s", batch->unreadable[0].message);
        *images += batch->shape.images;
    }
    return MT_OK;
}

static mt_status measure(mt_loader *loader, mt_error *err)
{
    int images;
    MT_TRY(load(loader, warm_up_seconds, &images, err));
    const double start = mt_seconds(), cpu_start = cpu_seconds();
    MT_TRY(load(loader, timed_seconds, &images, err));
    const double seconds = mt_seconds() - start, cpu = cpu_seconds() - cpu_start;
    printf("{\"images\": %d, \"images_per_second\": %.1f, \"images_per_cpu_second\": %.1f}\n",
           images, images / seconds, images / cpu);
    return MT_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: loader_rate CONFIG [section.key=value]...\n");
        return 2;
    }
    mt_error err;
    bench b = {0};
    mt_status status = open_bench(&b, argv + 1, &err);
    if (status == MT_OK) status = measure(b.loader, &err);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    mt_loader_close(b.loader);
    mt_image_cache_free(b.cache);
    mt_store_free(b.store);
    return status != MT_OK;
}
