#include "train/ask_images.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/blobs.h"
#include "data/builtin.h"
#include "data/finder.h"
#include "data/image_search.h"
#include "data/quiz.h"
#include "io/features/open.h"
#include "train/extract.h"

#include <stdlib.h>
#include <string.h>

enum { BUILTIN_PICTURES = 8, NAMED_UNUSABLE = 20, MOST_ID_DIGITS = 18 };

static bool wants_pooled(const mt_asked_images *images)
{
    return !mt_model_needs_of(&images->session->config).feature_grid;
}

static bool is_builtin(const mt_asked_images *images)
{
    return strcmp(images->recipe, MT_BLOBS_RECIPE) == 0;
}

static void pass_over(mt_asked_images *images, const char *cause)
{
    if (!images->unusable) mt_error_set(&images->first_problem, MT_ERR_INPUT, "%s", cause);
    if (images->unusable++ < NAMED_UNUSABLE) mt_warn(images->session->log, "%s", cause);
}

/* Of "42", "000042.jpg" or "COCO_val2014_000000000042.jpg". "cat2.jpg" has none. */
static int64_t id_in_name(const char *name)
{
    const char *digits = mt_starts_with(name, "COCO_") ? strrchr(name, '_') + 1 : name;
    const size_t length = strspn(digits, "0123456789");
    const bool whole = length && length <= MOST_ID_DIGITS && length == mt_image_stem_length(digits);
    return whole ? strtoll(digits, NULL, 10) : -1;
}

/* An input error means that this image cannot be used. */
static mt_status examine(const mt_asked_images *images, const char *name, uint32_t *row,
                         mt_error *err)
{
    mt_image_header header;
    if (!images->stored) return mt_image_check(name, &header, err);
    return mt_features_find(images->stored, name, id_in_name(mt_path_name(name)), row, err);
}

static mt_status add(mt_asked_images *images, const char *name, size_t *row_capacity, mt_error *err)
{
    const size_t index = images->names.count;
    MT_TRY(mt_poll(images->session->stop, err));
    MT_TRY(mt_reserve(&images->rows, row_capacity, index + 1, sizeof *images->rows, err));
    const mt_status status = examine(images, name, &images->rows[index], err);
    if (status == MT_OK) return mt_names_add(&images->names, name, strlen(name), err);
    if (status != MT_ERR_INPUT) return status;
    pass_over(images, err->message);
    return MT_OK;
}

static mt_status add_source(mt_asked_images *images, const char *source, size_t *row_capacity,
                            mt_error *err)
{
    if (images->stored && !mt_is_folder(source) && !strpbrk(source, "*?["))
        return add(images, source, row_capacity, err);
    mt_file_list list = {0};
    mt_status status =
        mt_image_search((const char *const[]){source, NULL}, "", images->session->stop, &list, err);
    for (size_t i = 0; i < list.count && status == MT_OK; i++) {
        const mt_listed_file *file = &list.files[i];
        if (file->problem)
            pass_over(images, file->problem);
        else if (file->named || mt_is_image_name(file->path))
            status = add(images, file->path, row_capacity, err);
    }
    mt_file_list_free(&list);
    return status;
}

static mt_status add_builtin(mt_asked_images *images, size_t *row_capacity, mt_error *err)
{
    const mt_session *session = images->session;
    mt_data_config *few = mt_alloc(1, sizeof *few, err);
    if (!few) return MT_ERR_MEMORY;
    *few = session->config.data;
    few->builtin_train = 1;
    few->builtin_val = BUILTIN_PICTURES;
    mt_status status =
        mt_builtin_features(few, wants_pooled(images), session->stop, &images->stored, err);
    for (int i = 0; i < BUILTIN_PICTURES && status == MT_OK; i++) {
        const mt_builtin_picture picture = mt_builtin_picture_at("val", i, few->builtin_size);
        status = add(images, picture.name, row_capacity, err);
    }
    free(few);
    mt_info(session->log, "No images were named, so these are from the built-in validation set");
    return status;
}

