/* ranking.h: puts classes, images or cells in order, to show the first or the last few.
 * Threads: no shared state. */
#ifndef MT_IO_REPORT_RANKING_H
#define MT_IO_REPORT_RANKING_H

#include "base/text.h"

/* Zeroed it is empty; free `items`. */
typedef struct {
    struct mt_ranked {
        size_t index;
        double first, second;
    } * items;
    size_t count, capacity;
} mt_ranking;

/* A want of memory fails `page`. */
void mt_ranking_add(mt_ranking *ranking, size_t index, double first, double second, mt_text *page);
/* By falling `first`, then by falling `second`, then by index. */
void mt_ranking_sort(mt_ranking *ranking);

#endif
