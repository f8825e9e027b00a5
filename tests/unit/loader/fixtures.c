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
