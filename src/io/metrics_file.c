#include "io/metrics_file.h"

#include "base/activity.h"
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

/* A network file system may report a full disk only at a sync, and drop what it had accepted. So
 * lines stay in memory until they are synced, which happens at least after this many bytes. */
enum { SYNC_INTERVAL = 1 << 18 };

struct mt_metrics_file {
    const char *path;
    const mt_log *log;
    int fd;
    pthread_mutex_t syncing; /* taken before `lock` */

    pthread_mutex_t lock; /* guards all below, and the file's length */
    off_t synced;         /* bytes of the file */
    mt_text recent;       /* the lines after those */
    size_t written;       /* bytes of `recent` that are in the file */
    size_t since_sync;    /* bytes appended since one was tried */
    bool warned;
};

static mt_status failure(const char *path, const char *action, mt_error *err)
{
    return mt_fail(err, MT_ERR_IO, "%s: cannot %s: %s", path, action, mt_reason(errno).text);
}

const char *const mt_evaluation_keys[] = {"ap", "ar100", "accuracy", NULL};

static bool is_evaluation(const char *line)
{
    for (const char *const *key = mt_evaluation_keys; *key; key++) {
        char quoted[32];
        snprintf(quoted, sizeof quoted, "\"%s\":", *key);
        if (strstr(line, quoted)) return true;
    }
    return false;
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
        *evaluated = logged == step && is_evaluation(line);
        file->synced += length;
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
    *file = (mt_metrics_file){.path = path,
                              .log = log,
                              .syncing = PTHREAD_MUTEX_INITIALIZER,
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    *evaluated = false;
    file->fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file->fd < 0) return failure(path, "write", err);
    if (step > 0) MT_TRY(measure(file, step, evaluated, err));
    return ftruncate(file->fd, file->synced) == 0 ? MT_OK : failure(path, "write", err);
}

void mt_metrics_file_close(mt_metrics_file *file)
{
    if (!file) return;
    if (file->fd >= 0) close(file->fd);
    mt_text_free(&file->recent);
    pthread_mutex_destroy(&file->syncing);
    pthread_mutex_destroy(&file->lock);
    free(file);
}

/* Writes as many whole lines as fit. */
static mt_status write_recent(mt_metrics_file *file, mt_error *err)
{
    MT_TRY(mt_text_check(&file->recent, err));
    const size_t size = file->recent.length - file->written;
    if (!size) return MT_OK;
    const char *lines = file->recent.data + file->written;
    const off_t start = file->synced + (off_t)file->written;
    if (lseek(file->fd, start, SEEK_SET) < 0) return failure(file->path, "write", err);
    if (mt_write_all(file->fd, file->path, lines, size, err) == MT_OK) {
        file->written += size;
        return MT_OK;
    }
    const off_t reached = lseek(file->fd, 0, SEEK_CUR) - start;
    const char *end = reached > 0 ? memrchr(lines, '\n', (size_t)reached) : NULL;
    const off_t whole = end ? end + 1 - lines : 0;
    /* If the torn line cannot be cut off, the next try writes over it. */
    if (ftruncate(file->fd, start + whole) == 0) file->written += (size_t)whole;
    return MT_ERR_IO;
}

mt_status mt_metrics_file_append(mt_metrics_file *file, const mt_text *line, mt_error *err)
{
    MT_TRY(mt_text_check(line, err));
    pthread_mutex_lock(&file->lock);
    mt_text_append(&file->recent, line->data, line->length);
    file->since_sync += line->length;
    const mt_status status = write_recent(file, err);
    const bool news = status == MT_ERR_IO && !file->warned;
    const bool sync_due = file->since_sync >= SYNC_INTERVAL;
    file->warned = status == MT_ERR_IO;
    pthread_mutex_unlock(&file->lock);
    if (news) mt_warn(file->log, "%s; its lines are held and will be written later", err->message);
    if (status == MT_OK && sync_due) mt_metrics_file_sync(file, err);
    return status == MT_ERR_IO ? MT_OK : status;
}

static mt_status sync_recent(mt_metrics_file *file, mt_error *err)
{
    pthread_mutex_lock(&file->lock);
    mt_status status = write_recent(file, err);
    const size_t size = file->written;
    file->since_sync = 0;
    pthread_mutex_unlock(&file->lock);
    MT_TRY(status);
    if (fsync(file->fd) != 0) status = failure(file->path, "write", err);

    pthread_mutex_lock(&file->lock);
    if (status != MT_OK) {
        file->written = 0;
    } else if (size) {
        file->synced += (off_t)size;
        file->written -= size;
        file->recent.length -= size;
        memmove(file->recent.data, file->recent.data + size, file->recent.length + 1);
    }
    pthread_mutex_unlock(&file->lock);
    return status;
}

mt_status mt_metrics_file_sync(mt_metrics_file *file, mt_error *err)
{
    mt_activity_wait_for(MT_WAIT_DISK, "the disk");
    pthread_mutex_lock(&file->syncing);
    const mt_status status = sync_recent(file, err);
    pthread_mutex_unlock(&file->syncing);
    mt_activity_woken();
    return status;
}
