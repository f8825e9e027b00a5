#include "io/features/paged_file.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14; older ones refuse it, which does no harm */
#endif

/* Linux cuts a longer request down to its read-ahead size, of which this is the default. */
enum { REQUEST_BYTES = 128 << 10 };

static uint64_t page_start(uint64_t offset)
{
    return offset - offset % (uint64_t)sysconf(_SC_PAGESIZE);
}

mt_status mt_paged_open(mt_paged_file *file, const char *path, mt_error *err)
{
    *file = (mt_paged_file){0};
    MT_TRY(mt_open_input(path, &file->fd, &file->size, err));
    file->path = path;
    /* The system's own read-ahead would bring in rows that nobody drops. */
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
    return MT_OK;
}

void mt_paged_close(mt_paged_file *file)
{
    if (file->mapping) munmap(file->mapping, file->mapped_end - file->mapped_begin);
    if (file->path) close(file->fd);
    *file = (mt_paged_file){0};
}

mt_status mt_paged_keep(mt_paged_file *file, uint64_t begin, uint64_t bytes, mt_error *err)
{
    if (!bytes) return MT_OK;
    const uint64_t start = page_start(begin), length = begin + bytes - start;
    void *mapping = mmap(NULL, length, PROT_READ, MAP_SHARED, file->fd, (off_t)start);
    if (mapping == MAP_FAILED) {
        const int cause = errno;
        return mt_fail(err, cause == ENOMEM ? MT_ERR_MEMORY : MT_ERR_INPUT,
                       "%s: cannot map it into memory: %s; lower data.features_mb", file->path,
                       mt_reason(cause).text);
    }
    madvise(mapping, length, MADV_RANDOM);
    file->mapping = mapping;
    file->mapped_begin = start;
    file->mapped_end = start + length;
    return MT_OK;
}

void mt_paged_expect(const mt_paged_file *file, uint64_t offset, uint64_t bytes)
{
    for (const uint64_t end = offset + bytes; offset < end;) {
        const uint64_t next = page_start(offset) + REQUEST_BYTES;
        posix_fadvise(file->fd, (off_t)offset, (off_t)((next < end ? next : end) - offset),
                      POSIX_FADV_WILLNEED);
        offset = next;
    }
}

void mt_paged_drop(const mt_paged_file *file, uint64_t offset, uint64_t bytes)
{
    /* Only whole pages are dropped. */
    const uint64_t start = page_start(offset);
    const uint64_t end = mt_round_up(offset + bytes, (size_t)sysconf(_SC_PAGESIZE));
    if (bytes) posix_fadvise(file->fd, (off_t)start, (off_t)(end - start), POSIX_FADV_DONTNEED);
}

bool mt_paged_is_kept(const mt_paged_file *file, uint64_t offset, uint64_t bytes)
{
    return file->mapping && offset >= file->mapped_begin && offset + bytes <= file->mapped_end;
}

static mt_status shrunk(const mt_paged_file *file, uint64_t end, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT, "%s: cut short or unreadable before byte %" PRIu64,
                   file->path, end);
}

mt_status mt_paged_view(const mt_paged_file *file, uint64_t offset, size_t bytes, const void **data,
                        mt_error *err)
{
    const uint64_t start = page_start(offset);
    *data = file->mapping + (offset - file->mapped_begin);
    if (madvise(file->mapping + (start - file->mapped_begin), offset + bytes - start,
                MADV_POPULATE_READ) != 0 &&
        errno == EFAULT)
        return shrunk(file, offset + bytes, err);
    return MT_OK;
}

mt_status mt_paged_read(const mt_paged_file *file, uint64_t offset, size_t bytes, void *out,
                        mt_error *err)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file->fd, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (got == 0) return shrunk(file, offset + bytes, err);
        if (got > 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return mt_fail(err, MT_ERR_INPUT, "%s: cannot read: %s", file->path,
                           mt_reason(errno).text);
    }
    if (!mt_paged_is_kept(file, offset, bytes)) mt_paged_drop(file, offset, bytes);
    return MT_OK;
}
