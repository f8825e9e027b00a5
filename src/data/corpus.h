/* corpus.h: one split as the trainer sees it: a number of samples, whatever they are.
 * Ownership: a corpus is a view, and borrows its store or quiz. A zeroed one is none.
 * Threads: read-only. */
#ifndef MT_DATA_CORPUS_H
#define MT_DATA_CORPUS_H

#include "data/batch_needs.h"
#include "data/quiz.h"
#include "data/store.h"

typedef struct mt_corpus mt_corpus;

typedef struct {
    const char *samples, *rate; /* for people: "images" and "img/s" */
    const char *details;        /* what else may differ between two splits of the same counts */

    /* Replaces the keys that are `auto` by values fit for the split. */
    mt_status (*resolve)(const mt_corpus *split, mt_config *config, mt_error *err);
    /* No batch is larger than this one. */
    mt_batch_shape (*largest_shape)(const mt_corpus *split, const mt_config *config,
                                    mt_model_needs needs, bool training);
    /* A hash of its labels and the names of its images; where the files lie does not count. */
    uint64_t (*fingerprint)(const mt_corpus *split);
    /* These append text for people: its counts and size; what its largest batch holds; and what
     * stands for one sample. */
    void (*describe)(const mt_corpus *split, mt_text *out);
    void (*describe_batch)(mt_batch_shape largest, mt_text *out);
    void (*name_sample)(const mt_corpus *split, uint32_t sample, mt_text *out);
} mt_corpus_kind;

struct mt_corpus {
    const mt_corpus_kind *kind;
    const char *name;
    size_t count;   /* samples */
    size_t outputs; /* that a model trained on it chooses among: classes or answers */

    /* What a checkpoint keeps of it. Those that it does not have are zero. */
    size_t image_count, object_count, question_count, class_count;
    mt_class *classes;
    const mt_vocabulary *vocabulary;
    const char *features_recipe;
    uint64_t features_fingerprint;

    /* One of these. */
    const mt_store *store;
    const mt_quiz *quiz;
};

/* Both give none for NULL. The quiz must have its features. */
mt_corpus mt_corpus_of_store(const mt_store *store);
mt_corpus mt_corpus_of_quiz(const mt_quiz *quiz);

#endif
