/* The precision-recall curves and the table of classes. */
#include "io/report/chart.h"
#include "io/report/html.h"
#include "io/report/ranking.h"
#include "io/report/report.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_ROWS = 100 };

static mt_chart_point curve_point(int i, double precision)
{
    return (mt_chart_point){.x = (double)i / (MT_RECALL_POINTS - 1), .y = precision};
}

static void class_curve(const mt_report_evaluation *e, size_t c, mt_chart_point *points)
{
    for (int i = 0; i < MT_RECALL_POINTS; i++)
        points[i] = curve_point(i, e->analysis.classes[c].curve[i]);
}

/* Gives its mean, which is AP50. */
static double mean_curve(const mt_report_evaluation *e, const mt_ranking *classes,
                         mt_chart_point *points)
{
    double area = 0;
    for (int i = 0; i < MT_RECALL_POINTS; i++) {
        double sum = 0;
        for (size_t k = 0; k < classes->count; k++)
            sum += e->analysis.classes[classes->items[k].index].curve[i];
        points[i] = curve_point(i, sum / (double)classes->count);
        area += points[i].y / MT_RECALL_POINTS;
    }
    return area;
}

static void write_curves(const mt_report_evaluation *e, const mt_ranking *by_objects, mt_text *out)
{
    mt_chart_point points[1 + MT_CHART_COLOURS][MT_RECALL_POINTS];
    mt_chart_line lines[1 + MT_CHART_COLOURS];
    size_t count = 0;
    for (; count < MT_CHART_COLOURS && count < by_objects->count; count++) {
        const size_t c = by_objects->items[count].index;
        class_curve(e, c, points[count]);
        lines[count] = (mt_chart_line){e->store->classes[c].name, points[count], MT_RECALL_POINTS,
                                       (int)count + 1, mt_html_share(e->metrics.classes[c].ap50)};
    }
    if (count > 1) {
        const double ap50 = mean_curve(e, by_objects, points[count]);
        lines[count] = (mt_chart_line){"mean of all classes", points[count], MT_RECALL_POINTS, 0,
                                       mt_html_share(ap50)};
        count++;
    }
    mt_chart_write(&(mt_chart){"Precision against recall, with AP50", "recall", 1, false,
                               MT_SCALE_UNIT, lines, count},
                   out);
}

static bool has(const mt_report_evaluation *e, unsigned measures)
{
    return e->metrics.measured & measures;
}

static bool has_voc(const mt_report_evaluation *e)
{
    return has(e, MT_MEASURE_VOC | MT_MEASURE_VOC07);
}

static void write_row(const mt_report_evaluation *e, size_t c, mt_text *out)
{
    const mt_class_metrics *metrics = &e->metrics.classes[c];
    const mt_hits hits = e->analysis.classes[c].hits;
    mt_html_named(out, "<tr><th><bdi>", e->store->classes[c].name, "</bdi>");
    mt_text_printf(out, "<td>%s<td>%s<td>%s", mt_html_count(metrics->objects).text,
                   mt_html_share(metrics->ap).text, mt_html_share(metrics->ap50).text);
    if (has(e, MT_MEASURE_MASKS))
        mt_text_printf(out, "<td>%s", mt_html_share(metrics->mask_ap).text);
    if (has_voc(e)) mt_text_printf(out, "<td>%s", mt_html_share(metrics->voc_ap).text);
    mt_text_printf(out, "<td>%s<td>%s<td>",
                   mt_html_share(hits.found || hits.wrong ? mt_precision_of(hits) : -1).text,
                   mt_html_share(metrics->objects ? mt_recall_of(hits) : -1).text);
    mt_chart_point points[MT_RECALL_POINTS];
    class_curve(e, c, points);
    if (metrics->objects) mt_chart_write_small(points, MT_RECALL_POINTS, out);
    mt_text_printf(out, "\n");
}

static void write_table(const mt_report_evaluation *e, const mt_ranking *by_ap, mt_text *out)
{
    const size_t left_out = by_ap->count > MOST_ROWS ? by_ap->count - MOST_ROWS : 0;
    const int figures = 4 + has(e, MT_MEASURE_MASKS) + has_voc(e);
    mt_text_printf(
        out,
        "<div class=rows tabindex=0><table class=\"classes%s\" style=\"--figures:%d\"><thead>"
        "<tr><th>Class<th>Objects<th>AP<th>AP50%s%s"
        "<th><abbr title=Precision>Prec.</abbr><th>Recall<th>Curve<tbody>\n",
        figures > 4 ? " many" : "", figures, has(e, MT_MEASURE_MASKS) ? "<th>Mask AP" : "",
        has_voc(e) ? "<th>VOC AP" : "");
    for (size_t i = 0; i < by_ap->count; i++) {
        if (i == MOST_ROWS / 2 && left_out) {
            mt_text_printf(out,
                           "<tr><th class=soft colspan=%d>%s more in between; "
                           "<code>mtrain eval</code> lists all\n",
                           figures + 3, mt_html_count(left_out).text);
            i += left_out;
        }
        write_row(e, by_ap->items[i].index, out);
    }
    mt_text_printf(out, "</table></div>");
}

static void write_introduction(const mt_report_evaluation *e, mt_text *out)
{
    const mt_operating_point *point = &e->analysis.point;
    mt_html_named(out, "<section id=classes><h2>Classes</h2><p class=soft>On the split <bdi>",
                  e->store->split, "</bdi>");
    mt_text_printf(out, " after step %s. ", mt_html_count((uint64_t)e->step).text);
    if (isnan(point->threshold))
        mt_text_printf(out, "No detection is right at IoU 0.5, so there is no best threshold, and "
                            "no detection is counted or drawn below.</p>\n");
    else
        mt_text_printf(out,
                       "Precision, recall, the confusions and the pictures are at IoU 0.5 with "
                       "scores from %.3g, which gives the best F1: precision %.3f and recall %.3f "
                       "over all classes.</p>\n",
                       point->threshold, mt_precision_of(point->hits), mt_recall_of(point->hits));
    if (has(e, MT_MEASURE_MASKS))
        mt_text_printf(out, "<p class=soft>All but mask AP is judged by the boxes.</p>\n");
}

void mt_report_classes(const mt_report_evaluation *e, mt_text *out)
{
    mt_ranking by_objects = {0}, by_ap = {0};
    const size_t classes = e->store->class_count;
    for (size_t c = 0; c < classes; c++) {
        const mt_class_metrics *m = &e->metrics.classes[c];
        if (m->objects) mt_ranking_add(&by_objects, c, (double)m->objects, 0, out);
        if (m->objects || classes <= MOST_ROWS) mt_ranking_add(&by_ap, c, m->ap, m->ap50, out);
    }
    mt_ranking_sort(&by_objects);
    mt_ranking_sort(&by_ap);

    write_introduction(e, out);
    mt_text_printf(out, "<div class=pair><div class=tall>");
    if (by_objects.count) write_curves(e, &by_objects, out);
    if (by_objects.count > MT_CHART_COLOURS)
        mt_text_printf(out, "<p class=soft>The %d classes with the most objects.</p>",
                       MT_CHART_COLOURS);
    mt_text_printf(out, "</div><div>");
    write_table(e, &by_ap, out);
    if (by_ap.count < classes)
        mt_text_printf(out, "<p class=soft>Classes with no objects here, left out: %s.</p>",
                       mt_html_count(classes - by_ap.count).text);
    mt_text_printf(out, "</div></div></section>\n");
    free(by_objects.items);
    free(by_ap.items);
}
