/* Questions to ask of a pickle's values. */
#include "io/pickle.h"

#include <string.h>

bool mt_pickle_is_string(const mt_pickle_value *value)
{
    return value && (value->kind == MT_PICKLE_TEXT || value->kind == MT_PICKLE_BYTES);
}

bool mt_pickle_equals(const mt_pickle_value *value, const char *text)
{
    return mt_pickle_is_string(value) && value->length == strlen(text) &&
           memcmp(value->bytes, text, value->length) == 0;
}

bool mt_pickle_integer(const mt_pickle_value *value, int64_t *out)
{
    if (!value || value->kind != MT_PICKLE_INTEGER) return false;
    *out = value->integer;
    return true;
}

const mt_pickle_value *mt_pickle_item(const mt_pickle_value *list, size_t index)
{
    return list && list->kind == MT_PICKLE_LIST && index < list->count ? list->items[index] : NULL;
}

const mt_pickle_value *mt_pickle_get(const mt_pickle_value *dict, const char *key)
{
    if (!dict || dict->kind == MT_PICKLE_LIST) return NULL;
    for (size_t i = dict->count; i > 0; i -= 2)
        if (mt_pickle_equals(dict->items[i - 2], key)) return dict->items[i - 1];
    return NULL;
}

const mt_pickle_value *mt_pickle_call_of(const mt_pickle_value *value, const char *package,
                                         const char *name)
{
    if (!value || value->kind != MT_PICKLE_OBJECT || value->callable->kind != MT_PICKLE_GLOBAL)
        return NULL;
    const mt_pickle_value *module = value->callable->module;
    const size_t length = strlen(package);
    const bool within = module->length >= length && memcmp(module->bytes, package, length) == 0 &&
                        (module->length == length || module->bytes[length] == '.');
    return within && mt_pickle_equals(value->callable->name, name) ? value->arguments : NULL;
}

bool mt_pickle_shape(const mt_pickle_value *list, int64_t numbers[MT_FILE_MAX_RANK], int *count)
{
    /* Old versions of PyTorch wrote torch.Size objects. */
    if (mt_pickle_call_of(list, "torch", "Size")) list = mt_pickle_item(list->arguments, 0);
    if (!list || list->kind != MT_PICKLE_LIST || list->count > MT_FILE_MAX_RANK) return false;
    *count = (int)list->count;
    for (int i = 0; i < *count; i++)
        if (!mt_pickle_integer(list->items[i], &numbers[i])) return false;
    return true;
}
