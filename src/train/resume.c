#include "train/resume.h"

#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

mt_status mt_resume_open(mt_resume *resume, const char *path, mt_error *err)
{
    MT_TRY(mt_safetensors_open(path, &resume->file, err));
    MT_TRY(mt_checkpoint_read_info(resume->file, &resume->info, err));
    if (!(resume->config = mt_alloc(1, sizeof *resume->config, err))) return MT_ERR_MEMORY;
    mt_config_defaults(resume->config);
    return mt_checkpoint_read_config(resume->file, &resume->info, resume->config, err);
}

void mt_resume_close(mt_resume *resume)
{
    free(resume->config);
    mt_checkpoint_free_info(&resume->info);
    mt_safetensors_close(resume->file);
    *resume = (mt_resume){0};
}

typedef struct {
    const mt_config *config;
    const mt_log *log;
    mt_text refused;
} comparison;

static mt_status on_change(void *context, const char *key, const char *before, const char *after,
                           mt_error *err)
{
    (void)err;
    comparison *c = context;
    if (strcmp(key, "train.steps") == 0 || strcmp(key, "train.epochs") == 0)
        mt_warn(c->log, "%s changes from %s to %s; what is a share of the run moves with it", key,
                before, after);
    else
        mt_text_printf(&c->refused, "%s%s was %s and is now %s (%s)", c->refused.length ? "; " : "",
                       key, before, after, mt_config_origin(c->config, key));
    return MT_OK;
}

mt_status mt_resume_check(const mt_resume *resume, const mt_config *config, const mt_store *store,
                          int64_t steps, const mt_log *log, mt_error *err)
{
    static const char advice[] = "To go on from its weights, start a new run with --weights";
    const char *path = mt_safetensors_path(resume->file);
    comparison c = {.config = config, .log = log};
    const bool same_data = resume->info.data == mt_store_fingerprint(store);
    if (!same_data)
        mt_text_printf(&c.refused, "it was trained on other images or annotations than those of %s",
                       config->data.path[0] ? config->data.path : "the built-in set");
    mt_status status = mt_config_compare(resume->config, config, on_change, &c, err);
    if (status == MT_OK) status = mt_text_check(&c.refused, err);
    if (status == MT_OK && c.refused.length)
        status =
            mt_fail(err, MT_ERR_INPUT, "%s: cannot resume: %s. %s", path, c.refused.data, advice);
    mt_text_free(&c.refused);
    if (status == MT_OK && resume->info.step > steps)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: cannot resume: it is at step %" PRId64 ", past the %" PRId64
                       " steps asked for",
                       path, resume->info.step, steps);
    return status;
}

double mt_resume_best_ap(const mt_run_folder *folder, const mt_log *log)
{
    if (!mt_is_file(folder->best)) return NAN;
    mt_resume best = {0};
    mt_error err;
    const bool read = mt_resume_open(&best, folder->best, &err) == MT_OK;
    if (!read) mt_warn(log, "%s; the next evaluation will replace it", err.message);
    const double ap = read ? best.info.ap : NAN;
    mt_resume_close(&best);
    return ap;
}
