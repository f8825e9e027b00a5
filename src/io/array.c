#include "io/array.h"

#include "io/safetensors_format.h"
#include "math/bf16.h"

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
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                            : exponent == 0 ? fraction * 0x1p-24f
                                            : (1024 + fraction) * 0x1p-25f * (1 << exponent);
    return bits >> 15 ? -magnitude : magnitude;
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
    float (*convert)(uint64_t bits);
} float_type;

static const float_type *float_type_of(const char *dtype)
{
    static const float_type types[] = {
        {"F32", 4, from_f32}, {"F16", 2, from_f16}, {"BF16", 2, from_bf16}, {"F64", 8, from_f64}};
    for (size_t i = 0; i < MT_COUNT(types); i++)
        if (strcmp(dtype, types[i].dtype) == 0) return &types[i];
    return NULL;
}

mt_status mt_check_float_type(const char *path, const mt_file_tensor *tensor, mt_error *err)
{
    if (float_type_of(tensor->dtype)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: tensor '%.200s' is %s; expected F32, F16, BF16 or F64",
                   path, tensor->name, tensor->dtype);
}

void mt_array_to_floats(const mt_array *array, const void *data, float *values)
{
    const mt_file_tensor *tensor = &array->tensor;
    const float_type *type = float_type_of(tensor->dtype);
    int64_t index[MT_FILE_MAX_RANK] = {0}, at = array->offset;
    for (size_t i = 0, count = mt_file_tensor_elements(tensor); i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)data + (size_t)at * type->width, type->width);
        if (array->big_endian) bits = __builtin_bswap64(bits) >> (64 - 8 * type->width);
        values[i] = type->convert(bits);

        int axis = tensor->rank - 1;
        for (; axis >= 0 && index[axis] == tensor->shape[axis] - 1; index[axis--] = 0)
            at -= index[axis] * array->strides[axis];
        if (axis < 0) break;
        index[axis]++;
        at += array->strides[axis];
    }
}
