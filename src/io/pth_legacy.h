/* pth_legacy.h: the two layouts of .pth that came before zip. Private to pickle_file.c.
 * Threads: one per file. */
#ifndef MT_IO_PTH_LEGACY_H
#define MT_IO_PTH_LEGACY_H

#include "io/pickle_file.h"

typedef struct {
    const char *name, *dtype; /* "FloatStorage"; NULL for a type that no weight has */
    unsigned width;
} mt_storage_type;

/* NULL unless `global` is one of PyTorch's storage classes. */
const mt_storage_type *mt_storage_type_of(const mt_pickle_value *global);

/* Whether the pickle is the first of the run in a .pth file. */
bool mt_pth_is_magic(const mt_pickle *pickle);

/* Both parse the file's `data`, and fill its `pickle` and `keyed`. `offset` is after that first. */
mt_status mt_pth_parse_run(mt_pickle_file *file, size_t offset, mt_error *err);
mt_status mt_pth_parse_tar(mt_pickle_file *file, mt_error *err);

/* By a number or its digits; NULL if there is none. */
mt_keyed_array *mt_keyed_find(const mt_keyed_arrays *list, const mt_pickle_value *key);

#endif
