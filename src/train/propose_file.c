/* mt_propose: a data set's proposals, from a model or from another kind of file, as our own. */
#include "mtrain/propose.h"

#include "data/dataset.h"
#include "data/names.h"
#include "io/file_set.h"
#include "io/proposals/proposals.h"
#include "train/agreement.h"
#include "train/coverage.h"
#include "train/propose.h"
#include "train/trained.h"

#include <stdio.h>

enum { MOST_SPLITS = MT_COUNT(((mt_propose_summary *)0)->splits) };

typedef struct {
    const mt_propose_options *options;
    mt_session *session;
    mt_trained trained;
    mt_store *stores[MOST_SPLITS];
    mt_proposals *proposals[MOST_SPLITS];
    size_t count;
} proposing;

static mt_status configure(proposing *p, mt_error *err)
{
    const mt_job *job = &p->options->job;
    mt_session *session = p->session;
    if (job->weights && job->proposals)
        return mt_fail(err, MT_ERR_INPUT,
                       "give --weights to make proposals or --proposals to convert them, not both");
    if (!job->weights) {
        MT_TRY(mt_session_configure(session, err));
        if (job->proposals) session->config.data.val_proposals.count = 0;
        if (session->config.data.proposals.count) return MT_OK;
        return mt_fail(err, MT_ERR_INPUT,
                       "give --weights to make proposals, or --proposals to convert them");
    }
    MT_TRY(mt_trained_open(&p->trained, session, err));
    if (!mt_model_gives_of(&session->config).proposals)
        return mt_fail(err, MT_ERR_INPUT, "%s: this model has no RPN, so it proposes nothing",
                       job->weights);
    return mt_devices_choose(&session->devices, job, &session->config, MT_MAX_DEVICES, err);
}

/* The file has no required extension, so a slip could put it in the place of anything. */
static mt_status check_target(const proposing *p, mt_error *err)
{
    const mt_data_config *data = &p->session->config.data;
    const char *out = p->options->out, *weights = p->options->job.weights;
    static const char *const foreign[] = {".json", ".pkl", ".npz", ".mat"};
    for (size_t i = 0; i < MT_COUNT(foreign); i++)
        if (mt_ends_with(out, foreign[i]))
            return mt_fail(err, MT_ERR_INPUT,
                           "--out %s: the file is in mtrain's own format, not %s; end its name "
                           "with .proposals",
                           out, foreign[i]);
    mt_file_set inputs = {0};
    mt_status status = mt_file_set_add(&inputs, data->path, 0, err);
    if (status == MT_OK && weights) status = mt_file_set_add(&inputs, weights, 0, err);
    for (int i = 0; i < data->proposals.count && !weights && status == MT_OK; i++)
        status = mt_file_set_add(&inputs, data->proposals.values[i], 0, err);
    mt_file_set_finish(&inputs);
    if (status == MT_OK && mt_file_set_find(&inputs, out) >= 0)
        status = mt_fail(err, MT_ERR_INPUT, "%s is one of the inputs; choose another --out", out);
    mt_file_set_free(&inputs);
    return status == MT_OK ? mt_check_writable(out, err) : status;
}

static bool names_split(const proposing *p)
{
    return p->options->split && *p->options->split;
}

static mt_status read_splits(proposing *p, mt_error *err)
{
    const mt_session *session = p->session;
    const mt_data_config *data = &session->config.data;
    if (names_split(p))
        MT_TRY(mt_dataset_read(data, MT_SPLIT_EVAL, p->options->split, session->log, session->stop,
                               &p->stores[0], err));
    else
        MT_TRY(mt_dataset_read_training(data, session->log, session->stop, &p->stores[0],
                                        &p->stores[1], err));
    for (; p->count < MOST_SPLITS && p->stores[p->count]; p->count++)
        mt_session_describe_split(session, "data", p->stores[p->count]);
    return MT_OK;
}

static mt_status run_model(proposing *p, mt_error *err)
{
    mt_session *session = p->session;
    MT_TRY(mt_loader_resolve(&session->config, p->stores[0], err));
    MT_TRY(mt_trained_load(&p->trained, session, p->stores[0], err));
    MT_TRY(mt_check_same_inputs(session, mt_corpus_of_store(p->stores[0]),
                                mt_corpus_of_store(p->stores[1]), NULL, err));
    for (size_t i = 0; i < p->count; i++)
        MT_TRY(mt_session_propose(session, p->stores[i], &p->proposals[i], err));
    return MT_OK;
}

static mt_status read_files(proposing *p, mt_error *err)
{
    const mt_session *session = p->session;
    const mt_data_config *data = &session->config.data;
    for (size_t i = 0; i < p->count; i++) {
        const mt_proposal_request request = {.store = p->stores[i],
                                             .training = i == 0,
                                             .limit = data->proposals_train,
                                             .log = session->log,
                                             .stop = session->stop};
        const mt_status status = mt_proposals_read(data, &request, &p->proposals[i], err);
        if (status == MT_ERR_INPUT && p->count > 1)
            mt_error_prefix(err, "split %s (--split converts one alone)", p->stores[i]->split);
        MT_TRY(status);
    }
    return MT_OK;
}

static mt_status summarise(const proposing *p, size_t index, mt_proposed_split *split,
                           mt_error *err)
{
    const mt_store *store = p->stores[index];
    snprintf(split->name, sizeof split->name, "%s", store->split);
    split->images = store->image_count;
    split->proposals = mt_proposals_count(p->proposals[index]);
    return mt_coverage_of(p->proposals[index], p->session->log, p->session->stop, split->recall,
                          err);
}

static mt_status propose(proposing *p, mt_propose_summary *summary, mt_error *err)
{
    const mt_propose_options *options = p->options;
    if (!options->out || !options->out[0])
        return mt_fail(err, MT_ERR_INPUT, "--out must name a file");
    MT_TRY(mt_session_create(&options->job, &p->session, err));
    const mt_session *session = p->session;
    MT_TRY(configure(p, err));
    if (session->leader) MT_TRY(check_target(p, err));
    MT_TRY(read_splits(p, err));
    MT_TRY(options->job.weights ? run_model(p, err) : read_files(p, err));
    for (; summary->split_count < p->count; summary->split_count++)
        MT_TRY(summarise(p, summary->split_count, &summary->splits[summary->split_count], err));
    if (session->leader)
        MT_TRY(mt_proposals_write(options->out, (const mt_proposals *const *)p->proposals, p->count,
                                  session->stop, err));
    return mt_session_meet_ranks(session, err);
}

mt_status mt_propose(const mt_propose_options *options, mt_propose_summary *summary, mt_error *err)
{
    proposing p = {.options = options};
    *summary = (mt_propose_summary){0};
    const mt_status status = propose(&p, summary, err);
    if (status != MT_OK) {
        *summary = (mt_propose_summary){0};
        mt_job_fail(&options->job, NULL, err);
    }
    mt_trained_close(&p.trained);
    for (size_t i = 0; i < MOST_SPLITS; i++) {
        mt_proposals_free(p.proposals[i]);
        mt_store_free(p.stores[i]);
    }
    mt_session_free(p.session);
    return status;
}
