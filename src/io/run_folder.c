#include "io/run_folder.h"

#include "base/log.h"
#include "io/events.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

mt_status mt_run_folder_name(mt_run_folder *run, const char *path, mt_error *err)
{
    run->lock = -1;
    run->lines = NULL;
    if (!path[0]) return mt_fail(err, MT_ERR_INPUT, "--out: the folder's name is empty");
    MT_TRY(mt_path(run->path, err, "%s", path));
    MT_TRY(mt_path(run->config, err, "%s/config.ini", path));
    MT_TRY(mt_path(run->metrics, err, "%s/metrics.jsonl", path));
    MT_TRY(mt_path(run->report, err, "%s/report.html", path));
    MT_TRY(mt_path(run->last, err, "%s/last.safetensors", path));
    MT_TRY(mt_path(run->best, err, "%s/best.safetensors", path));
    return mt_path(run->failed, err, "%s/failed.safetensors", path);
}

static mt_status system_failure(const char *path, const char *action, mt_error *err)
{
    return mt_fail(err, MT_ERR_IO, "%s: cannot %s: %s", path, action, mt_reason(errno).text);
}

static mt_status remove_file(const char *path, mt_error *err)
{
    return unlink(path) == 0 || errno == ENOENT ? MT_OK : system_failure(path, "remove", err);
}

typedef mt_status (*name_visitor)(const mt_run_folder *run, const char *name, void *context,
                                  mt_error *err);

static mt_status visit_names(const mt_run_folder *run, name_visitor visit, void *context,
                             mt_error *err)
{
    DIR *folder = opendir(run->path);
    if (!folder) return errno == ENOENT ? MT_OK : system_failure(run->path, "read", err);
    mt_status status = MT_OK;
    while (status == MT_OK) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry && !errno) break;
        status = entry ? visit(run, entry->d_name, context, err)
                       : system_failure(run->path, "read", err);
    }
    closedir(folder);
    return status;
}

/* A killed run may leave half a checkpoint, as large as a whole one. */
static mt_status remove_if_partial(const mt_run_folder *run, const char *name, void *context,
                                   mt_error *err)
{
    (void)context, (void)err;
    static const char *const patterns[] = {
        "last.safetensors.*.partial",    "best.safetensors.*.partial",
        "failed.safetensors.*.partial",  "residuals-*.safetensors.*.partial",
        "config.ini.*.partial",          "report.html.*.partial",
        "stage-*.safetensors.*.partial", "stage-*.proposals.*.partial"};
    for (size_t i = 0; i < MT_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0) unlinkat(run->lock, name, 0);
    return MT_OK;
}

