/* split_name.h: what a split is for, judged by its name.
 * Threads: no shared state. */
#ifndef MT_DATA_SPLIT_NAME_H
#define MT_DATA_SPLIT_NAME_H

#include "base/file.h"

/* The name of a split that has none. */
#define MT_UNNAMED_SPLIT "all"

typedef enum {
    MT_NAMED_OTHER = 0,
    MT_NAMED_TRAIN = 1,
    MT_NAMED_VAL = 2,
    MT_NAMED_TRAINVAL = MT_NAMED_TRAIN | MT_NAMED_VAL,
    MT_NAMED_TEST = 4
} mt_split_kind;

typedef struct {
    mt_split_kind kind;
    bool plain; /* one usual word and perhaps a number: "val2017", but not "val_small" */
} mt_split_meaning;

mt_split_kind mt_split_kind_of_word(const char *word, size_t length);
mt_split_meaning mt_split_meaning_of(const char *name);

/* "x/instances_val2017.json" gives "val2017", and "_annotations.csv" MT_UNNAMED_SPLIT. */
void mt_split_name_of_file(const char *path, char name[MT_PATH_MAX]);

#endif
