#include "train/resume.h"

#include "base/config_stages.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/residuals.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static mt_status open_verified(const char *path, mt_safetensors **file, mt_error *err)
{
    MT_TRY(mt_safetensors_open(path, file, err));
    const mt_status status = mt_safetensors_verify(*file, err);
    if (status != MT_OK) {
        mt_safetensors_close(*file);
        *file = NULL;
    }
    return status;
}

/* Damage is no failure here: it leaves `*file` NULL and its cause in `err`. A file that we may not
 * open, or have no memory for, can be whole. */
static mt_status open_unless_damaged(const char *path, mt_safetensors **file, mt_error *err)
{
    int fd;
    uint64_t size;
    MT_TRY(mt_open_input(path, &fd, &size, err));
    close(fd);
    const mt_status status = open_verified(path, file, err);
    return status == MT_ERR_INPUT ? MT_OK : status;
}

static mt_status set_aside(const mt_run_folder *folder, const char *path, const mt_log *log,
                           mt_error *err)
{
    if (folder->lock < 0) return MT_OK;
    char aside[MT_PATH_MAX];
    MT_TRY(mt_path(aside, err, "%s.damaged", path));
    for (int number = 2; access(aside, F_OK) == 0; number++)
        MT_TRY(mt_path(aside, err, "%s.damaged-%d", path, number));
    if (rename(path, aside) != 0)
        return mt_fail(err, MT_ERR_IO, "%s: cannot rename: %s", path, mt_reason(errno).text);
    mt_info(log, "The damaged file is now %s", aside);
    return MT_OK;
}

static mt_status read_description(mt_resume *resume, mt_error *err)
{
    MT_TRY(mt_checkpoint_read_info(resume->file, &resume->info, err));
    if (!(resume->config = mt_alloc(1, sizeof *resume->config, err))) return MT_ERR_MEMORY;
    mt_config_defaults(resume->config);
    MT_TRY(mt_checkpoint_read_config(resume->file, &resume->info, resume->config, err));
    MT_TRY(mt_config_resolve_metric(resume->config, err)); /* the oldest files name none */
    if (!resume->info.stage) return MT_OK;

    char origin[MT_PATH_MAX];
    MT_TRY(mt_path(origin, err, "%s: mtrain.stages", mt_safetensors_path(resume->file)));
    if (!(resume->whole = mt_alloc(1, sizeof *resume->whole, err))) return MT_ERR_MEMORY;
    mt_config_defaults(resume->whole);
    MT_TRY(mt_config_parse(resume->whole, origin, resume->info.stages, err));
    if (mt_config_find_stage(resume->whole, resume->info.stage) >= 0) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: it has no stage %.80s", origin, resume->info.stage);
}

mt_status mt_resume_open(mt_resume *resume, const char *path, mt_error *err)
{
    MT_TRY(open_verified(path, &resume->file, err));
    return read_description(resume, err);
}

/* Walks from the last checkpoint to the oldest. */
typedef struct {
    char path[MT_PATH_MAX]; /* empty at the end */
    int64_t below;
} walk;

static mt_status walk_on(walk *w, const mt_run_folder *folder, mt_error *err)
{
    w->path[0] = '\0';
    MT_TRY(mt_run_folder_step_before(folder, w->below, &w->below, err));
    if (w->below < 0) return MT_OK;
    return mt_run_folder_step_path(folder, MT_STEP_CHECKPOINT, w->below, w->path, err);
}

static mt_status walk_start(walk *w, const mt_run_folder *folder, mt_error *err)
{
    w->below = INT64_MAX;
    if (access(folder->last, F_OK) != 0 && errno == ENOENT) return walk_on(w, folder, err);
    return mt_path(w->path, err, "%s", folder->last);
}

mt_status mt_resume_find(mt_resume *resume, const mt_run_folder *folder, const mt_log *log,
                         mt_error *err)
{
    walk w;
    MT_TRY(walk_start(&w, folder, err));
    if (!w.path[0]) return MT_OK;
    if (strcmp(w.path, folder->last) != 0) mt_warn(log, "%s is missing", folder->last);
    for (;;) {
        MT_TRY(open_unless_damaged(w.path, &resume->file, err));
        if (resume->file) break;
        const mt_error damage = *err;
        MT_TRY(walk_on(&w, folder, err));
        if (!w.path[0])
            return mt_fail(err, MT_ERR_INPUT,
                           "%s. There is no earlier checkpoint to resume; --overwrite starts again",
                           damage.message);
        mt_warn(log, "%s", damage.message);
    }
    MT_TRY(read_description(resume, err));

    /* Only now, so that a folder with nothing but damage never looks empty. */
    const char *whole = mt_safetensors_path(resume->file);
    if (strcmp(whole, folder->last) == 0) return MT_OK;
    mt_warn(log, "falling back to %s", whole);
    MT_TRY(walk_start(&w, folder, err));
    while (w.path[0] && strcmp(w.path, whole) != 0) {
        MT_TRY(set_aside(folder, w.path, log, err));
        MT_TRY(walk_on(&w, folder, err));
    }
    return MT_OK;
}

