/* How well the questions were answered, by the type of answer and by the type of question. */
#include "io/report/html.h"
#include "io/report/ranking.h"
#include "io/report/report.h"

#include <stdlib.h>

enum { MOST_TYPES = 30 };

static void begin_table(const char *id, const char *title, mt_text *out)
{
    mt_text_printf(out,
                   "<div><table class=bars id=%s><thead><tr><th>%s<th colspan=2>Accuracy"
                   "<th>Questions<tbody>\n",
                   id, title);
}

static void write_row(const char *name, double accuracy, size_t questions, mt_text *out)
{
    mt_html_named(out, "<tr><th><bdi>", name, "</bdi><td class=wide>");
    mt_html_bar(out, accuracy > 0 ? accuracy : 0);
    mt_text_printf(out, "<td>%s<td>%s\n", mt_html_share(accuracy).text,
                   mt_html_count(questions).text);
}

static void write_question_types(const mt_metrics *metrics, mt_text *out)
{
    mt_ranking ranking = {0};
    for (size_t i = 0; i < metrics->question_type_count; i++)
        mt_ranking_add(&ranking, i, (double)metrics->question_types[i].questions, 0, out);
    mt_ranking_sort(&ranking);
    begin_table("question_types", "Question", out);
    for (size_t i = 0; i < ranking.count && i < MOST_TYPES; i++) {
        const mt_question_type_metrics *type = &metrics->question_types[ranking.items[i].index];
        write_row(type->name, type->accuracy, type->questions, out);
    }
    if (ranking.count > MOST_TYPES)
        mt_text_printf(out, "<tr><th class=soft colspan=4>%s rarer ones\n",
                       mt_html_count(ranking.count - MOST_TYPES).text);
    mt_text_printf(out, "</table></div>");
    free(ranking.items);
}

void mt_report_answers(const mt_report_evaluation *evaluation, mt_text *out)
{
    static const char *const names[MT_ANSWER_TYPES] = {"Yes or no", "Number", "Other"};
    const mt_metrics *metrics = &evaluation->metrics;
    mt_text_printf(out,
                   "<section id=answers><h2>Answers <span class=soft>at step %s</span></h2>"
                   "<div class=pair>",
                   mt_html_count((uint64_t)evaluation->step).text);
    begin_table("answer_types", "Answer", out);
    write_row("All", metrics->accuracy, metrics->questions, out);
    for (int type = 0; type < MT_ANSWER_TYPES; type++)
        write_row(names[type], metrics->answer_type_accuracy[type],
                  metrics->answer_type_questions[type], out);
    mt_text_printf(out, "</table></div>");
    write_question_types(metrics, out);
    mt_text_printf(out, "</div></section>\n");
}
