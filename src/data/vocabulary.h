/* vocabulary.h: the words that a model reads and the answers that it can give.
 * Ownership: a zeroed one is empty. It owns its strings; call mt_vocabulary_free in every case.
 * Threads: read-only once made, and may be shared. */
#ifndef MT_DATA_VOCABULARY_H
#define MT_DATA_VOCABULARY_H

#include "data/questions.h"
#include "math/philox.h"

enum { MT_VOCABULARY_VERSION = 1 };
/* Word ids. The known words follow these two. */
enum { MT_WORD_PADDING, MT_WORD_UNKNOWN, MT_FIRST_WORD };

typedef struct {
    mt_words words;   /* word n has the id MT_FIRST_WORD + n */
    mt_words answers; /* the commonest first; answer n is the model's class n */
} mt_vocabulary;

typedef struct {
    int answers;        /* the commonest main answers that are kept */
    int min_word_count; /* a rarer word is unknown */
} mt_vocabulary_limits;

/* The words are those of the questions whose main answer is kept. */
mt_status mt_vocabulary_build(const mt_questions *train, mt_vocabulary_limits limits,
                              mt_vocabulary *vocabulary, mt_error *err);
void mt_vocabulary_free(mt_vocabulary *vocabulary);

/* Replaces `*train` by its questions whose main answer the vocabulary has, and says how many others
 * there were. It is an input error if none is left. */
mt_status mt_vocabulary_keep_answerable(const mt_vocabulary *vocabulary, const mt_log *log,
                                        mt_questions **train, mt_error *err);

/* The rows that a table of embeddings needs. */
static inline int mt_vocabulary_word_ids(const mt_vocabulary *vocabulary)
{
    return MT_FIRST_WORD + (int)vocabulary->words.count;
}

/* Fills `ids` with the first `capacity` words of `question` and then padding, and returns how many
 * words that is. A question with no word is one unknown word, so the length is never 0. */
int mt_vocabulary_encode(const mt_vocabulary *vocabulary, const char *question, int32_t *ids,
                         int capacity);

/* The class of a question's main answer, or -1. */
int32_t mt_vocabulary_main_answer(const mt_vocabulary *vocabulary, const mt_questions *questions,
                                  size_t index);
/* The class of one person's answer, drawn evenly from those that the vocabulary has. Without any it
 * is that of the main answer, or -1. */
int32_t mt_vocabulary_draw_answer(const mt_vocabulary *vocabulary, const mt_questions *questions,
                                  size_t index, mt_random *random);

/* The stored form is {"version":1,"words":[...],"answers":[...]}. */
void mt_vocabulary_json(mt_text *json, const mt_vocabulary *vocabulary);
/* `name` stands for the file in messages. */
mt_status mt_vocabulary_parse(const char *name, const char *json, mt_vocabulary *vocabulary,
                              mt_error *err);

#endif
