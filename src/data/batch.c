#include "data/batch.h"

#include "base/activity.h"
#include "base/memory.h"
#include "data/batch_labels.h"
#include "data/builtin.h"
#include "data/paint.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

mt_size mt_size_union(mt_size a, mt_size b)
{
    return (mt_size){a.width > b.width ? a.width : b.width,
                     a.height > b.height ? a.height : b.height};
}

mt_size mt_size_padded(mt_size size, int multiple)
{
    return (mt_size){(int)mt_round_up((size_t)size.width, (size_t)multiple),
                     (int)mt_round_up((size_t)size.height, (size_t)multiple)};
}

static void announce(const mt_workspace *workspace, const char *phase, const char *file)
{
    if (workspace->names_phases) mt_activity_phase(phase);
    mt_activity_item(file);
}

static mt_status decode_file(mt_workspace *workspace, const mt_picture_source *source,
                             uint32_t image, mt_size size, mt_size at_least, mt_error *err)
{
    const mt_store *store = source->store;
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/%s", store->image_folder, mt_store_file_name(store, image)));
    mt_encoded file;
    const bool cached = mt_image_cache_find(source->cache, store, image, &file);
    if (!cached) {
        announce(workspace, "read image", path);
        MT_TRY(mt_image_read(path, &workspace->file, &file, err));
    }

    announce(workspace, "decode image", path);
    MT_TRY(mt_image_load(path, file, size, at_least, &workspace->image, &workspace->spare, err));
    /* Only now, so that a damaged file is read again once it has been mended. */
    if (!cached) mt_image_cache_offer(source->cache, store, image, file);
    return MT_OK;
}

/* The picture's pixels are the workspace's or the cache's. It will be shown no larger than `shown`.
 */
static mt_status load_picture(mt_workspace *workspace, const mt_picture_source *source,
                              uint32_t image, mt_size shown, mt_image *picture, mt_error *err)
{
    const mt_store *store = source->store;
    const mt_size size = {store->images[image].width, store->images[image].height};
    const mt_size at_least = source->scaled_jpeg ? shown : size;
    const int shrink = mt_image_largest_shrink(size, at_least);
    workspace->last_image = image;
    if (!store->image_folder) {
        announce(workspace, "draw image", mt_store_file_name(store, image));
        MT_TRY(mt_builtin_render(store, image, &workspace->image, err));
    } else if (mt_image_cache_find_pixels(source->cache, store, image, shrink, picture)) {
        return MT_OK;
    } else {
        MT_TRY(decode_file(workspace, source, image, size, at_least, err));
        mt_image_cache_offer_pixels(source->cache, store, image, shrink, &workspace->image);
    }
    *picture = workspace->image;
    return MT_OK;
}

/* A bilinear warp skips pixels of an image that it shrinks, so that is done first. The filter's
 * results are whole bytes. */
static mt_status shrink_smoothly(mt_workspace *workspace, mt_size size, mt_image *picture,
                                 mt_error *err)
{
    mt_image *small = &workspace->spare;
    const size_t stride = (size_t)size.width * 3;
    MT_TRY(mt_reserve(&workspace->wide, &workspace->wide_capacity, stride * (size_t)size.height,
                      sizeof *workspace->wide, err));
    MT_TRY(mt_resize(&workspace->resizer, picture,
                     &(mt_transform){.kind = MT_RESIZE_ANTIALIAS, .size = size}, workspace->wide,
                     stride, err));
    MT_TRY(mt_image_reshape(small, size.width, size.height, err));
    for (size_t i = 0; i < stride * (size_t)size.height; i++)
        small->pixels[i] = (uint8_t)(workspace->wide[i] / MT_PIXEL_ONE);
    *picture = (mt_image){.width = size.width, .height = size.height, .pixels = small->pixels};
    return MT_OK;
}

/* One image at a time, each straight into the batch. One that is out of view is not read. */
static mt_status paint_collage(mt_workspace *workspace, const mt_picture_source *source,
                               const mt_sample *sample, uint16_t *pixels, size_t stride,
                               mt_error *err)
{
    const mt_collage collage = mt_collage_of(source->store, sample);
    const double zoom = sample->motion.largest_zoom;
    mt_paint_grey(collage.frame, sample->fill, pixels, stride);
    for (const mt_tile *tile = collage.tiles; tile < collage.tiles + collage.count; tile++) {
        const mt_size shown = {(int)ceil(tile->size.width * zoom),
                               (int)ceil(tile->size.height * zoom)};
        mt_image picture;
        MT_TRY(load_picture(workspace, source, tile->image, shown, &picture, err));
        announce(workspace, "warp image", mt_store_file_name(source->store, tile->image));
        if (sample->transform.kind == MT_RESIZE_ANTIALIAS && tile->size.width < picture.width)
            MT_TRY(shrink_smoothly(workspace, tile->size, &picture, err));
        mt_paint_tile(&collage, tile, &picture, pixels, stride);
    }
    return MT_OK;
}

