#include "io/numpy_array.h"

#include "base/encoding.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

enum { TEXT_UNIT = 4, MOST_DIGITS = 8 };

bool mt_numpy_set_type(mt_numpy_array *array, const char *code, size_t length)
{
    static const char *const numbers[][2] = {
        {"f2", "F16"}, {"f4", "F32"}, {"f8", "F64"}, {"i1", "I8"},  {"i2", "I16"}, {"i4", "I32"},
        {"i8", "I64"}, {"u1", "U8"},  {"u2", "U16"}, {"u4", "U32"}, {"u8", "U64"}, {"b1", "BOOL"}};
    for (size_t i = 0; i < MT_COUNT(numbers); i++)
        if (length == 2 && memcmp(code, numbers[i][0], 2) == 0) {
            array->kind = MT_NUMPY_NUMBERS;
            array->layout.tensor.dtype = numbers[i][1];
            return true;
        }
    if (length == 0 || length > MOST_DIGITS) return false;
    size_t characters = 0;
    for (size_t i = 1; i < length; i++) {
        if (code[i] < '0' || code[i] > '9') return false;
        characters = characters * 10 + (size_t)(code[i] - '0');
    }
    array->kind = *code == 'O' ? MT_NUMPY_OBJECTS : *code == 'U' ? MT_NUMPY_TEXT : MT_NUMPY_BYTES;
    array->string_bytes = *code == 'U' ? characters * TEXT_UNIT : characters;
    return *code == 'O' || ((*code == 'U' || *code == 'S') && characters > 0);
}

bool mt_numpy_fits(const mt_numpy_array *array, uint64_t bytes)
{
    if (array->kind == MT_NUMPY_NUMBERS) return mt_array_fits(&array->layout, bytes);
    mt_array strings = array->layout;
    strings.tensor.dtype = "U8";
    return mt_array_fits(&strings, bytes / array->string_bytes);
}

mt_numpy_array mt_numpy_at(const mt_numpy_array *array, size_t index)
{
    mt_numpy_array part = *array;
    mt_array *layout = &part.layout;
    layout->offset = (int64_t)((uint64_t)layout->offset + index * (uint64_t)layout->strides[0]);
    const size_t rest = (size_t)--layout->tensor.rank * sizeof(int64_t);
    memmove(layout->tensor.shape, layout->tensor.shape + 1, rest);
    memmove(layout->strides, layout->strides + 1, rest);
    return part;
}

mt_status mt_numpy_string(const mt_numpy_array *array, const char *name, char **text, mt_error *err)
{
    size_t length = array->string_bytes;
    if (!(*text = mt_alloc(length + 1, 1, err))) return MT_ERR_MEMORY;
    memcpy(*text, array->data + (size_t)array->layout.offset * length, length);
    if (array->kind == MT_NUMPY_BYTES) return MT_OK;
    const mt_status status = mt_convert_to_utf8(
        name, array->layout.big_endian ? "UTF-32BE" : "UTF-32LE", text, &length, err);
    if (status != MT_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
