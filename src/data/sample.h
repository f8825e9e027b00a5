/* sample.h: an image with all that is drawn at random for it, and the size that it gets.
 * The draws depend on the seed and the position alone.
 * Threads: no shared state. */
#ifndef MT_DATA_SAMPLE_H
#define MT_DATA_SAMPLE_H

#include "data/resize.h"
#include "data/store.h"
#include "math/batch_layout.h"

enum { MT_EVALUATION_PAD = 32, MT_MOSAIC_IMAGES = 4, MT_MOST_SIZES = 24 };

/* In place of a partner: the sample's own image once more. */
#define MT_OWN_IMAGE UINT32_MAX

/* How images get their size. */
typedef struct {
    mt_resize_kind kind;
    bool letterbox;
    int min_size, max_size;
} mt_size_rule;

typedef struct {
    bool on;
    int own_corner;  /* 0 top left, 1 top right, 2 bottom left, 3 bottom right */
    double joint[2]; /* where the four meet, in frames from the corner of a canvas of 2 by 2 */
    uint32_t partners[MT_MOSAIC_IMAGES - 1]; /* in the other corners, counting on from its own */
} mt_mosaic;

/* About the middle of the canvas, which then goes to the middle of the frame plus `shift`. */
typedef struct {
    bool on; /* always with a mosaic */
    double zoom, largest_zoom;
    double angle, shear[2]; /* radians */
    double shift[2];        /* in frames */
} mt_motion;

typedef struct {
    bool on;
    float hue, saturation, value;
} mt_colour_gains;

/* With zeros from `bars` on, the image is only resized and flipped. */
typedef struct {
    uint32_t image; /* index in the store */
    uint64_t position;
    mt_transform transform;
    mt_bars bars;
    uint16_t fill;
    mt_size_rule sizing;
    mt_mosaic mosaic;
    mt_motion motion;
    mt_colour_gains colours;
} mt_sample;

typedef struct {
    int count;
    int values[MT_MOST_SIZES];
} mt_size_list;

/* What min_size can be in training: data.min_size, or the range that augment.multi_scale makes. */
mt_size_list mt_training_sizes(const mt_config *config);
/* The image's size after resizing, without bars. */
mt_size mt_sized(mt_size_rule sizing, const mt_image_record *image);
mt_size mt_scaled_size(const mt_config *config, const mt_image_record *image, int min_size);

/* data.fill as a pixel value of the batch. */
uint16_t mt_fill_value(const mt_config *config);

/* Without augmentation. */
mt_sample mt_plain_sample(const mt_store *store, const mt_config *config, uint32_t image,
                          int min_size, bool training);
/* Evaluation has a view of each image for every size of eval.pyramid, or else one. */
int mt_view_count(const mt_config *config);
int mt_largest_view(const mt_config *config);
mt_size_rule mt_view_sizing(const mt_config *config, int view);
/* As mt_batch_shape has it. */
bool mt_is_largest_of_several(const mt_config *config, int view);
mt_sample mt_evaluation_view(const mt_store *store, const mt_config *config, uint32_t image,
                             int view);
/* The largest view. */
mt_sample mt_evaluation_sample(const mt_store *store, const mt_config *config, uint32_t image);
/* The caller chooses the partners of a mosaic. */
mt_sample mt_augmented_sample(const mt_store *store, const mt_config *config, uint32_t image,
                              uint64_t position);

/* What the sample fills of a batch's image: its size and its bars. */
mt_size mt_sample_frame(const mt_sample *sample);

#endif
