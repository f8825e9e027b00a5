/* numpy_array.h: an array of NumPy's, whether it came from a pickle or from a .npy file.
 * Ownership: it points into what it was read from. Threads: no shared state. */
#ifndef MT_IO_NUMPY_ARRAY_H
#define MT_IO_NUMPY_ARRAY_H

#include "io/array.h"

typedef enum { MT_NUMPY_NUMBERS, MT_NUMPY_BYTES, MT_NUMPY_TEXT, MT_NUMPY_OBJECTS } mt_numpy_kind;

typedef struct {
    mt_numpy_kind kind;
    mt_array layout;     /* only numbers have a dtype */
    size_t string_bytes; /* of each, with the zeros that pad it */
    const char *data;
    struct mt_pickle_value *const *objects; /* in place of `data` */
} mt_numpy_array;

/* From a code such as "f4", "U12" or "O". False if it is unknown. */
bool mt_numpy_set_type(mt_numpy_array *array, const char *code, size_t length);
/* Whether numbers or strings lie within `bytes`. */
bool mt_numpy_fits(const mt_numpy_array *array, uint64_t bytes);

/* array[index], of an array with at least one dimension. */
mt_numpy_array mt_numpy_at(const mt_numpy_array *array, size_t index);
/* The first of its strings, as UTF-8, for free(). `name` is for messages. */
mt_status mt_numpy_string(const mt_numpy_array *array, const char *name, char **text,
                          mt_error *err);

#endif
