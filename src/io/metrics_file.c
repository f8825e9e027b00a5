#include "io/metrics_file.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct mt_metrics_file {
    const char *path;
    const mt_log *log;
    int fd;

    pthread_mutex_t lock; /* guards all below, and the file's length */
    off_t length;         /* of the lines that were written */
    mt_text backlog;
    bool warned;
};

static mt_status failure(const char *path, const char *action, mt_error *err)
{
    return mt_fail(err, MT_ERR_IO, "%s: cannot %s: %s", path, action, mt_reason(errno).text);
}

/* Measures the whole lines that belong to steps up to `step`. */
static mt_status measure(mt_metrics_file *file, int64_t step, bool *evaluated, mt_error *err)
{
    static const char start[] = "{\"step\":";
    FILE *stream = fopen(file->path, "re");
    if (!stream) return failure(file->path, "read", err);
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length;
    while ((length = getline(&line, &capacity, stream)) > 0) {
        if (line[length - 1] != '\n' || strncmp(line, start, strlen(start)) != 0) break;
        const long long logged = strtoll(line + strlen(start), NULL, 10);
        if (logged > step) break;
        *evaluated = logged == step && strstr(line, "\"ap\":");
        file->length += length;
    }
    const bool failed = ferror(stream) || (length < 0 && !feof(stream));
    const mt_status status = failed ? failure(file->path, "read", err) : MT_OK;
    free(line);
    fclose(stream);
    return status;
}

mt_status mt_metrics_file_open(const char *path, int64_t step, const mt_log *log, bool *evaluated,
                               mt_metrics_file **out, mt_error *err)
{
    mt_metrics_file *file = *out = mt_alloc(1, sizeof *file, err);
    if (!file) return MT_ERR_MEMORY;
    *file = (mt_metrics_file){.path = path, .log = log, .lock = PTHREAD_MUTEX_INITIALIZER};
    *evaluated = false;
    file->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file->fd < 0) return failure(path, "write", err);
    if (step > 0) MT_TRY(measure(file, step, evaluated, err));
    return ftruncate(file->fd, file->length) == 0 ? MT_OK : failure(path, "write", err);
}

void mt_metrics_file_close(mt_metrics_file *file)
{
    if (!file) return;
    if (file->fd >= 0) close(file->fd);
    mt_text_free(&file->backlog);
    pthread_mutex_destroy(&file->lock);
    free(file);
}

/* Writes as many whole lines as fit. */
static mt_status write_backlog(mt_metrics_file *file, mt_error *err)
{
    mt_text *backlog = &file->backlog;
    MT_TRY(mt_text_check(backlog, err));
    if (!backlog->length) return MT_OK;
    if (lseek(file->fd, file->length, SEEK_SET) < 0) return failure(file->path, "write", err);
    const mt_status status =
        mt_write_all(file->fd, file->path, backlog->data, backlog->length, err);
    size_t written = backlog->length;
    if (status != MT_OK) {
        const off_t reached = lseek(file->fd, 0, SEEK_CUR) - file->length;
        const char *end = reached > 0 ? memrchr(backlog->data, '\n', (size_t)reached) : NULL;
        written = end ? (size_t)(end + 1 - backlog->data) : 0;
        /* If the torn line cannot be cut off, the next try writes over it. */
        if (ftruncate(file->fd, file->length + (off_t)written) != 0) written = 0;
    }
    file->length += (off_t)written;
    backlog->length -= written;
    if (written) memmove(backlog->data, backlog->data + written, backlog->length + 1);
    return status;
}

mt_status mt_metrics_file_append(mt_metrics_file *file, const mt_text *line, mt_error *err)
{
    MT_TRY(mt_text_check(line, err));
    pthread_mutex_lock(&file->lock);
    mt_text_append(&file->backlog, line->data, line->length);
    const mt_status status = write_backlog(file, err);
    const bool news = status == MT_ERR_IO && !file->warned;
    file->warned = status == MT_ERR_IO;
    pthread_mutex_unlock(&file->lock);
    if (news) mt_warn(file->log, "%s; its lines are held and will be written later", err->message);
    return status == MT_ERR_IO ? MT_OK : status;
}

mt_status mt_metrics_file_sync(mt_metrics_file *file, mt_error *err)
{
    pthread_mutex_lock(&file->lock);
    const mt_status status = write_backlog(file, err);
    pthread_mutex_unlock(&file->lock);
    MT_TRY(status);
    return fsync(file->fd) == 0 ? MT_OK : failure(file->path, "write", err);
}
