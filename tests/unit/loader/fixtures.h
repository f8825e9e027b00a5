/* fixtures.h: configs and stores for the loader's tests. The caller frees each store. */
#ifndef MT_TESTS_LOADER_FIXTURES_H
#define MT_TESTS_LOADER_FIXTURES_H

#include "support/support.h"

#include "data/loader.h"
#include "data/resize.h"

/* The defaults after the given "section.key=value" assignments. */
#define config_with(...) make_config((const char *[]){__VA_ARGS__, NULL})
mt_config make_config(const char *const *assignments);

/* Images "0.png", "1.png", ... of these sizes in the current folder, with no objects or files. */
mt_store *store_of_sizes(const mt_size *sizes, size_t count);
mt_store *builtin_store(const mt_config *config, const char *split);

const mt_batch *next_batch(mt_loader *loader, int consumer);
/* Of the block, the images used and those that were unreadable. Any thread may call it. */
uint64_t hash_of(const mt_batch *batch);

#endif
