/* question_files.h: finds VQA question and annotation files, and pairs them into splits.
 * What a file holds is told by its contents, and which split it is of by its name.
 * Ownership: see format.h. Threads: no shared state. */
#ifndef MT_DATA_QUESTION_FILES_H
#define MT_DATA_QUESTION_FILES_H

#include "base/config.h"
#include "data/format.h"

/* Whether the file starts as one of the two kinds does. */
mt_status mt_is_question_file(const char *path, mt_stop stop, bool *is, mt_error *err);
/* Whether there is such a file at `path`, which may be a folder. */
mt_status mt_has_question_files(const char *path, mt_stop stop, bool *has, mt_error *err);

/* Adds the splits of data.path and data.join together, as mt_questions_read takes them. A path to
 * one file finds its partner too. If a path has no such file, it is `*barren`, and none is added.
 */
mt_status mt_question_files_find(const mt_data_config *data, mt_stop stop, mt_layout *layout,
                                 const char **barren, mt_error *err);

#endif
