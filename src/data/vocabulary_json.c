/* The stored form of a vocabulary. */
#include "data/vocabulary.h"

#include "data/question_reader.h"

#include <inttypes.h>
#include <string.h>

static void append_list(mt_text *json, const char *key, const mt_words *words)
{
    mt_text_printf(json, ",\"%s\":[", key);
    for (size_t i = 0; i < words->count; i++) {
        if (i) mt_text_append(json, ",", 1);
        mt_text_json_string(json, mt_words_at(words, i));
    }
    mt_text_append(json, "]", 1);
}

void mt_vocabulary_json(mt_text *json, const mt_vocabulary *vocabulary)
{
    mt_text_printf(json, "{\"version\":%d", MT_VOCABULARY_VERSION);
    append_list(json, "words", &vocabulary->words);
    append_list(json, "answers", &vocabulary->answers);
    mt_text_append(json, "}", 1);
}

typedef struct {
    mt_vocabulary *vocabulary;
    mt_words *list; /* that the key at hand names; NULL for the version */
    int64_t version;
} parser;

static mt_status add_word(mt_words *list, const mt_json_event *event, mt_error *err)
{
    char word[MT_MAX_PHRASE_BYTES + 1];
    if (event->kind != MT_JSON_STRING || mt_json_phrase(event, "word", word, err) != MT_OK)
        return mt_fail(err, MT_ERR_INPUT, "the vocabulary holds something that is not a word");
    const size_t known = list->count;
    uint32_t number;
    MT_TRY(mt_words_add(list, word, event->length, &number, err));
    if (number == known) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "the vocabulary has \"%s\" twice", word);
}

static mt_status on_event(void *context, mt_json_event *event, mt_error *err)
{
    parser *p = context;
    if (event->depth == 0) return MT_OK;
    if (event->depth == 1 && event->kind == MT_JSON_KEY) {
        p->list = mt_json_equals(event, "words")     ? &p->vocabulary->words
                  : mt_json_equals(event, "answers") ? &p->vocabulary->answers
                                                     : NULL;
        event->skip = !p->list && !mt_json_equals(event, "version");
        return MT_OK;
    }
    if (!p->list) {
        if (!mt_json_integer(event, &p->version) || p->version < 1)
            return mt_fail(err, MT_ERR_INPUT, "the vocabulary has no version");
        if (p->version == MT_VOCABULARY_VERSION) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT,
                       "the vocabulary has version %" PRId64 ", and needs a newer mtrain",
                       p->version);
    }
    if (event->depth > 1) return add_word(p->list, event, err);
    if (event->kind == MT_JSON_ARRAY_BEGIN || event->kind == MT_JSON_ARRAY_END) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "the vocabulary's words and answers must be lists");
}

mt_status mt_vocabulary_parse(const char *name, const char *json, mt_vocabulary *vocabulary,
                              mt_error *err)
{
    parser p = {.vocabulary = vocabulary};
    MT_TRY(mt_json_parse_text(name, json, strlen(json), on_event, &p, err));
    if (p.version && vocabulary->answers.count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: the vocabulary has no %s", name,
                   p.version ? "answers" : "version");
}
