/* chart.h: line charts as inline SVG, which take any width and keep the size of their text.
 * Ownership: inputs are borrowed for the call. Threads: no shared state. */
#ifndef MT_IO_REPORT_CHART_H
#define MT_IO_REPORT_CHART_H

#include "base/text.h"

enum { MT_CHART_COLOURS = 6 };

/* All finite; x is not negative. */
typedef struct {
    double x, y;
    double low, high; /* of the values that `y` is the mean of */
} mt_chart_point;

typedef struct {
    const char *name; /* for the legend; NULL if it is the only line */
    const mt_chart_point *points;
    size_t count;
    int colour; /* from 1 to MT_CHART_COLOURS, each with dashes of its own; 0 is broad and grey */
    mt_short_text figure; /* shown beside its name, or the title */
} mt_chart_line;

typedef enum {
    MT_SCALE_LINEAR, /* from 0 */
    MT_SCALE_UNIT,   /* 0 to 1 */
    MT_SCALE_EITHER  /* logarithmic if the values span much */
} mt_chart_scale;

typedef struct {
    const char *title, *x_name;
    double x_end;
    bool x_is_whole;
    mt_chart_scale scale;
    const mt_chart_line *lines;
    size_t line_count;
} mt_chart;

void mt_chart_write(const mt_chart *chart, mt_text *out);
/* One line in the unit square, with no axes, for a table's cell. */
void mt_chart_write_small(const mt_chart_point *points, size_t count, mt_text *out);

#endif
