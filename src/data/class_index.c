#include "data/class_index.h"

#include "base/memory.h"

#include <string.h>

/* Where `name` is, or belongs. */
static size_t place_of(const mt_class_index *index, const char *name)
{
    const mt_store *store = &index->builder->store;
    size_t low = 0;
    for (size_t high = store->class_count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (strcmp(store->classes[index->by_name[middle]].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const mt_class *mt_class_index_find(const mt_class_index *index, const char *name)
{
    const mt_store *store = &index->builder->store;
    const size_t place = place_of(index, name);
    if (place == store->class_count) return NULL;
    const mt_class *nearest = &store->classes[index->by_name[place]];
    return strcmp(nearest->name, name) == 0 ? nearest : NULL;
}

mt_status mt_class_index_add(mt_class_index *index, int64_t id, const char *name, mt_error *err)
{
    if (mt_class_index_find(index, name)) return MT_OK;
    const size_t count = index->builder->store.class_count, place = place_of(index, name);
    MT_TRY(mt_reserve(&index->by_name, &index->capacity, count + 1, sizeof *index->by_name, err));
    MT_TRY(mt_builder_add_class(index->builder, id, name, err));
    uint32_t *slot = index->by_name + place;
    memmove(slot + 1, slot, (count - place) * sizeof *slot);
    *slot = (uint32_t)count;
    return MT_OK;
}
