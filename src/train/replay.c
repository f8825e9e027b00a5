/* mt_replay: runs the step that a run kept as failed, and looks at what every op writes. */
#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "train/elements.h"
#include "train/run.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    mt_job job;
    mt_run run; /* which resumes from the failed state */
    mt_supply proposals;
    mt_loader *loader;
    mt_replica replica;
    mt_step_controls controls;
    char *host; /* a copy of one value */
    size_t host_bytes;
    mt_replay_result *result;
} replay;

typedef struct {
    size_t nonfinite;
    double largest; /* of the rest, in size */
} census;

static mt_status fetch(replay *r, const mt_program *program, mt_value value, mt_error *err)
{
    mt_device *device = r->replica.device;
    MT_TRY(mt_reserve(&r->host, &r->host_bytes, mt_tensor_bytes(mt_shape(program->graph, value)), 1,
                      err));
    MT_TRY(mt_replica_fetch(&r->replica, program, value, r->host, err));
    return device->backend->synchronize(device, MT_STREAM_COMPUTE, err);
}

static mt_status take_census(replay *r, const mt_program *program, mt_value value, census *out,
                             mt_error *err)
{
    const mt_tensor tensor = mt_shape(program->graph, value);
    *out = (census){0};
    if (!value || !mt_is_floating(tensor.dtype)) return MT_OK;
    MT_TRY(fetch(r, program, value, err));
    for (size_t i = 0; i < mt_elements(tensor); i++) {
        const double size = fabs(mt_floating_element(tensor.dtype, r->host, i));
        if (!isfinite(size))
            out->nonfinite++;
        else if (size > out->largest)
            out->largest = size;
    }
    return MT_OK;
}

static void append_tensor(mt_text *out, const mt_graph *graph, mt_value value)
{
    const mt_value_info *info = &graph->values[value];
    if (info->source.count)
        mt_text_printf(out, "%s ", graph->params->params[info->source.params[0]].name);
    mt_text_printf(out, "%dx%dx%dx%d", info->tensor.n, info->tensor.h, info->tensor.w,
                   info->tensor.c);
}

/* Before the op runs, as it may overwrite them. */
static mt_status describe_inputs(replay *r, const mt_program *program, const mt_node *node,
                                 mt_text *out, mt_error *err)
{
    for (int i = 0; i < MT_MAX_INPUTS; i++) {
        census input;
        if (!node->in[i] || !mt_is_floating(mt_shape(program->graph, node->in[i]).dtype)) continue;
        MT_TRY(take_census(r, program, node->in[i], &input, err));
        mt_text_printf(out, "%s", out->length ? "; " : "");
        append_tensor(out, program->graph, node->in[i]);
        mt_text_printf(out, " up to %.3g%s", input.largest,
                       input.nonfinite ? ", and not all finite" : "");
    }
    return MT_OK;
}

/* Leaves `out` empty if all are sound. */
static mt_status describe_bad_output(replay *r, const mt_program *program, const mt_node *node,
                                     mt_text *out, mt_error *err)
{
    const mt_graph *graph = program->graph;
    if (node->op.kind == MT_OP_ACCUMULATE) {
        MT_TRY(fetch(r, program, node->out[MT_ACCUMULATE_OUT_FAULT], err));
        int32_t tag;
        memcpy(&tag, r->host, sizeof tag);
        if (tag)
            mt_text_printf(out, "finds the gradient of %s too large to sum",
                           graph->params->params[tag - 1].name);
        return MT_OK;
    }
    for (int o = 0; o < MT_MAX_OUTPUTS && !out->length; o++) {
        census output;
        MT_TRY(take_census(r, program, node->out[o], &output, err));
        if (!output.nonfinite) continue;
        mt_text_printf(out, "writes %zu values that are not finite to ", output.nonfinite);
        append_tensor(out, graph, node->out[o]);
    }
    return MT_OK;
}

