/* mt_predict: many files through one predictor. Threads take the images of a round in any order,
 * and the round's results are then written in the plan's. */
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/builtin.h"
#include "train/predict_output.h"
#include "train/predict_proposals.h"
#include "train/test_proposals.h"

#include <stdlib.h>

/* Bounds the results in memory, and makes the pause between rounds negligible. */
enum { ROUND_IMAGES = 2048 };

/* With neither, the image was not done. */
typedef struct {
    mt_prediction prediction;
    char *problem;
} outcome;

typedef struct {
    const mt_predict_options *options;
    mt_predictor *predictor;
    mt_predict_plan plan;
    mt_predict_proposals proposals;
    mt_predict_output output;
    mt_predict_summary summary;
    size_t first; /* image of this round */
    outcome *outcomes;
    atomic_size_t tried;
} prediction_job;

/* An input error means that the image cannot be read. */
static mt_status load(const prediction_job *job, mt_lane *lane, const mt_planned_image *image,
                      mt_error *err)
{
    if (image->path) return mt_predictor_load(job->predictor, lane, image->path, image->size, err);
    return mt_builtin_render(job->plan.builtin, (size_t)image->record, &lane->workspace.image, err);
}

static mt_status write_picture(const prediction_job *job, mt_lane *lane,
                               const mt_planned_image *image, const mt_prediction *prediction,
                               mt_error *err)
{
    mt_image *picture = &lane->workspace.image;
    if (picture->width != image->size.width)
        MT_TRY(mt_image_load(image->path, lane->file, image->size, image->size, picture,
                             &lane->workspace.spare, err));
    return mt_predict_output_picture(&job->output, image, prediction, picture, err);
}

static mt_status detect(const prediction_job *job, mt_lane *lane, const mt_planned_image *image,
                        mt_prediction *prediction, mt_error *err)
{
    float *boxes;
    size_t count;
    MT_TRY(mt_predict_proposals_get(&job->proposals, (size_t)(image - job->plan.images), &boxes,
                                    &count, err));
    const mt_status status = mt_predictor_detect(job->predictor, lane, image->size,
                                                 (mt_given_boxes){boxes, count}, prediction, err);
    free(boxes);
    return status;
}

static mt_status predict_in_lane(const prediction_job *job, mt_lane *lane,
                                 const mt_planned_image *image, outcome *result, mt_error *err)
{
    const mt_status loaded = load(job, lane, image, err);
    if (loaded == MT_ERR_INPUT)
        return (result->problem = mt_strdup(err->message, err)) ? MT_OK : MT_ERR_MEMORY;
    MT_TRY(loaded);
    MT_TRY(detect(job, lane, image, &result->prediction, err));
    return job->output.pictures ? write_picture(job, lane, image, &result->prediction, err) : MT_OK;
}

static void report_progress(const prediction_job *job, size_t done)
{
    mt_log_progress(&job->options->job.log, "predict", (double)done, (double)job->plan.count, "");
}

static mt_status predict_one(void *context, size_t index, int thread, mt_error *err)
{
    prediction_job *job = context;
    MT_TRY(mt_poll(job->predictor->session->stop, err));
    mt_lane *lane = mt_predictor_take_lane(job->predictor);
    const mt_status status = predict_in_lane(job, lane, &job->plan.images[job->first + index],
                                             &job->outcomes[index], err);
    mt_predictor_leave_lane(job->predictor, lane);
    const size_t tried = ++job->tried;
    if (thread == 0 && tried < job->plan.count) report_progress(job, tried);
    if (status != MT_OK) mt_job_fail(&job->options->job, NULL, err);
    return status;
}

static mt_status record(prediction_job *job, const mt_planned_image *image, const outcome *result,
                        mt_error *err)
{
    mt_activity_advance();
    if (result->problem)
        return mt_predict_plan_unreadable(&job->plan, image->name, result->problem,
                                          &job->options->job.log, err);
    if (!result->prediction.width) return MT_OK;
    job->summary.images++;
    job->summary.detections += result->prediction.count;
    job->summary.images_without_detections += result->prediction.count == 0;
    return mt_predict_output_add(&job->output, image, &result->prediction, err);
}

