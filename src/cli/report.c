#include "cli/report.h"

#include "cli/columns.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { FIGURE_COLUMNS = 7 };
enum { COCO = MT_MEASURE_BOXES | MT_MEASURE_MASKS, VOC = MT_MEASURE_VOC | MT_MEASURE_VOC07 };

static void append_figure(mt_text *out, double value)
{
    if (value < 0)
        mt_text_printf(out, "%*s", FIGURE_COLUMNS, "-");
    else
        mt_text_printf(out, "%*.3f", FIGURE_COLUMNS, value);
}

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void append_coco(const mt_metrics *metrics, const char *kind, const double *stats,
                        mt_text *out)
{
    mt_short_text at_cap;
    snprintf(at_cap.text, sizeof at_cap.text, "AR%d", metrics->max_detections);
    const char *const names[MT_STAT_COUNT] = {"AP",  "AP50", "AP75",      "APs", "APm", "APl",
                                              "AR1", "AR10", at_cap.text, "ARs", "ARm", "ARl"};
    mt_text_printf(out,
                   "COCO %s metrics of %zu image%s, with up to %d detections per image and class\n",
                   kind, metrics->images, plural(metrics->images), metrics->max_detections);
    for (int first = 0; first < MT_STAT_COUNT; first += MT_STAT_AR_1) {
        mt_text_printf(out, "\n");
        for (int stat = first; stat < first + MT_STAT_AR_1; stat++)
            mt_text_printf(out, " %*s", FIGURE_COLUMNS - 1, names[stat]);
        mt_text_printf(out, "\n");
        for (int stat = first; stat < first + MT_STAT_AR_1; stat++)
            append_figure(out, stats[stat]);
        mt_text_printf(out, "\n");
    }
}

static void append_voc(const mt_metrics *metrics, mt_text *out)
{
    mt_text_printf(out, "Pascal VOC AP of %zu image%s, %s, at IoU %g:", metrics->images,
                   plural(metrics->images),
                   metrics->measured & MT_MEASURE_VOC07 ? "at 11 recalls (2007)"
                                                        : "over all recalls (2010 and later)",
                   metrics->voc_iou);
    if (metrics->voc_ap < 0)
        mt_text_printf(out, " -\n");
    else
        mt_text_printf(out, " %.4f\n", metrics->voc_ap);
}

static void append_wider(const mt_metrics *metrics, mt_text *out)
{
    mt_text_printf(out, "WIDER FACE AP of %zu image%s\n\n    all   easy medium   hard\n",
                   metrics->images, plural(metrics->images));
    for (int level = 0; level < MT_WIDER_LEVELS; level++)
        append_figure(out, metrics->wider_ap[level]);
    mt_text_printf(out, "\n");
}

static void append_recall(const mt_metrics *metrics, mt_text *out)
{
    mt_text_printf(out,
                   "Average recall of proposals on %zu image%s\n\n"
                   "proposals     AR    ARs    ARm    ARl    R50\n",
                   metrics->images, plural(metrics->images));
    for (int limit = 0; limit < MT_PROPOSAL_LIMITS; limit++) {
        const mt_proposal_recall *r = &metrics->proposal_recall[limit];
        const double figures[] = {r->ar, r->ar_small, r->ar_medium, r->ar_large, r->recall50};
        mt_text_printf(out, "%9d", r->proposals);
        for (size_t i = 0; i < MT_COUNT(figures); i++)
            append_figure(out, figures[i]);
        mt_text_printf(out, "\n");
    }
}

/* In percent, as the challenge gives it. */
static void append_answers(const mt_metrics *metrics, mt_text *out)
{
    static const char *const names[MT_ANSWER_TYPES] = {"yes/no", "number", "other"};
    mt_text_printf(out,
                   "VQA accuracy of %zu question%s about %zu image%s\n\n"
                   "answers  questions  accuracy\n%-7s %10zu %8.2f%%\n",
                   metrics->questions, plural(metrics->questions), metrics->images,
                   plural(metrics->images), "all", metrics->questions, 100 * metrics->accuracy);
    for (int type = 0; type < MT_ANSWER_TYPES; type++)
        if (metrics->answer_type_questions[type])
            mt_text_printf(out, "%-7s %10zu %8.2f%%\n", names[type],
                           metrics->answer_type_questions[type],
                           100 * metrics->answer_type_accuracy[type]);
}

