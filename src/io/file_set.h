/* file_set.h: knows a file again under any of its names and links.
 * Ownership: a zeroed set is empty; free it in every case.
 * Threads: one thread per set. */
#ifndef MT_IO_FILE_SET_H
#define MT_IO_FILE_SET_H

#include "base/error.h"

#include <stddef.h>

typedef struct {
    struct mt_known_file *files;
    size_t count, capacity;
} mt_file_set;

/* A path that does not exist is left out. */
mt_status mt_file_set_add(mt_file_set *set, const char *path, size_t number, mt_error *err);
/* After the last is added. */
void mt_file_set_finish(mt_file_set *set);
/* The number that the file was added with, or -1. */
ptrdiff_t mt_file_set_find(const mt_file_set *set, const char *path);
void mt_file_set_free(mt_file_set *set);

#endif
