/* Checks and reads everything that a run needs, before its first stage. Only the leader reads a
 * checkpoint or initial weights, so the other ranks need not see its files. */
#include "train/run.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "train/agreement.h"

#include <inttypes.h>
#include <stdlib.h>

static mt_status name_folder(mt_run *run, mt_error *err)
{
    const mt_train_options *options = run->options;
    if (options->out) return mt_run_folder_name(&run->folder, options->out, err);
    if (!options->job.config)
        return mt_fail(err, MT_ERR_INPUT, "give --cfg FILE, or --out DIR of the run to resume");
    const char *name = mt_path_name(options->job.config), *dot = strrchr(name, '.');
    char path[MT_PATH_MAX];
    MT_TRY(
        mt_path(path, err, "runs/%.*s", (int)(dot && dot > name ? dot - name : MT_PATH_MAX), name));
    return mt_run_folder_name(&run->folder, path, err);
}

/* Without --cfg, all ranks start from the config in the leader's folder. */
static mt_status load_folder_config(mt_run *run, mt_error *err)
{
    mt_session *session = run->session;
    const bool wanted = !run->options->job.config;
    if (wanted && session->leader) {
        if (!run->options->resume || !mt_is_file(run->folder.config))
            return mt_fail(err, MT_ERR_INPUT, "%s: there is no run to resume; give --cfg FILE",
                           run->folder.path);
        MT_TRY(mt_config_load(&session->config, run->folder.config, err));
    }
    mt_text text = {0};
    mt_config_write(&session->config, MT_CONFIG_ALL, &text);
    mt_config_write_stages(&session->config, MT_CONFIG_ALL, &text);
    mt_status status = mt_share_text(session->ranks, &text, err);
    if (status == MT_OK && wanted && !session->leader)
        status = mt_config_parse(&session->config, run->folder.config, mt_text_string(&text), err);
    mt_text_free(&text);
    return status;
}

static mt_status claim_folder(mt_run *run, mt_error *err)
{
    const mt_train_options *options = run->options;
    run->folder.log = run->session->log;
    MT_TRY(mt_run_folder_open(&run->folder, err));
    const char *occupant = mt_run_folder_occupant(&run->folder);
    if (!occupant || options->resume || options->overwrite) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s holds an earlier run (%s); add --resume to go on with it or --overwrite "
                   "to replace it, or choose another --out",
                   run->folder.path, mt_path_name(occupant));
}

typedef struct {
    bool found;
    mt_precision precision;
    int stage;
    int64_t step, steps_before;
} resume_point;

static mt_status open_checkpoint(mt_run *run, resume_point *point, mt_error *err)
{
    const mt_session *session = run->session;
    mt_resume *resume = &run->resume;
    MT_TRY(claim_folder(run, err));
    MT_TRY(mt_resume_find(resume, &run->folder, session->log, err));
    if (!resume->file) {
        mt_warn(session->log, "%s holds no checkpoint to resume; starting at step 0",
                run->folder.path);
        return MT_OK;
    }
    *point = (resume_point){true, resume->config->train.precision, 0, resume->info.step,
                            resume->info.steps_before};
    return mt_resume_find_stage(resume, &session->config, &point->stage, err);
}

/* A resumed run keeps the precision that `auto` gave it. */
static mt_status find_checkpoint(mt_run *run, mt_error *err)
{
    mt_session *session = run->session;
    resume_point point = {0};
    if (session->leader && run->options->resume) MT_TRY(open_checkpoint(run, &point, err));
    MT_TRY(mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, &point, sizeof point, err));
    run->resuming = point.found;
    run->first_stage = point.stage;
    run->first_step = point.step;
    run->steps_before = point.steps_before;
    if (!point.found || session->config.train.precision != MT_PRECISION_AUTO) return MT_OK;
    return mt_config_set(&session->config, "train.precision", mt_precision_name(point.precision),
                         run->folder.last, err);
}

static mt_status choose_devices(mt_run *run, mt_error *err)
{
    mt_session *session = run->session;
    const mt_train_config *widest = mt_plan_widest(&run->plan);
    const int passes = widest->batch / widest->micro_batch;
    MT_TRY(mt_devices_choose(&session->devices, session->job, &session->config, passes, err));
    const int total = session->devices.total;
    if (total > passes)
        mt_warn(
            session->log,
            "%d of %d devices will idle in training: train.batch = %d makes only %d micro-batch%s "
            "of train.micro_batch = %d",
            total - passes, total, widest->batch, passes, passes == 1 ? "" : "es",
            widest->micro_batch);
    if (!session->ranks && session->config.ranks.wire != MT_WIRE_EXACT)
        mt_warn(session->log, "ranks.wire has no effect, as the job is one process");
    return MT_OK;
}

static mt_status read_data(mt_run *run, mt_error *err)
{
    mt_session *session = run->session;
    const mt_data_config *data = &session->config.data;
    if (!data->path[0])
        mt_info(session->log, "No --data was given; training on the built-in set of shapes.");
    const bool evaluates = mt_plan_evaluates(&run->plan);
    MT_TRY(mt_run_read_data(run, evaluates, err));
    mt_session_describe(session, "train", &run->train);
    if (run->val.kind) {
        mt_session_describe(session, "val", &run->val);
    } else if (evaluates) {
        mt_warn(session->log,
                "%s has no validation split, so nothing is evaluated (data.val_split)", data->path);
    }
    return MT_OK;
}

static void describe_proposals(const char *split, const mt_proposals *proposals,
                               uint64_t fingerprint, mt_text *facts)
{
    if (proposals)
        mt_text_printf(facts, "%s proposals = %zu, fingerprint %016" PRIx64 "\n", split,
                       mt_proposals_count(proposals), fingerprint);
}

