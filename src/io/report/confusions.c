/* The confusion matrix, of the classes that occur most, and the commonest mix-ups of any. */
#include "io/report/html.h"
#include "io/report/ranking.h"
#include "io/report/report.h"

#include <stdlib.h>

enum { MOST_CLASSES = 12, MOST_WIDE_COLUMNS = 6, MOST_MIX_UPS = 10 };

/* Its places are the classes shown, then all others if there are any, then the background. */
typedef struct {
    size_t classes[MOST_CLASSES], shown, size;
    const char *names[MOST_CLASSES + 2];
    size_t cells[MOST_CLASSES + 2][MOST_CLASSES + 2];
} matrix;

static size_t place_of(const matrix *m, const mt_store *store, size_t c)
{
    if (c == store->class_count) return m->size - 1;
    size_t place = 0;
    while (place < m->shown && m->classes[place] != c)
        place++;
    return place;
}

static void fill_matrix(const mt_report_evaluation *e, matrix *m, mt_text *out)
{
    const mt_analysis *a = &e->analysis;
    mt_ranking ranking = {0};
    for (size_t c = 0; c < e->store->class_count; c++) {
        const mt_hits hits = a->classes[c].hits;
        const size_t count = hits.found + hits.missed + hits.wrong;
        if (count) mt_ranking_add(&ranking, c, (double)count, 0, out);
    }
    mt_ranking_sort(&ranking);
    for (; m->shown < MOST_CLASSES && m->shown < ranking.count; m->shown++) {
        m->classes[m->shown] = ranking.items[m->shown].index;
        m->names[m->shown] = e->store->classes[m->classes[m->shown]].name;
    }
    m->size = m->shown;
    if (ranking.count > m->shown) m->names[m->size++] = "other classes";
    m->names[m->size++] = "background";
    free(ranking.items);
    for (const mt_confusion *c = a->confusions; c < a->confusions + a->confusion_count; c++)
        m->cells[place_of(m, e->store, c->truth)][place_of(m, e->store, c->predicted)] += c->count;
}

static void write_heading(const matrix *m, size_t place, mt_text *out)
{
    const char *name = m->names[place];
    mt_html_named(out, place < m->shown ? "<th title=\"" : "<th class=soft title=\"", name, "\">");
    mt_html_named(out, "<bdi>", name, "</bdi>");
}

static void write_row(const matrix *m, size_t row, mt_text *out)
{
    size_t total = 0;
    for (size_t column = 0; column < m->size; column++)
        total += m->cells[row][column];
    mt_text_printf(out, "<tr>");
    write_heading(m, row, out);
    for (size_t column = 0; column < m->size; column++) {
        const size_t count = m->cells[row][column];
        const char *kind = row != column ? "wrong" : row < m->shown ? "right" : "mixed";
        if (count)
            mt_text_printf(out, "<td class=%s style=\"--share:%.2f\">%s", kind,
                           (double)count / (double)total, mt_html_count(count).text);
        else
            mt_text_printf(out, "<td>");
    }
    mt_text_printf(out, "\n");
}

static void write_matrix(const matrix *m, mt_text *out)
{
    mt_text_printf(out,
                   "<div class=scroll tabindex=0><table class=\"matrix%s\"><thead><tr>"
                   "<td class=soft>predicted →<br>true ↓",
                   m->size <= MOST_WIDE_COLUMNS ? " few" : "");
    for (size_t column = 0; column < m->size; column++)
        write_heading(m, column, out);
    mt_text_printf(out, "<tbody>\n");
    for (size_t row = 0; row < m->size; row++)
        write_row(m, row, out);
    mt_text_printf(out, "</table></div>");
}

static void write_mix_ups(const mt_report_evaluation *e, mt_text *out)
{
    const mt_confusion *cells = e->analysis.confusions;
    const size_t background = e->store->class_count;
    mt_ranking ranking = {0};
    for (size_t i = 0; i < e->analysis.confusion_count; i++)
        if (cells[i].truth != cells[i].predicted && cells[i].truth != background &&
            cells[i].predicted != background)
            mt_ranking_add(&ranking, i, (double)cells[i].count, 0, out);
    mt_ranking_sort(&ranking);
    if (ranking.count)
        mt_text_printf(out, "<div><table class=mix-ups><thead><tr><th>True class"
                            "<th class=left>Taken for<th>Times<tbody>\n");
    for (size_t i = 0; i < ranking.count && i < MOST_MIX_UPS; i++) {
        const mt_confusion *cell = &cells[ranking.items[i].index];
        mt_html_named(out, "<tr><th><bdi>", e->store->classes[cell->truth].name, "</bdi>");
        mt_html_named(out, "<th><bdi>", e->store->classes[cell->predicted].name, "</bdi>");
        mt_text_printf(out, "<td>%s\n", mt_html_count(cell->count).text);
    }
    if (ranking.count) mt_text_printf(out, "</table></div>");
    free(ranking.items);
}

void mt_report_confusions(const mt_report_evaluation *e, mt_text *out)
{
    matrix m = {0};
    fill_matrix(e, &m, out);
    if (!m.shown) return;
    mt_text_printf(out,
                   "<section id=confusions><h2>Confusion matrix</h2><p class=soft>The last column "
                   "has the objects that were missed, and the last row the detections of nothing. "
                   "A cell's shade is its share of the row.</p>\n<div class=beside>");
    write_matrix(&m, out);
    write_mix_ups(e, out);
    mt_text_printf(out, "</div></section>\n");
}