static mt_status inspect_node(replay *r, const mt_program *program, size_t n, mt_error *err)
{
    const mt_node *node = &program->graph->nodes[n];
    mt_text inputs = {0}, harm = {0};
    mt_status status = describe_inputs(r, program, node, &inputs, err);
    if (status == MT_OK) status = mt_program_run(program, &r->replica.regions, n, n + 1, err);
    if (status == MT_OK) status = describe_bad_output(r, program, node, &harm, err);
    if (status == MT_OK) status = mt_text_check(&harm, err);
    if (status == MT_OK && harm.length) {
        mt_replay_result *result = r->result;
        result->found = true;
        snprintf(result->op, sizeof result->op, "%s", mt_op_name(node->op.kind));
        snprintf(result->detail, sizeof result->detail, "op %zu of %zu %s. Its inputs: %s", n + 1,
                 program->graph->node_count, harm.data, mt_text_string(&inputs));
    }
    mt_text_free(&inputs);
    mt_text_free(&harm);
    return status;
}

static mt_status inspect(replay *r, const mt_program *program, mt_error *err)
{
    for (size_t n = 0; n < program->graph->node_count && !r->result->found; n++) {
        MT_TRY(mt_poll(r->run.session->stop, err));
        MT_TRY(inspect_node(r, program, n, err));
    }
    return MT_OK;
}

static void name_images(const replay *r, const mt_batch *batch)
{
    mt_text names = {0};
    for (int i = 0; i < batch->shape.images; i++) {
        mt_text_printf(&names, "%s", i ? ", " : "");
        r->run.train.kind->name_sample(&r->run.train, batch->images[i], &names);
    }
    snprintf(r->result->images, sizeof r->result->images, "%s", mt_text_string(&names));
    mt_text_free(&names);
}

static mt_status run_micro_batch(replay *r, int pass, mt_error *err)
{
    const mt_batch *batch;
    const mt_program *program;
    MT_TRY(mt_loader_next(r->loader, 0, &batch, err));
    if (batch->empty) return mt_fail(err, MT_ERR_INPUT, "%s", batch->unreadable[0].message);
    for (int i = 0; i < batch->unreadable_count; i++)
        mt_warn(r->run.session->log, "%s; another image takes its place",
                batch->unreadable[i].message);
    if (pass == 0) MT_TRY(inspect(r, r->replica.folds[true], err));
    MT_TRY(mt_replica_begin(&r->replica, batch, true, pass == 0, &program, err));
    MT_TRY(inspect(r, program, err));
    if (r->result->found) {
        r->result->micro_batch = pass;
        name_images(r, batch);
    }
    mt_replica_drain(&r->replica);
    mt_loader_release(r->loader, 0);
    return MT_OK;
}

static mt_status run_step(replay *r, mt_team *team, mt_error *err)
{
    mt_session *session = r->run.session;
    const int passes = session->model.options.passes;
    const mt_replica_uses uses = {.training =
                                      mt_session_largest_shape(session, &r->run.train, true)};
    MT_TRY(mt_session_start_replica(session, team, 0, uses, 0, &r->replica, err));
    mt_session_describe_devices(session);
    mt_loader_options loading = mt_session_corpus_loader(session, &r->run.train, true, 1);
    loading.proposals = r->proposals.train;
    if (r->run.resume.info.class_count == r->run.train.class_count)
        loading.class_ap = r->run.resume.info.class_ap;
    loading.first_step = r->run.resume.info.step - r->run.resume.info.steps_before;
    MT_TRY(mt_loader_open(&loading, &r->loader, err));
    r->controls = mt_step_controls_for(
        session->model.options.dtype == MT_F16 ? (float)r->run.resume.info.loss_scale.scale : 1);
    MT_TRY(mt_replica_set_controls(&r->replica, &r->controls, err));
    mt_activity_phase("replay");
    for (int pass = 0; pass < passes && !r->result->found; pass++) {
        mt_log_progress(session->log, "replay", pass, passes, "");
        MT_TRY(run_micro_batch(r, pass, err));
    }
    return MT_OK;
}

