/* NumPy's arrays among a pickle's values. */
#include "io/pickle.h"

/* dtype("f4", ...) with the state (version, "<", ...). */
static bool read_dtype(const mt_pickle_value *dtype, mt_array *array)
{
    static const char *const types[][2] = {
        {"f2", "F16"}, {"f4", "F32"}, {"f8", "F64"}, {"i1", "I8"},  {"i2", "I16"}, {"i4", "I32"},
        {"i8", "I64"}, {"u1", "U8"},  {"u2", "U16"}, {"u4", "U32"}, {"u8", "U64"}, {"b1", "BOOL"}};
    const mt_pickle_value *code = mt_pickle_item(mt_pickle_call_of(dtype, "numpy", "dtype"), 0);
    for (size_t i = 0; i < MT_COUNT(types); i++)
        if (mt_pickle_equals(code, types[i][0])) {
            array->tensor.dtype = types[i][1];
            array->big_endian = mt_pickle_equals(mt_pickle_item(dtype->state, 1), ">");
            return true;
        }
    return false;
}

/* Protocol 5 keeps an array with permuted axes as it lies in memory, with their order. */
static bool restore_axes(const mt_pickle_value *order, mt_array *array)
{
    const mt_array stored = *array;
    int64_t axes[MT_FILE_MAX_RANK];
    int rank;
    if (!mt_pickle_shape(order, axes, &rank) || rank != stored.tensor.rank) return false;
    for (int i = 0; i < rank; i++) {
        if (axes[i] < 0 || axes[i] >= rank) return false;
        array->tensor.shape[i] = stored.tensor.shape[axes[i]];
        array->strides[i] = stored.strides[axes[i]];
    }
    return true;
}

bool mt_pickle_array(const mt_pickle_value *value, mt_array *array, const void **data)
{
    const mt_pickle_value *shape, *dtype, *bytes, *axes = NULL;
    const mt_pickle_value *arguments = mt_pickle_call_of(value, "numpy", "_frombuffer");
    int64_t fortran;
    if (arguments) {
        bytes = mt_pickle_item(arguments, 0);
        dtype = mt_pickle_item(arguments, 1);
        shape = mt_pickle_item(arguments, 2);
        fortran = mt_pickle_equals(mt_pickle_item(arguments, 3), "F");
        if (mt_pickle_equals(mt_pickle_item(arguments, 3), "K"))
            axes = mt_pickle_item(arguments, 4);
    } else if (mt_pickle_call_of(value, "numpy", "_reconstruct") &&
               mt_pickle_integer(mt_pickle_item(value->state, 3), &fortran)) {
        shape = mt_pickle_item(value->state, 1);
        dtype = mt_pickle_item(value->state, 2);
        bytes = mt_pickle_item(value->state, 4);
    } else {
        return false;
    }

    *array = (mt_array){0};
    if (!bytes || bytes->kind != MT_PICKLE_BYTES || !read_dtype(dtype, array) ||
        !mt_pickle_shape(shape, array->tensor.shape, &array->tensor.rank))
        return false;
    mt_array_pack(array, fortran);
    *data = bytes->bytes;
    return (!axes || restore_axes(axes, array)) && mt_array_fits(array, bytes->length);
}
