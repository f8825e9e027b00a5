/* model.h: a detector as the trainer sees it: parameters, and a graph for each use and shape.
 * Ownership: a model owns its parameter table and borrows the config. Graphs are the caller's, and
 *   must not outlive the model.
 * Threads: read-only once created, so all workers build their graphs from the one model. */
#ifndef MT_MODELS_MODEL_H
#define MT_MODELS_MODEL_H

#include "base/config.h"
#include "graph/graph.h"
#include "math/batch_layout.h"

/* The values that every detector names outside training, as DETECTIONS writes them. */
#define MT_RESULT_BOXES "boxes"
#define MT_RESULT_SCORES "scores"
#define MT_RESULT_LABELS "labels"
#define MT_RESULT_COUNTS "counts"

typedef struct {
    const mt_config *config;
    int classes; /* without the background */
    mt_graph_options options;
    mt_params params;
    const char *loss_names[MT_MAX_LOSSES];
    int loss_count;
} mt_model;

mt_dtype mt_precision_dtype(mt_precision precision);

/* config->train.precision must be resolved. Free the model also after a failure. */
mt_status mt_model_create(mt_model *model, const mt_config *config, int classes, int image_channels,
                          mt_error *err);
void mt_model_free(mt_model *model);

/* Forward and backward to the gradient sums, or forward to the results. */
mt_status mt_model_graph(const mt_model *model, bool training, mt_batch_shape shape, mt_graph **out,
                         mt_error *err);
/* Makes the frozen filters that those graphs read, or the others, from the master weights. */
mt_status mt_model_fold_graph(const mt_model *model, bool training, bool frozen, mt_graph **out,
                              mt_error *err);

#endif