static mt_status create_and_test(mt_run_folder *run, mt_error *err)
{
    MT_TRY(mt_make_folders(run->path, err));
    run->lock = open(run->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (run->lock < 0) return system_failure(run->path, "open", err);
    /* Some network file systems cannot lock a folder; that is no reason not to train. */
    if (flock(run->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return mt_fail(err, MT_ERR_IO, "%s: another run is using this folder", run->path);
    MT_TRY(visit_names(run, remove_if_partial, NULL, err));
    return mt_check_writable(run->last, err);
}

mt_status mt_run_folder_open(mt_run_folder *run, mt_error *err)
{
    if (create_and_test(run, err) == MT_OK) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s; choose another folder with --out", err->message);
}

void mt_run_folder_close(mt_run_folder *run)
{
    mt_metrics_file_close(run->lines);
    if (run->lock >= 0) close(run->lock);
    run->lock = -1;
    run->lines = NULL;
}

static const char *const step_prefixes[] = {
    [MT_STEP_CHECKPOINT] = "step-", [MT_STEP_RESIDUALS] = "residuals-"};
#define STEP_NAME "%s%08" PRId64 ".safetensors"

mt_status mt_run_folder_step_path(const mt_run_folder *run, mt_step_file kind, int64_t step,
                                  char path[MT_PATH_MAX], mt_error *err)
{
    return mt_path(path, err, "%s/" STEP_NAME, run->path, step_prefixes[kind], step);
}

/* -1 unless `name` is exactly what we would call such a file. */
static int64_t step_of(const char *name, mt_step_file kind)
{
    const char *prefix = step_prefixes[kind];
    if (strncmp(name, prefix, strlen(prefix)) != 0) return -1;
    const int64_t step = strtoll(name + strlen(prefix), NULL, 10);
    char ours[64];
    snprintf(ours, sizeof ours, STEP_NAME, prefix, step);
    return step >= 0 && strcmp(name, ours) == 0 ? step : -1;
}

typedef struct {
    int64_t low, high;
} step_range;

static mt_status raise_low(const mt_run_folder *run, const char *name, void *context, mt_error *err)
{
    (void)run, (void)err;
    step_range *range = context;
    const int64_t step = step_of(name, MT_STEP_CHECKPOINT);
    if (step > range->low && step < range->high) range->low = step;
    return MT_OK;
}

mt_status mt_run_folder_step_before(const mt_run_folder *run, int64_t limit, int64_t *step,
                                    mt_error *err)
{
    step_range range = {-1, limit};
    const mt_status status = visit_names(run, raise_low, &range, err);
    *step = range.low;
    return status;
}

static mt_status remove_if_outside(const mt_run_folder *run, const char *name, void *context,
                                   mt_error *err)
{
    const step_range *kept = context;
    int64_t step = step_of(name, MT_STEP_CHECKPOINT);
    if (step < 0) step = step_of(name, MT_STEP_RESIDUALS);
    if (step < 0 || (step >= kept->low && step <= kept->high)) return MT_OK;
    char path[MT_PATH_MAX];
    MT_TRY(mt_path(path, err, "%s/%s", run->path, name));
    return remove_file(path, err);
}

static bool is_of_stage(const char *name)
{
    return fnmatch("stage-*.safetensors", name, 0) == 0 ||
           fnmatch("stage-*.proposals", name, 0) == 0;
}

static mt_status note_if_of_stage(const mt_run_folder *run, const char *name, void *path,
                                  mt_error *err)
{
    return is_of_stage(name) ? mt_path(path, err, "%s/%s", run->path, name) : MT_OK;
}

const char *mt_run_folder_occupant(mt_run_folder *run)
{
    const char *const files[] = {run->last,   run->best,   run->metrics,
                                 run->config, run->failed, run->report};
    for (size_t i = 0; i < MT_COUNT(files); i++)
        if (access(files[i], F_OK) == 0) return files[i];
    mt_error err;
    run->occupant[0] = '\0';
    if (visit_names(run, note_if_of_stage, run->occupant, &err) == MT_OK && run->occupant[0])
        return run->occupant;
    int64_t step;
    if (mt_run_folder_step_before(run, INT64_MAX, &step, &err) != MT_OK || step < 0 ||
        mt_run_folder_step_path(run, MT_STEP_CHECKPOINT, step, run->occupant, &err) != MT_OK)
        return NULL;
    return run->occupant;
}

static const char *const stage_endings[] = {
    [MT_STAGE_WEIGHTS] = ".safetensors", [MT_STAGE_PROPOSALS] = ".proposals"};

mt_status mt_run_folder_stage_path(const mt_run_folder *run, mt_stage_file kind, const char *stage,
                                   char path[MT_PATH_MAX], mt_error *err)
{
    return mt_path(path, err, "%s/stage-%s%s", run->path, stage, stage_endings[kind]);
}

mt_status mt_run_folder_end_stage(mt_run_folder *run, const char *stage, mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(mt_run_folder_stage_path(run, MT_STAGE_WEIGHTS, stage, run->stage, err));
    MT_TRY(mt_run_folder_stage_path(run, MT_STAGE_PROPOSALS, stage, path, err));
    return remove_file(path, err);
}

static mt_status remove_if_of_stage(const mt_run_folder *run, const char *name, void *context,
                                    mt_error *err)
{
    (void)context;
    char path[MT_PATH_MAX];
    if (!is_of_stage(name)) return MT_OK;
    MT_TRY(mt_path(path, err, "%s/%s", run->path, name));
    return remove_file(path, err);
}

static mt_status clear_checkpoints(const mt_run_folder *run, mt_error *err)
{
    step_range none = {0, -1};
    MT_TRY(visit_names(run, remove_if_outside, &none, err));
    MT_TRY(remove_file(run->failed, err));
    if (!run->keep_best) MT_TRY(remove_file(run->best, err));
    MT_TRY(remove_file(run->last, err));
    return visit_names(run, remove_if_of_stage, NULL, err);
}

/* After a fall back, the checkpoint of `step` becomes the last again. */
static mt_status rewind_checkpoints(const mt_run_folder *run, int64_t step, mt_error *err)
{
    step_range kept = {0, step};
    MT_TRY(visit_names(run, remove_if_outside, &kept, err));
    char path[MT_PATH_MAX];
    MT_TRY(mt_run_folder_step_path(run, MT_STEP_CHECKPOINT, step, path, err));
    if (mt_is_file(run->last) || !mt_is_file(path) || rename(path, run->last) == 0) return MT_OK;
    return system_failure(run->last, "write", err);
}

/* TensorBoard's Python reader never gets past a file that vanishes while it reads it. So events are
 * emptied first, and removed at the next start. One that stays is no reason not to train. */
static mt_status retire_if_events(const mt_run_folder *run, const char *name, void *context,
                                  mt_error *err)
{
    (void)context;
    char path[MT_PATH_MAX];
    struct stat info;
    if (fnmatch(MT_EVENTS_PATTERN, name, 0) != 0) return MT_OK;
    MT_TRY(mt_path(path, err, "%s/%s", run->path, name));
    if (lstat(path, &info) != 0 || !S_ISREG(info.st_mode) || !info.st_size ||
        truncate(path, 0) != 0)
        unlink(path);
    return MT_OK;
}

mt_status mt_run_folder_begin(mt_run_folder *run, const mt_text *config, int64_t step,
                              bool *evaluated, mt_error *err)
{
    MT_TRY(mt_text_check(config, err));
    MT_TRY(step ? rewind_checkpoints(run, step, err) : clear_checkpoints(run, err));
    MT_TRY(visit_names(run, retire_if_events, NULL, err));
    if (!run->keep_report) unlink(run->report);
    run->last_step = step;
    /* This also syncs the folder, so the metrics are not cut before the checkpoints are gone. */
    MT_TRY(mt_write_file(run->config, config->data, config->length, err));
    return mt_metrics_file_open(run->metrics, step, run->log, evaluated, &run->lines, err);
}

static mt_status prune(const mt_run_folder *run, int keep, mt_error *err)
{
    step_range kept = {run->last_step, run->last_step};
    for (int count = 1; count < keep && kept.low >= 0; count++)
        MT_TRY(mt_run_folder_step_before(run, kept.low, &kept.low, err));
    return visit_names(run, remove_if_outside, &kept, err);
}

mt_status mt_run_folder_commit(mt_run_folder *run, mt_writer *writer, mt_status status,
                               int64_t step, int keep, mt_error *err)
{
    char earlier[MT_PATH_MAX];
    if (status == MT_OK)
        status = mt_run_folder_step_path(run, MT_STEP_CHECKPOINT, run->last_step, earlier, err);
    const bool keeping = keep > 1 && step != run->last_step;
    MT_TRY(mt_writer_close_keeping(writer, status, keeping ? earlier : NULL, err));
    run->last_step = step;
    if (prune(run, keep, err) != MT_OK) mt_warn(run->log, "%s", err->message);
    return MT_OK;
}

mt_status mt_run_folder_log(const mt_run_folder *run, const mt_text *line, mt_error *err)
{
    return mt_metrics_file_append(run->lines, line, err);
}

mt_status mt_run_folder_sync(const mt_run_folder *run, mt_error *err)
{
    return run->lines ? mt_metrics_file_sync(run->lines, err) : MT_OK;
}
