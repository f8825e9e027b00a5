/* question_source.h: the splits of the VQA data set that a config names, for callers that need more
 * than question_sets.h gives.
 * Ownership: set the first four fields, which are borrowed; free `layout` in every case. The caller
 *   frees the stores that it gets, also after a failure.
 * Threads: one thread per source. */
#ifndef MT_DATA_QUESTION_SOURCE_H
#define MT_DATA_QUESTION_SOURCE_H

#include "data/layout.h"
#include "data/questions.h"

typedef struct {
    const mt_data_config *data;
    mt_problems *problems;
    mt_stop stop;
    bool answers_suffice; /* a split may lack its question file */

    mt_layout layout;
} mt_question_source;

/* It is an input error to find no split. */
mt_status mt_question_source_open(mt_question_source *source, mt_error *err);

/* The splits of a run. */
typedef struct {
    const mt_split *train[2]; /* the second is NULL but for "trainval" */
    const mt_split *val;      /* NULL if validation is held out of those, or if there is none */
} mt_question_roles;

mt_status mt_question_source_roles(const mt_question_source *source, mt_question_roles *roles,
                                   mt_error *err);
/* As mt_layout_pick, and a name may also leave out the year, as "test-dev" does. */
mt_status mt_question_source_pick(const mt_question_source *source, mt_split_role role,
                                  const char *name, const mt_split **split, mt_error *err);

mt_status mt_question_source_read(const mt_question_source *source, const mt_split *split,
                                  mt_questions **out, mt_error *err);
/* Reads what is trained on. `*held` is what is held out of it, or NULL. */
mt_status mt_question_source_read_train(const mt_question_source *source,
                                        const mt_question_roles *roles, mt_questions **train,
                                        mt_questions **held, mt_error *err);
/* Logs how much was held out. `held` may be NULL. */
void mt_question_source_announce(const mt_question_source *source, const mt_questions *train,
                                 const mt_questions *held);

#endif
