/* NumPy's arrays among a pickle's values. */
#include "io/pickle.h"

/* dtype("f4", ...) with the state (version, "<", ...). */
static bool read_dtype(const mt_pickle_value *dtype, mt_numpy_array *array)
{
    const mt_pickle_value *code = mt_pickle_item(mt_pickle_call_of(dtype, "numpy", "dtype"), 0);
    if (!mt_pickle_is_string(code)) return false;
    array->layout.big_endian = mt_pickle_equals(mt_pickle_item(dtype->state, 1), ">");
    return mt_numpy_set_type(array, code->bytes, code->length);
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

/* Objects are listed in C's order, whatever the array's. */
static bool take_objects(const mt_pickle_value *list, mt_numpy_array *array)
{
    mt_array_pack(&array->layout, false);
    mt_array places = array->layout;
    places.tensor.dtype = "U8";
    array->objects = list->items;
    return list->kind == MT_PICKLE_LIST && mt_array_fits(&places, list->count);
}

bool mt_pickle_numpy(const mt_pickle_value *value, mt_numpy_array *array)
{
    static const mt_pickle_value no_dimensions = {.kind = MT_PICKLE_LIST};
    const mt_pickle_value *shape, *dtype, *contents, *axes = NULL;
    const mt_pickle_value *arguments = mt_pickle_call_of(value, "numpy", "_frombuffer");
    int64_t fortran = 0;
    if (arguments) {
        contents = mt_pickle_item(arguments, 0);
        dtype = mt_pickle_item(arguments, 1);
        shape = mt_pickle_item(arguments, 2);
        fortran = mt_pickle_equals(mt_pickle_item(arguments, 3), "F");
        if (mt_pickle_equals(mt_pickle_item(arguments, 3), "K"))
            axes = mt_pickle_item(arguments, 4);
    } else if (mt_pickle_call_of(value, "numpy", "_reconstruct") &&
               mt_pickle_integer(mt_pickle_item(value->state, 3), &fortran)) {
        shape = mt_pickle_item(value->state, 1);
        dtype = mt_pickle_item(value->state, 2);
        contents = mt_pickle_item(value->state, 4);
    } else if ((arguments = mt_pickle_call_of(value, "numpy", "scalar"))) {
        shape = &no_dimensions;
        dtype = mt_pickle_item(arguments, 0);
        contents = mt_pickle_item(arguments, 1);
    } else {
        return false;
    }

    *array = (mt_numpy_array){0};
    mt_array *layout = &array->layout;
    if (!contents || !read_dtype(dtype, array) ||
        !mt_pickle_shape(shape, layout->tensor.shape, &layout->tensor.rank))
        return false;
    if (array->kind == MT_NUMPY_OBJECTS) return take_objects(contents, array);
    if (contents->kind != MT_PICKLE_BYTES) return false;
    mt_array_pack(layout, fortran);
    array->data = contents->bytes;
    return (!axes || restore_axes(axes, layout)) && mt_numpy_fits(array, contents->length);
}

bool mt_pickle_array(const mt_pickle_value *value, mt_array *array, const void **data)
{
    mt_numpy_array found;
    if (mt_pickle_call_of(value, "numpy", "scalar") || !mt_pickle_numpy(value, &found) ||
        found.kind != MT_NUMPY_NUMBERS)
        return false;
    *array = found.layout;
    *data = found.data;
    return true;
}
