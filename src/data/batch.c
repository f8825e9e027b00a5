#include "data/batch.h"

#include "base/activity.h"
#include "base/memory.h"
#include "data/builtin.h"
#include "data/store_masks.h"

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

static bool has_area(const float box[4])
{
    return box[2] > box[0] && box[3] > box[1];
}

/* Gives x1 y1 x2 y2 clipped to the image, and whether the object is one to train on. */
static bool trainable_box(const mt_image_record *image, const mt_object *object, float box[4])
{
    const double limits[2] = {image->width, image->height};
    for (int axis = 0; axis < 2; axis++) {
        const double low = object->box[axis], high = low + object->box[axis + 2];
        box[axis] = (float)fmin(fmax(low, 0), limits[axis]);
        box[axis + 2] = (float)fmin(fmax(high, 0), limits[axis]);
    }
    return !object->crowd && has_area(box);
}

int mt_truth_capacity(const mt_store *store)
{
    int most = 1;
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        int count = 0;
        float box[4];
        for (uint32_t k = 0; k < image->object_count; k++)
            count += trainable_box(image, &store->objects[image->first_object + k], box);
        if (count > most) most = count;
    }
    return most;
}

int mt_mask_capacity(const mt_store *store)
{
    size_t most = 1;
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        size_t runs = 0;
        float box[4];
        for (size_t k = image->first_object; k < image->first_object + image->object_count; k++)
            if (trainable_box(image, &store->objects[k], box))
                runs += mt_store_mask_run_bound(store, i, k);
        if (runs > most) most = runs;
        mt_activity_advance();
    }
    return most < INT32_MAX ? (int)most : INT32_MAX;
}

/* Flips and then scales, in float, as torchvision does. */
static void transform_axis(float box[4], int axis, int from, int to, bool flip)
{
    const float ratio = (float)to / (float)from;
    const float low = flip ? (float)from - box[axis + 2] : box[axis];
    const float high = flip ? (float)from - box[axis] : box[axis + 2];
    box[axis] = low * ratio;
    box[axis + 2] = fminf(high * ratio, (float)to);
}

/* False for a sliver that is lost to rounding. */
static bool transform_box(float box[4], const mt_image_record *image, const mt_transform *to)
{
    transform_axis(box, 0, image->width, to->size.width, to->flip_x);
    transform_axis(box, 1, image->height, to->size.height, to->flip_y);
    return has_area(box);
}

/* Whether the object is in the sample's truth. */
static bool truth_box(const mt_image_record *image, const mt_object *object, const mt_transform *to,
                      float box[4])
{
    return trainable_box(image, object, box) && transform_box(box, image, to);
}

static int32_t write_truth(const mt_store *store, const mt_sample *sample, int32_t *labels,
                           float (*boxes)[4])
{
    const mt_image_record *image = &store->images[sample->image];
    int32_t count = 0;
    for (uint32_t k = 0; k < image->object_count; k++) {
        const mt_object *object = &store->objects[image->first_object + k];
        float box[4];
        if (!truth_box(image, object, &sample->transform, box)) continue;
        memcpy(boxes[count], box, sizeof box);
        labels[count++] = object->class_index + 1;
    }
    return count;
}

static mt_status write_run_ends(const mt_store *store, const mt_sample *sample, int capacity,
                                mt_rle *mask, mt_mask_span *spans, uint32_t *ends, mt_error *err)
{
    const mt_image_record *image = &store->images[sample->image];
    const mt_transform *to = &sample->transform;
    const int32_t flipped = (to->flip_x ? MT_FLIPPED_X : 0) | (to->flip_y ? MT_FLIPPED_Y : 0);
    int32_t used = 0;
    for (size_t k = image->first_object; k < image->first_object + image->object_count; k++) {
        if (!truth_box(image, &store->objects[k], to, (float[4]){0})) continue;
        MT_TRY(mt_store_mask(store, sample->image, k, mask, err));
        if (mask->count > (size_t)(capacity - used))
            return mt_fail(err, MT_ERR_INTERNAL, "%s: its masks have more than %d runs",
                           mt_store_file_name(store, sample->image), capacity);
        *spans++ = (mt_mask_span){used, (int32_t)mask->count, flipped, {0}};
        uint32_t end = 0;
        for (size_t i = 0; i < mask->count; i++)
            ends[used++] = end += mask->runs[i];
    }
    return MT_OK;
}

static mt_status write_masks(mt_workspace *workspace, const mt_store *store,
                             const mt_sample *sample, mt_batch_shape shape, int index, void *block,
                             mt_error *err)
{
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const size_t truths = (size_t)shape.truth_capacity, runs = (size_t)shape.mask_capacity;
    mt_mask_span *spans = (mt_mask_span *)((char *)block + at.mask_spans) + (size_t)index * truths;
    uint32_t *ends = (uint32_t *)((char *)block + at.mask_ends) + (size_t)index * runs;
    const mt_status status =
        write_run_ends(store, sample, shape.mask_capacity, &workspace->mask, spans, ends, err);
    if (status != MT_OK) memset(spans, 0, truths * sizeof *spans);
    return status;
}

