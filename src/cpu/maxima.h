/* maxima.h: the maxima of a rectangle of cells, for each of a run of channels. */
#ifndef MT_CPU_MAXIMA_H
#define MT_CPU_MAXIMA_H

#include "cpu/lanes.h"
#include "math/roi.h"

/* `cells` gets y * w + x of the first maximum, or of the last NaN. Neither range is empty. */
MT_INLINE void mt_find_maxima(const void *map, mt_tensor shape, size_t image, mt_cell_range down,
                              mt_cell_range across, size_t channel, float *best, int *cells,
                              int count)
{
    for (int i = 0; i < count; i++) {
        best[i] = -INFINITY;
        cells[i] = down.begin * shape.w + across.begin;
    }
    for (int y = down.begin; y < down.end; y++)
        for (int x = across.begin; x < across.end; x++) {
            float lanes[MT_LANES];
            mt_load_lanes(lanes, map, shape.dtype, mt_position(shape, image, y, x) + channel,
                          count);
            for (int i = 0; i < count; i++) {
                const bool wins = (lanes[i] > best[i]) | (isnan(lanes[i]) != 0);
                best[i] = wins ? lanes[i] : best[i];
                cells[i] = wins ? y * shape.w + x : cells[i];
            }
        }
}

#endif
