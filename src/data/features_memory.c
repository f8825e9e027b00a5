/* Features that have no file. */
#include "base/memory.h"
#include "data/features_source.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    mt_feature_source source;
    float *values;
} memory_source;

static mt_status read_row(const mt_feature_source *source, size_t row, mt_feature_scratch *scratch,
                          float *out, mt_error *err)
{
    (void)scratch;
    (void)err;
    const size_t values = mt_feature_values(source->shape);
    memcpy(out, ((const memory_source *)source)->values + row * values, values * sizeof *out);
    return MT_OK;
}

static void release(mt_feature_source *source)
{
    free(((memory_source *)source)->values);
}

static mt_status describe(mt_feature_source *source, const char *const *names, const int64_t *ids,
                          size_t count, const char *recipe, mt_error *err)
{
    for (size_t i = 0; i < count; i++)
        MT_TRY(mt_names_add(&source->names, names[i], strlen(names[i]), err));
    if (recipe && !(source->recipe = mt_strdup(recipe, err))) return MT_ERR_MEMORY;
    if (!ids) return MT_OK;
    if (!(source->ids = mt_alloc(count, sizeof *ids, err))) return MT_ERR_MEMORY;
    memcpy(source->ids, ids, count * sizeof *ids);
    return MT_OK;
}

mt_status mt_features_from_memory(mt_feature_shape shape, float *values, const char *const *names,
                                  const int64_t *ids, size_t count, const char *recipe,
                                  mt_features **out, mt_error *err)
{
    static const mt_feature_reader reader = {.read = read_row, .close = release};
    *out = NULL;
    memory_source *own = mt_feature_source_create(sizeof *own, &reader, "memory", err);
    if (!own) {
        free(values);
        return MT_ERR_MEMORY;
    }
    own->values = values;
    mt_feature_source *source = &own->source;
    source->shape = shape;
    source->bytes = count * mt_feature_values(shape) * sizeof *values;
    const mt_status status = describe(source, names, ids, count, recipe, err);
    if (status == MT_OK) return mt_features_create(&source, 1, false, UINT64_MAX, out, err);
    mt_feature_source_free(source);
    return status;
}
