/* The weights that a stage starts from: each part's from an earlier stage, or the initial ones. */
#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "train/run.h"

#include <stdlib.h>

static mt_status open_stage(const mt_run *run, int stage, mt_resume *file, mt_error *err)
{
    const char *name = run->plan.stages[stage].name;
    char path[MT_PATH_MAX];
    MT_TRY(mt_run_folder_stage_path(&run->folder, MT_STAGE_WEIGHTS, name, path, err));
    mt_activity_phase("read weights");
    if (mt_resume_open(file, path, err) != MT_OK) {
        mt_error_prefix(err, "the weights of stage %s are needed", name);
        return err->status;
    }
    if (file->info.stage && strcmp(file->info.stage, name) == 0 &&
        file->info.data == run->fingerprint)
        return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: these are not the weights of this run's stage %s", path,
                   name);
}

mt_status mt_load_final_weights(const mt_run *run, int stage, mt_error *err)
{
    const mt_session *session = run->session;
    mt_resume file = {0};
    mt_status status = open_stage(run, stage, &file, err);
    if (status == MT_OK)
        status = mt_checkpoint_read(file.file, &session->model.params, &session->start, err);
    mt_resume_close(&file);
    return status;
}

typedef struct {
    const mt_stage *stage;
    mt_resume files[MT_MAX_STAGES]; /* by stage; open if it is a source */
    mt_param *chosen;               /* room for all of the model's */
} handover;

/* The stage that gives a parameter. A mask head that is new to the run has none. */
static int source_of(const handover *h, const mt_param *param)
{
    int part = 0;
    while (1U << part != mt_part_of(param->name))
        part++;
    const int from = h->stage->weights_from[part];
    return from >= 0 && mt_safetensors_find(h->files[from].file, param->name) >= 0
               ? from
               : MT_FROM_OUTSIDE;
}

/* A table of only the parameters that come from there. */
static mt_params choose(const handover *h, const mt_params *params, int from)
{
    mt_params some = {.params = h->chosen};
    for (size_t i = 0; i < params->param_count; i++)
        if (source_of(h, &params->params[i]) == from)
            some.params[some.param_count++] = params->params[i];
    return some;
}

static mt_status load_initial(mt_run *run, const mt_stage *stage, mt_error *err)
{
    mt_session *session = run->session;
    const mt_model_config *model = &session->config.model;
    const mt_load_options options = {run->train.store, session->config.train.seed, session->log,
                                     run->train.vocabulary};
    if (!run->initial.file)
        MT_TRY(mt_session_open_weights(session, model->weights, &run->initial, err));
    const bool frozen = model->freeze > 0 || model->frozen & MT_PART_BACKBONE ||
                        (mt_is_resnet(model) && model->norm == MT_NORM_FROZEN);
    if (!run->initial.file && frozen && !stage->needs.questions &&
        stage->weights_from[0] == MT_FROM_OUTSIDE)
        mt_warn(session->log,
                "with no initial weights the frozen layers stay random; to train from "
                "scratch, set model.freeze = 0 and model.norm = batch");
    return mt_import_load(&run->initial, &session->model.params, &options, session->start.weights,
                          err);
}

static mt_status load_parts(mt_run *run, handover *h, mt_error *err)
{
    const mt_session *session = run->session;
    const mt_params *params = &session->model.params;
    for (int part = 0; part < MT_PARTS; part++) {
        const int from = h->stage->weights_from[part];
        if (from >= 0 && !h->files[from].file) MT_TRY(open_stage(run, from, &h->files[from], err));
    }
    if (choose(h, params, MT_FROM_OUTSIDE).param_count) MT_TRY(load_initial(run, h->stage, err));
    for (int from = 0; from < run->plan.count; from++) {
        if (!h->files[from].file) continue;
        const mt_params some = choose(h, params, from);
        MT_TRY(mt_checkpoint_read(h->files[from].file, &some, &session->start, err));
    }
    return MT_OK;
}

mt_status mt_load_first_weights(mt_run *run, int stage, mt_error *err)
{
    handover h = {.stage = &run->plan.stages[stage]};
    h.chosen = mt_alloc(run->session->model.params.param_count, sizeof *h.chosen, err);
    const mt_status status = h.chosen ? load_parts(run, &h, err) : MT_ERR_MEMORY;
    for (int from = 0; from < run->plan.count; from++)
        mt_resume_close(&h.files[from]);
    free(h.chosen);
    return status;
}
