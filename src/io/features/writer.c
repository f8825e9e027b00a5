#include "io/features/writer.h"

#include "base/activity.h"
#include "base/clock.h"
#include "io/features/own_layout.h"
#include "io/features/row.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

enum { COMPRESSION_LEVEL = 1 };
static const double seconds_between_saves = 2;

struct mt_feature_writer {
    const mt_feature_plan *plan;
    char partial[MT_PATH_MAX];
    int fd; /* of that; -1 unless it is ours to change */
    mt_feature_header header;
    mt_text index;
    uint64_t *ends; /* [n] is the length of the first n rows */
    size_t added;
    double saved_at;
};

static size_t plain_bytes(const mt_feature_plan *plan)
{
    const mt_row_format format = mt_plain_row_format(plan->shape, plan->type);
    return mt_row_bytes(&format);
}

static mt_status compress(mt_packed_row *packed, mt_error *err)
{
    mt_feature_buffer *room = &packed->compressed;
    MT_TRY(mt_reserve(&room->memory, &room->capacity, ZSTD_compressBound(packed->size), 1, err));
    ZSTD_CCtx *context = ZSTD_createCCtx();
    if (context) {
        ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
        ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
        packed->size =
            ZSTD_compress2(context, room->memory, room->capacity, packed->data, packed->size);
        packed->data = room->memory;
    }
    const bool failed = !context || ZSTD_isError(packed->size);
    ZSTD_freeCCtx(context);
    return failed ? mt_fail(err, MT_ERR_MEMORY, "out of host memory for packing features") : MT_OK;
}

mt_status mt_pack_row(const mt_feature_plan *plan, size_t row, const float *values,
                      mt_packed_row *packed, mt_error *err)
{
    packed->size = plain_bytes(plan);
    MT_TRY(mt_reserve(&packed->plain.memory, &packed->plain.capacity, packed->size, 1, err));
    packed->data = packed->plain.memory;
    if (!mt_row_encode(values, mt_feature_values(plan->shape), plan->type, packed->plain.memory))
        return mt_fail(
            err, MT_ERR_INPUT, "the features of %.300s are not finite%s", plan->names->items[row],
            plan->type == MT_STORED_FP16 ? " in fp16, which ends at 65504; try --type bf16 or fp32"
                                         : "");
    return plan->compress ? compress(packed, err) : MT_OK;
}

void mt_packed_row_free(mt_packed_row *packed)
{
    free(packed->plain.memory);
    free(packed->compressed.memory);
    *packed = (mt_packed_row){0};
}

static mt_status describe(mt_feature_writer *w, mt_error *err)
{
    const mt_feature_plan *plan = w->plan;
    const size_t rows = plan->names->count;
    MT_TRY(mt_path(w->partial, err, "%s.partial", plan->path));
    if (!(w->ends = mt_alloc(rows + 1, sizeof *w->ends, err))) return MT_ERR_MEMORY;
    mt_text_append(&w->index, (const char *)plan->ids, rows * sizeof *plan->ids);
    mt_text_append(&w->index, plan->recipe, strlen(plan->recipe) + 1);
    for (size_t i = 0; i < rows; i++)
        mt_text_append(&w->index, plan->names->items[i], strlen(plan->names->items[i]) + 1);
    MT_TRY(mt_text_check(&w->index, err));
    w->header = (mt_feature_header){.version = MT_FEATURE_VERSION,
                                    .type = (uint16_t)plan->type,
                                    .compressed = plan->compress,
                                    .height = (uint32_t)plan->shape.height,
                                    .width = (uint32_t)plan->shape.width,
                                    .channels = (uint32_t)plan->shape.channels,
                                    .rows = (uint32_t)rows,
                                    .index_bytes = w->index.length,
                                    .stamp = plan->stamps[0]};
    memcpy(w->header.magic, MT_FEATURE_MAGIC, sizeof w->header.magic);
    w->header.hash = mt_feature_hash(&w->header, w->index.data);
    return MT_OK;
}

static mt_status cannot_write(const mt_feature_writer *w, mt_status status, mt_error *err)
{
    return mt_fail(err, status, "%s: cannot write: %s", w->partial, mt_reason(errno).text);
}

