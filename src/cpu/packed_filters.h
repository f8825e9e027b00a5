/* packed_filters.h: copies of filters in the layouts that oneDNN's kernels want. A filter is packed
 * once after each change, however many micro-batches and image sizes then read it.
 * Ownership: the cache owns the copies. A zeroed cache is empty.
 * Threads: its device's. */
#ifndef MT_CPU_PACKED_FILTERS_H
#define MT_CPU_PACKED_FILTERS_H

#include "cpu/onednn.h"

typedef struct mt_packed_filter mt_packed_filter;

typedef struct {
    mt_packed_filter *entries;
    size_t count, capacity;
} mt_packed_filters;

typedef struct {
    const void *address;
    mt_tensor tensor;
    bool reversed; /* transposed, with its taps in reverse order: the data gradient's filter */
} mt_filter_source;

/* `scratch` has room for the filter. The copy is lent until the cache is cleared. */
mt_status mt_packed_filter_get(mt_packed_filters *cache, const mt_onednn *library,
                               mt_filter_source source, mt_const_layout layout, void *scratch,
                               const void **packed, mt_error *err);
void mt_packed_filter_changed(mt_packed_filters *cache, const void *address);
void mt_packed_filters_clear(mt_packed_filters *cache);

#endif
