/* Text and marks are placed in percent of the plot. Lines go in an inner picture that is stretched
 * over it, with strokes that do not scale. */
#include "io/report/chart.h"

#include "base/number.h"
#include "io/report/html.h"

#include <math.h>
#include <stdio.h>

enum { GRID = 1000, MOST_DOTS = 24 };

/* On a logarithmic axis these are exponents. */
typedef struct {
    double low, high, tick;
    bool logarithmic;
} axis;

/* The least of 1, 2, 5, 10, 20, ... that cuts `span` into five parts or fewer. */
static double tick_for(double span)
{
    const double unit = pow(10, floor(log10(span / 5))), least = span / 5 / unit * (1 - 1e-9);
    return unit * (least <= 1 ? 1 : least <= 2 ? 2 : least <= 5 ? 5 : 10);
}

static axis rounded_out(double low, double high, double tick, bool logarithmic)
{
    return (axis){floor(low / tick + 1e-9) * tick, ceil(high / tick - 1e-9) * tick, tick,
                  logarithmic};
}

static axis y_axis(const mt_chart *chart)
{
    const double tiny = 1e-30;
    double low = INFINITY, high = 0, sum = 0, count = 0;
    for (const mt_chart_line *line = chart->lines; line < chart->lines + chart->line_count; line++)
        for (const mt_chart_point *p = line->points; p < line->points + line->count; p++) {
            low = fmin(low, p->y);
            high = fmax(high, p->y);
            sum += log(fmax(p->y, tiny));
            count++;
        }
    if (chart->scale == MT_SCALE_UNIT || high < tiny) return (axis){0, 1, 0.2, false};
    /* On a linear axis, most of such a line would lie flat on the floor. */
    if (chart->scale == MT_SCALE_EITHER && low >= tiny && high > 12 * exp(sum / count))
        return rounded_out(log10(low), log10(high), fmax(tick_for(log10(high / low)), 1), true);
    low = fmin(low, 0);
    return rounded_out(low, high, tick_for(high - low), false);
}

/* From 0 to 1. */
static double along(const axis *a, double position)
{
    return fmin(fmax((position - a->low) / (a->high - a->low), 0), 1);
}

static double from_top(const axis *a, double value)
{
    return 1 - along(a, a->logarithmic ? log10(fmax(value, 1e-300)) : value);
}

static mt_short_text tick_label(double value)
{
    const double size = fabs(value);
    const double unit = size >= 1e9 ? 1 : size >= 1e6 ? 1e6 : size >= 1e3 ? 1e3 : 1;
    mt_short_text out;
    mt_snprintf(out.text, sizeof out.text, "%.4g%s", value / unit,
                unit == 1e6   ? "M"
                : unit == 1e3 ? "k"
                              : "");
    return out;
}

static void write_axes(const mt_chart *chart, const axis *x, const axis *y, mt_text *out)
{
    for (long i = lround(y->low / y->tick); i <= lround(y->high / y->tick); i++) {
        const double position = (double)i * y->tick, top = 100 * (1 - along(y, position));
        mt_text_printf(out,
                       "<line class=grid x2=\"100%%\" y1=\"%.1f%%\" y2=\"%.1f%%\"/>"
                       "<text class=y x=\"-7\" y=\"%.1f%%\" dy=\"4\">%s</text>",
                       top, top, top,
                       tick_label(y->logarithmic ? pow(10, position) : position).text);
    }
    for (int i = 0; i * x->tick <= x->high * (1 + 1e-9); i++) {
        const double left = 100 * along(x, i * x->tick);
        mt_text_printf(out,
                       "<line class=tick x1=\"%.1f%%\" x2=\"%.1f%%\" y1=\"100%%\" y2=\"103%%\"/>"
                       "<text class=x x=\"%.1f%%\" y=\"100%%\" dy=\"19\">%s</text>",
                       left, left, left, tick_label(i * x->tick).text);
    }
    mt_text_printf(out,
                   "<line class=tick x2=\"100%%\" y1=\"100%%\" y2=\"100%%\"/>"
                   "<text class=x x=\"50%%\" y=\"100%%\" dy=\"37\">%s</text>",
                   chart->x_name);
}

