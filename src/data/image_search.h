/* image_search.h: the files that a user means by some paths, folders and patterns.
 * Ownership: a zeroed list is empty. It owns its strings; free it in every case.
 * Threads: one thread per list. */
#ifndef MT_DATA_IMAGE_SEARCH_H
#define MT_DATA_IMAGE_SEARCH_H

#include "base/error.h"
#include "base/stop.h"

#include <stddef.h>

typedef struct {
    char *path;    /* starts as it was typed */
    char *place;   /* relative to the deepest folder that holds all that was named */
    char *problem; /* if not NULL, why nothing could be found there; `place` is then NULL */
    bool named;    /* outright, and not by its folder or a pattern */
} mt_listed_file;

typedef struct {
    mt_listed_file *files;
    size_t count, capacity;
} mt_file_list;

/* Lists each file once, by the bytes of its place, and then the problems. No file is opened.
 * `sources` ends with NULL. A pattern is a source that does not exist and has the shell's *, ? or
 * [], or ** for any number of folders. Folders are searched to any depth, without their hidden
 * entries. The folder `avoid` is not entered unless a source names a path inside it. */
mt_status mt_image_search(const char *const *sources, const char *avoid, mt_stop stop,
                          mt_file_list *list, mt_error *err);
void mt_file_list_free(mt_file_list *list);

#endif