static mt_status write_at(const mt_feature_writer *w, uint64_t offset, const void *data,
                          size_t size, mt_error *err)
{
    if (lseek(w->fd, (off_t)offset, SEEK_SET) < 0) return cannot_write(w, MT_ERR_IO, err);
    return mt_write_all(w->fd, w->partial, data, size, err);
}

static uint64_t length_with(const mt_feature_writer *w, size_t rows)
{
    return mt_feature_rows_offset(&w->header) + w->ends[rows];
}

static bool is_ours(const mt_feature_header *found)
{
    return memcmp(found->magic, MT_FEATURE_MAGIC, sizeof found->magic) == 0;
}

/* Takes up the rows of the file at `fd`, if it is of this plan and has all that it says. */
static bool adopt(mt_feature_writer *w, int fd, const mt_feature_header *found)
{
    const size_t done = found->rows_done, table = done * sizeof *w->ends;
    if (memcmp(found, &w->header, offsetof(mt_feature_header, rows_done)) != 0 ||
        done > found->rows || (done < found->rows && found->stamp != w->plan->stamps[done]))
        return false;
    for (size_t row = 1; row <= done; row++)
        w->ends[row] = row * plain_bytes(w->plan);
    if (found->compressed &&
        pread(fd, w->ends + 1, table, (off_t)mt_feature_ends_offset(found)) != (ssize_t)table)
        return false;
    struct stat info;
    if (fstat(fd, &info) != 0 || w->ends[done] > (uint64_t)info.st_size ||
        length_with(w, done) > (uint64_t)info.st_size)
        return false;
    w->header = *found;
    w->added = done;
    return true;
}

static mt_feature_header header_of(int fd)
{
    mt_feature_header found;
    return pread(fd, &found, sizeof found, 0) == sizeof found ? found : (mt_feature_header){0};
}

