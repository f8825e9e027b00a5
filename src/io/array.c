#include "io/array.h"

#include "io/safetensors_format.h"
#include "math/bf16.h"
#include "math/f16.h"

#include <math.h>
#include <string.h>

void mt_array_pack(mt_array *array, bool fortran)
{
    const int rank = array->tensor.rank;
    uint64_t stride = 1; /* a shape that wraps it does not fit */
    for (int i = 0; i < rank; i++) {
        const int axis = fortran ? i : rank - 1 - i;
        array->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)array->tensor.shape[axis];
    }
}

bool mt_array_fits(const mt_array *array, uint64_t bytes)
{
    const mt_file_tensor *tensor = &array->tensor;
    uint64_t packed, last = (uint64_t)array->offset, reach;
    mt_error ignored;
    if (mt_file_tensor_bytes(tensor, &packed, &ignored) != MT_OK || array->offset < 0) return false;
    if (packed == 0) return true;
    for (int i = 0; i < tensor->rank; i++)
        if (array->strides[i] < 0 ||
            __builtin_mul_overflow(tensor->shape[i] - 1, array->strides[i], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    return last < bytes / (packed / mt_file_tensor_elements(tensor));
}

static float from_f16(uint64_t bits)
{
    return mt_f16_to_float((uint16_t)bits);
}

static float from_bf16(uint64_t bits)
{
    return mt_bf16_to_float((uint16_t)bits);
}

static float from_f32(uint64_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float from_f64(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

typedef struct {
    const char *dtype;
    size_t width;
    float (*convert)(uint64_t bits); /* NULL for whole numbers */
} number_type;

static const number_type *type_of(const char *dtype)
{
    static const number_type types[] = {
        {"F32", 4, from_f32}, {"F16", 2, from_f16}, {"BF16", 2, from_bf16}, {"F64", 8, from_f64},
        {"I8", 1, NULL},      {"I16", 2, NULL},     {"I32", 4, NULL},       {"I64", 8, NULL},
        {"U8", 1, NULL},      {"U16", 2, NULL},     {"U32", 4, NULL},       {"U64", 8, NULL},
        {"BOOL", 1, NULL}};
    for (size_t i = 0; i < MT_COUNT(types); i++)
        if (strcmp(dtype, types[i].dtype) == 0) return &types[i];
    return NULL;
}

static uint64_t bits_at(const mt_array *array, const number_type *type, const void *data,
                        int64_t at)
{
    const char *place = (const char *)data + (size_t)at * type->width;
    uint64_t bits = 0;
    if (type->width == sizeof(float)) /* a known size needs no call */
        memcpy(&bits, place, sizeof(float));
    else
        memcpy(&bits, place, type->width);
    return array->big_endian ? __builtin_bswap64(bits) >> (64 - 8 * type->width) : bits;
}

static int64_t whole_number(const number_type *type, uint64_t bits)
{
    const uint64_t sign = type->dtype[0] == 'I' ? UINT64_C(1) << (8 * type->width - 1) : 0;
    return (int64_t)((bits ^ sign) - sign);
}

mt_status mt_check_float_type(const char *path, const mt_file_tensor *tensor, mt_error *err)
{
    const number_type *type = type_of(tensor->dtype);
    if (type && type->convert) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: tensor '%.200s' is %s; expected F32, F16, BF16 or F64",
                   path, tensor->name, tensor->dtype);
}

void mt_array_to_floats(const mt_array *array, const void *data, float *values)
{
    const mt_file_tensor *tensor = &array->tensor;
    const number_type *type = type_of(tensor->dtype);
    int64_t index[MT_FILE_MAX_RANK] = {0}, at = array->offset;
    for (size_t i = 0, count = mt_file_tensor_elements(tensor); i < count; i++) {
        const uint64_t bits = bits_at(array, type, data, at);
        values[i] = type->convert ? type->convert(bits) : (float)whole_number(type, bits);

        int axis = tensor->rank - 1;
        for (; axis >= 0 && index[axis] == tensor->shape[axis] - 1; index[axis--] = 0)
            at -= index[axis] * array->strides[axis];
        if (axis < 0) break;
        index[axis]++;
        at += array->strides[axis];
    }
}

bool mt_array_integer(const mt_array *array, const void *data, int64_t *value)
{
    const number_type *type = type_of(array->tensor.dtype);
    const uint64_t bits = bits_at(array, type, data, array->offset);
    if (!type->convert) {
        *value = whole_number(type, bits);
        return true;
    }
    double real = type->convert(bits);
    if (type->width == sizeof real) memcpy(&real, &bits, sizeof real);
    if (real != floor(real) || fabs(real) > 0x1p53) return false;
    *value = (int64_t)real;
    return true;
}
