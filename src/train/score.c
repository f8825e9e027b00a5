#include "mtrain/mtrain.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/team.h"
#include "data/dataset.h"
#include "eval/results.h"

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

static mt_status read_truth(const mt_score_options *options, mt_store **truth, mt_error *err)
{
    mt_config *config = mt_alloc(1, sizeof *config, err);
    if (!config) return MT_ERR_MEMORY;
    mt_config_defaults(config);
    mt_status status = MT_OK;
    for (const char *const *next = options->overrides; next && *next && status == MT_OK; next++)
        status = mt_config_assign(config, *next, err);
    if (status == MT_OK)
        status = mt_config_set_data(config, options->truth, options->more_truth, err);
    if (status == MT_OK)
        status = mt_dataset_read_labels(&config->data,
                                        options->split ? options->split : config->data.val_split,
                                        &options->log, (mt_stop){0}, truth, err);
    free(config);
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

    const mt_log *log = &options->log;
    mt_store *truth;
    MT_TRY(read_truth(options, &truth, err));
    warn_of_annotation_zero(truth, options->truth, log);
    mt_detection *detections;
    size_t count;
    mt_status status = mt_results_read(options->results, truth, log, &detections, &count, err);
    const mt_coco_options coco = {
        .max_detections = options->max_detections, .threads = mt_core_count(), .log = log};
    if (status == MT_OK) status = mt_coco_evaluate(truth, detections, count, &coco, metrics, err);
    free(detections);
    mt_store_free(truth);
    return status;
}
