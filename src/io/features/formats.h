/* formats.h: the readers of features, and what they share. Private to this folder.
 * Ownership: a reader sets `*out` as soon as it has a source, which the caller frees in every case.
 * Threads: no shared state. */
#ifndef MT_IO_FEATURES_FORMATS_H
#define MT_IO_FEATURES_FORMATS_H

#include "io/features/open.h"
#include "io/features/paged_file.h"
#include "io/features/row.h"
#include "io/numpy_array.h"

typedef struct {
    const char *path;
    const mt_data_config *data;
    const mt_feature_request *request;
} mt_feature_opening;

typedef mt_status mt_feature_opener(const mt_feature_opening *opening, mt_feature_source **out,
                                    mt_error *err);
mt_feature_opener mt_open_own_features, mt_open_npy_features, mt_open_feature_folder;
mt_feature_opener mt_open_hdf5_features;

/* table.c. Rows that follow one another in a file. */
typedef struct {
    mt_feature_source source;
    mt_paged_file file;
    mt_row_format format;
    uint64_t offset; /* of the first row */
    uint64_t *ends;  /* of each row, from there, if they are Zstandard frames; else NULL */
} mt_feature_table;

/* Opens the file. The caller fills in the rest, and the source's fields. */
mt_status mt_feature_table_open(const char *path, mt_feature_source **out, mt_error *err);

/* lists.c. Names `rows` rows from a list beside the source's file. */
mt_status mt_names_beside(mt_feature_source *source, size_t rows, mt_stop stop, mt_error *err);
/* Adds a name as a list has it: perhaps quoted, padded, or with Windows' slashes. */
mt_status mt_add_listed_name(mt_names *names, char *name, mt_error *err);
/* Adds those of an array of strings or of ids; `place` is for messages. */
mt_status mt_add_array_names(mt_names *names, const mt_numpy_array *array, const char *place,
                             mt_error *err);
/* Which of a file's arrays holds the features. */
mt_status mt_choose_array(const mt_feature_opening *opening, const char *path,
                          const mt_names *arrays, const char **chosen, mt_error *err);

#endif