static void write_vertex(const axis *x, const axis *y, double at, double value, mt_text *out)
{
    mt_text_printf(out, "%ld,%ld ", lround(GRID * along(x, at)), lround(GRID * from_top(y, value)));
}

static void write_band(const mt_chart_line *line, const axis *x, const axis *y, mt_text *out)
{
    if (!line->count || line->points->low == line->points->high) return;
    mt_text_printf(out, "<polygon class=\"band c%d\" points=\"", line->colour);
    for (size_t i = 0; i < line->count; i++)
        write_vertex(x, y, line->points[i].x, line->points[i].high, out);
    for (size_t i = line->count; i-- > 0;)
        write_vertex(x, y, line->points[i].x, line->points[i].low, out);
    mt_text_printf(out, "\"/>");
}

static void write_line(const mt_chart_line *line, const axis *x, const axis *y, mt_text *out)
{
    const mt_chart_point *p = line->points;
    mt_text_printf(out, "<polyline class=\"line c%d\" points=\"", line->colour);
    for (size_t i = 0; i < line->count; i++)
        if (i == 0 || i + 1 == line->count || p[i].y != p[i - 1].y || p[i].y != p[i + 1].y)
            write_vertex(x, y, p[i].x, p[i].y, out);
    mt_text_printf(out, "\"/>");
}

static void write_dots(const mt_chart *chart, const mt_chart_line *line, const axis *x,
                       const axis *y, mt_text *out)
{
    for (const mt_chart_point *p = line->points; p < line->points + line->count; p++)
        mt_text_printf(out,
                       "<circle class=c%d cx=\"%.1f%%\" cy=\"%.1f%%\" r=\"2.5\">"
                       "<title>%s at %s %.10g</title></circle>",
                       line->colour, 100 * along(x, p->x), 100 * from_top(y, p->y),
                       mt_html_number(p->y).text, chart->x_name, p->x);
}

static void write_legend(const mt_chart *chart, mt_text *out)
{
    mt_text_printf(out, "<ul class=legend>");
    for (const mt_chart_line *l = chart->lines; l < chart->lines + chart->line_count; l++) {
        mt_text_printf(out,
                       "<li><svg width=\"26\" height=\"8\">"
                       "<path class=\"line c%d\" d=\"M0 4H26\"/></svg>",
                       l->colour);
        mt_html_named(out, "<bdi>", l->name, "</bdi>");
        mt_text_printf(out, " <span class=soft>%s</span></li>", l->figure.text);
    }
    mt_text_printf(out, "</ul>");
}

void mt_chart_write(const mt_chart *chart, mt_text *out)
{
    const double end = fmax(chart->x_end, 1);
    const axis x = {0, end, fmax(tick_for(end), chart->x_is_whole), false}, y = y_axis(chart);
    const mt_chart_line *first = chart->lines, *last = first + chart->line_count;
    mt_html_named(out, "<figure class=chart><figcaption>", chart->title, "");
    mt_text_printf(out, " <span class=soft>%s%s</span></figcaption><div class=plot>",
                   first->name ? "" : first->figure.text, y.logarithmic ? " · log scale" : "");
    mt_html_named(out, "<svg role=img aria-label=\"", chart->title, "\">");
    write_axes(chart, &x, &y, out);
    mt_text_printf(out, "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\">", GRID, GRID);
    if (!first->name) write_band(first, &x, &y, out);
    for (size_t i = chart->line_count; i-- > 0;) /* the first lies on top */
        write_line(&first[i], &x, &y, out);
    mt_text_printf(out, "</svg>");
    for (const mt_chart_line *line = first; line < last; line++)
        if (line->count <= MOST_DOTS) write_dots(chart, line, &x, &y, out);
    mt_text_printf(out, "</svg></div>");
    if (first->name) write_legend(chart, out);
    mt_text_printf(out, "</figure>\n");
}

void mt_chart_write_small(const mt_chart_point *points, size_t count, mt_text *out)
{
    const axis unit = {0, 1, 1, false};
    mt_text_printf(out, "<svg class=small viewBox=\"0 0 %d %d\" preserveAspectRatio=\"none\">",
                   GRID, GRID);
    write_line(&(mt_chart_line){.points = points, .count = count, .colour = 1}, &unit, &unit, out);
    mt_text_printf(out, "</svg>");
}
