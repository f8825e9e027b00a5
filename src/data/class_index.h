/* class_index.h: finds a builder's classes by name, for formats that list their classes and then
 * name them in each object.
 * Ownership: with only `builder` set it is empty. Free `by_name`.
 * Threads: one thread per index. */
#ifndef MT_DATA_CLASS_INDEX_H
#define MT_DATA_CLASS_INDEX_H

#include "data/store_builder.h"

typedef struct {
    mt_builder *builder; /* gets all its classes through the index */
    uint32_t *by_name;
    size_t capacity;
} mt_class_index;

/* NULL if there is none. Valid until the next is added. */
const mt_class *mt_class_index_find(const mt_class_index *index, const char *name);
/* Does nothing if the name is there. */
mt_status mt_class_index_add(mt_class_index *index, int64_t id, const char *name, mt_error *err);

#endif