void mt_batch_write_proposals(const mt_proposals *proposals, const mt_sample *sample,
                              mt_batch_shape shape, int index, void *block)
{
    const mt_image_record *image = &mt_proposals_store(proposals)->images[sample->image];
    const mt_batch_layout at = mt_batch_layout_of(shape);
    float(*boxes)[4] = (float(*)[4])((char *)block + at.proposal_boxes) +
                       (size_t)index * (size_t)shape.proposal_capacity;
    const int given = mt_proposals_get(proposals, sample->image, shape.proposal_capacity, *boxes);
    int32_t count = 0;
    for (int i = 0; i < given; i++)
        if (transform_box(boxes[i], image, &sample->transform))
            memmove(boxes[count++], boxes[i], sizeof *boxes);
    memset(boxes + count, 0, (size_t)(given - count) * sizeof *boxes);
    ((int32_t *)((char *)block + at.proposal_counts))[index] = count;
}

static void announce(const mt_workspace *workspace, const char *phase, const char *file)
{
    if (workspace->names_phases) mt_activity_phase(phase);
    mt_activity_item(file);
}

static mt_status load_picture(mt_workspace *workspace, const mt_picture_source *source,
                              const mt_sample *sample, mt_error *err)
{
    const mt_store *store = source->store;
    const char *name = mt_store_file_name(store, sample->image);
    if (!store->image_folder) {
        announce(workspace, "draw image", name);
        return mt_builtin_render(store, sample->image, &workspace->image, err);
    }

    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/%s", store->image_folder, name));
    mt_encoded file;
    const bool cached = mt_image_cache_find(source->cache, store, sample->image, &file);
    if (!cached) {
        announce(workspace, "read image", path);
        MT_TRY(mt_image_read(path, &workspace->file, &file, err));
    }

    announce(workspace, "decode image", path);
    const mt_size size = {store->images[sample->image].width, store->images[sample->image].height};
    MT_TRY(mt_image_load(path, file, size, source->scaled_jpeg ? sample->transform.size : size,
                         &workspace->image, &workspace->spare, err));
    /* Only now, so that a damaged file is read again once it has been mended. */
    if (!cached) mt_image_cache_offer(source->cache, store, sample->image, file);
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

static void write_info(const mt_store *store, const mt_sample *sample, mt_batch_shape shape,
                       int index, void *block)
{
    const mt_image_record *image = &store->images[sample->image];
    const mt_size size = sample->transform.size;
    ((mt_image_info *)((char *)block + mt_batch_layout_of(shape).infos))[index] = (mt_image_info){
        size.height, size.width, image->height, image->width, sample->position, {0}};
}

mt_status mt_batch_fill(mt_workspace *workspace, const mt_picture_source *source,
                        const mt_sample *sample, mt_batch_shape shape, int index, void *block,
                        mt_error *err)
{
    const mt_store *store = source->store;
    MT_TRY(load_picture(workspace, source, sample, err));
    announce(workspace, "resize image", mt_store_file_name(store, sample->image));
    uint16_t *pixels = pixels_of(shape, index, block);
    MT_TRY(mt_resize(&workspace->resizer, &workspace->image, &sample->transform, pixels,
                     (size_t)shape.width * 3, err));
    clear_padding(pixels, sample->transform.size, shape);
    if (shape.mask_capacity > 0) {
        announce(workspace, "draw masks", mt_store_file_name(store, sample->image));
        MT_TRY(write_masks(workspace, store, sample, shape, index, block, err));
    }

    write_info(store, sample, shape, index, block);
    if (shape.proposal_capacity > 0)
        mt_batch_write_proposals(source->proposals, sample, shape, index, block);
    if (shape.truth_capacity > 0) {
        const mt_batch_layout at = mt_batch_layout_of(shape);
        const size_t first = (size_t)index * (size_t)shape.truth_capacity;
        char *bytes = block;
        ((int32_t *)(bytes + at.truth_counts))[index] =
            write_truth(store, sample, (int32_t *)(bytes + at.truth_labels) + first,
                        (float(*)[4])(bytes + at.truth_boxes) + first);
    }
    return MT_OK;
}

void mt_batch_fill_blank(const mt_store *store, const mt_sample *sample, mt_batch_shape shape,
                         int index, void *block)
{
    write_info(store, sample, shape, index, block);
    clear_padding(pixels_of(shape, index, block), (mt_size){0, 0}, shape);
}

void mt_workspace_free(mt_workspace *workspace)
{
    free(workspace->file.bytes);
    mt_image_free(&workspace->image);
    mt_image_free(&workspace->spare);
    mt_resizer_free(&workspace->resizer);
    mt_rle_free(&workspace->mask);
}
