#include "train/extract.h"

#include "base/memory.h"
#include "train/extractor.h"

#include <stdlib.h>

typedef struct {
    mt_extractor extractor;
    mt_pictures pictures;
    float *values;
} extraction;

static mt_status take(void *context, size_t slot, size_t picture, const float *values,
                      mt_error *err)
{
    (void)slot;
    (void)err;
    const extraction *x = context;
    const size_t count = mt_feature_values(x->extractor.shape);
    memcpy(x->values + picture * count, values, count * sizeof *values);
    return MT_OK;
}

static mt_status load_backbone(mt_extractor *e, const mt_session *session, const char *recipe,
                               mt_error *err)
{
    const mt_extract_config *asked = &session->config.extract;
    const bool located = strcmp(asked->weights, "none") != 0;
    if (!*recipe && !located)
        return mt_fail(err, MT_ERR_INPUT,
                       "this model's features were not made by mtrain extract; give the backbone "
                       "that made them as --set extract.weights=FILE");
    MT_TRY(mt_extractor_create(e, session, err));
    mt_extract_config *own = &e->session->config.extract;
    if (*recipe) MT_TRY(mt_extractor_follow(e, recipe, err));
    if (located) memcpy(own->weights, asked->weights, sizeof own->weights);
    own->pooled |= !mt_model_needs_of(&session->config).feature_grid;

    const mt_status status = mt_extractor_load(e, !*recipe, err);
    if (status == MT_ERR_INPUT && !located)
        mt_error_prefix(err, "the backbone of this model's features (--set extract.weights=FILE "
                             "says where it is now)");
    if (status != MT_OK || !*recipe || mt_extractor_has_weights_of(e, recipe)) return status;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: these are not the weights that made this model's features; give those as "
                   "--set extract.weights=FILE",
                   own->weights);
}

static mt_status extract(extraction *x, const mt_session *session, const char *recipe,
                         const char *const *paths, size_t count, mt_error *err)
{
    for (size_t i = 0; i < count; i++)
        MT_TRY(mt_pictures_add(&x->pictures, paths[i], paths[i], err));
    MT_TRY(mt_pictures_check(&x->pictures, session, 0, err));
    MT_TRY(load_backbone(&x->extractor, session, recipe, err));
    x->values = mt_alloc(count, mt_feature_values(x->extractor.shape) * sizeof *x->values, err);
    if (!x->values) return MT_ERR_MEMORY;
    return mt_extractor_run(&x->extractor, &x->pictures, 0, &(mt_feature_sink){x, .take = take},
                            err);
}

mt_status mt_extract_files(const mt_session *session, const char *recipe, const char *const *paths,
                           size_t count, mt_features **out, mt_error *err)
{
    extraction x = {0};
    *out = NULL;
    mt_status status = extract(&x, session, recipe, paths, count, err);
    if (status == MT_OK)
        status = mt_features_from_memory(x.extractor.shape, x.values, paths, NULL, count,
                                         x.extractor.recipe.data, out, err);
    else
        free(x.values);
    mt_extractor_close(&x.extractor);
    mt_pictures_free(&x.pictures);
    return status;
}
