/* memory.h: host allocation that reports failure. Everything here is released with free().
 * Threads: no shared state. */
#ifndef MT_BASE_MEMORY_H
#define MT_BASE_MEMORY_H

#include "base/error.h"

#include <stddef.h>

/* Zeroed room for `count` items (zero is fine), or NULL with MT_ERR_MEMORY in `err`. */
void *mt_alloc(size_t count, size_t size, mt_error *err);

char *mt_strdup(const char *text, mt_error *err);

/* Makes the array whose pointer is at `array_address` hold at least `needed` items, growing it
 * geometrically. New items are not initialised. On failure the array is unchanged. */
mt_status mt_reserve(void *array_address, size_t *capacity, size_t needed, size_t size,
                     mt_error *err);

static inline size_t mt_round_up(size_t value, size_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

#endif
