#include "io/run_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

mt_status mt_run_folder_name(mt_run_folder *run, const char *path, mt_error *err)
{
    run->lock = run->metrics_fd = -1;
    if (!path[0]) return mt_fail(err, MT_ERR_INPUT, "--out: the folder's name is empty");
    MT_TRY(mt_path(run->path, err, "%s", path));
    MT_TRY(mt_path(run->config, err, "%s/config.ini", path));
    MT_TRY(mt_path(run->metrics, err, "%s/metrics.jsonl", path));
    MT_TRY(mt_path(run->last, err, "%s/last.safetensors", path));
    return mt_path(run->best, err, "%s/best.safetensors", path);
}

static mt_status system_failure(const char *path, const char *action, mt_error *err)
{
    return mt_fail(err, MT_ERR_IO, "%s: cannot %s: %s", path, action, mt_reason(errno).text);
}

/* A killed run may leave half a checkpoint, as large as a whole one. */
static void remove_partial_files(const mt_run_folder *run)
{
    DIR *folder = opendir(run->path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (fnmatch("last.safetensors.*.partial", entry->d_name, 0) == 0 ||
            fnmatch("best.safetensors.*.partial", entry->d_name, 0) == 0)
            unlinkat(run->lock, entry->d_name, 0);
    closedir(folder);
}

static mt_status create_and_test(mt_run_folder *run, mt_error *err)
{
    MT_TRY(mt_make_folders(run->path, err));
    run->lock = open(run->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (run->lock < 0) return system_failure(run->path, "open", err);
    /* Some network file systems cannot lock a folder; that is no reason not to train. */
    if (flock(run->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return mt_fail(err, MT_ERR_IO, "%s: another run is using this folder", run->path);
    remove_partial_files(run);

    mt_writer trial;
    MT_TRY(mt_writer_open(&trial, run->last, err));
    const mt_status status = mt_writer_write(&trial, "", 1, err);
    mt_writer_close(&trial, MT_STOPPED, err);
    return status;
}

mt_status mt_run_folder_open(mt_run_folder *run, mt_error *err)
{
    if (create_and_test(run, err) == MT_OK) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s; choose another folder with --out", err->message);
}

void mt_run_folder_close(mt_run_folder *run)
{
    if (run->metrics_fd >= 0) close(run->metrics_fd);
    if (run->lock >= 0) close(run->lock);
    run->lock = run->metrics_fd = -1;
}

const char *mt_run_folder_occupant(const mt_run_folder *run)
{
    const char *const files[] = {run->last, run->best, run->metrics, run->config};
    for (size_t i = 0; i < MT_COUNT(files); i++)
        if (access(files[i], F_OK) == 0) return files[i];
    return NULL;
}

/* The length of the whole lines that belong to steps up to `step`. */
static off_t length_through(const char *path, int64_t step, bool *evaluated)
{
    static const char start[] = "{\"step\":";
    off_t kept = 0;
    *evaluated = false;
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, file)) > 0; kept += length) {
        if (line[length - 1] != '\n' || strncmp(line, start, strlen(start)) != 0) break;
        const long long logged = strtoll(line + strlen(start), NULL, 10);
        if (logged > step) break;
        *evaluated = logged == step && strstr(line, "\"ap\":");
    }
    free(line);
    fclose(file);
    return kept;
}

mt_status mt_run_folder_begin(mt_run_folder *run, const mt_text *config, int64_t step,
                              bool *evaluated, mt_error *err)
{
    MT_TRY(mt_text_check(config, err));
    if (step == 0 && unlink(run->last) != 0 && errno != ENOENT)
        return system_failure(run->last, "remove", err);
    if (step == 0 && unlink(run->best) != 0 && errno != ENOENT)
        return system_failure(run->best, "remove", err);
    MT_TRY(mt_write_file(run->config, config->data, config->length, err));

    run->metrics_fd = open(run->metrics, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (run->metrics_fd < 0 ||
        ftruncate(run->metrics_fd, length_through(run->metrics, step, evaluated)) != 0)
        return system_failure(run->metrics, "write", err);
    return MT_OK;
}

mt_status mt_run_folder_log(const mt_run_folder *run, const mt_text *line, mt_error *err)
{
    MT_TRY(mt_text_check(line, err));
    return mt_write_all(run->metrics_fd, run->metrics, line->data, line->length, err);
}

mt_status mt_run_folder_sync(const mt_run_folder *run, mt_error *err)
{
    return fsync(run->metrics_fd) == 0 ? MT_OK : system_failure(run->metrics, "write", err);
}