static mt_status run_round(prediction_job *job, size_t count, bool *stopped, mt_error *err)
{
    mt_status status = mt_parallel_for(count, job->predictor->lane_count, predict_one, job, err);
    if ((*stopped = status == MT_STOPPED)) status = MT_OK;
    for (size_t i = 0; i < count; i++) {
        outcome *result = &job->outcomes[i];
        if (status == MT_OK) status = record(job, &job->plan.images[job->first + i], result, err);
        mt_prediction_free(&result->prediction);
        free(result->problem);
        result->problem = NULL;
    }
    job->first += count;
    return status;
}

static mt_batch_shape largest_shape(const prediction_job *job)
{
    mt_batch_shape largest = {0};
    for (size_t i = 0; i < job->plan.count; i++) {
        const mt_batch_shape shape = mt_predictor_shape(job->predictor, job->plan.images[i].size);
        if ((int64_t)shape.width * shape.height > (int64_t)largest.width * largest.height)
            largest = shape;
    }
    return largest;
}

static mt_status prepare(prediction_job *job, mt_error *err)
{
    const mt_predict_options *options = job->options;
    if (!options->out || !options->out[0])
        return mt_fail(err, MT_ERR_INPUT, "--out must name a folder");
    MT_TRY(mt_predictor_create(&options->job, options->split, options->threshold, &job->predictor,
                               err));
    mt_predictor *predictor = job->predictor;
    MT_TRY(mt_test_proposals_check(predictor->session, err));
    MT_TRY(mt_predict_plan_images(&job->plan, predictor, options, err));
    MT_TRY(mt_predict_proposals_read(&job->proposals, &job->plan, predictor, err));
    MT_TRY(mt_predict_name_outputs(&job->plan, options, predictor->session->stop, err));
    const int useful = job->plan.count < MT_MAX_DEVICES ? (int)job->plan.count : MT_MAX_DEVICES;
    MT_TRY(mt_predictor_start(predictor, useful, largest_shape(job), err));
    MT_TRY(mt_predict_plan_classes(&job->plan, predictor, err));
    MT_TRY(mt_predict_output_open(&job->output, &job->plan, predictor, options, err));
    job->outcomes = mt_alloc(ROUND_IMAGES, sizeof *job->outcomes, err);
    return job->outcomes ? MT_OK : MT_ERR_MEMORY;
}

static mt_status predict(prediction_job *job, mt_predict_summary *summary, mt_error *err)
{
    MT_TRY(prepare(job, err));
    const mt_predict_plan *plan = &job->plan;
    bool stopped = false;
    mt_activity_phase("predict");
    report_progress(job, 0);
    while (!stopped && job->first < plan->count) {
        const size_t left = plan->count - job->first;
        MT_TRY(run_round(job, left < ROUND_IMAGES ? left : ROUND_IMAGES, &stopped, err));
    }
    if (!stopped) report_progress(job, plan->count);
    /* Earlier results are worth more than none. */
    if (stopped && job->summary.images == 0) return mt_fail(err, MT_STOPPED, "stopped");
    MT_TRY(mt_predict_output_commit(&job->output, job->predictor, stopped, err));

    *summary = job->summary;
    summary->written = true;
    summary->unreadable = plan->causes.count;
    summary->threshold = job->predictor->threshold;
    if (stopped)
        return mt_fail(err, MT_STOPPED, "stopped; the results hold %zu of the %zu images",
                       summary->images, plan->count);
    if (summary->unreadable == 0) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%zu input%s could not be read, as %s/%s lists (first: %s)",
                   summary->unreadable, summary->unreadable == 1 ? "" : "s", job->options->out,
                   MT_IMAGES_NAME, plan->unreadable.items[0]);
}

mt_status mt_predict(const mt_predict_options *options, mt_predict_summary *summary, mt_error *err)
{
    prediction_job job = {.options = options};
    *summary = (mt_predict_summary){0};
    const mt_status status = predict(&job, summary, err);
    if (status != MT_OK) mt_job_fail(&options->job, NULL, err);
    free(job.outcomes);
    mt_predict_output_close(&job.output);
    mt_predict_proposals_free(&job.proposals);
    mt_predict_plan_free(&job.plan);
    mt_predictor_free(job.predictor);
    return status;
}
