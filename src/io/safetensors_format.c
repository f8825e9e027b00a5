#include "io/safetensors_format.h"

#include <stdlib.h>
#include <string.h>

static unsigned dtype_bits(const char *dtype)
{
    static const struct {
        const char *name;
        unsigned bits;
    } dtypes[] = {{"F32", 32},        {"F16", 16},        {"BF16", 16},   {"F64", 64},
                  {"I64", 64},        {"I32", 32},        {"I16", 16},    {"I8", 8},
                  {"U64", 64},        {"U32", 32},        {"U16", 16},    {"U8", 8},
                  {"BOOL", 8},        {"C64", 64},        {"F8_E4M3", 8}, {"F8_E5M2", 8},
                  {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E8M0", 8}, {"F6_E2M3", 6},
                  {"F6_E3M2", 6},     {"F4", 4}};
    for (size_t i = 0; i < MT_COUNT(dtypes); i++)
        if (strcmp(dtype, dtypes[i].name) == 0) return dtypes[i].bits;
    return 0;
}

size_t mt_file_tensor_elements(const mt_file_tensor *tensor)
{
    size_t elements = 1;
    for (int i = 0; i < tensor->rank; i++)
        elements *= (size_t)tensor->shape[i];
    return elements;
}

mt_status mt_file_tensor_bytes(const mt_file_tensor *tensor, uint64_t *bytes, mt_error *err)
{
    size_t bits = dtype_bits(tensor->dtype);
    if (!bits) return mt_fail(err, MT_ERR_INPUT, "unknown dtype '%.40s'", tensor->dtype);
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] < 0 || __builtin_mul_overflow(bits, tensor->shape[i], &bits))
            return mt_fail(err, MT_ERR_INPUT, "the shape is negative or too large");
    if (bits % 8) return mt_fail(err, MT_ERR_INPUT, "the shape does not fill whole bytes");
    *bytes = bits / 8;
    return MT_OK;
}

int mt_compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char *mt_sort_names(void *items, size_t count, size_t size)
{
    if (count) qsort(items, count, size, mt_compare_names);
    for (size_t i = 1; i < count; i++) {
        const char *item = (const char *)items + i * size;
        if (mt_compare_names(item - size, item) == 0) return *(const char *const *)item;
    }
    return NULL;
}

const void *mt_find_name(const char *name, const void *items, size_t count, size_t size)
{
    return count ? bsearch(&name, items, count, size, mt_compare_names) : NULL;
}
