#include "fixture.h"

#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void open_run(test_run *run, int keep, int64_t step)
{
    mt_error err;
    *run = (test_run){.rows = {{"weight", {.n = 2, .h = 1, .w = 1, .c = 3}, 2, .trainable = true},
                               {"frozen", {.n = 1, .h = 1, .w = 1, .c = 2}, 1, .offset = 6}},
                      .params = {run->rows, .param_count = 2, .length = 8, .trainable_length = 6},
                      .log = log_into(&run->lines),
                      .folder.log = &run->log,
                      .logged = step};
    assert_ok(mt_run_folder_name(&run->folder, "run", &err));
    assert_ok(mt_run_folder_open(&run->folder, &err));
    bool evaluated;
    if (step >= 0)
        assert_ok(mt_run_folder_begin(&run->folder, &(mt_text){0}, step, &evaluated, &err));
    assert_ok(mt_saver_open(&run->folder, &run->params, keep, &run->log, &run->saver, &err));
}

void close_run(test_run *run)
{
    mt_saver_close(run->saver);
    mt_run_folder_close(&run->folder);
    mt_text_free(&run->lines);
}

void log_through(test_run *run, int64_t step)
{
    mt_error err;
    while (run->logged < step) {
        mt_text line = {0};
        mt_text_printf(&line, "{\"step\":%d}\n", (int)++run->logged);
        assert_ok(mt_run_folder_log(&run->folder, &line, &err));
        mt_text_free(&line);
    }
}

mt_checkpoint_info info_at(int64_t step)
{
    return (mt_checkpoint_info){
        .config = "", .step = step, .loss_scale = {1}, .ap = (double)step / 8};
}

mt_snapshot *take_filled(test_run *run, mt_save_kind kind, int64_t step)
{
    mt_error err;
    mt_snapshot *snapshot;
    assert_ok(mt_saver_take(run->saver, kind, kind != MT_SAVE_BEST, &snapshot, &err));
    for (size_t i = 0; i < run->params.length; i++)
        snapshot->weights[i] = (float)step + (float)i / 8;
    if (kind != MT_SAVE_BEST) snapshot->moments[0][5] = (float)-step;
    if (run->residuals && kind == MT_SAVE_LAST) {
        snapshot->residuals = calloc(RESIDUAL_COUNT, sizeof(float));
        snapshot->residuals[RESIDUAL_COUNT - 1] = (float)step;
        snapshot->residual_count = RESIDUAL_COUNT;
        snapshot->layout = LAYOUT;
    }
    return snapshot;
}

void submit(test_run *run, mt_save_kind kind, int64_t step)
{
    mt_error err;
    const mt_checkpoint_info info = info_at(step);
    log_through(run, step);
    take_filled(run, kind, step);
    assert_ok(mt_saver_submit(run->saver, &info, &err));
}

void save(test_run *run, mt_save_kind kind, int64_t step)
{
    mt_error err;
    submit(run, kind, step);
    assert_ok(mt_saver_flush(run->saver, &err));
}

int64_t step_in(const test_run *run, const char *path)
{
    mt_error err;
    mt_resume resume = {0};
    float weights[8] = {0}, moment[6] = {0};
    const bool best = strstr(path, "best");
    const mt_snapshot snapshot = {.weights = weights, .moments = {best ? NULL : moment}};
    assert_ok(mt_resume_open(&resume, path, &err));
    assert_ok(mt_checkpoint_read(resume.file, &run->params, &snapshot, &err));
    const int64_t step = resume.info.step;
    mt_resume_close(&resume);
    for (size_t i = 0; i < MT_COUNT(weights); i++)
        assert_true(weights[i] == (float)step + (float)i / 8);
    assert_true(best || moment[5] == (float)-step);
    return step;
}

test_path listing(void)
{
    test_path list = {""};
    struct dirent **entries;
    const int count = scandir("run", &entries, NULL, alphasort);
    for (int i = 0, at = 0; i < count; i++) {
        const char *name = entries[i]->d_name, *ending = strstr(name, ".safetensors");
        if (ending)
            at += sprintf(list.text + at, "%s%.*s%s", at ? " " : "", (int)(ending - name), name,
                          ending + strlen(".safetensors"));
        free(entries[i]);
    }
    free(entries);
    return list;
}

int64_t logged_steps(void)
{
    FILE *file = fopen("run/metrics.jsonl", "re");
    if (!file) return -1;
    int steps = 0;
    char line[64], expected[64];
    while (steps >= 0 && fgets(line, sizeof line, file)) {
        snprintf(expected, sizeof expected, "{\"step\":%d}\n", ++steps);
        if (strcmp(line, expected) != 0) steps = -1;
    }
    fclose(file);
    return steps;
}

void flip_bit(const char *path, long offset, int bit)
{
    FILE *file = fopen(path, "r+e");
    assert_non_null(file);
    fseek(file, offset, offset < 0 ? SEEK_END : SEEK_SET);
    const int byte = fgetc(file);
    fseek(file, -1, SEEK_CUR);
    fputc(byte ^ 1 << bit, file);
    assert_int_equal(fclose(file), 0);
}

static _Atomic(disk_hook) current_hook;

void set_disk_hook(disk_hook hook)
{
    current_hook = hook;
}

static bool fails(const char *call, const char *path)
{
    static _Thread_local bool inside;
    const disk_hook hook = current_hook;
    if (!hook || inside) return false;
    inside = true;
    const int cause = hook(call, path);
    inside = false;
    if (cause) errno = cause;
    return cause != 0;
}

static bool fails_on(const char *call, int fd)
{
    if (!current_hook) return false;
    char name[64], path[MT_PATH_MAX] = "";
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    return readlink(name, path, sizeof path - 1) > 0 && fails(call, path);
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names */
__typeof__(write) __real_write, __wrap_write;
__typeof__(close) __real_close, __wrap_close, __wrap_fsync;
__typeof__(link) __real_link, __wrap_link, __real_rename, __wrap_rename;
__typeof__(unlink) __real_unlink, __wrap_unlink;

ssize_t __wrap_write(int fd, const void *data, size_t size)
{
    return fails_on("write", fd) ? -1 : __real_write(fd, data, size);
}

/* The tests do not cut the power, so they need not wait for the disk. */
int __wrap_fsync(int fd)
{
    return fails_on("fsync", fd) ? -1 : 0;
}

int __wrap_close(int fd)
{
    const bool failed = fails_on("close", fd);
    const int result = __real_close(fd);
    return failed ? -1 : result;
}

int __wrap_link(const char *from, const char *to)
{
    return fails("link", to) ? -1 : __real_link(from, to);
}

int __wrap_rename(const char *from, const char *to)
{
    return fails("rename", to) ? -1 : __real_rename(from, to);
}

int __wrap_unlink(const char *path)
{
    return fails("unlink", path) ? -1 : __real_unlink(path);
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
