/* batch_layout.h: one micro-batch as a single block of memory, which loaders fill and graphs read.
 * One block means one upload. */
#ifndef MT_MATH_BATCH_LAYOUT_H
#define MT_MATH_BATCH_LAYOUT_H

#include "math/boxes.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pixels are 8.8 fixed point: rounding a resized image to 8 bits would move the results away from
 * torchvision's, which resizes in floating point. */
enum { MT_PIXEL_ONE = 256, MT_PIXEL_WHITE = 255 * MT_PIXEL_ONE };

typedef struct {
    int32_t left, top, right, bottom;
} mt_bars;

typedef struct {
    int32_t height, width;                   /* after resizing, with any bars, before padding */
    int32_t original_height, original_width; /* as annotated */
    uint64_t position; /* the sample's number since training began; keys its random numbers */
    mt_bars bars;      /* of a letterbox */
} mt_image_info;

/* Keeps a box on the picture: off the padding, and off a letterbox's bars. */
MT_INLINE mt_box mt_clip_to_picture(mt_box box, mt_image_info info)
{
    const mt_box picture = {(float)info.bars.left, (float)info.bars.top,
                            (float)(info.width - info.bars.right),
                            (float)(info.height - info.bars.bottom)};
    return mt_box_within(box, picture);
}

/* From the batch's pixels to the original's. A box that was clipped to the picture stays on it. */
MT_INLINE mt_box mt_original_box(mt_box box, mt_image_info info)
{
    const mt_bars bars = info.bars;
    const float x_scale = (float)info.original_width / (float)(info.width - bars.left - bars.right);
    const float y_scale =
        (float)info.original_height / (float)(info.height - bars.top - bars.bottom);
    const float left = (float)bars.left, top = (float)bars.top;
    const mt_box original = {(box.x1 - left) * x_scale, (box.y1 - top) * y_scale,
                             (box.x2 - left) * x_scale, (box.y2 - top) * y_scale};
    return original;
}

enum { MT_FLIPPED_X = 1, MT_FLIPPED_Y = 2 };

/* For an object that was moved, turned or joined with other images: where in its own image a point
 * of the batch's lies. Points are in pixels from the corner, so the first centre is at 0.5. */
typedef struct {
    int32_t height;   /* of its own image. 0: it was only resized and flipped, as its info says */
    float x[3], y[3]; /* each is [0] * x + [1] * y + [2] */
    mt_box shown;     /* the part of its own image that is in the sample */
} mt_mask_warp;

/* Where an object's mask lies among its image's run ends. A mask is kept as annotated: at the
 * original size, unflipped, as COCO's runs (down the columns, starting with zeros). Each end is the
 * sum of the runs so far, so the last is original_height * original_width. */
typedef struct {
    int32_t first;
    int32_t count;   /* 0: the object has no mask, and teaches the mask head nothing */
    int32_t flipped; /* MT_FLIPPED bits: how the image was mirrored */
    mt_mask_warp warp;
} mt_mask_span;

/* Answers count from 0. A sample with this target teaches nothing. */
enum { MT_NO_TARGET = -1 };

/* Of one image's stored features. Pooled ones are 1 x 1. */
typedef struct {
    int height, width, channels;
} mt_feature_shape;

MT_INLINE size_t mt_feature_values(mt_feature_shape shape)
{
    return (size_t)shape.height * (size_t)shape.width * (size_t)shape.channels;
}

MT_INLINE bool mt_same_feature_shape(mt_feature_shape a, mt_feature_shape b)
{
    return a.height == b.height && a.width == b.width && a.channels == b.channels;
}

/* Capacities are per image. 0 leaves that part out. A question counts as an image of its own, which
 * has features in place of pixels; of its info only the position is set. */
typedef struct {
    int images;
    int height, width; /* padded */
    int truth_capacity;
    int proposal_capacity;
    int mask_capacity; /* run ends of all of an image's objects */
    int largest_view;  /* 1 for the largest of several sizes of eval.pyramid, else 0 */
    int word_capacity;
    mt_feature_shape features;
} mt_batch_shape;

/* Byte offsets. Unused boxes, labels and spans are zero; unused run ends and pixels outside an
 * image are unspecified. */
typedef struct {
    size_t infos;           /* mt_image_info [images] */
    size_t truth_counts;    /* int32 [images] */
    size_t truth_labels;    /* int32 [images, truth_capacity], from 1; 0 is the background */
    size_t truth_boxes;     /* float [images, truth_capacity, 4]: x1 y1 x2 y2 in resized pixels */
    size_t proposal_counts; /* int32 [images] */
    size_t proposal_boxes;  /* float [images, proposal_capacity, 4], as the truth's */
    size_t mask_spans;      /* mt_mask_span [images, truth_capacity] */
    size_t mask_ends;       /* uint32 [images, mask_capacity] */
    size_t word_counts;     /* int32 [images], at most word_capacity */
    size_t words;           /* int32 [images, word_capacity], ids from 1, and then zeros */
    size_t targets;         /* int32 [images]: the answer to learn */
    size_t features;        /* float [images, height, width, channels] of shape.features */
    size_t pixels;          /* uint16 [images, height, width, 3], RGB */
    size_t bytes;
} mt_batch_layout;

MT_INLINE size_t mt_batch_align(size_t offset)
{
    return (offset + 255) / 256 * 256;
}

MT_INLINE mt_batch_layout mt_batch_layout_of(mt_batch_shape shape)
{
    const size_t images = (size_t)shape.images, truths = images * (size_t)shape.truth_capacity;
    const size_t proposals = images * (size_t)shape.proposal_capacity;
    const size_t ends = images * (size_t)shape.mask_capacity;
    const size_t questions = shape.word_capacity ? images : 0;
    const size_t features = images * mt_feature_values(shape.features);
    mt_batch_layout at;
    at.infos = 0;
    at.truth_counts = mt_batch_align(images * sizeof(mt_image_info));
    at.truth_labels = mt_batch_align(at.truth_counts + images * sizeof(int32_t));
    at.truth_boxes = mt_batch_align(at.truth_labels + truths * sizeof(int32_t));
    at.proposal_counts = mt_batch_align(at.truth_boxes + truths * 4 * sizeof(float));
    at.proposal_boxes =
        mt_batch_align(at.proposal_counts + (proposals ? images : 0) * sizeof(int32_t));
    at.mask_spans = mt_batch_align(at.proposal_boxes + proposals * 4 * sizeof(float));
    at.mask_ends = mt_batch_align(at.mask_spans + (ends ? truths : 0) * sizeof(mt_mask_span));
    at.word_counts = mt_batch_align(at.mask_ends + ends * sizeof(uint32_t));
    at.words = mt_batch_align(at.word_counts + questions * sizeof(int32_t));
    at.targets =
        mt_batch_align(at.words + questions * (size_t)shape.word_capacity * sizeof(int32_t));
    at.features = mt_batch_align(at.targets + questions * sizeof(int32_t));
    at.pixels = mt_batch_align(at.features + features * sizeof(float));
    at.bytes =
        at.pixels + images * (size_t)shape.height * (size_t)shape.width * 3 * sizeof(uint16_t);
    return at;
}

#endif
