/* The fixed proposals of a run: read from the user's files, or made by an earlier stage's RPN. */
#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "io/proposals/proposals.h"
#include "train/propose.h"
#include "train/run.h"

#include <stdlib.h>

static void free_supply(mt_supply *supply)
{
    mt_proposals_free(supply->train);
    mt_proposals_free(supply->val);
    *supply = (mt_supply){0};
}

void mt_supply_free_all(mt_run *run)
{
    free_supply(&run->from_stage);
    for (int stage = 0; stage < MT_MAX_STAGES; stage++)
        free_supply(&run->from_files[stage]);
}

static bool wants_val(const mt_run *run, const mt_stage *stage)
{
    return stage->needs.test_proposals && run->val_store;
}

static mt_supply *files_of(mt_run *run, int stage)
{
    return &run->from_files[mt_plan_first_with_files_of(&run->plan, stage)];
}

static mt_status read_split(const mt_run *run, const mt_stage *stage, bool training,
                            mt_proposals **out, uint64_t *fingerprint, mt_error *err)
{
    if (*out) return MT_OK;
    const mt_session *session = run->session;
    const mt_proposal_request request = {.store = training ? run->train_store : run->val_store,
                                         .training = training,
                                         .log = session->log,
                                         .stop = session->stop};
    mt_activity_phase("read proposals");
    MT_TRY(mt_proposals_read(&stage->config->data, &request, out, err));
    *fingerprint = mt_proposals_fingerprint(*out);
    return MT_OK;
}

static mt_status read_files(mt_run *run, int number, mt_error *err)
{
    const mt_stage *stage = &run->plan.stages[number];
    mt_supply *supply = files_of(run, number);
    MT_TRY(read_split(run, stage, true, &supply->train, &supply->fingerprint, err));
    if (!wants_val(run, stage)) return MT_OK;
    return read_split(run, stage, false, &supply->val, &supply->val_fingerprint, err);
}

mt_status mt_supply_read_files(mt_run *run, mt_error *err)
{
    bool used = false;
    for (int number = 0; number < run->plan.count; number++) {
        const mt_stage *stage = &run->plan.stages[number];
        used |= mt_stage_reads_files(stage);
        if (mt_stage_reads_files(stage) && number >= run->first_stage)
            MT_TRY(mt_stage_blame(stage, read_files(run, number, err), err));
    }
    if (!used && run->config->data.proposals.count)
        mt_warn(run->session->log, "data.proposals (%s) has no effect; to train on them, set %s",
                mt_config_origin(run->config, "data.proposals"),
                run->config->stages.count ? "proposals = files in a stage"
                                          : "model.type = fast_rcnn or roi.proposals = fixed");
    return MT_OK;
}

/* Passing proposals from one stage's RPN to a later stage. */
typedef struct {
    mt_run *run;
    const mt_stage *proposer;
    bool with_val;
    char path[MT_PATH_MAX]; /* where the leader keeps them for a resumed run */
} passing;

static mt_status read_kept_splits(const passing *p, const mt_data_config *data, mt_error *err)
{
    mt_run *run = p->run;
    mt_proposal_request request = {.store = run->train_store,
                                   .training = true,
                                   .limit = p->proposer->config->rpn.post_nms_train,
                                   .stop = run->session->stop};
    MT_TRY(mt_proposals_read(data, &request, &run->from_stage.train, err));
    request.store = run->val_store;
    request.training = false;
    return p->with_val ? mt_proposals_read(data, &request, &run->from_stage.val, err) : MT_OK;
}

/* A file that is damaged, or lacks a split, is no failure: they can be made again. */
static mt_status read_kept(const passing *p, mt_error *err)
{
    if (!mt_is_file(p->path)) return MT_OK;
    mt_data_config *data = mt_alloc(1, sizeof *data, err);
    if (!data) return MT_ERR_MEMORY;
    memcpy(data->proposals.values[data->proposals.count++], p->path, sizeof p->path);
    mt_activity_phase("read proposals");
    const mt_status status = read_kept_splits(p, data, err);
    free(data);
    if (status != MT_ERR_INPUT) return status;
    mt_warn(p->run->session->log, "%s; they are made again", err->message);
    free_supply(&p->run->from_stage);
    return MT_OK;
}

