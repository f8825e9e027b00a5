#include "cpu/packed_filters.h"

#include "base/memory.h"
#include "cpu/pages.h"

#include <stdlib.h>
#include <string.h>

struct mt_packed_filter {
    mt_filter_source source;
    dnnl_primitive_t reorder;
    void *packed;
    bool current;
};

static mt_packed_filter *find(mt_packed_filters *cache, mt_filter_source source,
                              mt_const_layout layout)
{
    for (size_t i = 0; i < cache->count; i++) {
        mt_packed_filter *entry = &cache->entries[i];
        if (entry->source.address == source.address && entry->source.reversed == source.reversed &&
            dnnl_memory_desc_equal(mt_onednn_layout(entry->reorder, DNNL_ARG_DST), layout))
            return entry;
    }
    return NULL;
}

static mt_status add(mt_packed_filters *cache, const mt_onednn *library, mt_filter_source source,
                     mt_const_layout layout, mt_error *err)
{
    MT_TRY(mt_reserve(&cache->entries, &cache->capacity, cache->count + 1, sizeof *cache->entries,
                      err));
    mt_packed_filter entry = {.source = source};
    mt_layout plain;
    mt_status status = mt_layout_of(source.tensor, source.reversed, &plain, err);
    if (status == MT_OK)
        status = mt_cpu_allocate(dnnl_memory_desc_get_size(layout), &entry.packed, err);
    if (status == MT_OK) status = mt_onednn_reorder(library, plain, layout, &entry.reorder, err);
    mt_layout_destroy(plain);
    if (status == MT_OK)
        cache->entries[cache->count++] = entry;
    else
        free(entry.packed);
    return status;
}

static const void *with_taps_reversed(mt_filter_source source, void *scratch)
{
    const size_t taps = (size_t)source.tensor.h * (size_t)source.tensor.w;
    const size_t bytes = (size_t)source.tensor.c * mt_dtype_size(source.tensor.dtype);
    if (taps == 1) return source.address;
    for (size_t row = 0; row < (size_t)source.tensor.n * taps; row += taps)
        for (size_t tap = 0; tap < taps; tap++)
            memcpy((char *)scratch + (row + taps - 1 - tap) * bytes,
                   (const char *)source.address + (row + tap) * bytes, bytes);
    return scratch;
}

mt_status mt_packed_filter_get(mt_packed_filters *cache, const mt_onednn *library,
                               mt_filter_source source, mt_const_layout layout, void *scratch,
                               const void **packed, mt_error *err)
{
    mt_packed_filter *entry = find(cache, source, layout);
    if (!entry) {
        MT_TRY(add(cache, library, source, layout, err));
        entry = &cache->entries[cache->count - 1];
    }
    if (!entry->current) {
        const mt_onednn_argument arguments[MT_ONEDNN_MAX_ARGUMENTS] = {
            {DNNL_ARG_SRC, source.reversed ? with_taps_reversed(source, scratch) : source.address},
            {DNNL_ARG_DST, entry->packed}};
        MT_TRY(mt_onednn_run(library, entry->reorder, arguments, err));
        entry->current = true;
    }
    *packed = entry->packed;
    return MT_OK;
}

void mt_packed_filter_changed(mt_packed_filters *cache, const void *address)
{
    for (size_t i = 0; i < cache->count; i++)
        if (cache->entries[i].source.address == address) cache->entries[i].current = false;
}

void mt_packed_filters_clear(mt_packed_filters *cache)
{
    for (size_t i = 0; i < cache->count; i++) {
        dnnl_primitive_destroy(cache->entries[i].reorder);
        free(cache->entries[i].packed);
    }
    free(cache->entries);
    *cache = (mt_packed_filters){0};
}