static mt_status check_agreement(const mt_run *run, mt_error *err)
{
    if (!run->session->ranks) return MT_OK;
    mt_text facts = {0};
    mt_config_list_shared_stages(run->config, &facts);
    mt_describe_data("training data", &run->train, run->fingerprint, &facts);
    mt_describe_data("validation data", &run->val, run->val_fingerprint, &facts);
    for (const mt_supply *s = run->from_files; s < run->from_files + run->plan.count; s++) {
        describe_proposals("training", s->train, s->fingerprint, &facts);
        describe_proposals("validation", s->val, s->val_fingerprint, &facts);
    }
    mt_text_printf(&facts, "--profile = %s\n", run->options->profile ? "on" : "off");
    return mt_check_agreement(run->session, &facts, err);
}

/* A resumed run takes from its checkpoint what it first took from its initial weights, which may be
 * gone by now. */
static mt_status configure_model(mt_run *run, mt_error *err)
{
    mt_session *session = run->session;
    mt_config *config = &session->config;
    const mt_resume *resume = &run->resume;
    if (run->resuming)
        return mt_inherit_config(config, resume->whole ? resume->whole : resume->config,
                                 mt_safetensors_path(resume->file), NULL, err);
    MT_TRY(mt_session_open_weights(session, config->model.weights, &run->initial, err));
    return run->initial.file ? mt_import_configure(&run->initial, config, session->log, err)
                             : MT_OK;
}

static mt_status share_model_config(mt_session *session, mt_error *err)
{
    mt_text ini = {0};
    mt_config_write(&session->config, MT_CONFIG_MODEL, &ini);
    mt_status status = mt_share_text(session->ranks, &ini, err);
    if (status == MT_OK && !session->leader)
        status = mt_config_parse(&session->config, "rank 0", mt_text_string(&ini), err);
    mt_text_free(&ini);
    return status;
}

mt_status mt_run_enter_stage(const mt_run *run, int stage, int moments, mt_error *err)
{
    mt_session *session = run->session;
    mt_session_drop_model(session);
    session->config = *run->plan.stages[stage].config;
    return mt_session_build_model(session, run->train.outputs, moments, err);
}

static mt_status settle_plan(mt_run *run, mt_error *err)
{
    mt_session *session = run->session;
    mt_activity_phase("read weights");
    if (session->leader) MT_TRY(configure_model(run, err));
    MT_TRY(share_model_config(session, err));
    *run->config = session->config;
    return mt_plan_make(&run->plan, run->config, err);
}

static mt_status fit_plan(mt_run *run, mt_error *err)
{
    MT_TRY(mt_plan_fit(&run->plan, run->train, err));
    if (run->resume.whole)
        MT_TRY(mt_resume_check_stages(&run->resume, run->config, run->session->log, err));
    return MT_OK;
}

static mt_status share_skipped_images(mt_run *run, mt_error *err)
{
    const mt_checkpoint_info *info = &run->resume.info;
    void *images;
    size_t bytes;
    MT_TRY(mt_ranks_concatenate(run->session->ranks, info->skipped_images,
                                info->skipped_image_count * sizeof(uint32_t), &images, &bytes,
                                err));
    run->skips.images = images;
    run->skips.count = run->skips.capacity = bytes / sizeof(uint32_t);
    return MT_OK;
}

mt_status mt_run_prepare(mt_run *run, const mt_train_options *options, mt_error *err)
{
    *run = (mt_run){.options = options, .folder = {.lock = -1}, .skips = MT_NO_SKIPS};
    MT_TRY(mt_session_create(&options->job, &run->session, err));
    mt_session *session = run->session;
    if (options->resume && options->overwrite)
        return mt_fail(err, MT_ERR_INPUT, "give either --resume or --overwrite, not both");
    MT_TRY(name_folder(run, err));
    MT_TRY(load_folder_config(run, err));
    MT_TRY(mt_session_configure(session, err));
    MT_TRY(mt_run_plan(run, err));
    MT_TRY(find_checkpoint(run, err));
    MT_TRY(choose_devices(run, err));
    if (session->leader && !options->resume) MT_TRY(claim_folder(run, err));
    /* Initial weights decide how features are read, but not how pictures are. */
    const bool weights_first = mt_plan_asks_questions(&run->plan);
    if (weights_first) MT_TRY(check_agreement(run, err));
    if (weights_first) MT_TRY(settle_plan(run, err));
    MT_TRY(read_data(run, err));
    MT_TRY(mt_supply_read_files(run, err));
    MT_TRY(check_agreement(run, err));
    MT_TRY(mt_session_cache_images(session, run->train_store, run->val_store, err));
    if (!weights_first) MT_TRY(settle_plan(run, err));
    MT_TRY(fit_plan(run, err));
    return share_skipped_images(run, err);
}

mt_status mt_run_plan(mt_run *run, mt_error *err)
{
    if (!(run->config = mt_alloc(1, sizeof *run->config, err))) return MT_ERR_MEMORY;
    *run->config = run->session->config;
    return mt_plan_make(&run->plan, run->config, err);
}

void mt_run_free(mt_run *run)
{
    mt_resume_close(&run->resume);
    mt_import_close(&run->initial);
    mt_supply_free_all(run);
    mt_skips_free(&run->skips);
    mt_store_free(run->train_store);
    mt_store_free(run->val_store);
    mt_quizzes_free(&run->quizzes);
    mt_run_folder_close(&run->folder);
    mt_session_free(run->session);
    mt_plan_free(&run->plan);
    free(run->config);
}
