#include "eval/measure.h"

#include "base/activity.h"
#include "base/log.h"
#include "base/memory.h"
#include "data/store_masks.h"
#include "eval/metrics.h"
#include "eval/recall.h"
#include "eval/voc_eval.h"

#include <stdlib.h>

/* `ends` has a place for each image, and `grouped` for each proposal. */
static mt_status count_recall(const mt_store *truth, const mt_results *results, size_t *ends,
                              mt_detection *grouped, mt_recall_counts *counts, mt_error *err)
{
    for (size_t i = 0; i < results->count; i++)
        ends[results->detections[i].image]++;
    for (size_t image = 0, start = 0; image < truth->image_count; image++) {
        const size_t count = ends[image];
        ends[image] = start;
        start += count;
    }
    for (size_t i = 0; i < results->count; i++)
        grouped[ends[results->detections[i].image]++] = results->detections[i];
    for (size_t image = 0, start = 0; image < truth->image_count; start = ends[image++]) {
        mt_activity_advance();
        MT_TRY(mt_recall_count(truth, image, grouped + start, ends[image] - start, counts, err));
    }
    return MT_OK;
}

static mt_status measure_recall(const mt_store *truth, const mt_results *results, const mt_log *log,
                                mt_metrics *metrics, mt_error *err)
{
    MT_TRY(mt_check_detections(truth, results, false, err));
    size_t *ends = mt_alloc(truth->image_count, sizeof *ends, err);
    mt_detection *grouped = mt_alloc(results->count, sizeof *grouped, err);
    mt_recall_counts counts = {0};
    const mt_status status =
        ends && grouped ? count_recall(truth, results, ends, grouped, &counts, err) : MT_ERR_MEMORY;
    if (status == MT_OK) mt_recall_conclude(&counts, log, metrics);
    free(grouped);
    free(ends);
    return status;
}

static mt_status measure(const mt_store *truth, const mt_results *results,
                         const mt_measure_options *options, mt_metrics *metrics, mt_error *err)
{
    unsigned wanted = options->measures;
    if (wanted & MT_MEASURE_MASKS && truth->object_count && !mt_store_has_masks(truth)) {
        wanted &= ~(unsigned)MT_MEASURE_MASKS;
        if (!wanted)
            return mt_fail(err, MT_ERR_INPUT, "split %s has no masks to measure against",
                           truth->split);
        mt_warn(options->coco.log, "split %s has no masks, so only boxes are measured",
                truth->split);
    }
    if (wanted & MT_MEASURE_BOXES)
        MT_TRY(mt_coco_measure(truth, results, MT_MEASURE_BOXES, &options->coco, metrics, err));
    if (wanted & MT_MEASURE_MASKS)
        MT_TRY(mt_coco_measure(truth, results, MT_MEASURE_MASKS, &options->coco, metrics, err));
    if (wanted & (MT_MEASURE_VOC | MT_MEASURE_VOC07))
        MT_TRY(mt_voc_measure(truth, results,
                              wanted & MT_MEASURE_VOC ? MT_MEASURE_VOC : MT_MEASURE_VOC07,
                              options->voc_iou > 0 ? options->voc_iou : 0.5, metrics, err));
    if (wanted & MT_MEASURE_WIDER)
        MT_TRY(mt_wider_measure(truth, options->wider, results, metrics, err));
    if (wanted & MT_MEASURE_RECALL)
        MT_TRY(measure_recall(truth, results, options->coco.log, metrics, err));
    return MT_OK;
}

mt_status mt_measure_results(const mt_store *truth, const mt_results *results,
                             const mt_measure_options *options, mt_metrics *metrics, mt_error *err)
{
    mt_metrics_begin(metrics, truth->image_count);
    const mt_status status = measure(truth, results, options, metrics, err);
    if (status != MT_OK) mt_metrics_free(metrics);
    return status;
}
