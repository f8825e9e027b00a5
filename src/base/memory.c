#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static mt_status out_of_memory(size_t count, size_t size, mt_error *err)
{
    return mt_fail(err, MT_ERR_MEMORY, "out of host memory: cannot allocate %.0f bytes",
                   (double)count * (double)size);
}

void *mt_alloc(size_t count, size_t size, mt_error *err)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory) out_of_memory(count, size, err);
    return memory;
}

char *mt_strdup(const char *text, mt_error *err)
{
    const size_t size = strlen(text) + 1;
    char *copy = mt_alloc(size, 1, err);
    return copy ? memcpy(copy, text, size) : NULL;
}

mt_status mt_reserve(void *array_address, size_t *capacity, size_t needed, size_t size,
                     mt_error *err)
{
    if (needed <= *capacity) return MT_OK;
    size_t grown = *capacity + *capacity / 2 + 8;
    if (grown < needed) grown = needed;

    void *array;
    memcpy(&array, array_address, sizeof array);
    array = reallocarray(array, grown, size);
    if (!array) return out_of_memory(grown, size, err);
    memcpy(array_address, &array, sizeof array);
    *capacity = grown;
    return MT_OK;
}
