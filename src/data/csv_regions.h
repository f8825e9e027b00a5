/* csv_regions.h: the JSON list of regions that Label Studio puts in a cell.
 * Threads: no shared state. */
#ifndef MT_DATA_CSV_REGIONS_H
#define MT_DATA_CSV_REGIONS_H

#include "base/file.h"

typedef struct {
    char label[MT_PATH_MAX]; /* the first, or "" */
    bool has_box;            /* a rectangle, an ellipse or a polygon */
    double box[4];           /* x, y, width, height in pixels */
    int size[2];             /* of the image */
} mt_region;

typedef mt_status (*mt_region_visitor)(void *context, const mt_region *region, mt_error *err);

/* `column` stands for the cell in messages. */
mt_status mt_each_region(const char *column, const char *cell, mt_region_visitor visit,
                         void *context, mt_error *err);

#endif