/* The leader's are mapped from a file that the others may not see, so all take a copy. */
static mt_status share_split(const passing *p, const mt_store *store, mt_proposals **split,
                             mt_error *err)
{
    const int limit = p->proposer->config->rpn.post_nms_train;
    mt_proposals *copy = NULL;
    float *boxes = mt_alloc((size_t)limit, 4 * sizeof *boxes, err);
    const mt_status status = boxes ? mt_proposals_create(store, limit, &copy, err) : MT_ERR_MEMORY;
    for (size_t image = 0; status == MT_OK && *split && image < store->image_count; image++) {
        mt_proposals_set(copy, image, boxes, (size_t)mt_proposals_get(*split, image, limit, boxes));
        mt_activity_advance();
    }
    free(boxes);
    MT_TRY(status);
    mt_proposals_free(*split);
    *split = copy;
    size_t count;
    int64_t *words = mt_proposals_words(copy, &count);
    return mt_ranks_copy(p->run->session->ranks, 0, MT_ALL_RANKS, words, count * sizeof *words,
                         err);
}

static mt_status take_kept(const passing *p, mt_error *err)
{
    mt_run *run = p->run;
    const mt_session *session = run->session;
    if (session->leader) MT_TRY(read_kept(p, err));
    bool found = run->from_stage.train != NULL;
    MT_TRY(mt_ranks_copy(session->ranks, 0, MT_ALL_RANKS, &found, sizeof found, err));
    if (!found || !session->ranks) return MT_OK;
    MT_TRY(share_split(p, run->train_store, &run->from_stage.train, err));
    return p->with_val ? share_split(p, run->val_store, &run->from_stage.val, err) : MT_OK;
}

static mt_status keep(const passing *p, mt_error *err)
{
    const mt_run *run = p->run;
    const mt_proposals *const splits[] = {run->from_stage.train, run->from_stage.val};
    mt_activity_phase("save");
    const mt_status status =
        mt_proposals_write(p->path, splits, p->with_val ? 2 : 1, run->session->stop, err);
    if (status != MT_ERR_IO && status != MT_ERR_INPUT) return status;
    mt_warn(run->session->log, "%s; a resumed run will make the proposals again", err->message);
    return MT_OK;
}

static mt_status propose(const passing *p, mt_error *err)
{
    mt_run *run = p->run;
    mt_session *session = run->session;
    MT_TRY(mt_run_enter_stage(run, run->proposer, 0, err));
    if (session->leader) MT_TRY(mt_load_final_weights(run, run->proposer, err));
    MT_TRY(mt_session_share_start(session, err));
    MT_TRY(mt_session_propose(session, run->train_store, &run->from_stage.train, err));
    if (p->with_val) MT_TRY(mt_session_propose(session, run->val_store, &run->from_stage.val, err));
    return session->leader && run->folder.lock >= 0 ? keep(p, err) : MT_OK;
}

static mt_status pass_on(mt_run *run, const mt_stage *stage, mt_error *err)
{
    passing p = {run, &run->plan.stages[stage->proposals_from], wants_val(run, stage), ""};
    run->proposer = stage->proposals_from;
    MT_TRY(
        mt_run_folder_stage_path(&run->folder, MT_STAGE_PROPOSALS, p.proposer->name, p.path, err));
    MT_TRY(take_kept(&p, err));
    if (!run->from_stage.train) return propose(&p, err);
    mt_info(run->session->log, "propose  those of stage %s are in %s", p.proposer->name, p.path);
    return MT_OK;
}

mt_status mt_supply_for_stage(mt_run *run, int number, mt_supply *supply, mt_error *err)
{
    const mt_stage *stage = &run->plan.stages[number];
    const bool from_stage = mt_stage_takes_proposals(stage) && !mt_stage_reads_files(stage);
    if (!from_stage || run->proposer != stage->proposals_from ||
        (wants_val(run, stage) && !run->from_stage.val))
        free_supply(&run->from_stage);
    if (from_stage && !run->from_stage.train) MT_TRY(pass_on(run, stage, err));
    *supply = mt_stage_reads_files(stage) ? *files_of(run, number) : run->from_stage;
    return MT_OK;
}
