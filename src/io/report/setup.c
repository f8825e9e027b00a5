/* What a run was given: its data and its config. */
#include "io/report/html.h"
#include "io/report/ranking.h"
#include "io/report/report.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CLASSES = 20 };

static void write_split(const char *use, const mt_corpus *split, mt_text *out)
{
    mt_text_printf(out, "<tr><th>%s", use);
    mt_html_named(out, " <bdi class=soft>", split->name, "</bdi>");
    mt_text_printf(out, "<td>%s<td>%s<td>%s\n", mt_html_count(split->image_count).text,
                   mt_html_count(split->quiz ? split->question_count : split->object_count).text,
                   mt_html_count(split->outputs).text);
}

static void rank_classes(const mt_store *store, mt_ranking *ranking, mt_text *out)
{
    for (size_t c = 0; c < store->class_count; c++)
        mt_ranking_add(ranking, c, 0, 0, out);
    for (size_t i = 0; i < store->object_count && ranking->items && !out->failed; i++)
        ranking->items[store->objects[i].class_index].first += !store->objects[i].crowd;
    mt_ranking_sort(ranking);
}

static void rank_answers(const mt_quiz *quiz, mt_ranking *ranking, mt_text *out)
{
    const mt_words *answers = &quiz->vocabulary->answers;
    for (size_t a = 0; a < answers->count; a++)
        mt_ranking_add(ranking, a, 0, 0, out);
    for (size_t i = 0; i < quiz->questions->count && ranking->items && !out->failed; i++) {
        const int32_t found = mt_vocabulary_main_answer(quiz->vocabulary, quiz->questions, i);
        if (found >= 0) ranking->items[found].first++;
    }
    mt_ranking_sort(ranking);
}

static const char *output_name(const mt_corpus *split, size_t index)
{
    return split->quiz ? mt_words_at(&split->vocabulary->answers, index)
                       : split->classes[index].name;
}

static void write_balance(const mt_corpus *split, mt_text *out)
{
    mt_ranking ranking = {0};
    if (split->quiz)
        rank_answers(split->quiz, &ranking, out);
    else
        rank_classes(split->store, &ranking, out);
    const size_t left_out = ranking.count > MOST_CLASSES ? ranking.count - MOST_CLASSES : 0;
    mt_text_printf(out, "<table class=bars><thead><tr><th>%s to train on<tbody>\n",
                   split->quiz ? "Answer<th colspan=2>Questions" : "Class<th colspan=2>Objects");
    for (size_t i = 0; i < ranking.count; i++) {
        if (i == MOST_CLASSES / 2 && left_out) {
            mt_text_printf(out, "<tr><th class=soft colspan=3>%s more in between\n",
                           mt_html_count(left_out).text);
            i += left_out;
        }
        const double objects = ranking.items[i].first;
        mt_html_named(out, "<tr><th><bdi>", output_name(split, ranking.items[i].index),
                      "</bdi><td class=wide>");
        mt_html_bar(out, objects > 0 ? objects / ranking.items[0].first : 0);
        mt_text_printf(out, "<td>%s\n", mt_html_count((uint64_t)objects).text);
    }
    mt_text_printf(out, "</table>");
    free(ranking.items);
}

/* A block for each section, so that they can flow into columns. */
static void write_config(const mt_config *config, mt_text *out)
{
    mt_text ini = {0};
    mt_config_write(config, MT_CONFIG_ALL, &ini);
    out->failed |= ini.failed;
    mt_text_printf(out, "<section id=config><h2>Config</h2><div class=columns><pre>");
    for (char *line = ini.data, *end; line && (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        if (!*line) mt_text_printf(out, "</pre><pre>");
        if (*line == '[') mt_text_printf(out, "<strong>");
        mt_html_text(out, line);
        mt_text_printf(out, *line == '[' ? "</strong>\n" : "\n");
    }
    mt_text_printf(out, "</pre></div></section>\n");
    mt_text_free(&ini);
}

void mt_report_setup(const mt_config *config, const mt_corpus *train, const mt_corpus *val,
                     mt_text *out)
{
    mt_text_printf(out, "<section id=data><h2>Data</h2><p class=soft><bdi>");
    mt_html_text(out, config->data.path[0] ? config->data.path : "The built-in set of shapes");
    mt_text_printf(out,
                   "</bdi></p><div class=pair><div><table><thead><tr><th>Split<th>Images"
                   "<th>%s<tbody>\n",
                   train->quiz ? "Questions<th>Answers" : "Objects<th>Classes");
    write_split("Training", train, out);
    if (val->kind) write_split("Validation", val, out);
    mt_text_printf(out, "</table></div><div>");
    write_balance(train, out);
    mt_text_printf(out, "</div></div></section>\n");
    write_config(config, out);
}
