#include "train/plan.h"

#include "base/memory.h"
#include "models/model.h"

#include <stdlib.h>

const char *mt_part_name(int part)
{
    static const char *const names[MT_PARTS] = {"backbone", "rpn", "head"};
    return names[part];
}

mt_status mt_stage_blame(const mt_stage *stage, mt_status status, mt_error *err)
{
    if (status != MT_OK && status != MT_STOPPED && stage->name)
        mt_error_prefix(err, "stage %s", stage->name);
    return status;
}

/* The last stage up to `last` whose model has the part, or MT_FROM_OUTSIDE. */
static int last_with(const mt_plan *plan, int last, unsigned part)
{
    while (last >= 0 && !(plan->stages[last].parts & part))
        last--;
    return last < 0 ? MT_FROM_OUTSIDE : last;
}

static mt_status check_source(const mt_plan *plan, const mt_stage_link *link, int part,
                              mt_error *err)
{
    if (link->from < 0 || plan->stages[link->from].parts >> part & 1) return MT_OK;
    const mt_stage *source = &plan->stages[link->from];
    return mt_fail(err, MT_ERR_INPUT, "%s: %s = %s: that stage has no %s, by its model.type (%s)",
                   link->origin, link->key, source->name, mt_part_name(part),
                   mt_config_origin(source->config, "model.type"));
}

static mt_status no_use_for(const mt_stage *stage, const mt_stage_link *link, const char *part,
                            mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: %s has no use, as this stage has no %s, by its model.type (%s)",
                   link->origin, link->key, part, mt_config_origin(stage->config, "model.type"));
}

static mt_status link_weights(mt_plan *plan, const mt_config *config, int number, mt_error *err)
{
    mt_stage *stage = &plan->stages[number];
    const int all_from = mt_config_stage_link(config, number, MT_LINK_WEIGHTS).from;
    for (int part = 0; part < MT_PARTS; part++) {
        const mt_stage_link link = mt_config_stage_link(config, number, MT_LINK_BACKBONE + part);
        const bool has = stage->parts >> part & 1, named = link.from != MT_FROM_AUTO;
        if (named && !has) return no_use_for(stage, &link, mt_part_name(part), err);
        MT_TRY(check_source(plan, &link, part, err));
        const int last = named ? link.from : all_from == MT_FROM_AUTO ? number - 1 : all_from;
        stage->weights_from[part] = has ? last_with(plan, last, 1U << part) : MT_FROM_OUTSIDE;
    }
    return MT_OK;
}

static mt_status link_proposals(mt_plan *plan, const mt_config *config, int number, mt_error *err)
{
    enum { RPN = MT_LINK_RPN - MT_LINK_BACKBONE };
    mt_stage *stage = &plan->stages[number];
    const mt_stage_link link = mt_config_stage_link(config, number, MT_LINK_PROPOSALS);
    if (link.from == MT_FROM_AUTO) {
        stage->proposals_from = stage->config->data.proposals.count
                                    ? MT_FROM_OUTSIDE
                                    : last_with(plan, number - 1, MT_PART_RPN);
        return MT_OK;
    }
    if (!(stage->parts & MT_PART_HEAD)) return no_use_for(stage, &link, "head", err);
    MT_TRY(check_source(plan, &link, RPN, err));
    stage->proposals_from = link.from;
    return mt_config_set(stage->config, "roi.proposals", "fixed", link.origin, err);
}

static mt_status make_stage(mt_plan *plan, const mt_config *config, int number, mt_error *err)
{
    mt_stage *stage = &plan->stages[number];
    stage->name = config->stages.count ? config->stages.names[number] : NULL;
    if (!stage->config && !(stage->config = mt_alloc(1, sizeof *stage->config, err)))
        return MT_ERR_MEMORY;
    MT_TRY(mt_config_of_stage(config, number, stage->config, err));
    MT_TRY(mt_config_check(stage->config, err));
    const mt_model_gives gives = mt_model_gives_of(stage->config);
    if (gives.answers && stage->name)
        return mt_fail(
            err, MT_ERR_INPUT,
            "%s: this model.type answers questions, and only detectors are trained in stages",
            mt_config_origin(stage->config, "model.type"));
    stage->parts = MT_PART_BACKBONE | (gives.proposals ? MT_PART_RPN : 0U) |
                   (gives.detections ? MT_PART_HEAD : 0U);
    MT_TRY(link_weights(plan, config, number, err));
    MT_TRY(link_proposals(plan, config, number, err));
    stage->needs = mt_model_needs_of(stage->config);
    stage->needs.test_proposals &= mt_stage_evaluates(stage);
    return MT_OK;
}

