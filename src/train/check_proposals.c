/* Reads the fixed proposals that a run would read, and keeps none. */
#include "train/check.h"

#include "io/proposals/proposals.h"

static mt_status read_split(mt_checker *c, const mt_data_config *data, bool training, mt_error *err)
{
    const mt_proposal_request request = {.store = training ? c->train : c->val,
                                         .training = training,
                                         .stop = c->pieces.stop,
                                         .problems = &c->pieces.problems};
    mt_proposals *proposals;
    MT_TRY(mt_proposals_read(data, &request, &proposals, err));
    mt_proposals_free(proposals);
    return MT_OK;
}

static mt_status read_splits(mt_checker *c, const mt_data_config *data, bool with_val,
                             mt_error *err)
{
    mt_activity_phase("read proposals");
    mt_status status = read_split(c, data, true, err);
    if (status == MT_OK && with_val && c->val) status = read_split(c, data, false, err);
    return mt_problem_survive(&c->pieces.problems, &mt_bad_proposals, status, err);
}

mt_status mt_check_proposals(mt_checker *checker, mt_error *err)
{
    const mt_plan *plan = &checker->plan;
    bool read[MT_MAX_STAGES] = {0}, any = false;
    for (int number = 0; number < plan->count; number++) {
        const int first = mt_plan_first_with_files_of(plan, number);
        if (!mt_stage_reads_files(&plan->stages[number]) || read[first]) continue;
        bool with_val = false;
        for (int other = number; other < plan->count; other++)
            with_val |= mt_stage_reads_files(&plan->stages[other]) &&
                        mt_plan_first_with_files_of(plan, other) == first &&
                        plan->stages[other].needs.test_proposals;
        any = read[first] = true;
        MT_TRY(read_splits(checker, &plan->stages[number].config->data, with_val, err));
    }
    /* They were named to be checked, whatever the model. */
    const mt_data_config *data = &checker->config->data;
    return !any && data->proposals.count ? read_splits(checker, data, true, err) : MT_OK;
}
