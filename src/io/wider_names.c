#include "io/wider_names.h"

#include "base/file.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

mt_wider_name mt_wider_name_of(const char *path)
{
    const char *stem = mt_path_name(path), *dot = strrchr(stem, '.');
    const char *folder_end = stem > path ? stem - 1 : stem, *event = folder_end;
    while (event > path && event[-1] != '/')
        event--;
    if (strspn(event, ".") >= (size_t)(folder_end - event)) event = folder_end; /* "." and ".." */
    return (mt_wider_name){event, stem, (int)(folder_end - event),
                           (int)(dot ? (size_t)(dot - stem) : strlen(stem)), 0};
}

static int compare_parts(const char *a, int a_length, const char *b, int b_length)
{
    return a_length != b_length ? a_length - b_length : memcmp(a, b, (size_t)a_length);
}

static int compare_stems(const void *left, const void *right)
{
    const mt_wider_name *a = left, *b = right;
    return compare_parts(a->stem, a->stem_length, b->stem, b->stem_length);
}

static int compare_names(const void *left, const void *right)
{
    const mt_wider_name *a = left, *b = right;
    const int order = compare_stems(a, b);
    return order ? order : compare_parts(a->event, a->event_length, b->event, b->event_length);
}

mt_status mt_wider_index_make(const mt_store *store, mt_wider_index *index, mt_error *err)
{
    mt_wider_name *names = mt_alloc(store->image_count, sizeof *names, err);
    *index = (mt_wider_index){names, store->image_count};
    if (!names) return MT_ERR_MEMORY;
    for (uint32_t i = 0; i < store->image_count; i++) {
        names[i] = mt_wider_name_of(mt_store_file_name(store, i));
        names[i].image = i;
    }
    qsort(names, index->count, sizeof *names, compare_names);
    for (size_t i = 1; i < index->count; i++)
        if (compare_names(&names[i - 1], &names[i]) == 0)
            return mt_fail(
                err, MT_ERR_INPUT,
                "split %s: the images \"%s\" and \"%s\" have one name in WIDER FACE's files",
                store->split, mt_store_file_name(store, names[i - 1].image),
                mt_store_file_name(store, names[i].image));
    return MT_OK;
}

void mt_wider_index_free(mt_wider_index *index)
{
    free(index->names);
    *index = (mt_wider_index){0};
}

ptrdiff_t mt_wider_index_find(const mt_wider_index *index, mt_wider_name name)
{
    const mt_wider_name *names = index->names;
    const mt_wider_name *found = bsearch(&name, names, index->count, sizeof name, compare_names);
    if (found) return found->image;
    if (!(found = bsearch(&name, names, index->count, sizeof name, compare_stems))) return -1;
    const bool shared = (found > names && compare_stems(found - 1, found) == 0) ||
                        (found + 1 < names + index->count && compare_stems(found + 1, found) == 0);
    return shared ? -1 : (ptrdiff_t)found->image;
}
