#include "cli/report.h"

#include "cli/columns.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { FIGURE_COLUMNS = 7 };

static void append_figure(mt_text *out, double value)
{
    if (value < 0)
        mt_text_printf(out, "%*s", FIGURE_COLUMNS, "-");
    else
        mt_text_printf(out, "%*.3f", FIGURE_COLUMNS, value);
}

static void append_summary(const mt_metrics *metrics, mt_text *out)
{
    mt_short_text at_cap;
    snprintf(at_cap.text, sizeof at_cap.text, "AR%d", metrics->max_detections);
    const char *const names[MT_STAT_COUNT] = {"AP",  "AP50", "AP75",      "APs", "APm", "APl",
                                              "AR1", "AR10", at_cap.text, "ARs", "ARm", "ARl"};
    mt_text_printf(
        out, "COCO box metrics of %zu image%s, with up to %d detections per image and class\n",
        metrics->images, metrics->images == 1 ? "" : "s", metrics->max_detections);
    for (int first = 0; first < MT_STAT_COUNT; first += MT_STAT_AR_1) {
        mt_text_printf(out, "\n");
        for (int stat = first; stat < first + MT_STAT_AR_1; stat++)
            mt_text_printf(out, " %*s", FIGURE_COLUMNS - 1, names[stat]);
        mt_text_printf(out, "\n");
        for (int stat = first; stat < first + MT_STAT_AR_1; stat++)
            append_figure(out, metrics->stats[stat]);
        mt_text_printf(out, "\n");
    }
    if (!isnan(metrics->threshold))
        mt_text_printf(
            out,
            "\nBest F1 at IoU 0.5: %.3f (precision %.3f, recall %.3f), with scores from %.4g\n",
            metrics->f1, metrics->precision, metrics->recall, metrics->threshold);
}

static void append_class_table(const mt_metrics *metrics, mt_text *out)
{
    const mt_class_metrics *end = metrics->classes + metrics->class_count;
    int width = cli_columns("class");
    for (const mt_class_metrics *c = metrics->classes; c < end; c++) {
        const int columns = cli_columns(c->name);
        if (columns > width) width = columns;
    }
    mt_text_printf(out, "\n%-*s  objects  detections     AP   AP50   AP75     AR\n", width,
                   "class");
    for (const mt_class_metrics *c = metrics->classes; c < end; c++) {
        const int padding = width - cli_append_clipped(out, c->name, width);
        mt_text_printf(out, "%*s %8zu %11zu", padding, "", c->objects, c->detections);
        append_figure(out, c->ap);
        append_figure(out, c->ap50);
        append_figure(out, c->ap75);
        append_figure(out, c->ar);
        mt_text_printf(out, "\n");
    }
}

static void append_json_field(mt_text *out, const char *key, double value)
{
    mt_text_printf(out, ", \"%s\": ", key);
    mt_text_json_number(out, value);
}

static void append_json_figures(mt_text *out, double ap, double ap50, double ap75, double ar)
{
    append_json_field(out, "ap", ap);
    append_json_field(out, "ap50", ap50);
    append_json_field(out, "ap75", ap75);
    append_json_field(out, "ar", ar);
}

static void append_json(const mt_metrics *metrics, mt_text *out)
{
    const double *stats = metrics->stats;
    mt_text_printf(out, "{\"images\": %zu, \"max_detections\": %d", metrics->images,
                   metrics->max_detections);
    append_json_figures(out, stats[MT_STAT_AP], stats[MT_STAT_AP50], stats[MT_STAT_AP75],
                        stats[MT_STAT_AR]);
    append_json_field(out, "threshold", metrics->threshold);
    append_json_field(out, "f1", metrics->f1);
    append_json_field(out, "precision", metrics->precision);
    append_json_field(out, "recall", metrics->recall);
    for (int stat = 0; stat < MT_STAT_COUNT; stat++) {
        mt_text_printf(out, stat ? ", " : ", \"stats\": [");
        mt_text_json_number(out, stats[stat]);
    }
    mt_text_printf(out, "], \"classes\": [");
    for (size_t i = 0; i < metrics->class_count; i++) {
        const mt_class_metrics *c = &metrics->classes[i];
        mt_text_printf(out, "%s{\"id\": %" PRId64 ", \"name\": ", i ? ", " : "", c->id);
        mt_text_json_string(out, c->name);
        mt_text_printf(out, ", \"objects\": %zu, \"detections\": %zu", c->objects, c->detections);
        append_json_figures(out, c->ap, c->ap50, c->ap75, c->ar);
        mt_text_printf(out, "}");
    }
    mt_text_printf(out, "]}\n");
}

void cli_report_metrics(const mt_metrics *metrics, bool json, mt_text *out)
{
    if (json) {
        append_json(metrics, out);
    } else {
        append_summary(metrics, out);
        append_class_table(metrics, out);
    }
}