mt_status mt_plan_make(mt_plan *plan, const mt_config *config, mt_error *err)
{
    plan->count = config->stages.count ? config->stages.count : 1;
    for (int number = 0; number < plan->count; number++)
        MT_TRY(mt_stage_blame(&plan->stages[number], make_stage(plan, config, number, err), err));
    return MT_OK;
}

/* The run's metric is for its last model. An earlier stage that cannot give it has its usual one.
 */
static mt_status resolve_metric(mt_config *config, const mt_config *last, mt_error *err)
{
    const bool borrowed = config != last && config->eval.metric == last->eval.metric;
    if (mt_config_resolve_metric(config, err) == MT_OK) return MT_OK;
    if (!borrowed) return err->status;
    config->eval.metric = MT_METRIC_AUTO;
    return mt_config_resolve_metric(config, err);
}

static mt_status fit_stage(mt_stage *stage, const mt_stage *last, const mt_corpus *train,
                           mt_error *err)
{
    mt_config *config = stage->config;
    MT_TRY(mt_config_check_model(config, err));
    MT_TRY(resolve_metric(config, last->config, err));
    MT_TRY(train->kind->resolve(train, config, err));
    MT_TRY(mt_model_resolve(config, train->store, err));
    stage->schedule = mt_schedule_of(&config->train, (double)train->count / config->train.batch);
    return MT_OK;
}

mt_status mt_plan_fit(mt_plan *plan, mt_corpus train, mt_error *err)
{
    const mt_stage *last = &plan->stages[plan->count - 1];
    for (mt_stage *stage = plan->stages; stage <= last; stage++)
        MT_TRY(mt_stage_blame(stage, fit_stage(stage, last, &train, err), err));
    return MT_OK;
}

void mt_plan_free(mt_plan *plan)
{
    for (int number = 0; number < MT_MAX_STAGES; number++)
        free(plan->stages[number].config);
    *plan = (mt_plan){0};
}

bool mt_plan_needs_masks(const mt_plan *plan)
{
    bool any = false;
    for (int number = 0; number < plan->count; number++)
        any |= plan->stages[number].needs.masks;
    return any;
}

bool mt_plan_evaluates(const mt_plan *plan)
{
    bool any = false;
    for (int number = 0; number < plan->count; number++)
        any |= mt_stage_evaluates(&plan->stages[number]);
    return any;
}

static bool same_paths(const mt_path_list *a, const mt_path_list *b)
{
    bool same = a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = strcmp(a->values[i], b->values[i]) == 0;
    return same;
}

int mt_plan_first_with_files_of(const mt_plan *plan, int stage)
{
    const mt_data_config *ours = &plan->stages[stage].config->data;
    for (int first = 0; first < stage; first++) {
        const mt_data_config *theirs = &plan->stages[first].config->data;
        if (same_paths(&ours->proposals, &theirs->proposals) &&
            same_paths(&ours->val_proposals, &theirs->val_proposals) &&
            ours->proposals_train == theirs->proposals_train &&
            ours->proposals_test == theirs->proposals_test &&
            ours->proposal_order == theirs->proposal_order)
            return first;
    }
    return stage;
}

const mt_train_config *mt_plan_widest(const mt_plan *plan)
{
    const mt_train_config *widest = &plan->stages[0].config->train;
    for (int stage = 1; stage < plan->count; stage++) {
        const mt_train_config *train = &plan->stages[stage].config->train;
        if (train->batch / train->micro_batch > widest->batch / widest->micro_batch) widest = train;
    }
    return widest;
}

int64_t mt_plan_steps(const mt_plan *plan, int first)
{
    int64_t steps = 0;
    for (int number = first; number < plan->count; number++)
        steps += plan->stages[number].schedule.steps;
    return steps;
}
