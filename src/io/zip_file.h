/* zip_file.h: reads whole entries of a zip archive.
 * Ownership: entries that are read are the caller's, to free(). The path is borrowed.
 * Threads: one per archive. */
#ifndef MT_IO_ZIP_FILE_H
#define MT_IO_ZIP_FILE_H

#include "base/file.h"
#include "base/stop.h"

typedef struct {
    struct zip *archive;
    const char *path;
    uint64_t size;
} mt_zip;

typedef struct {
    uint64_t index, size;
} mt_zip_entry;

/* Close it also after a failure. */
mt_status mt_zip_open(mt_zip *zip, const char *path, mt_error *err);
/* Accepts a zeroed one. */
void mt_zip_close(mt_zip *zip);

/* NULL past the last entry. */
const char *mt_zip_name(const mt_zip *zip, uint64_t index);
bool mt_zip_find(const mt_zip *zip, const char *name, mt_zip_entry *entry);
/* Puts a NUL after the data. */
mt_status mt_zip_read(const mt_zip *zip, mt_zip_entry entry, uint64_t limit, mt_stop stop,
                      char **data, mt_error *err);
/* Its first `size` bytes, which no checksum covers. */
mt_status mt_zip_read_start(const mt_zip *zip, mt_zip_entry entry, void *data, size_t size,
                            mt_error *err);

#endif
