/* file.h: paths, whole-file reads and atomic writes.
 * Ownership: returned buffers are the caller's, to free().
 * Threads: no shared state; one thread per mt_writer. */
#ifndef MT_BASE_FILE_H
#define MT_BASE_FILE_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MT_PATH_MAX = 4096 };

/* Formats a path; one that does not fit is an input error. */
mt_status mt_path(char path[MT_PATH_MAX], mt_error *err, const char *format, ...) MT_PRINTF(3);
/* "." when `path` has no folder part. */
void mt_path_parent(char parent[MT_PATH_MAX], const char *path);
const char *mt_path_name(const char *path);

bool mt_is_file(const char *path);
bool mt_is_folder(const char *path);
/* Like mkdir -p. */
mt_status mt_make_folders(const char *path, mt_error *err);

/* Opens a regular file to read. Anything else, a FIFO included, is an input error at once. */
mt_status mt_open_input(const char *path, int *fd, uint64_t *size, mt_error *err);
/* Reads up to `size` bytes; `*got` is smaller only at the end of the file. */
mt_status mt_read_some(int fd, const char *path, void *buffer, size_t size, size_t *got,
                       mt_error *err);
/* Reads a file of at most `limit` bytes and puts a NUL after it. */
mt_status mt_read_file(const char *path, size_t limit, char **data, size_t *size, mt_error *err);

/* Writes to "<target>.<number>.partial". The target changes only at commit, whole and synced. */
typedef struct {
    int fd;
    char path[MT_PATH_MAX], temporary[MT_PATH_MAX];
} mt_writer;

mt_status mt_writer_open(mt_writer *writer, const char *path, mt_error *err);
mt_status mt_writer_write(mt_writer *writer, const void *data, size_t size, mt_error *err);
/* The next write replaces what is at `offset`. */
mt_status mt_writer_seek(mt_writer *writer, uint64_t offset, mt_error *err);
/* Commits if `status` is MT_OK, else discards. Returns the first failure. */
mt_status mt_writer_close(mt_writer *writer, mt_status status, mt_error *err);
/* The same, and the file that is replaced stays under the name `earlier`, unless that is NULL or
 * taken. Without hard links there is an instant at which it has only that name. */
mt_status mt_writer_close_keeping(mt_writer *writer, mt_status status, const char *earlier,
                                  mt_error *err);
mt_status mt_write_file(const char *path, const void *data, size_t size, mt_error *err);
/* Tries a write beside `path`, before the work whose result goes there. Failure is an input error.
 */
mt_status mt_check_writable(const char *path, mt_error *err);

/* Makes a rename durable. Some file systems cannot sync a folder, so failure is no error. */
void mt_sync_parent(const char *path);

/* Writes every byte to `fd`; `path` is for the message. */
mt_status mt_write_all(int fd, const char *path, const void *data, size_t size, mt_error *err);

#endif
