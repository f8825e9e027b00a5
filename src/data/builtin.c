#include "data/builtin.h"

#include "data/chosen_classes.h"
#include "data/store_builder.h"

#include <stdio.h>
#include <string.h>

static mt_scene scene_of(const char *split, size_t index, int size)
{
    const uint64_t first = strcmp(split, "train") == 0 ? 0 : UINT64_C(1) << 32;
    return mt_scene_make(first + index, size);
}

mt_builtin_picture mt_builtin_picture_at(const char *split, int index, int size)
{
    mt_builtin_picture picture = {.id = index + 1, .scene = scene_of(split, (size_t)index, size)};
    snprintf(picture.name, sizeof picture.name, "%s-%05d", split, index + 1);
    return picture;
}

static mt_status trace_shape(const mt_scene *scene, int index, mt_rle *mask, mt_error *err)
{
    const mt_scene_shape *shape = &scene->shapes[index];
    const int bottom = shape->y + shape->side;
    MT_TRY(mt_rle_begin(mask, scene->width, scene->height, err));
    for (int x = shape->x; x < shape->x + shape->side; x++) {
        const uint32_t column = (uint32_t)x * (uint32_t)scene->height;
        for (int y = shape->y; y < bottom; y++) {
            const int start = y;
            while (y < bottom && mt_scene_shape_at(scene, x, y) == index)
                y++;
            MT_TRY(mt_rle_add(mask, column + (uint32_t)start, column + (uint32_t)y, err));
        }
    }
    return mt_rle_end(mask, err);
}

static mt_status add_mask(mt_builder *builder, const mt_scene *scene, int index, mt_error *err)
{
    mt_rle mask = {0};
    mt_status status = trace_shape(scene, index, &mask, err);
    if (status == MT_OK) status = mt_builder_set_runs(builder, &mask, err);
    mt_rle_free(&mask);
    return status;
}

static mt_status add_scene(mt_builder *builder, const char *split, int index, int size,
                           mt_error *err)
{
    const mt_builtin_picture picture = mt_builtin_picture_at(split, index, size);
    const mt_scene scene = picture.scene;
    const int64_t id = picture.id;
    MT_TRY(mt_builder_add_image(builder, id, picture.name, scene.width, scene.height, err));
    for (int i = 0; i < scene.shape_count; i++) {
        const mt_scene_shape *shape = &scene.shapes[i];
        const double side = shape->side;
        const mt_object object = {.box = {shape->x, shape->y, side, side}, .area = side * side};
        MT_TRY(mt_builder_add_object(builder, id, shape->kind + 1, &object, err));
        if (builder->masks) MT_TRY(add_mask(builder, &scene, i, err));
    }
    return MT_OK;
}

static mt_status build(mt_builder *builder, const char *split, int count, int size, mt_store **out,
                       mt_error *err)
{
    for (int kind = 0; kind < MT_SHAPE_KINDS; kind++)
        MT_TRY(mt_builder_add_class(builder, kind + 1, mt_shape_names[kind], err));
    for (int index = 0; index < count; index++)
        MT_TRY(add_scene(builder, split, index, size, err));
    return mt_builder_finish(builder, split, NULL, out, err);
}

mt_status mt_builtin_store(const mt_data_config *data, const char *split, mt_store **out,
                           mt_error *err)
{
    *out = NULL;
    const bool train = strcmp(split, "train") == 0;
    if (!train && strcmp(split, "val") != 0)
        return mt_fail(err, MT_ERR_INPUT,
                       "the built-in data set has no split \"%s\"; it has train and val", split);
    mt_builder builder = {.masks = data->masks};
    mt_status status = build(&builder, split, train ? data->builtin_train : data->builtin_val,
                             data->builtin_size, out, err);
    mt_builder_free(&builder);
    if (status == MT_OK) status = mt_check_chosen_classes(data->classes, out, 1, true, err);
    if (status == MT_OK) status = mt_keep_chosen_classes(data->classes, *out, err);
    if (status == MT_OK) return MT_OK;
    mt_store_free(*out);
    *out = NULL;
    return status;
}

mt_status mt_builtin_render(const mt_store *store, size_t index, mt_image *image, mt_error *err)
{
    const mt_image_record *record = &store->images[index];
    const mt_scene scene = scene_of(
        store->split, index, record->width > record->height ? record->width : record->height);
    if (scene.width != record->width || scene.height != record->height)
        return mt_fail(err, MT_ERR_INTERNAL, "the split \"%s\" has no image folder", store->split);
    MT_TRY(mt_image_reshape(image, scene.width, scene.height, err));
    mt_scene_draw(&scene, image->pixels);
    return MT_OK;
}
