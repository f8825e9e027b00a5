/* threshold.h: the lowest score that a deployed model reports.
 * Threads: the session's. */
#ifndef MT_TRAIN_THRESHOLD_H
#define MT_TRAIN_THRESHOLD_H

#include "mtrain/predict.h"
#include "train/trained.h"

/* Call it between mt_trained_open and mt_trained_load. `asked` is as in mt_predictor_options.
 * Announces the choice and its source, and lowers roi.score_threshold if that would hide any
 * detection with `score >= *threshold`. */
mt_status mt_threshold_choose(double asked, const mt_trained *trained, mt_session *session,
                              double *threshold, mt_error *err);

#endif
