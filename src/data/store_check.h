/* store_check.h: holds a freshly read store against its image files, and looks over its boxes.
 * `labels` is the annotations' path, for messages.
 * Threads: mt_check_images uses several threads inside the call. */
#ifndef MT_DATA_STORE_CHECK_H
#define MT_DATA_STORE_CHECK_H

#include "base/stop.h"
#include "data/problems.h"
#include "data/store.h"

typedef enum {
    MT_OPEN_UNSIZED, /* the header of each image whose size the labels lack */
    MT_OPEN_HEADERS, /* every header, and each file's last bytes */
    MT_OPEN_PIXELS   /* also decodes every image */
} mt_image_depth;

typedef struct {
    mt_image_depth depth;
    const char *labels;
    mt_problems *problems;
    mt_stop stop;
    uint64_t *contents; /* for MT_OPEN_PIXELS: gets a hash of each image's pixels, or stays 0 */
} mt_image_check_options;

/* Only decoding finds these, so a run meets them late, and may be told to skip them. */
extern const mt_problem_kind mt_damaged_image;

/* Fills in the sizes that the annotations lack, and turns boxes that are fractions into pixels.
 * While problems are collected, such an image that cannot be read keeps the size 0 by 0. */
mt_status mt_check_images(mt_store *store, const mt_image_check_options *options, mt_error *err);

/* Notes the boxes that training will clip or leave out, and counts those that remain. */
size_t mt_check_boxes(const mt_store *store, const char *labels, mt_problems *problems);

/* Holds run lengths against the sizes of their images. */
mt_status mt_check_mask_sizes(const mt_store *store, const char *labels, mt_problems *problems,
                              mt_error *err);
/* Notes the objects that have no mask, and so will fill their box. */
void mt_note_missing_masks(const mt_store *store, const char *labels, mt_problems *problems);

#endif
