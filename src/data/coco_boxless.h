/* coco_boxless.h: boxes for the annotations of a COCO file that have only a mask. They take a
 * second reading, so that the first can skip the masks, which are most of a file.
 * Ownership: a zeroed mt_coco_boxless is empty; free its `items`.
 * Threads: no shared state. */
#ifndef MT_DATA_COCO_BOXLESS_H
#define MT_DATA_COCO_BOXLESS_H

#include "data/store_builder.h"

typedef struct {
    struct mt_coco_boxless_item {
        size_t annotation, object; /* its places in the file and in the builder */
        bool has_area;
    } * items; /* in file order */
    size_t count, capacity;
} mt_coco_boxless;

mt_status mt_coco_boxless_add(mt_coco_boxless *boxless, size_t annotation, size_t object,
                              bool has_area, mt_error *err);
/* Gives each of them the bounds of its mask. */
mt_status mt_coco_bound_masks(const char *path, const mt_coco_boxless *boxless, mt_builder *builder,
                              mt_error *err);

#endif