static mt_status check_target(mt_feature_writer *w, mt_error *err)
{
    const mt_feature_plan *plan = w->plan;
    if (access(plan->path, F_OK) != 0) return MT_OK;
    int fd;
    uint64_t size;
    MT_TRY(mt_open_input(plan->path, &fd, &size, err));
    const mt_feature_header found = header_of(fd);
    const bool finished = plan->resume && found.rows_done == found.rows && adopt(w, fd, &found);
    close(fd);
    if (finished || size == 0) return MT_OK;
    if (!is_ours(&found))
        return mt_fail(err, MT_ERR_INPUT, "%s exists and is no feature file; choose another --out",
                       plan->path);
    /* A replacement that was interrupted has been allowed already. */
    if (plan->overwrite || mt_is_file(w->partial)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s exists; add --overwrite to replace it", plan->path);
}

/* A file system without locks is no reason to refuse. */
static mt_status claim(const mt_feature_writer *w, int fd, mt_error *err)
{
    struct stat opened, named;
    if ((flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || fstat(fd, &opened) != 0 ||
        stat(w->partial, &named) != 0 || opened.st_ino != named.st_ino)
        return mt_fail(err, MT_ERR_INPUT, "%s: another mtrain extract is writing it", w->partial);
    if (S_ISREG(opened.st_mode)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: is not a regular file", w->partial);
}

static mt_status open_partial(mt_feature_writer *w, mt_error *err)
{
    const int fd = open(w->partial, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (fd < 0) return cannot_write(w, MT_ERR_INPUT, err);
    mt_status status = claim(w, fd, err);
    if (status == MT_OK && !w->plan->overwrite) {
        const mt_feature_header found = header_of(fd);
        if (found.rows_done && !adopt(w, fd, &found))
            status = mt_fail(err, MT_ERR_INPUT,
                             "%s was begun with other images, settings, weights or devices, or is "
                             "damaged; repeat that command, or add --overwrite to start anew",
                             w->partial);
    }
    if (status == MT_OK)
        w->fd = fd;
    else
        close(fd);
    return status;
}

static mt_status check_room(const mt_feature_writer *w, mt_error *err)
{
    struct statvfs disk;
    if (w->plan->compress || fstatvfs(w->fd, &disk) != 0 || !disk.f_blocks) return MT_OK;
    const double needed = (double)(w->header.rows - w->added) * (double)plain_bytes(w->plan);
    const double room = (double)disk.f_bavail * (double)disk.f_frsize;
    if (needed <= room) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: it needs %s more and the disk has %s free; --type fp16, --compress or "
                   "--pooled make it smaller",
                   w->plan->path, mt_bytes(needed).text, mt_bytes(room).text);
}

mt_status mt_feature_writer_open(const mt_feature_plan *plan, mt_feature_writer **out, size_t *done,
                                 mt_error *err)
{
    mt_feature_writer *w = *out = mt_alloc(1, sizeof *w, err);
    if (!w) return MT_ERR_MEMORY;
    *w = (mt_feature_writer){.plan = plan, .fd = -1, .saved_at = mt_seconds()};
    MT_TRY(describe(w, err));
    MT_TRY(check_target(w, err));
    if ((*done = w->added)) return MT_OK;

    MT_TRY(open_partial(w, err));
    if (!(*done = w->added)) {
        if (ftruncate(w->fd, 0) != 0) return cannot_write(w, MT_ERR_IO, err);
        MT_TRY(write_at(w, 0, &w->header, sizeof w->header, err));
        MT_TRY(write_at(w, sizeof w->header, w->index.data, w->index.length, err));
    }
    if (ftruncate(w->fd, (off_t)length_with(w, w->added)) != 0)
        return cannot_write(w, MT_ERR_IO, err);
    return check_room(w, err);
}

static mt_status flush(const mt_feature_writer *w, mt_error *err)
{
    mt_activity_wait_for(MT_WAIT_DISK, "the disk");
    const mt_status status = fdatasync(w->fd) == 0 ? MT_OK : cannot_write(w, MT_ERR_IO, err);
    mt_activity_woken();
    return status;
}

/* The header counts rows only once they are on the disk. */
static mt_status save(mt_feature_writer *w, mt_error *err)
{
    mt_feature_header header = w->header;
    const size_t before = header.rows_done;
    if (w->added == before) return MT_OK;
    if (header.compressed)
        MT_TRY(write_at(w, mt_feature_ends_offset(&header) + before * sizeof *w->ends,
                        w->ends + 1 + before, (w->added - before) * sizeof *w->ends, err));
    if (flush(w, err) != MT_OK) {
        w->added = before; /* a second try could succeed without having written them */
        return err->status;
    }
    header.rows_done = w->added;
    header.stamp = w->added == header.rows ? 0 : w->plan->stamps[w->added];
    MT_TRY(write_at(w, 0, &header, sizeof header, err));
    w->header = header;
    w->saved_at = mt_seconds();
    /* Tens of gigabytes would otherwise push all else out of the system's cache. */
    posix_fadvise(w->fd, 0, 0, POSIX_FADV_DONTNEED);
    return MT_OK;
}

mt_status mt_feature_writer_add(mt_feature_writer *w, const mt_packed_row *rows, size_t count,
                                mt_error *err)
{
    for (size_t i = 0, row = w->added; i < count; i++, row++) {
        MT_TRY(write_at(w, length_with(w, row), rows[i].data, rows[i].size, err));
        w->ends[row + 1] = w->ends[row] + rows[i].size;
    }
    w->added += count;
    return mt_seconds() - w->saved_at < seconds_between_saves ? MT_OK : save(w, err);
}

static mt_status finish(mt_feature_writer *w, mt_error *err)
{
    MT_TRY(save(w, err));
    MT_TRY(flush(w, err));
    if (rename(w->partial, w->plan->path) != 0) return cannot_write(w, MT_ERR_IO, err);
    mt_sync_parent(w->plan->path);
    return MT_OK;
}

mt_status mt_feature_writer_close(mt_feature_writer *w, mt_status status, size_t *done,
                                  uint64_t *bytes, mt_error *err)
{
    if (!w) return status;
    if (w->fd >= 0) {
        mt_error later;
        if (status == MT_OK && w->added == w->header.rows)
            status = finish(w, err);
        else
            save(w, &later);
        if (!w->header.rows_done) unlink(w->partial);
        close(w->fd);
    }
    *done = w->header.rows_done;
    *bytes = *done ? length_with(w, *done) : 0;
    mt_text_free(&w->index);
    free(w->ends);
    free(w);
    return status;
}
