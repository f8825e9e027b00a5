/* mapped_file.h: a whole file in memory, as pages that all its readers share.
 * Ownership: a zeroed one is empty; mt_unmap_file ends it. Threads: no shared state. */
#ifndef MT_IO_MAPPED_FILE_H
#define MT_IO_MAPPED_FILE_H

#include "base/file.h"

typedef struct {
    char *data;
    size_t size;
} mt_mapped_file;

/* A page that is written to becomes a private copy. An empty file is an input error. */
mt_status mt_map_file(const char *path, bool writable, mt_mapped_file *file, mt_error *err);
void mt_unmap_file(mt_mapped_file *file);

#endif
