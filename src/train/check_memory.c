/* Plans a run on its devices, and takes none of the memory. */
#include "train/check.h"

#include "base/memory.h"
#include "comm/exchange.h"
#include "train/optimizer.h"

#include <stdio.h>

static const mt_problem_kind no_memory = {"cannot_plan", "runs that the devices cannot hold"};

typedef struct {
    mt_session *session;
    mt_corpus train, val;
} planned_run;

/* What a training worker does first, in a job of one process. */
static mt_status plan_replica(mt_team *team, int member, void *context, mt_error *err)
{
    const planned_run *run = context;
    mt_session *session = run->session;
    const mt_config *config = &session->config;
    const mt_model *model = &session->model;
    const int contributors = mt_min_int(session->devices.count, model->options.passes);
    const mt_exchange exchange = {
        .contributors = contributors,
        .buckets = mt_buckets_of(model->options.sum_dtype, model->params.trainable_length,
                                 model->params.statistics_length,
                                 (size_t)(config->train.bucket_mb * 1e6), contributors)};
    mt_replica_uses uses = {0};
    if (member < contributors) uses.training = mt_session_largest_shape(session, &run->train, true);
    if (run->val.kind && config->eval.every.unit != MT_SPAN_NEVER)
        uses.evaluation = mt_session_largest_shape(session, &run->val, false);
    const size_t beside = mt_optimizer_bytes(&config->train, &exchange.buckets, member) +
                          mt_exchange_staging_bytes(&exchange, session->devices.backend);
    mt_replica replica = {0};
    const mt_status status =
        mt_session_plan_replica(session, team, member, uses, beside, &replica, err);
    mt_replica_close(&replica);
    return status;
}

mt_status mt_check_memory(mt_checker *checker, const mt_stage *stage, mt_corpus train,
                          mt_corpus val, mt_error *err)
{
    mt_session *session = checker->session;
    mt_check_result *result = checker->result;
    const int count = session->devices.count;
    planned_run run = {session, train, val};
    mt_status status = mt_session_build_model(session, train.outputs, 0, err);
    if (status == MT_OK) status = mt_team_run(count, plan_replica, &run, err);
    session->team = NULL;
    MT_TRY(mt_problem_survive(&checker->pieces.problems, &no_memory,
                              mt_stage_blame(stage, status, err), err));
    if (!session->workers) return MT_OK;
    if (!result->devices &&
        !(result->devices = mt_alloc((size_t)count, sizeof *result->devices, err)))
        return MT_ERR_MEMORY;
    result->device_count = (size_t)count;
    for (const mt_worker_info *w = session->workers; w < session->workers + count; w++) {
        mt_device_memory *device = &result->devices[w - session->workers];
        if (w->model_bytes + w->activation_bytes < device->model_bytes + device->activation_bytes)
            continue;
        *device = (mt_device_memory){"", w->model_bytes, w->activation_bytes, w->free_bytes};
        snprintf(device->name, sizeof device->name, "%s", w->name);
    }
    return MT_OK;
}
