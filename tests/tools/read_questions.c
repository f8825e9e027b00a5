/* Prints as JSON what training makes of a VQA data set; messages go to standard error.
 * usage: read_questions train|eval[:SPLIT] ANSWERS MIN_WORD_COUNT [KEY=VALUE]...
 * `eval` is for a model that was trained with the same keys. With no ANSWERS, it prints no more
 * than the bytes that the splits take. */
#include "base/memory.h"
#include "data/question_sets.h"
#include "data/vocabulary.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_WORDS = 26 };

static void print_message(void *user, mt_log_level level, const char *line)
{
    (void)user;
    fprintf(stderr, "%s%s\n", level == MT_LOG_WARNING ? "warning: " : "", line);
}

static void write_text(mt_text *out, const char *before, const char *text)
{
    mt_text_printf(out, "%s", before);
    mt_text_json_string(out, text);
}

static void write_question(mt_text *out, const mt_questions *all, size_t index,
                           const mt_vocabulary *vocabulary)
{
    const mt_question *question = &all->items[index];
    int32_t ids[MAX_WORDS];
    const int length =
        mt_vocabulary_encode(vocabulary, mt_question_text(all, index), ids, MAX_WORDS);
    mt_text_printf(out,
                   "{\"id\":%" PRId64 ",\"image\":%" PRId64 ",\"answer_type\":%d,\"length\":%d",
                   question->id, all->images[question->image].id, question->answer_type, length);
    write_text(out, ",\"image_name\":", mt_questions_image_name(all, question->image));
    write_text(out, ",\"text\":", mt_question_text(all, index));
    write_text(out, ",\"main\":", mt_question_main_answer(all, index));
    for (int i = 0; i < MAX_WORDS; i++)
        mt_text_printf(out, "%s%d", i ? "," : ",\"ids\":[", ids[i]);
    mt_text_printf(out, "],\"answers\":[");
    for (int person = 0; person < question->answer_count; person++)
        write_text(out, person ? "," : "", mt_question_answer(all, index, person));
    mt_text_printf(out, "]}");
}

static void write_split(mt_text *out, const char *key, const mt_questions *all,
                        const mt_vocabulary *vocabulary)
{
    if (!all) return;
    mt_text_printf(out, ",\n\"%s\":", key);
    write_text(out, "{\"split\":", all->split);
    mt_text_printf(out, ",\"fingerprint\":%" PRIu64 ",\"questions\":[",
                   mt_questions_fingerprint(all));
    for (size_t i = 0; i < all->count; i++) {
        mt_text_printf(out, i ? ",\n" : "\n");
        write_question(out, all, i, vocabulary);
    }
    mt_text_printf(out, "]}");
}

typedef struct {
    mt_config config;
    mt_questions *train, *val, *eval;
    mt_vocabulary vocabulary;
    mt_text out;
} state;

static mt_status run(state *s, char **words, mt_error *err)
{
    const mt_log log = {.message = print_message};
    const mt_data_config *data = &s->config.data;
    const mt_vocabulary_limits limits = {(int)strtol(words[1], NULL, 10),
                                         (int)strtol(words[2], NULL, 10)};
    mt_config_defaults(&s->config);
    for (char **next = words + 3; *next; next++)
        MT_TRY(mt_config_assign(&s->config, *next, err));
    MT_TRY(mt_questions_read_training(data, &log, (mt_stop){0}, &s->train, &s->val, err));
    if (!limits.answers) {
        mt_text_printf(&s->out, "%zu",
                       mt_questions_bytes(s->train) + (s->val ? mt_questions_bytes(s->val) : 0));
        return MT_OK;
    }
    MT_TRY(mt_vocabulary_build(s->train, limits, &s->vocabulary, err));
    MT_TRY(mt_vocabulary_keep_answerable(&s->vocabulary, &log, &s->train, err));
    if (strcmp(words[0], "train") != 0) {
        const char *colon = strchr(words[0], ':');
        const mt_trained_on model = {.val = s->val ? mt_questions_fingerprint(s->val) : 0};
        MT_TRY(mt_questions_read_evaluation(data, colon ? colon + 1 : NULL, model, &log,
                                            (mt_stop){0}, &s->eval, err));
    }
    mt_text_printf(&s->out, "{\"vocabulary\":");
    mt_vocabulary_json(&s->out, &s->vocabulary);
    write_split(&s->out, "train", s->train, &s->vocabulary);
    write_split(&s->out, "val", s->val, &s->vocabulary);
    write_split(&s->out, "eval", s->eval, &s->vocabulary);
    mt_text_printf(&s->out, "}");
    return mt_text_check(&s->out, err);
}

int main(int argc, char **argv)
{
    mt_error err;
    state *s = argc < 4 ? NULL : mt_alloc(1, sizeof *s, &err);
    if (!s) return 1;
    const mt_status status = run(s, argv + 1, &err);
    if (status == MT_OK)
        puts(mt_text_string(&s->out));
    else
        fprintf(stderr, "error: %s\n", err.message);
    mt_questions_free(s->train);
    mt_questions_free(s->val);
    mt_questions_free(s->eval);
    mt_vocabulary_free(&s->vocabulary);
    mt_text_free(&s->out);
    free(s);
    return status == MT_OK ? 0 : status == MT_ERR_INPUT ? 2 : 1;
}
