/* wider_names.h: a store's images as WIDER FACE names them: by event, which is the folder, and by
 * the file's name without its extension.
 * Ownership: names point into what they were made of. Free an index also after a failure.
 * Threads: an index is read-only once made. */
#ifndef MT_IO_WIDER_NAMES_H
#define MT_IO_WIDER_NAMES_H

#include "data/store.h"

/* No NUL need follow either part. */
typedef struct {
    const char *event, *stem;
    int event_length, stem_length;
    uint32_t image;
} mt_wider_name;

/* The event is empty if the path names no folder. */
mt_wider_name mt_wider_name_of(const char *path);

typedef struct {
    mt_wider_name *names; /* sorted */
    size_t count;
} mt_wider_index;

/* It is an input error if two images have one name. */
mt_status mt_wider_index_make(const mt_store *store, mt_wider_index *index, mt_error *err);
void mt_wider_index_free(mt_wider_index *index);
/* The image of that name, else the only one with that stem, else -1. */
ptrdiff_t mt_wider_index_find(const mt_wider_index *index, mt_wider_name name);

#endif
