/* coco_segmentation.h: reads the value of a "segmentation" key: polygons, or run lengths as a list
 * or a string. What is wrong with it is kept until the end, as the mask may not be needed.
 * Ownership: a zeroed mt_segmentation is ready; mt_segmentation_free ends it.
 * Threads: one thread per mt_segmentation. */
#ifndef MT_DATA_COCO_SEGMENTATION_H
#define MT_DATA_COCO_SEGMENTATION_H

#include "base/json.h"
#include "data/polygons.h"

typedef struct {
    /* After mt_segmentation_end it has polygons, or runs, or neither. */
    mt_polygons polygons;
    size_t short_polygons; /* that were dropped */
    bool has_runs;
    mt_rle runs;

    enum { MT_RUNS_OTHER, MT_RUNS_SIZE, MT_RUNS_COUNTS } key;
    int64_t size[2], *counts;
    size_t size_count, count, capacity;
    mt_text string;
    bool has_counts;
    mt_error flaw;
} mt_segmentation;

void mt_segmentation_free(mt_segmentation *segmentation);

/* Makes it empty, as for a record that lacks the key. */
void mt_segmentation_begin(mt_segmentation *segmentation);
/* Takes each event of the value. `depth` is that of its first. */
void mt_segmentation_take(mt_segmentation *segmentation, mt_json_event *event, int depth);
mt_status mt_segmentation_end(mt_segmentation *segmentation, mt_error *err);

/* x, y, width, height; zeros if it is empty. */
void mt_segmentation_box(const mt_segmentation *segmentation, double box[4]);

#endif
