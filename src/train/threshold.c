#include "train/threshold.h"

#include "base/log.h"
#include "io/logged_threshold.h"
#include "io/run_folder.h"

#include <inttypes.h>
#include <math.h>

static const double without_validation = 0.5;

/* The metrics that lie beside the weights, if they are in a run's folder. */
static mt_status find_metrics(const char *weights, char metrics[MT_PATH_MAX], mt_error *err)
{
    char folder[MT_PATH_MAX];
    mt_path_parent(folder, weights);
    mt_run_folder run;
    mt_status status = mt_run_folder_name(&run, folder, err);
    if (status == MT_OK) status = mt_path(metrics, err, "%s", run.metrics);
    mt_run_folder_close(&run);
    return status;
}

static mt_status choose_default(const mt_checkpoint_info *checkpoint, const mt_session *session,
                                double *threshold, mt_error *err)
{
    const char *source = session->job->weights;
    char metrics[MT_PATH_MAX];
    *threshold = checkpoint->threshold;
    if (*threshold == 0 && checkpoint->config) {
        MT_TRY(find_metrics(source, metrics, err));
        MT_TRY(mt_logged_threshold(metrics, checkpoint->step, session->stop, threshold, err));
        source = metrics;
    }
    if (*threshold > 0) {
        mt_info(session->log,
                "Score threshold %.3g: the best F1 on validation at step %" PRId64 ", from %s",
                *threshold, checkpoint->step, source);
    } else {
        *threshold = without_validation;
        mt_info(session->log,
                "Score threshold %g: no validation gave one for these weights; --threshold sets "
                "another",
                *threshold);
    }
    return MT_OK;
}

mt_status mt_threshold_choose(double asked, const mt_trained *trained, mt_session *session,
                              double *threshold, mt_error *err)
{
    if (asked != MT_KEEP_ALL && !(asked >= 0 && asked <= 1))
        return mt_fail(err, MT_ERR_INPUT, "the threshold must be from 0 to 1, not %g", asked);
    if (asked == 0) {
        MT_TRY(choose_default(&trained->checkpoint, session, threshold, err));
    } else {
        *threshold = fmax(asked, 0);
        mt_info(session->log, "Score threshold %g, as asked", *threshold);
    }
    /* The model keeps the scores above its own threshold, in single precision. */
    double *models = &session->config.roi.score_threshold;
    *models = fmin(*models, nextafterf((float)*threshold, 0));
    return MT_OK;
}
