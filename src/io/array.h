/* array.h: how PyTorch and NumPy lay a tensor's numbers out in a run of bytes.
 * Threads: no shared state. */
#ifndef MT_IO_ARRAY_H
#define MT_IO_ARRAY_H

#include "io/safetensors.h"

typedef struct {
    mt_file_tensor tensor;
    int64_t offset, strides[MT_FILE_MAX_RANK]; /* in elements */
    bool big_endian;
} mt_array;

/* Gives it the strides of an array with no gaps, in C's order or in Fortran's. */
void mt_array_pack(mt_array *array, bool fortran);
/* Whether its type is known and all its elements lie within `bytes`. */
bool mt_array_fits(const mt_array *array, uint64_t bytes);

/* Fails unless the type is F16, BF16, F32 or F64. */
mt_status mt_check_float_type(const char *path, const mt_file_tensor *tensor, mt_error *err);
/* Converts an array of such a type or of whole numbers, which fits in `data`, to row-major order.
 */
void mt_array_to_floats(const mt_array *array, const void *data, float *values);
/* The first element of such an array, if it is a whole number. */
bool mt_array_integer(const mt_array *array, const void *data, int64_t *value);

#endif