static void append_summary(const mt_metrics *metrics, mt_text *out)
{
    const char *gap = "";
    for (unsigned measure = 1; measure <= MT_MEASURE_ANSWERS; measure *= 2) {
        if (!(metrics->measured & measure)) continue;
        mt_text_printf(out, "%s", gap);
        gap = "\n";
        if (measure == MT_MEASURE_BOXES) append_coco(metrics, "box", metrics->stats, out);
        if (measure == MT_MEASURE_MASKS) append_coco(metrics, "mask", metrics->mask_stats, out);
        if (measure & VOC) append_voc(metrics, out);
        if (measure == MT_MEASURE_RECALL) append_recall(metrics, out);
        if (measure == MT_MEASURE_WIDER) append_wider(metrics, out);
        if (measure == MT_MEASURE_ANSWERS) append_answers(metrics, out);
    }
    if (metrics->measured & COCO && !isnan(metrics->threshold))
        mt_text_printf(
            out,
            "\nBest F1 at IoU 0.5: %.3f (precision %.3f, recall %.3f), with scores from %.4g\n",
            metrics->f1, metrics->precision, metrics->recall, metrics->threshold);
}

/* AP, AP50, AP75 and AR: of the boxes, or of the masks if only those are measured. */
typedef struct {
    double values[4];
} main_figures;

static main_figures mask_figures_of(const mt_class_metrics *c)
{
    return (main_figures){{c->mask_ap, c->mask_ap50, c->mask_ap75, c->mask_ar}};
}

static main_figures figures_of(const mt_metrics *metrics, const mt_class_metrics *c)
{
    if (!(metrics->measured & MT_MEASURE_BOXES)) return mask_figures_of(c);
    return (main_figures){{c->ap, c->ap50, c->ap75, c->ar}};
}

static void append_figure_under(mt_text *out, const char *heading, double value)
{
    mt_text_printf(out, "%*s", cli_columns(heading) + 2 - FIGURE_COLUMNS, "");
    append_figure(out, value);
}

static void append_class_table(const mt_metrics *metrics, mt_text *out)
{
    const mt_class_metrics *end = metrics->classes + metrics->class_count;
    int width = cli_columns("class");
    for (const mt_class_metrics *c = metrics->classes; c < end; c++) {
        const int columns = cli_columns(c->name);
        if (columns > width) width = columns;
    }
    const bool coco = metrics->measured & COCO, both = (metrics->measured & COCO) == COCO;
    const bool voc = metrics->measured & VOC;
    mt_text_printf(out, "\n%-*s  objects  detections%s%s%s\n", width, "class",
                   coco ? "     AP   AP50   AP75     AR" : "", both ? "  mask AP  mask AP50" : "",
                   voc ? "  VOC AP" : "");
    for (const mt_class_metrics *c = metrics->classes; c < end; c++) {
        const int padding = width - cli_append_clipped(out, c->name, width);
        mt_text_printf(out, "%*s %8zu %11zu", padding, "", c->objects, c->detections);
        const main_figures figures = figures_of(metrics, c);
        for (size_t i = 0; coco && i < MT_COUNT(figures.values); i++)
            append_figure(out, figures.values[i]);
        if (both) append_figure_under(out, "mask AP", c->mask_ap);
        if (both) append_figure_under(out, "mask AP50", c->mask_ap50);
        if (voc) append_figure_under(out, "VOC AP", c->voc_ap);
        mt_text_printf(out, "\n");
    }
}

static void append_json_field(mt_text *out, const char *key, double value)
{
    mt_text_printf(out, ", \"%s\": ", key);
    mt_text_json_number(out, value);
}

static void append_json_figures(mt_text *out, const char *prefix, main_figures figures)
{
    static const char *const keys[] = {"ap", "ap50", "ap75", "ar"};
    for (size_t i = 0; i < MT_COUNT(keys); i++) {
        mt_text_printf(out, ", \"%s%s\": ", prefix, keys[i]);
        mt_text_json_number(out, figures.values[i]);
    }
}

static void append_json_stats(mt_text *out, const char *prefix, const double *stats)
{
    append_json_figures(out, prefix,
                        (main_figures){{stats[MT_STAT_AP], stats[MT_STAT_AP50], stats[MT_STAT_AP75],
                                        stats[MT_STAT_AR]}});
    mt_text_printf(out, ", \"%sstats\": ", prefix);
    for (int stat = 0; stat < MT_STAT_COUNT; stat++) {
        mt_text_printf(out, stat ? ", " : "[");
        mt_text_json_number(out, stats[stat]);
    }
    mt_text_printf(out, "]");
}

/* Where it is the only AP, it is also `ap`. */
static void append_json_voc(const mt_metrics *metrics, double ap, mt_text *out)
{
    if (!(metrics->measured & COCO)) append_json_field(out, "ap", ap);
    append_json_field(out, "voc_ap", ap);
}

static void append_json_wider(const mt_metrics *metrics, mt_text *out)
{
    static const char *const keys[] = {"wider_ap", "wider_easy", "wider_medium", "wider_hard"};
    if (!(metrics->measured & COCO)) append_json_field(out, "ap", metrics->wider_ap[MT_WIDER_ALL]);
    for (int level = 0; level < MT_WIDER_LEVELS; level++)
        append_json_field(out, keys[level], metrics->wider_ap[level]);
}

