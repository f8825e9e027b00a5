/* question_sets.h: reads a split of the VQA data set that a config names, as dataset.h does for
 * boxes. With no path it is the built-in set, whose images have the ids and names that they have
 * in mt_builtin_store of the same split. No image and no feature is opened.
 * A data set with no validation split has one held out of its training split, by whole images.
 * Ownership: the caller frees each store with mt_questions_free.
 * Threads: no shared state. Each call returns MT_STOPPED soon after `stop` asks. */
#ifndef MT_DATA_QUESTION_SETS_H
#define MT_DATA_QUESTION_SETS_H

#include "data/dataset.h"
#include "data/questions.h"

/* Both are annotated and have a question. `val` may be NULL, and so may `*val` be. */
mt_status mt_questions_read_training(const mt_data_config *data, const mt_log *log, mt_stop stop,
                                     mt_questions **train, mt_questions **val, mt_error *err);

/* The split called `name`. With NULL or "" it is the validation split, a held-out one included if
 * that or the rest has the fingerprint in `model`; else the test split, else the only one. It may
 * lack annotations. */
mt_status mt_questions_read_evaluation(const mt_data_config *data, const char *name,
                                       mt_trained_on model, const mt_log *log, mt_stop stop,
                                       mt_questions **out, mt_error *err);

/* The same for scoring: it needs annotations, and does without the question file. */
mt_status mt_questions_read_truth(const mt_data_config *data, const char *name, const mt_log *log,
                                  mt_questions **out, mt_error *err);

#endif
