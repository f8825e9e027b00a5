#include "data/store_masks.h"

#include "data/packed_mask.h"

#include <inttypes.h>
#include <string.h>

bool mt_store_has_masks(const mt_store *store)
{
    return store->mask_places != NULL;
}

mt_status mt_store_check_mask(const mt_store *store, size_t image, size_t object, mt_error *err)
{
    const mt_image_record *record = &store->images[image];
    const char *packed = mt_store_packed_mask(store, object);
    const mt_packed_runs runs = packed ? mt_unpack_runs(packed) : (mt_packed_runs){0};
    if (!runs.string || (runs.width == record->width && runs.height == record->height))
        return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "image %" PRId64 " (%s) is %dx%d, but the mask of its object %zu is %dx%d%s",
                   record->id, mt_store_file_name(store, image), record->width, record->height,
                   object - record->first_object + 1, runs.width, runs.height,
                   runs.width == record->height && runs.height == record->width
                       ? "; a mask's size is [height, width]"
                       : "");
}

mt_status mt_store_mask(const mt_store *store, size_t image, size_t object, mt_rle *mask,
                        mt_error *err)
{
    const int width = store->images[image].width, height = store->images[image].height;
    const char *packed = mt_store_packed_mask(store, object);
    const char *string = packed ? mt_unpack_runs(packed).string : NULL;
    MT_TRY(mt_store_check_mask(store, image, object, err));
    mt_status status;
    if (!packed) {
        status = mt_box_draw(store->objects[object].box, width, height, mask, err);
    } else if (string) {
        status = mt_rle_from_string(mask, string, strlen(string), width, height, err);
    } else {
        mt_polygons polygons = {0};
        status = mt_unpack_polygons(packed, width, height, &polygons, err);
        if (status == MT_OK) status = mt_polygons_draw(&polygons, width, height, mask, err);
        mt_polygons_free(&polygons);
    }
    if (status == MT_ERR_INPUT)
        mt_error_prefix(err, "image %" PRId64 " (%s)", store->images[image].id,
                        mt_store_file_name(store, image));
    return status;
}

size_t mt_store_mask_run_bound(const mt_store *store, size_t image, size_t object)
{
    const int width = store->images[image].width, height = store->images[image].height;
    const char *packed = mt_store_packed_mask(store, object);
    if (packed) return mt_packed_mask_run_bound(packed, width, height);
    const double *box = store->objects[object].box;
    const int columns = mt_polygon_pixel(box[0] + box[2], width) - mt_polygon_pixel(box[0], width);
    return columns > 0 ? 2 * (size_t)columns + 1 : 1;
}