static void append_json_recall(const mt_metrics *metrics, mt_text *out)
{
    append_json_field(out, "ar100", metrics->proposal_recall[MT_PROPOSALS_100].ar);
    append_json_field(out, "ar1000", metrics->proposal_recall[MT_PROPOSALS_1000].ar);
    for (int limit = 0; limit < MT_PROPOSAL_LIMITS; limit++) {
        const mt_proposal_recall *r = &metrics->proposal_recall[limit];
        mt_text_printf(out, "%s{\"proposals\": %d", limit ? ", " : ", \"proposal_recall\": [",
                       r->proposals);
        append_json_field(out, "ar", r->ar);
        append_json_field(out, "ar_small", r->ar_small);
        append_json_field(out, "ar_medium", r->ar_medium);
        append_json_field(out, "ar_large", r->ar_large);
        append_json_field(out, "recall50", r->recall50);
        mt_text_printf(out, "}");
    }
    mt_text_printf(out, "]");
}

static void append_json_answers(const mt_metrics *metrics, mt_text *out)
{
    mt_figure figures[MT_MAX_FIGURES];
    const size_t count = mt_metrics_figures(metrics, figures);
    mt_text_printf(out, ", \"questions\": %zu", metrics->questions);
    for (size_t i = 0; i < count; i++)
        append_json_field(out, figures[i].key, figures[i].value);
    mt_text_printf(out, ", \"question_types\": [");
    for (size_t i = 0; i < metrics->question_type_count; i++) {
        const mt_question_type_metrics *type = &metrics->question_types[i];
        mt_text_printf(out, "%s{\"name\": ", i ? ", " : "");
        mt_text_json_string(out, type->name);
        mt_text_printf(out, ", \"questions\": %zu", type->questions);
        append_json_field(out, "accuracy", type->accuracy);
        mt_text_printf(out, "}");
    }
    mt_text_printf(out, "]");
}

static void append_json_classes(const mt_metrics *metrics, mt_text *out)
{
    mt_text_printf(out, ", \"classes\": [");
    for (size_t i = 0; i < metrics->class_count; i++) {
        const mt_class_metrics *c = &metrics->classes[i];
        mt_text_printf(out, "%s{\"id\": %" PRId64 ", \"name\": ", i ? ", " : "", c->id);
        mt_text_json_string(out, c->name);
        mt_text_printf(out, ", \"objects\": %zu, \"detections\": %zu", c->objects, c->detections);
        if (metrics->measured & COCO) append_json_figures(out, "", figures_of(metrics, c));
        if (metrics->measured & MT_MEASURE_MASKS)
            append_json_figures(out, "mask_", mask_figures_of(c));
        if (metrics->measured & VOC) append_json_voc(metrics, c->voc_ap, out);
        mt_text_printf(out, "}");
    }
    mt_text_printf(out, "]");
}

static void append_json(const mt_metrics *metrics, mt_text *out)
{
    const unsigned measured = metrics->measured;
    mt_text_printf(out, "{\"images\": %zu", metrics->images);
    if (measured & COCO) {
        mt_text_printf(out, ", \"max_detections\": %d", metrics->max_detections);
        append_json_stats(out, "",
                          measured & MT_MEASURE_BOXES ? metrics->stats : metrics->mask_stats);
        append_json_field(out, "threshold", metrics->threshold);
        append_json_field(out, "f1", metrics->f1);
        append_json_field(out, "precision", metrics->precision);
        append_json_field(out, "recall", metrics->recall);
    }
    if (measured & MT_MEASURE_MASKS) append_json_stats(out, "mask_", metrics->mask_stats);
    if (measured & VOC) {
        append_json_voc(metrics, metrics->voc_ap, out);
        append_json_field(out, "voc_iou", metrics->voc_iou);
    }
    if (measured & MT_MEASURE_WIDER) append_json_wider(metrics, out);
    if (measured & MT_MEASURE_RECALL) append_json_recall(metrics, out);
    if (measured & MT_MEASURE_ANSWERS) append_json_answers(metrics, out);
    if (!measured) mt_text_printf(out, ", \"questions\": %zu", metrics->questions);
    if (measured & (COCO | VOC)) append_json_classes(metrics, out);
    mt_text_printf(out, "}\n");
}

void cli_report_metrics(const mt_metrics *metrics, bool json, mt_text *out)
{
    if (json) {
        append_json(metrics, out);
        return;
    }
    if (!metrics->measured)
        mt_text_printf(out, "Answered %zu question%s; the split has no annotations to measure by\n",
                       metrics->questions, plural(metrics->questions));
    append_summary(metrics, out);
    if (metrics->measured & (COCO | VOC)) append_class_table(metrics, out);
}
