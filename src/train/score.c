#include "mtrain/mtrain.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/team.h"
#include "data/dataset.h"
#include "data/names.h"
#include "data/question_sets.h"
#include "data/split_name.h"
#include "eval/measure.h"
#include "eval/metrics.h"
#include "eval/recall.h"
#include "eval/results.h"
#include "eval/vqa_eval.h"
#include "eval/vqa_results.h"
#include "io/proposals/proposals.h"
#include "io/wider_submission.h"
#include "io/wider_truth.h"

#include <stdlib.h>

static void warn_of_annotation_zero(const mt_store *truth, const char *path, const mt_log *log)
{
    for (size_t i = 0; i < truth->object_count; i++)
        if (truth->objects[i].id_is_zero && !truth->objects[i].crowd) {
            mt_warn(log,
                    "%s: an annotation has the id 0, so finding it counts as a miss, as in "
                    "pycocotools; number annotations from 1 to avoid that",
                    path);
            return;
        }
}

static mt_status configure(const mt_score_options *options, mt_config *config, mt_error *err)
{
    mt_config_defaults(config);
    for (const char *const *next = options->overrides; next && *next; next++)
        MT_TRY(mt_config_assign(config, *next, err));
    return mt_config_set_data(config, options->truth, options->more_truth, err);
}

static mt_status read_truth(const mt_score_options *options, mt_config *config, mt_store **truth,
                            mt_error *err)
{
    if (!config->data.join.count && mt_is_wider_truth(config->data.path))
        return mt_wider_truth_as_store(config->data.path, truth, err);
    config->data.masks = options->measure == MT_MEASURE_MASKS;
    return mt_dataset_read_labels(&config->data,
                                  options->split ? options->split : config->data.val_split,
                                  &options->log, (mt_stop){0}, truth, err);
}

/* Results on held-out images alone would get a low score against all, and no other sign. */
static mt_status warn_of_low_coverage(const mt_store *truth, const mt_detection *detections,
                                      size_t count, const mt_log *log, mt_error *err)
{
    if (!count || mt_split_meaning_of(truth->split).kind == MT_NAMED_VAL) return MT_OK;
    bool *seen = mt_alloc(truth->image_count, sizeof *seen, err);
    if (!seen) return MT_ERR_MEMORY;
    size_t images = 0;
    for (size_t i = 0; i < count; i++) {
        images += !seen[detections[i].image];
        seen[detections[i].image] = true;
    }
    free(seen);
    if (3 * images < truth->image_count)
        mt_warn(log,
                "only %zu of the %zu images of split %s have results; if those are the ones held "
                "out of training, add --split val",
                images, truth->image_count, truth->split);
    return MT_OK;
}

static mt_status read_results(const mt_score_options *options, const mt_store *truth,
                              mt_measure measure, mt_results_file *file, mt_error *err)
{
    const bool classless =
        measure == MT_MEASURE_WIDER || (truth->class_count == 1 && measure != MT_MEASURE_MASKS);
    if (classless && mt_is_folder(options->results))
        return mt_wider_submission_read(options->results, truth, &options->log, file, err);
    return mt_results_read(options->results, truth, measure, &options->log, file, err);
}

static mt_status score_results(const mt_score_options *options, const mt_config *config,
                               const mt_store *truth, mt_measure measure, mt_metrics *metrics,
                               mt_error *err)
{
    const mt_log *log = &options->log;
    if (measure & (MT_MEASURE_BOXES | MT_MEASURE_MASKS))
        warn_of_annotation_zero(truth, options->truth, log);
    mt_results_file file;
    mt_status status = read_results(options, truth, measure, &file, err);
    mt_wider_truth wider = {0};
    if (status == MT_OK && measure == MT_MEASURE_WIDER)
        status = mt_wider_truth_read(config, truth, log, (mt_stop){0}, &wider, err);
    if (status == MT_OK && !options->split)
        status = warn_of_low_coverage(truth, file.detections, file.results.count, log, err);
    const mt_measure_options how = {
        .measures = measure,
        .coco = {.max_detections = options->max_detections, .threads = mt_core_count(), .log = log},
        .voc_iou = options->voc_iou,
        .wider = &wider};
    if (status == MT_OK) status = mt_measure_results(truth, &file.results, &how, metrics, err);
    mt_wider_truth_free(&wider);
    mt_results_file_free(&file);
    return status;
}

