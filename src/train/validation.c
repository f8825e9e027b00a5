#include "train/validation.h"

#include "base/memory.h"
#include "eval/measure.h"
#include "eval/results.h"
#include "io/wider_submission.h"
#include "io/wider_truth.h"

#include <stdlib.h>

static mt_status read_wider_truth(mt_validation *v, mt_error *err)
{
    const mt_session *session = v->session;
    const mt_config *config = &session->config;
    const mt_metric_kind metric = config->eval.metric;
    MT_TRY(
        mt_wider_truth_read(config, v->split.store, session->log, session->stop, &v->wider, err));
    if (v->wider.images || metric < MT_METRIC_WIDER_EASY || metric > MT_METRIC_WIDER_HARD)
        return MT_OK;
    return mt_fail(
        err, MT_ERR_INPUT,
        "%s: eval.metric = %s needs the official lists of split %s; set eval.wider_truth",
        mt_config_origin(config, "eval.metric"), mt_metric_name(metric), v->split.store->split);
}

mt_status mt_validation_create(mt_validation *v, const mt_session *session, mt_corpus split,
                               const mt_class *classes, size_t class_count, mt_error *err)
{
    const mt_model_gives gives = mt_model_gives_of(&session->config);
    *v = (mt_validation){.session = session, .split = split, .skips = MT_NO_SKIPS};
    if (gives.answers) return MT_OK;
    const mt_store *store = split.store;
    const bool has_classes = gives.detections;
    v->store_class = mt_alloc(has_classes ? class_count : 1, sizeof *v->store_class, err);
    if (!v->store_class) return MT_ERR_MEMORY;
    if (has_classes && session->config.eval.protocol == MT_PROTOCOL_WIDER)
        MT_TRY(read_wider_truth(v, err));
    if (has_classes)
        return mt_store_match_classes(store, classes, class_count, v->store_class, session->log,
                                      err);
    /* A results file needs a class, so proposals go under the split's first. */
    v->store_class[0] = store->class_count ? 0 : -1;
    return MT_OK;
}

static void forget_run(mt_validation *v)
{
    mt_gathering_free(&v->gathering);
    mt_coverage_free(&v->coverage);
    mt_grading_free(&v->grading);
    mt_metrics_free(&v->metrics);
    mt_analysis_free(&v->analysis);
    mt_gathered_free(&v->gathered);
}

void mt_validation_free(mt_validation *v)
{
    mt_sweep_close(&v->sweep);
    forget_run(v);
    free(v->store_class);
    mt_wider_truth_free(&v->wider);
    mt_skips_free(&v->skips);
}

static bool detects(const mt_validation *v)
{
    return v->session->model.gives.detections;
}

/* Proposals are too many to keep for nothing. */
static bool keeps_results(const mt_validation *v)
{
    return detects(v) || v->results || v->submission;
}

/* A class that the split lacks has no truth, so its detections change no metric. */
static mt_status take(void *validation, uint32_t image, mt_found found, mt_error *err)
{
    mt_validation *v = validation;
    if (!detects(v))
        MT_TRY(mt_coverage_add(&v->coverage, image, found.boxes, (size_t)*found.count, err));
    if (!keeps_results(v)) return MT_OK;
    return mt_gathering_keep(&v->gathering, image, found, v->store_class, err);
}

static mt_status measure_proposals(mt_validation *v, const mt_log *log, mt_error *err)
{
    MT_TRY(mt_coverage_conclude(&v->coverage, v->session->ranks, log, &v->metrics, err));
    return v->analysed ? mt_coverage_analyse(&v->coverage, &v->analysis, err) : MT_OK;
}

static mt_status measure_detections(mt_validation *v, const mt_results *results, const mt_log *log,
                                    mt_error *err)
{
    static const unsigned by_protocol[] = {[MT_PROTOCOL_COCO] = 0,
                                           [MT_PROTOCOL_VOC07] = MT_MEASURE_VOC07,
                                           [MT_PROTOCOL_VOC] = MT_MEASURE_VOC,
                                           [MT_PROTOCOL_WIDER] = MT_MEASURE_WIDER};
    const mt_eval_config *eval = &v->session->config.eval;
    const mt_measure_options options = {.measures = MT_MEASURE_BOXES | by_protocol[eval->protocol] |
                                                    (results->masks ? MT_MEASURE_MASKS : 0U),
                                        .coco = {.max_detections = eval->max_detections,
                                                 .threads = mt_core_count(),
                                                 .log = log,
                                                 .analysis = v->analysed ? &v->analysis : NULL},
                                        .wider = &v->wider};
    return mt_measure_results(v->split.store, results, &options, &v->metrics, err);
}

/* Every rank measures, and so draws the same conclusions. */
static mt_status measure(void *validation, mt_error *err)
{
    mt_validation *v = validation;
    /* Its warnings are about the split, so once is enough. */
    const mt_log *log = v->runs++ ? NULL : v->session->log;
    mt_gathered *all = &v->gathered;
    if (keeps_results(v)) MT_TRY(mt_gathering_join(&v->gathering, all, err));
    const mt_results results = {all->detections, all->count, all->masks, false};
    MT_TRY(detects(v) ? measure_detections(v, &results, log, err) : measure_proposals(v, log, err));
    if (v->results && v->session->leader)
        MT_TRY(mt_results_save(v->results, v->split.store, &results, err));
    if (v->submission && v->session->leader)
        MT_TRY(mt_wider_submission_write(v->submission, v->split.store, &results, v->session->stop,
                                         err));
    if (!v->analysed || !all->masks) mt_gathered_free(all);
    return MT_OK;
}

static mt_status prepare_for_boxes(mt_validation *v, mt_error *err)
{
    v->sweep.proposals = v->proposals;
    v->sweep.take = take;
    v->sweep.conclude = measure;
    MT_TRY(mt_gathering_create(&v->gathering, v->session, v->split.store, err));
    return detects(v) ? MT_OK : mt_coverage_create(&v->coverage, v->split.store, err);
}

static void take_answers(void *validation, const mt_batch *batch, mt_answer_scores scores)
{
    mt_grading_keep(&((mt_validation *)validation)->grading, batch, scores);
}

static mt_status measure_answers(void *validation, mt_error *err)
{
    mt_validation *v = validation;
    const char *const files[] = {v->results, v->submission};
    return mt_grading_conclude(&v->grading, v->session, files, &v->metrics, err);
}

static mt_status prepare_for_answers(mt_validation *v, mt_error *err)
{
    v->sweep.take_answers = take_answers;
    v->sweep.conclude = measure_answers;
    return mt_grading_create(&v->grading, v->split.quiz, err);
}

static mt_status prepare(void *validation, mt_error *err)
{
    mt_validation *v = validation;
    forget_run(v);
    v->sweep = (mt_sweep){.session = v->session,
                          .split = v->split,
                          .skips = &v->skips,
                          .ending = &v->ending,
                          .context = v};
    return (v->session->model.gives.answers ? prepare_for_answers : prepare_for_boxes)(v, err);
}

mt_status mt_validation_run(mt_validation *v, mt_team *team, int member, mt_replica *replica,
                            mt_error *err)
{
    MT_TRY(mt_team_meet(team, prepare, v, err));
    return mt_sweep_run(&v->sweep, team, member, replica, err);
}

mt_status mt_validation_run_alone(mt_validation *v, mt_session *session, mt_once_fn loaded,
                                  mt_error *err)
{
    MT_TRY(prepare(v, err));
    return mt_sweep_on_new_workers(&v->sweep, session, loaded, err);
}
