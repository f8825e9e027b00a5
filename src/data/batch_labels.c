/* A sample's boxes, masks and proposals, which follow its pixels. */
#include "data/batch_labels.h"

#include "base/activity.h"
#include "data/collage.h"
#include "data/store_masks.h"

#include <math.h>
#include <string.h>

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

static mt_box box_of(const float corners[4])
{
    return (mt_box){corners[0], corners[1], corners[2], corners[3]};
}

/* A sample, and one of the images that it shows. */
typedef struct {
    const mt_sample *sample;
    const mt_collage *collage;
    const mt_tile *tile;
} view;

/* From the image as annotated to the frame. False if nothing is left of the box. */
static bool place_box(view v, const float corners[4], mt_box *placed)
{
    if (v.sample->motion.on) {
        *placed = mt_collage_box(v.collage, mt_tile_box(v.tile, box_of(corners)));
    } else {
        const mt_transform *to = &v.sample->transform;
        const float left = (float)v.sample->bars.left, top = (float)v.sample->bars.top;
        float box[4];
        memcpy(box, corners, sizeof box);
        transform_axis(box, 0, v.tile->original.width, to->size.width, to->flip_x);
        transform_axis(box, 1, v.tile->original.height, to->size.height, to->flip_y);
        *placed = (mt_box){box[0] + left, box[1] + top, box[2] + left, box[3] + top};
    }
    return placed->x2 > placed->x1 && placed->y2 > placed->y1;
}

/* Ultralytics' rule for an object that was moved, perhaps mostly out of the frame. */
static bool is_recognisable(view v, const float corners[4], mt_box placed)
{
    const double least_side = 2, least_share = 0.1, most_aspect = 100;
    const double width = placed.x2 - placed.x1, height = placed.y2 - placed.y1;
    const double zoom = v.sample->motion.zoom;
    const double whole = mt_box_area(mt_tile_box(v.tile, box_of(corners))) * zoom * zoom;
    return fmin(width, height) > least_side && width * height > least_share * whole &&
           fmax(width / height, height / width) < most_aspect;
}

/* Whether object `k` of the store is in the sample's truth. */
static bool truth_box(const mt_store *store, view v, size_t k, mt_box *placed)
{
    float box[4];
    return trainable_box(&store->images[v.tile->image], &store->objects[k], box) &&
           place_box(v, box, placed) && (!v.sample->motion.on || is_recognisable(v, box, *placed));
}

void mt_batch_write_truth(const mt_store *store, const mt_sample *sample, mt_batch_shape shape,
                          int index, void *block)
{
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const size_t first = (size_t)index * (size_t)shape.truth_capacity;
    int32_t *labels = (int32_t *)((char *)block + at.truth_labels) + first, count = 0;
    mt_box *boxes = (mt_box *)((char *)block + at.truth_boxes) + first, box;
    const mt_collage collage = mt_collage_of(store, sample);
    for (view v = {sample, &collage, collage.tiles}; v.tile < collage.tiles + collage.count;
         v.tile++) {
        const mt_image_record *image = &store->images[v.tile->image];
        for (size_t k = image->first_object; k < image->first_object + image->object_count; k++) {
            if (!truth_box(store, v, k, &box)) continue;
            boxes[count] = box;
            labels[count++] = store->objects[k].class_index + 1;
        }
    }
    ((int32_t *)((char *)block + at.truth_counts))[index] = count;
}

/* What is left of one image's room for masks. */
typedef struct {
    mt_mask_span *spans;
    uint32_t *ends;
    int32_t used, capacity;
} mask_room;

/* How the masks of a tile lie in the frame. */
static mt_mask_span empty_span(view v)
{
    const mt_transform *to = &v.sample->transform;
    if (v.sample->motion.on || v.sample->sizing.letterbox)
        return (mt_mask_span){.warp = mt_collage_mask_warp(v.collage, v.tile)};
    return (mt_mask_span){.flipped =
                              (to->flip_x ? MT_FLIPPED_X : 0) | (to->flip_y ? MT_FLIPPED_Y : 0)};
}

static mt_status write_run_ends(const mt_store *store, view v, mt_rle *mask, mask_room *room,
                                mt_error *err)
{
    const mt_image_record *image = &store->images[v.tile->image];
    mt_mask_span span = empty_span(v);
    for (size_t k = image->first_object; k < image->first_object + image->object_count; k++) {
        if (!truth_box(store, v, k, &(mt_box){0})) continue;
        MT_TRY(mt_store_mask(store, v.tile->image, k, mask, err));
        if (mask->count > (size_t)(room->capacity - room->used))
            return mt_fail(err, MT_ERR_INTERNAL, "%s: its masks have more than %d runs",
                           mt_store_file_name(store, v.tile->image), room->capacity);
        span.first = room->used;
        span.count = (int32_t)mask->count;
        *room->spans++ = span;
        uint32_t end = 0;
        for (size_t i = 0; i < mask->count; i++)
            room->ends[room->used++] = end += mask->runs[i];
    }
    return MT_OK;
}

mt_status mt_batch_write_masks(mt_workspace *workspace, const mt_store *store,
                               const mt_sample *sample, mt_batch_shape shape, int index,
                               void *block, mt_error *err)
{
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const size_t truths = (size_t)shape.truth_capacity, runs = (size_t)shape.mask_capacity;
    mt_mask_span *spans = (mt_mask_span *)((char *)block + at.mask_spans) + (size_t)index * truths;
    mask_room room = {spans, (uint32_t *)((char *)block + at.mask_ends) + (size_t)index * runs, 0,
                      shape.mask_capacity};
    const mt_collage collage = mt_collage_of(store, sample);
    mt_status status = MT_OK;
    for (int i = 0; i < collage.count && status == MT_OK; i++) {
        workspace->last_image = collage.tiles[i].image;
        status = write_run_ends(store, (view){sample, &collage, &collage.tiles[i]},
                                &workspace->mask, &room, err);
    }
    if (status != MT_OK) memset(spans, 0, truths * sizeof *spans);
    return status;
}

/* The images of a mosaic take turns, so that each keeps its best. */
void mt_batch_write_proposals(const mt_proposals *proposals, const mt_sample *sample,
                              mt_batch_shape shape, int index, void *block)
{
    const mt_batch_layout at = mt_batch_layout_of(shape);
    const int capacity = shape.proposal_capacity;
    mt_box *boxes =
        (mt_box *)((char *)block + at.proposal_boxes) + (size_t)index * (size_t)capacity;
    const mt_collage collage = mt_collage_of(mt_proposals_store(proposals), sample);
    mt_proposal_list lists[MT_MOSAIC_IMAGES];
    float units[MT_MOSAIC_IMAGES][2];
    for (int i = 0; i < collage.count; i++) {
        lists[i] = mt_proposals_of(proposals, collage.tiles[i].image);
        units[i][0] = mt_proposal_unit(collage.tiles[i].original.width);
        units[i][1] = mt_proposal_unit(collage.tiles[i].original.height);
    }

    int32_t count = 0;
    for (int rank = 0; rank < capacity; rank++)
        for (int i = 0; i < collage.count && count < capacity; i++) {
            if (rank >= lists[i].count) continue;
            float corners[4];
            for (int k = 0; k < 4; k++)
                corners[k] = (float)lists[i].boxes[rank].corners[k] * units[i][k % 2];
            mt_box box;
            if (place_box((view){sample, &collage, &collage.tiles[i]}, corners, &box))
                boxes[count++] = box;
        }
    ((int32_t *)((char *)block + at.proposal_counts))[index] = count;
}