void mt_resume_close(mt_resume *resume)
{
    free(resume->config);
    free(resume->whole);
    mt_checkpoint_free_info(&resume->info);
    mt_safetensors_close(resume->file);
    *resume = (mt_resume){0};
}

typedef struct {
    const mt_config *config;
    const mt_log *log;
    const char *finished; /* the stage's name, if it has */
    mt_text refused;
} comparison;

/* Frees `reasons`, and fails unless there are none. */
static mt_status refuse(const mt_resume *resume, mt_text *reasons, mt_status status, mt_error *err)
{
    if (status == MT_OK) status = mt_text_check(reasons, err);
    if (status == MT_OK && reasons->length)
        status = mt_fail(
            err, MT_ERR_INPUT,
            "%s: cannot resume: %s. To go on from its weights, start a new run with --weights",
            mt_safetensors_path(resume->file), reasons->data);
    mt_text_free(reasons);
    return status;
}

static mt_status on_change(void *context, const char *key, const char *before, const char *after,
                           mt_error *err)
{
    (void)err;
    comparison *c = context;
    /* What these two select is compared by its fingerprint. */
    if (strcmp(key, "data.val_fraction") == 0 || strcmp(key, "data.split_seed") == 0) return MT_OK;
    const bool length = strcmp(key, "train.steps") == 0 || strcmp(key, "train.epochs") == 0;
    if (length && c->finished)
        mt_warn(c->log, "%s changes from %s to %s, but stage %s has finished and stays as it is",
                key, before, after, c->finished);
    else if (length)
        mt_warn(c->log, "%s changes from %s to %s; what is a share of the run moves with it", key,
                before, after);
    else
        mt_text_printf(&c->refused, "%s%s was %s and is now %s (%s)", c->refused.length ? "; " : "",
                       key, before, after, mt_config_origin(c->config, key));
    return MT_OK;
}

/* Says whether it found a difference. */
static bool describe_classes(mt_text *text, const mt_checkpoint_info *then, const mt_corpus *now)
{
    for (size_t i = 0; i < then->class_count && i < now->class_count; i++) {
        const mt_class *old = &then->classes[i], *new = &now->classes[i];
        if (old->id == new->id && strcmp(old->name, new->name) == 0) continue;
        mt_text_printf(text,
                       ", class %zu was \"%.80s\" (id %" PRId64
                       ") and is now \"%.80s\" (id %" PRId64 ")",
                       i + 1, old->name, old->id, new->name, new->id);
        return true;
    }
    return false;
}

static void describe_data(mt_text *text, const mt_checkpoint_info *then, const mt_corpus *now,
                          const char *path)
{
    const struct {
        const char *noun;
        size_t then, now;
    } counts[] = {{"classes", then->class_count, now->class_count},
                  {"images", then->image_count, now->image_count},
                  {"objects", then->object_count, now->object_count},
                  {"questions", then->question_count, now->question_count}};
    mt_text_printf(text, "it was trained on other %s than those of %s",
                   now->quiz ? "questions or answers" : "images or annotations",
                   path[0] ? path : "the built-in set");
    bool explained = describe_classes(text, then, now);
    /* A checkpoint with no count of images has none of objects either. */
    for (size_t i = 0; i < (then->image_count ? MT_COUNT(counts) : 1); i++)
        if (counts[i].then != counts[i].now) {
            mt_text_printf(text, ", there were %zu %s and are now %zu", counts[i].then,
                           counts[i].noun, counts[i].now);
            explained = true;
        }
    if (!explained && then->image_count)
        mt_text_printf(text, ", with the same %s differs", now->kind->details);
}

mt_status mt_resume_check_run(const mt_resume *resume, const mt_config *config, mt_corpus train,
                              uint64_t fingerprint, int64_t steps, const mt_log *log, mt_error *err)
{
    const char *path = mt_safetensors_path(resume->file);
    comparison c = {.config = config, .log = log};
    if (resume->info.data != fingerprint)
        describe_data(&c.refused, &resume->info, &train, config->data.path);
    else if (resume->info.features_fingerprint != train.features_fingerprint)
        mt_text_printf(&c.refused,
                       "it was trained on other features than those of data.features (%s)",
                       mt_config_origin(config, "data.features"));
    for (size_t i = 0; i < resume->info.skipped_image_count && !c.refused.length; i++)
        if (resume->info.skipped_images[i] >= train.image_count)
            mt_text_printf(&c.refused, "mtrain.skipped_images names an image that the data lacks");
    MT_TRY(refuse(resume, &c.refused, mt_config_compare(resume->config, config, on_change, &c, err),
                  err));
    if (resume->info.step <= steps) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: cannot resume: it is at step %" PRId64 ", past the %" PRId64
                   " steps asked for",
                   path, resume->info.step, steps);
}

