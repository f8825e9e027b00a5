/* How well a model's proposals cover the objects: by their size, and by class. */
#include "io/report/html.h"
#include "io/report/ranking.h"
#include "io/report/report.h"

#include <stdlib.h>

enum { MOST_CLASSES = 20 };

static void write_row(const char *name, double of_few, double of_many, mt_text *out)
{
    mt_text_printf(out, "<tr><th>%s<td>%s<td>%s\n", name, mt_html_share(of_few).text,
                   mt_html_share(of_many).text);
}

static void write_averages(const mt_metrics *metrics, mt_text *out)
{
    const mt_proposal_recall *few = &metrics->proposal_recall[MT_PROPOSALS_100];
    const mt_proposal_recall *many = &metrics->proposal_recall[MT_PROPOSALS_1000];
    mt_text_printf(out, "<table id=averages><thead><tr><th>Proposals an image<th>%s<th>%s<tbody>\n",
                   mt_html_count((uint64_t)few->proposals).text,
                   mt_html_count((uint64_t)many->proposals).text);
    write_row("Average recall", few->ar, many->ar, out);
    write_row("… of small objects", few->ar_small, many->ar_small, out);
    write_row("… of medium objects", few->ar_medium, many->ar_medium, out);
    write_row("… of large objects", few->ar_large, many->ar_large, out);
    write_row("Recall at IoU 0.5", few->recall50, many->recall50, out);
    mt_text_printf(out, "</table>");
}

static void write_classes(const mt_report_evaluation *e, mt_text *out)
{
    mt_ranking ranking = {0};
    for (size_t c = 0; c < e->store->class_count; c++) {
        const mt_hits hits = e->analysis.classes[c].hits;
        const size_t objects = hits.found + hits.missed;
        if (objects) mt_ranking_add(&ranking, c, -mt_recall_of(hits), (double)objects, out);
    }
    mt_ranking_sort(&ranking);
    mt_text_printf(out, "<table class=bars id=covered><thead><tr><th>Class<th>Objects"
                        "<th colspan=2>Covered<tbody>\n");
    for (size_t i = 0; i < ranking.count && i < MOST_CLASSES; i++) {
        const struct mt_ranked *row = &ranking.items[i];
        const double covered = mt_recall_of(e->analysis.classes[row->index].hits);
        mt_html_named(out, "<tr><th><bdi>", e->store->classes[row->index].name, "</bdi>");
        mt_text_printf(out, "<td>%s<td class=wide>", mt_html_count((uint64_t)row->second).text);
        mt_html_bar(out, covered);
        mt_text_printf(out, "<td>%s\n", mt_html_share(covered).text);
    }
    if (ranking.count > MOST_CLASSES)
        mt_text_printf(out, "<tr><th class=soft colspan=4>%s more that are covered better\n",
                       mt_html_count(ranking.count - MOST_CLASSES).text);
    mt_text_printf(out, "</table>");
    free(ranking.items);
}

void mt_report_recall(const mt_report_evaluation *e, mt_text *out)
{
    mt_html_named(out, "<section id=recall><h2>Proposals</h2><p class=soft>On the split <bdi>",
                  e->store->split, "</bdi>");
    mt_text_printf(
        out,
        " after step %s. Average recall is the mean over IoU 0.5 to 0.95. An object is "
        "covered if one of its image's best %d proposals has an IoU of 0.5 with it.</p>\n"
        "<div class=pair><div>",
        mt_html_count((uint64_t)e->step).text, MT_CLOSEST_AMONG);
    write_averages(&e->metrics, out);
    mt_text_printf(out, "</div><div>");
    write_classes(e, out);
    mt_text_printf(out, "</div></div></section>\n");
}