static mt_status choose_features(mt_asked_images *images, mt_error *err)
{
    const mt_session *session = images->session;
    const mt_feature_request request = {wants_pooled(images), session->log, session->stop};
    if (session->config.data.features.count)
        return mt_features_open(&session->config.data, &request, &images->stored, err);
    if (*images->recipe ||
        strcmp(mt_config_origin(&session->config, "extract.weights"), "default") != 0)
        return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: mtrain did not extract the features that this model was trained on; give "
                   "the images' with --features PATH, or the backbone with --set "
                   "extract.weights=FILE",
                   session->job->weights);
}

mt_status mt_asked_images_find(mt_asked_images *images, const char *const *sources, mt_error *err)
{
    size_t row_capacity = 0;
    mt_activity_phase("find images");
    if (!sources || !*sources) {
        if (is_builtin(images) && !images->session->config.data.features.count)
            return add_builtin(images, &row_capacity, err);
        return mt_fail(err, MT_ERR_INPUT, "name some images (files, folders or patterns)");
    }
    MT_TRY(choose_features(images, err));
    for (const char *const *source = sources; *source; source++)
        MT_TRY(add_source(images, *source, &row_capacity, err));
    if (images->names.count) return MT_OK;
    if (images->unusable) return mt_fail(err, MT_ERR_INPUT, "%s", images->first_problem.message);
    return mt_fail(err, MT_ERR_INPUT, "%s%s: found no images", sources[0],
                   sources[1] ? " and the rest" : "");
}

static mt_status require_shape(const mt_asked_images *images, mt_feature_shape has, mt_error *err)
{
    const mt_feature_shape wanted = mt_quiz_largest_shape(&images->session->config).features;
    if (mt_same_feature_shape(has, wanted)) return MT_OK;
    const mt_path_list *files = &images->session->config.data.features;
    return mt_fail(err, MT_ERR_INPUT, "%s: the features are %dx%dx%d, but the model reads %dx%dx%d",
                   files->count ? files->values[0] : images->names.items[0], has.height, has.width,
                   has.channels, wanted.height, wanted.width, wanted.channels);
}

static mt_status describe_blobs(const mt_asked_images *images, size_t first, size_t count,
                                float *out, mt_error *err)
{
    const bool pooled = wants_pooled(images);
    const mt_feature_shape shape = mt_blobs_shape(pooled);
    mt_status status = require_shape(images, shape, err);
    mt_image image = {0};
    for (size_t i = 0; i < count && status == MT_OK; i++) {
        mt_image_header header;
        status = mt_poll(images->session->stop, err);
        if (status == MT_OK)
            status = mt_image_decode(images->names.items[first + i], &header, &image, err);
        if (status == MT_OK)
            status = mt_blobs_describe(&image, pooled, out + i * mt_feature_values(shape), err);
    }
    mt_image_free(&image);
    return status;
}

mt_status mt_asked_images_features(const mt_asked_images *images, size_t first, size_t count,
                                   float *out, mt_error *err)
{
    if (images->stored) {
        MT_TRY(require_shape(images, mt_features_shape(images->stored), err));
        return mt_features_copy(images->stored, images->rows + first, count, out, err);
    }
    if (is_builtin(images)) return describe_blobs(images, first, count, out, err);
    mt_features *made = NULL;
    mt_status status =
        mt_extract_files(images->session, images->recipe,
                         (const char *const *)images->names.items + first, count, &made, err);
    if (status == MT_OK) status = require_shape(images, mt_features_shape(made), err);
    for (uint32_t row = 0; row < count && status == MT_OK; row++)
        status = mt_features_copy(made, &row, 1,
                                  out + row * mt_feature_values(mt_features_shape(made)), err);
    mt_features_free(made);
    return status;
}

void mt_asked_images_free(mt_asked_images *images)
{
    mt_features_free(images->stored);
    mt_names_free(&images->names);
    free(images->rows);
}
