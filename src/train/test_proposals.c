#include "train/test_proposals.h"

#include "base/log.h"
#include "io/proposals/proposals.h"

mt_status mt_test_proposals_check(mt_session *session, mt_error *err)
{
    const mt_job *job = session->job;
    mt_data_config *data = &session->config.data;
    if (job->proposals) data->val_proposals.count = 0;
    if (!mt_model_needs_of(&session->config).test_proposals) {
        if (job->proposals)
            mt_warn(session->log, "--proposals is not used, since this model makes its own");
        return MT_OK;
    }
    if (data->proposals.count || data->val_proposals.count) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: this model has no RPN, so it needs --proposals; `mtrain propose` writes "
                   "them with a model that has one",
                   job->weights);
}

mt_status mt_test_proposals_read(const mt_session *session, const mt_store *store,
                                 mt_proposals **out, mt_error *err)
{
    *out = NULL;
    if (!mt_model_needs_of(&session->config).test_proposals) return MT_OK;
    const mt_proposal_request request = {
        .store = store, .log = session->log, .stop = session->stop};
    return mt_proposals_read(&session->config.data, &request, out, err);
}