static mt_status worker_main(mt_team *team, int member, void *context, mt_error *err)
{
    (void)member;
    replay *r = context;
    const mt_status status = run_step(r, team, err);
    mt_replica_drain(&r->replica);
    mt_loader_close(r->loader);
    mt_replica_close(&r->replica);
    return status;
}

/* The first device, in the run's precision if it has that. */
static mt_status choose_device(replay *r, mt_error *err)
{
    mt_session *session = r->run.session;
    mt_train_config *train = &session->config.train;
    const mt_precision wanted = train->precision;
    train->precision = MT_PRECISION_AUTO;
    MT_TRY(mt_devices_choose(&session->devices, &r->job, &session->config, 1, err));
    session->devices.count = session->devices.total = 1;
    if (wanted == MT_PRECISION_AUTO) return MT_OK;
    if (session->devices.backend->supports(session->devices.options[0].index,
                                           mt_precision_dtype(wanted)))
        train->precision = wanted;
    else
        mt_warn(session->log, "this device cannot compute in %s, so the step runs in %s",
                mt_precision_name(wanted), mt_precision_name(train->precision));
    return MT_OK;
}

static mt_status read_data(mt_run *run, mt_error *err)
{
    const mt_data_config *data = &run->config->data;
    MT_TRY(mt_run_read_data(run, false, err));
    if (run->fingerprint != run->resume.info.data)
        return mt_fail(err, MT_ERR_INPUT, "%s: it was trained on other data than %s",
                       run->folder.failed, data->path[0] ? data->path : "the built-in set");
    if (run->train.features_fingerprint != run->resume.info.features_fingerprint)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: it was trained on other features than those of data.features",
                       run->folder.failed);
    MT_TRY(mt_plan_fit(&run->plan, run->train, err));
    return mt_supply_read_files(run, err);
}

static mt_status replay_run(replay *r, const char *folder, mt_error *err)
{
    mt_run *run = &r->run;
    MT_TRY(mt_session_create(&r->job, &run->session, err));
    mt_session *session = run->session;
    MT_TRY(mt_run_folder_name(&run->folder, folder ? folder : "", err));
    if (!mt_is_file(run->folder.failed))
        return mt_fail(err, MT_ERR_INPUT,
                       "%s is missing; a run writes it when a step is not finite",
                       run->folder.failed);
    MT_TRY(mt_resume_open(&run->resume, run->folder.failed, err));
    MT_TRY(mt_config_load(&session->config, run->folder.config, err));
    MT_TRY(mt_session_configure(session, err));
    MT_TRY(mt_resume_find_stage(&run->resume, &session->config, &run->first_stage, err));
    MT_TRY(choose_device(r, err));
    MT_TRY(mt_run_plan(run, err));
    MT_TRY(read_data(run, err));
    MT_TRY(mt_supply_for_stage(run, run->first_stage, &r->proposals, err));
    if (r->proposals.fingerprint != run->resume.info.proposals)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: it was trained on other proposals than those of data.proposals",
                       run->folder.failed);
    MT_TRY(mt_run_enter_stage(run, run->first_stage, 0, err));
    MT_TRY(mt_checkpoint_read(run->resume.file, &session->model.params, &session->start, err));
    r->result->samples = run->train.kind->samples;
    r->result->step = run->resume.info.step + 1;
    return mt_team_run(1, worker_main, r, err);
}

mt_status mt_replay(const mt_replay_options *options, mt_replay_result *result, mt_error *err)
{
    replay r = {.job = options->job, .run = {.folder = {.lock = -1}}, .result = result};
    r.job.ranks = NULL;
    *result = (mt_replay_result){0};
    const mt_status status = replay_run(&r, options->run, err);
    free(r.host);
    mt_run_free(&r.run);
    return status;
}