mt_status mt_resume_check_proposals(const mt_resume *resume, uint64_t fingerprint, mt_error *err)
{
    mt_text reason = {0};
    if (resume->info.proposals != fingerprint)
        mt_text_printf(&reason, "it was trained on other proposals than those %s",
                       fingerprint ? "of data.proposals" : "of an earlier stage");
    return refuse(resume, &reason, MT_OK, err);
}

static void list_stages(const mt_config *config, mt_text *out)
{
    const int count = config ? config->stages.count : 0;
    mt_text_printf(out, count ? "the stages" : "no stages");
    for (int stage = 0; stage < count; stage++)
        mt_text_printf(out, "%s %s", stage ? "," : "", config->stages.names[stage]);
}

mt_status mt_resume_find_stage(const mt_resume *resume, const mt_config *config, int *stage,
                               mt_error *err)
{
    const mt_config *then = resume->whole;
    *stage = then ? mt_config_find_stage(then, resume->info.stage) : 0;
    bool same = then || !config->stages.count;
    for (int earlier = 0; then && earlier <= *stage; earlier++)
        same &= mt_config_find_stage(config, then->stages.names[earlier]) == earlier;
    if (same) return MT_OK;
    mt_text reason = {0};
    mt_text_printf(&reason, "its run had ");
    list_stages(then, &reason);
    mt_text_printf(&reason, ", and the config has ");
    list_stages(config, &reason);
    return refuse(resume, &reason, MT_OK, err);
}

/* `scratch` has room for two configs. */
static mt_status compare_stage(const mt_resume *resume, const mt_config *config, int stage,
                               mt_config *scratch, const mt_log *log, mt_error *err)
{
    const char *name = config->stages.names[stage];
    comparison c = {.config = &scratch[1], .log = log, .finished = name};
    MT_TRY(mt_config_of_stage(resume->whole, stage, &scratch[0], err));
    MT_TRY(mt_config_of_stage(config, stage, &scratch[1], err));
    for (mt_link_kind kind = 0; kind < MT_LINK_KINDS; kind++) {
        const mt_stage_link link = mt_config_stage_link(config, stage, kind);
        if (link.from != mt_config_stage_link(resume->whole, stage, kind).from)
            mt_text_printf(&c.refused, "%s%s has changed", c.refused.length ? "; " : "", link.key);
    }
    const bool finished = stage < mt_config_find_stage(config, resume->info.stage);
    mt_status status =
        finished ? mt_config_compare(&scratch[0], &scratch[1], on_change, &c, err) : MT_OK;
    if (c.refused.length) mt_text_printf(&c.refused, ", in stage %s", name);
    return refuse(resume, &c.refused, status, err);
}

mt_status mt_resume_check_stages(const mt_resume *resume, const mt_config *config,
                                 const mt_log *log, mt_error *err)
{
    const int reached = mt_config_find_stage(config, resume->info.stage);
    mt_config *scratch = mt_alloc(2, sizeof *scratch, err);
    mt_status status = scratch ? MT_OK : MT_ERR_MEMORY;
    for (int stage = 0; status == MT_OK && stage <= reached; stage++)
        status = compare_stage(resume, config, stage, scratch, log, err);
    free(scratch);
    return status;
}

mt_status mt_resume_best(const mt_run_folder *folder, const mt_log *log, mt_best_score *score,
                         mt_error *err)
{
    *score = (mt_best_score){NAN, 0, 0};
    if (!mt_is_file(folder->best)) return MT_OK;
    mt_resume best = {0};
    MT_TRY(open_unless_damaged(folder->best, &best.file, err));
    if (!best.file) {
        mt_warn(log, "%s; the next evaluation will replace it", err->message);
        return set_aside(folder, folder->best, log, err);
    }
    const mt_status status = mt_checkpoint_read_info(best.file, &best.info, err);
    if (status == MT_OK)
        *score = (mt_best_score){best.info.ap, best.info.validation, best.info.step};
    mt_resume_close(&best);
    return status;
}

mt_status mt_resume_residuals(const mt_run_folder *folder, int64_t step, uint64_t layout,
                              float *residuals, size_t count, const mt_log *log, bool *found,
                              mt_error *err)
{
    *found = false;
    char path[MT_PATH_MAX];
    MT_TRY(mt_run_folder_step_path(folder, MT_STEP_RESIDUALS, step, path, err));
    if (!mt_is_file(path)) return MT_OK;
    mt_safetensors *file;
    MT_TRY(open_unless_damaged(path, &file, err));
    if (!file) {
        mt_warn(log, "%s", err->message);
        return set_aside(folder, path, log, err);
    }
    const mt_status status = mt_residuals_read(file, step, layout, residuals, count, found, err);
    mt_safetensors_close(file);
    return status;
}