/* Graphs ignore the padding, but with it zeroed a block has nothing left of an earlier one. */
static void clear_padding(uint16_t *pixels, mt_size used, mt_batch_shape shape)
{
    const size_t stride = (size_t)shape.width * 3;
    for (int y = 0; y < shape.height; y++, pixels += stride) {
        const size_t filled = y < used.height ? (size_t)used.width * 3 : 0;
        memset(pixels + filled, 0, (stride - filled) * sizeof *pixels);
    }
}

void mt_batch_clear(mt_batch_shape shape, void *block)
{
    memset(block, 0, mt_batch_layout_of(shape).pixels);
}

static uint16_t *pixels_of(mt_batch_shape shape, int index, void *block)
{
    uint16_t *first = (uint16_t *)((char *)block + mt_batch_layout_of(shape).pixels);
    return first + (size_t)index * (size_t)shape.height * (size_t)shape.width * 3;
}

static void write_info(mt_size original, const mt_sample *sample, mt_batch_shape shape, int index,
                       void *block)
{
    const mt_size frame = mt_sample_frame(sample);
    const mt_bars bars = sample->motion.on ? (mt_bars){0} : sample->bars;
    ((mt_image_info *)((char *)block + mt_batch_layout_of(shape).infos))[index] = (mt_image_info){
        frame.height, frame.width, original.height, original.width, sample->position, bars};
}

static mt_size annotated_size(const mt_store *store, const mt_sample *sample)
{
    return (mt_size){store->images[sample->image].width, store->images[sample->image].height};
}

static mt_status paint_still(mt_resizer *resizer, const mt_image *picture, const mt_sample *sample,
                             uint16_t *pixels, size_t stride, mt_error *err)
{
    if (sample->sizing.letterbox)
        mt_paint_grey(mt_sample_frame(sample), sample->fill, pixels, stride);
    pixels += (size_t)sample->bars.top * stride + (size_t)sample->bars.left * 3;
    return mt_resize(resizer, picture, &sample->transform, pixels, stride, err);
}

mt_status mt_batch_fill_decoded(mt_workspace *workspace, mt_size original, const mt_sample *sample,
                                mt_batch_shape shape, void *block, mt_error *err)
{
    uint16_t *pixels = pixels_of(shape, 0, block);
    write_info(original, sample, shape, 0, block);
    clear_padding(pixels, mt_sample_frame(sample), shape);
    return paint_still(&workspace->resizer, &workspace->image, sample, pixels,
                       (size_t)shape.width * 3, err);
}

mt_status mt_batch_fill(mt_workspace *workspace, const mt_picture_source *source,
                        const mt_sample *sample, mt_batch_shape shape, int index, void *block,
                        mt_error *err)
{
    const mt_store *store = source->store;
    const char *name = mt_store_file_name(store, sample->image);
    const mt_size frame = mt_sample_frame(sample);
    const size_t stride = (size_t)shape.width * 3;
    uint16_t *pixels = pixels_of(shape, index, block);
    if (sample->motion.on) {
        MT_TRY(paint_collage(workspace, source, sample, pixels, stride, err));
    } else {
        mt_image picture;
        MT_TRY(
            load_picture(workspace, source, sample->image, sample->transform.size, &picture, err));
        announce(workspace, "resize image", name);
        MT_TRY(paint_still(&workspace->resizer, &picture, sample, pixels, stride, err));
    }
    if (sample->colours.on) mt_paint_colours(frame, sample->colours, pixels, stride);
    clear_padding(pixels, frame, shape);
    if (shape.mask_capacity > 0) {
        announce(workspace, "draw masks", name);
        MT_TRY(mt_batch_write_masks(workspace, store, sample, shape, index, block, err));
    }

    write_info(annotated_size(store, sample), sample, shape, index, block);
    if (shape.proposal_capacity > 0)
        mt_batch_write_proposals(source->proposals, sample, shape, index, block);
    if (shape.truth_capacity > 0) mt_batch_write_truth(store, sample, shape, index, block);
    return MT_OK;
}

void mt_batch_fill_blank(const mt_store *store, const mt_sample *sample, mt_batch_shape shape,
                         int index, void *block)
{
    write_info(annotated_size(store, sample), sample, shape, index, block);
    clear_padding(pixels_of(shape, index, block), (mt_size){0, 0}, shape);
}

void mt_workspace_free(mt_workspace *workspace)
{
    free(workspace->file.bytes);
    free(workspace->wide);
    mt_image_free(&workspace->image);
    mt_image_free(&workspace->spare);
    mt_resizer_free(&workspace->resizer);
    mt_rle_free(&workspace->mask);
}
