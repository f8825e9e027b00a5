#include "base/file.h"

#include "base/activity.h"
#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

mt_status mt_path(char path[MT_PATH_MAX], mt_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(path, MT_PATH_MAX, format, args);
    va_end(args);
    if (length < 0 || length >= MT_PATH_MAX)
        return mt_fail(err, MT_ERR_INPUT, "%.200s...: the path is longer than %d bytes", path,
                       MT_PATH_MAX - 1);
    return MT_OK;
}

void mt_path_parent(char parent[MT_PATH_MAX], const char *path)
{
    const char *slash = strrchr(path, '/');
    if (slash)
        snprintf(parent, MT_PATH_MAX, "%.*s", slash == path ? 1 : (int)(slash - path), path);
    else
        snprintf(parent, MT_PATH_MAX, ".");
}

const char *mt_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool mt_is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool mt_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

mt_status mt_make_folders(const char *path, mt_error *err)
{
    char partial[MT_PATH_MAX];
    MT_TRY(mt_path(partial, err, "%s/", path));
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0) {
            const int cause = errno == EEXIST ? ENOTDIR : errno;
            if (!mt_is_folder(partial))
                return mt_fail(err, MT_ERR_IO, "%s: cannot create the folder: %s", partial,
                               mt_reason(cause).text);
        }
        *slash = '/';
    }
    return MT_OK;
}

mt_status mt_open_input(const char *path, int *fd, uint64_t *size, mt_error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*fd < 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: cannot open: %s", path, mt_reason(errno).text);
    struct stat info = {0};
    if (fstat(*fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        close(*fd);
        *fd = -1;
        return mt_fail(err, MT_ERR_INPUT, "%s: is %s", path,
                       S_ISDIR(info.st_mode) ? "a folder, not a file" : "not a regular file");
    }
    *size = (uint64_t)info.st_size;
    return MT_OK;
}

mt_status mt_read_some(int fd, const char *path, void *buffer, size_t size, size_t *got,
                       mt_error *err)
{
    for (*got = 0; *got < size;) {
        const ssize_t count = read(fd, (char *)buffer + *got, size - *got);
        if (count == 0) break;
        if (count > 0)
            *got += (size_t)count;
        else if (errno != EINTR)
            return mt_fail(err, MT_ERR_INPUT, "%s: cannot read: %s", path, mt_reason(errno).text);
    }
    return MT_OK;
}

mt_status mt_read_file(const char *path, size_t limit, char **data, size_t *size, mt_error *err)
{
    int fd;
    uint64_t length;
    *data = NULL;
    MT_TRY(mt_open_input(path, &fd, &length, err));

    mt_status status = MT_ERR_MEMORY;
    if (length > limit)
        status = mt_fail(err, MT_ERR_INPUT, "%s: the file has %s; the limit is %s", path,
                         mt_bytes((double)length).text, mt_bytes((double)limit).text);
    else if ((*data = mt_alloc(length + 1, 1, err)))
        status = mt_read_some(fd, path, *data, length, size, err);
    close(fd);
    if (status != MT_OK) {
        free(*data);
        *data = NULL;
    }
    return status;
}

static mt_status write_failure(const char *path, mt_error *err)
{
    return mt_fail(err, MT_ERR_IO, "%s: cannot write: %s", path, mt_reason(errno).text);
}

mt_status mt_write_all(int fd, const char *path, const void *data, size_t size, mt_error *err)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return write_failure(path, err);
    }
    return MT_OK;
}

mt_status mt_writer_open(mt_writer *writer, const char *path, mt_error *err)
{
    MT_TRY(mt_path(writer->path, err, "%s", path));
    /* The name may be taken by a killed process, or by one in another container or host. */
    for (int attempt = 0; attempt < 1000; attempt++) {
        MT_TRY(mt_path(writer->temporary, err, "%s.%d.partial", path, (int)gettid() + attempt));
        writer->fd = open(writer->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (writer->fd >= 0) return MT_OK;
        if (errno != EEXIST) break;
    }
    return write_failure(path, err);
}

mt_status mt_writer_write(mt_writer *writer, const void *data, size_t size, mt_error *err)
{
    return mt_write_all(writer->fd, writer->path, data, size, err);
}

mt_status mt_writer_seek(mt_writer *writer, uint64_t offset, mt_error *err)
{
    return lseek(writer->fd, (off_t)offset, SEEK_SET) < 0 ? write_failure(writer->path, err)
                                                          : MT_OK;
}

void mt_sync_parent(const char *path)
{
    char parent[MT_PATH_MAX];
    mt_path_parent(parent, path);
    const int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return;
    fsync(fd);
    close(fd);
}

static mt_status replace(const mt_writer *writer, const char *earlier, mt_error *err)
{
    bool linked = false, moved = false;
    if (earlier && mt_is_file(writer->path) && !mt_is_file(earlier)) {
        linked = link(writer->path, earlier) == 0;
        moved = !linked && rename(writer->path, earlier) == 0;
        if (!linked && !moved) return write_failure(earlier, err);
    }
    if (rename(writer->temporary, writer->path) == 0) return MT_OK;
    const mt_status status = write_failure(writer->path, err);
    if (linked) unlink(earlier);
    if (moved) rename(earlier, writer->path);
    return status;
}

mt_status mt_writer_close_keeping(mt_writer *writer, mt_status status, const char *earlier,
                                  mt_error *err)
{
    mt_activity_wait_for(MT_WAIT_DISK, "the disk");
    if (status == MT_OK && fsync(writer->fd) != 0) status = write_failure(writer->path, err);
    if (close(writer->fd) != 0 && status == MT_OK) status = write_failure(writer->path, err);
    if (status == MT_OK) status = replace(writer, earlier, err);
    if (status == MT_OK)
        mt_sync_parent(writer->path);
    else
        unlink(writer->temporary);
    mt_activity_woken();
    return status;
}

mt_status mt_writer_close(mt_writer *writer, mt_status status, mt_error *err)
{
    return mt_writer_close_keeping(writer, status, NULL, err);
}

mt_status mt_write_file(const char *path, const void *data, size_t size, mt_error *err)
{
    mt_writer writer;
    MT_TRY(mt_writer_open(&writer, path, err));
    return mt_writer_close(&writer, mt_writer_write(&writer, data, size, err), err);
}

mt_status mt_check_writable(const char *path, mt_error *err)
{
    if (mt_is_folder(path)) return mt_fail(err, MT_ERR_INPUT, "%s: is a folder, not a file", path);
    mt_writer trial;
    mt_status status = mt_writer_open(&trial, path, err);
    if (status == MT_OK) {
        status = mt_writer_write(&trial, "", 1, err);
        mt_writer_close(&trial, MT_STOPPED, err);
    }
    return status == MT_OK ? MT_OK : (err->status = MT_ERR_INPUT);
}
