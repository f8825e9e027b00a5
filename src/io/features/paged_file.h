/* paged_file.h: a file of which one stretch is mapped and stays in the system's cache, where all
 * processes share it. What is read from the rest is dropped from that cache at once.
 * Ownership: a zeroed one is closed. It borrows its path; close it also after a failure.
 * Threads: any may read it. */
#ifndef MT_IO_FEATURES_PAGED_FILE_H
#define MT_IO_FEATURES_PAGED_FILE_H

#include "base/file.h"

typedef struct {
    const char *path;
    int fd;
    uint64_t size;
    char *mapping;
    uint64_t mapped_begin, mapped_end;
} mt_paged_file;

/* With nothing kept. */
mt_status mt_paged_open(mt_paged_file *file, const char *path, mt_error *err);
void mt_paged_close(mt_paged_file *file);
mt_status mt_paged_keep(mt_paged_file *file, uint64_t begin, uint64_t bytes, mt_error *err);

/* Starts reading, and does not wait. */
void mt_paged_expect(const mt_paged_file *file, uint64_t offset, uint64_t bytes);
/* Drops these bytes from the cache, but for what any process has mapped. */
void mt_paged_drop(const mt_paged_file *file, uint64_t offset, uint64_t bytes);

bool mt_paged_is_kept(const mt_paged_file *file, uint64_t offset, uint64_t bytes);
/* For bytes that are kept. A file that has shrunk, or a failing disk, gives an error here and not
 * a signal later. */
mt_status mt_paged_view(const mt_paged_file *file, uint64_t offset, size_t bytes, const void **data,
                        mt_error *err);
/* For any bytes. */
mt_status mt_paged_read(const mt_paged_file *file, uint64_t offset, size_t bytes, void *out,
                        mt_error *err);

#endif
