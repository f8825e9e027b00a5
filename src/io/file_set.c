#include "io/file_set.h"

#include "base/memory.h"

#include <stdlib.h>
#include <sys/stat.h>

typedef struct mt_known_file {
    dev_t device;
    ino_t inode;
    size_t number;
} known_file;

static int compare_files(const void *left, const void *right)
{
    const known_file *a = left, *b = right;
    if (a->device != b->device) return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

mt_status mt_file_set_add(mt_file_set *set, const char *path, size_t number, mt_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0) return MT_OK;
    MT_TRY(mt_reserve(&set->files, &set->capacity, set->count + 1, sizeof *set->files, err));
    set->files[set->count++] = (known_file){info.st_dev, info.st_ino, number};
    return MT_OK;
}

void mt_file_set_finish(mt_file_set *set)
{
    if (set->count) qsort(set->files, set->count, sizeof *set->files, compare_files);
}

ptrdiff_t mt_file_set_find(const mt_file_set *set, const char *path)
{
    struct stat info;
    if (set->count == 0 || stat(path, &info) != 0) return -1;
    const known_file *found = bsearch(&(known_file){info.st_dev, info.st_ino, 0}, set->files,
                                      set->count, sizeof *set->files, compare_files);
    return found ? (ptrdiff_t)found->number : -1;
}

void mt_file_set_free(mt_file_set *set)
{
    free(set->files);
    *set = (mt_file_set){0};
}