/* Of any format that training takes. */
static mt_status score_proposals(const mt_score_options *options, const mt_store *truth,
                                 mt_data_config *data, mt_metrics *metrics, mt_error *err)
{
    const mt_proposal_request request = {.store = truth,
                                         .training = true,
                                         .limit = mt_proposal_limit(MT_PROPOSALS_1000),
                                         .log = &options->log};
    data->proposals.count = 1;
    MT_TRY(mt_path(data->proposals.values[0], err, "%s", options->results));
    mt_proposals *proposals;
    MT_TRY(mt_proposals_read(data, &request, &proposals, err));
    mt_recall_counts counts = {0};
    const mt_status status = mt_recall_count_proposals(proposals, &counts, err);
    mt_proposals_free(proposals);
    MT_TRY(status);
    mt_metrics_begin(metrics, truth->image_count);
    mt_recall_conclude(&counts, &options->log, metrics);
    return MT_OK;
}

static mt_status score_objects(const mt_score_options *options, mt_config *config,
                               mt_measure measure, mt_metrics *metrics, mt_error *err)
{
    mt_store *truth = NULL;
    mt_status status = read_truth(options, config, &truth, err);
    if (status == MT_OK)
        status = measure == MT_MEASURE_RECALL && !mt_ends_with(options->results, ".json")
                     ? score_proposals(options, truth, &config->data, metrics, err)
                     : score_results(options, config, truth, measure, metrics, err);
    mt_store_free(truth);
    return status;
}

static mt_status score_answers(const mt_score_options *options, const mt_data_config *data,
                               mt_metrics *metrics, mt_error *err)
{
    mt_questions *truth;
    MT_TRY(mt_questions_read_truth(data, options->split ? options->split : data->val_split,
                                   &options->log, &truth, err));
    mt_vqa_results results;
    mt_status status = mt_vqa_results_read(options->results, truth, (mt_stop){0}, &results, err);
    if (status == MT_OK) status = mt_vqa_evaluate(truth, results.answers, metrics, err);
    mt_vqa_results_free(&results);
    mt_questions_free(truth);
    return status;
}

mt_status mt_score(const mt_score_options *options, mt_metrics *metrics, mt_error *err)
{
    *metrics = (mt_metrics){0};
    if (!options->truth || !options->results)
        return mt_fail(err, MT_ERR_INPUT, "scoring needs the ground truth and a results file");
    if (options->max_detections < 0)
        return mt_fail(err, MT_ERR_INPUT, "max_detections is %d; it must be positive",
                       options->max_detections);
    const unsigned measure = options->measure ? options->measure : MT_MEASURE_BOXES;
    if (measure > MT_MEASURE_ANSWERS || measure & (measure - 1))
        return mt_fail(err, MT_ERR_INPUT, "measure is %u; it must be one mt_measure", measure);
    if (!(options->voc_iou >= 0 && options->voc_iou < 1))
        return mt_fail(err, MT_ERR_INPUT, "voc_iou is %g; it must be from 0 to below 1",
                       options->voc_iou);

    mt_config *config = mt_alloc(1, sizeof *config, err);
    mt_status status = config ? configure(options, config, err) : MT_ERR_MEMORY;
    if (status == MT_OK)
        status = measure == MT_MEASURE_ANSWERS
                     ? score_answers(options, &config->data, metrics, err)
                     : score_objects(options, config, (mt_measure)measure, metrics, err);
    free(config);
    return status;
}
