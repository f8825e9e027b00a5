#include "train/predictor.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/poll.h"
#include "base/thread.h"
#include "data/dataset.h"
#include "train/threshold.h"

#include <math.h>
#include <stdlib.h>

static mt_status read_data(mt_predictor *p, const char *split, mt_error *err)
{
    const mt_session *session = p->session;
    const mt_data_config *data = &session->config.data;
    if (!p->job.data && (!data->path[0] || p->trained.checkpoint.classes))
        return split ? mt_fail(err, MT_ERR_INPUT, "--split needs --data") : MT_OK;
    const mt_trained_on model = {p->trained.checkpoint.data, p->trained.checkpoint.validation};
    MT_TRY(mt_dataset_read_evaluation(data, split ? split : data->val_split, model, session->log,
                                      session->stop, &p->data, err));
    mt_session_describe_split(session, "data", p->data);
    return MT_OK;
}

mt_status mt_predictor_create(const mt_job *job, const char *split, double threshold,
                              mt_predictor **out, mt_error *err)
{
    mt_predictor *p = *out = mt_alloc(1, sizeof *p, err);
    if (!p) return MT_ERR_MEMORY;
    *p = (mt_predictor){.job = *job,
                        .calls = 1,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER};
    mt_init_timed_condition(&p->queued);
    if (job->ranks)
        return mt_fail(err, MT_ERR_INPUT, "prediction runs in one process, not in ranks");

    MT_TRY(mt_session_create(&p->job, &p->session, err));
    p->board = mt_activity_board();
    MT_TRY(mt_trained_open(&p->trained, p->session, err));
    MT_TRY(mt_trained_require_boxes(&p->trained, "ask it one with --question", err));
    /* The data that a model was trained on is known by its masks too. */
    p->session->config.data.masks = mt_model_gives_of(&p->session->config).masks;
    MT_TRY(read_data(p, split, err));
    MT_TRY(mt_loader_resolve(&p->session->config, p->data, err));
    return mt_threshold_choose(threshold, &p->trained, p->session, &p->threshold, err);
}

/* The workers' side. */

static void fail(mt_predictor *p, const mt_error *err)
{
    pthread_mutex_lock(&p->lock);
    if (p->failure.status == MT_OK) p->failure = *err;
    pthread_cond_broadcast(&p->queued);
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->lock);
}

static mt_lane *first_in_queue(const mt_predictor *p)
{
    mt_lane *first = NULL;
    for (mt_lane *lane = p->lanes; lane < p->lanes + p->lane_count; lane++)
        if (lane->state == MT_LANE_QUEUED && (!first || lane->ticket < first->ticket)) first = lane;
    return first;
}

/* Called with the lock. Between calls it shows the watchdog, often enough, that all is well. */
static void wait_idly(mt_predictor *p)
{
    const mt_watchdog_config *limits = &p->session->config.watchdog;
    const double report = limits->report_after, end = limits->exit_after;
    const struct timespec deadline =
        mt_deadline(fmin(1, fmin(report > 0 ? report / 8 : 1, end > 0 ? end / 8 : 1)));
    if (p->calls == 0) mt_activity_advance();
    mt_activity_wait("an image");
    pthread_cond_timedwait(&p->queued, &p->lock, &deadline);
}

/* NULL once the predictor closes or has failed. */
static mt_lane *next_lane(mt_predictor *p)
{
    mt_lane *lane = NULL;
    pthread_mutex_lock(&p->lock);
    while (!p->closing && p->failure.status == MT_OK && !(lane = first_in_queue(p)))
        wait_idly(p);
    if (lane) lane->state = MT_LANE_RUNNING;
    pthread_mutex_unlock(&p->lock);
    mt_activity_phase(lane ? "predict" : NULL);
    return lane;
}

static void set_state(mt_predictor *p, mt_lane *lane, unsigned state)
{
    pthread_mutex_lock(&p->lock);
    lane->state = state;
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->lock);
}

static mt_status announce_ready(void *predictor, mt_error *err)
{
    (void)err;
    mt_predictor *p = predictor;
    mt_snapshot_free(&p->session->start);
    mt_session_describe_devices(p->session);
    pthread_mutex_lock(&p->lock);
    p->ready = true;
    pthread_cond_broadcast(&p->changed);
    pthread_mutex_unlock(&p->lock);
    return MT_OK;
}

/* After a failure, `*held` is a lane whose memory the device may still be using. */
static mt_status serve(mt_predictor *p, mt_team *team, int member, mt_replica *replica,
                       mt_lane **held, mt_error *err)
{
    const mt_replica_uses uses = {.evaluation = p->largest};
    MT_TRY(mt_session_start_replica(p->session, team, member, uses, 0, replica, err));
    MT_TRY(mt_team_meet(team, announce_ready, p, err));
    while ((*held = next_lane(p))) {
        mt_lane *lane = *held;
        if (!mt_stop_asked(p->session->stop)) {
            MT_TRY(mt_detect(replica, &lane->batch, lane->found, err));
            lane->served = true;
        }
        set_state(p, lane, MT_LANE_TAKEN);
    }
    return MT_OK;
}

static mt_status worker_main(mt_team *team, int member, void *predictor, mt_error *err)
{
    mt_predictor *p = predictor;
    mt_replica replica = {0};
    mt_lane *held = NULL;
    const mt_status status = serve(p, team, member, &replica, &held, err);
    if (status != MT_OK) {
        mt_job_fail(&p->job, team, err);
        fail(p, err);
    }
    mt_replica_drain(&replica);
    if (held) set_state(p, held, MT_LANE_TAKEN);
    mt_team_leave(team, status, err);
    mt_replica_close(&replica);
    return status;
}

static void *host_main(void *predictor)
{
    mt_predictor *p = predictor;
    mt_activity_join(p->board, "predictor");
    mt_error err;
    if (mt_team_run(p->session->devices.count, worker_main, p, &err) != MT_OK) fail(p, &err);
    /* A predictor that has failed may be idle for long too. */
    pthread_mutex_lock(&p->lock);
    while (!p->closing)
        wait_idly(p);
    pthread_mutex_unlock(&p->lock);
    mt_activity_leave();
    return NULL;
}

/* The callers' side. */

/* Enough for every device to have an image while others are decoded and drawn. */
static mt_status open_lanes(mt_predictor *p, mt_error *err)
{
    const mt_devices *devices = &p->session->devices;
    const int count = devices->count + mt_max_int(devices->count, devices->loader_threads);
    if (!(p->lanes = mt_alloc((size_t)count, sizeof *p->lanes, err))) return MT_ERR_MEMORY;
    p->lane_count = count;
    for (mt_lane *lane = p->lanes; lane < p->lanes + count; lane++) {
        void *block;
        MT_TRY(mt_session_allocate_host(p->session, mt_batch_layout_of(p->largest).bytes, &block,
                                        err));
        lane->block = block;
        MT_TRY(mt_found_allocate(p->session, false, &lane->found, err));
        MT_TRY(mt_merging_create(&lane->merging, p->session, false, err));
    }
    return MT_OK;
}

static void wait_for_change(mt_predictor *p, const char *whom)
{
    mt_activity_wait("%s", whom);
    pthread_cond_wait(&p->changed, &p->lock);
    mt_activity_woken();
}

static mt_status unlock_with_failure(mt_predictor *p, mt_error *err)
{
    const mt_status status = p->failure.status;
    if (status != MT_OK) *err = p->failure;
    pthread_mutex_unlock(&p->lock);
    return status;
}

static int proposal_capacity(const mt_predictor *p)
{
    const mt_config *config = &p->session->config;
    return mt_model_needs_of(config).test_proposals ? config->data.proposals_test : 0;
}

static void name_classes(mt_predictor *p)
{
    static const mt_class any = {1, "object"};
    const bool detects = p->session->model.gives.detections;
    p->classes = detects ? p->trained.classes : &any;
    p->class_count = detects ? p->trained.class_count : 1;
}

mt_status mt_predictor_start(mt_predictor *p, int useful, mt_batch_shape largest, mt_error *err)
{
    mt_session *session = p->session;
    p->largest = largest;
    p->largest.proposal_capacity = proposal_capacity(p);
    MT_TRY(mt_devices_choose(&session->devices, &p->job, &session->config, useful, err));
    MT_TRY(mt_trained_load(&p->trained, session, p->data, err));
    name_classes(p);
    MT_TRY(open_lanes(p, err));
    MT_TRY(mt_thread_start(&p->host, host_main, p, "the predictor's thread", err));
    p->hosting = true;

    pthread_mutex_lock(&p->lock);
    while (!p->ready && p->failure.status == MT_OK)
        wait_for_change(p, "the devices to start");
    return unlock_with_failure(p, err);
}

void mt_predictor_free(mt_predictor *p)
{
    if (!p) return;
    pthread_mutex_lock(&p->lock);
    p->closing = true;
    pthread_cond_broadcast(&p->queued);
    pthread_mutex_unlock(&p->lock);
    mt_activity_wait("the devices to close");
    if (p->hosting) pthread_join(p->host, NULL);
    mt_activity_woken();

    for (int i = 0; i < p->lane_count; i++) {
        mt_workspace_free(&p->lanes[i].workspace);
        mt_session_release_host(p->session, p->lanes[i].block);
        mt_found_release(p->session, p->lanes[i].found);
        mt_merging_free(&p->lanes[i].merging);
    }
    free(p->lanes);
    mt_trained_close(&p->trained);
    mt_store_free(p->data);
    mt_session_free(p->session);
    pthread_cond_destroy(&p->queued);
    pthread_cond_destroy(&p->changed);
    pthread_mutex_destroy(&p->lock);
    free(p);
}

mt_lane *mt_predictor_take_lane(mt_predictor *p)
{
    pthread_mutex_lock(&p->lock);
    for (;;) {
        for (mt_lane *lane = p->lanes; lane < p->lanes + p->lane_count; lane++)
            if (lane->state == MT_LANE_FREE) {
                lane->state = MT_LANE_TAKEN;
                pthread_mutex_unlock(&p->lock);
                return lane;
            }
        wait_for_change(p, "another call to end");
    }
}

void mt_predictor_leave_lane(mt_predictor *p, mt_lane *lane)
{
    set_state(p, lane, MT_LANE_FREE);
}

/* As in evaluation. */
static mt_sample sample_for(const mt_predictor *p, mt_size size, int view)
{
    mt_image_record image = {.width = size.width, .height = size.height};
    const mt_store alone = {.images = &image, .image_count = 1};
    return mt_evaluation_view(&alone, &p->session->config, 0, view);
}

static mt_batch_shape shape_for(const mt_predictor *p, mt_size size, int view)
{
    const mt_sample sample = sample_for(p, size, view);
    const mt_size padded = mt_size_padded(mt_sample_frame(&sample), MT_EVALUATION_PAD);
    return (mt_batch_shape){.images = 1,
                            .height = padded.height,
                            .width = padded.width,
                            .proposal_capacity = proposal_capacity(p),
                            .largest_view = mt_is_largest_of_several(&p->session->config, view)};
}

mt_batch_shape mt_predictor_shape(const mt_predictor *p, mt_size size)
{
    return shape_for(p, size, mt_largest_view(&p->session->config));
}

mt_status mt_predictor_load(const mt_predictor *p, mt_lane *lane, const char *path, mt_size size,
                            mt_error *err)
{
    const mt_config *config = &p->session->config;
    mt_workspace *workspace = &lane->workspace;
    mt_activity_phase("read image");
    mt_activity_item(path);
    MT_TRY(mt_image_read(path, &workspace->file, &lane->file, err));
    const mt_size at_least = config->data.scaled_jpeg
                                 ? sample_for(p, size, mt_largest_view(config)).transform.size
                                 : size;
    return mt_image_load(path, lane->file, size, at_least, &workspace->image, &workspace->spare,
                         err);
}

static mt_status fill_batch(const mt_predictor *p, mt_lane *lane, mt_size size, int view,
                            mt_error *err)
{
    const mt_sample sample = sample_for(p, size, view);
    const mt_batch_shape shape = shape_for(p, size, view);
    const mt_batch_layout at = mt_batch_layout_of(shape);
    if (at.bytes > mt_batch_layout_of(p->largest).bytes)
        return mt_fail(err, MT_ERR_INTERNAL, "there is no room for an image of %dx%d", size.width,
                       size.height);
    mt_batch_clear(shape, lane->block);
    lane->batch = (mt_batch){.shape = shape, .block = lane->block};
    return mt_batch_fill_decoded(&lane->workspace, size, &sample, shape, lane->block, err);
}

/* They are rounded and clipped as in evaluation. */
static mt_status add_proposals(const mt_predictor *p, mt_lane *lane, mt_size size, int view,
                               mt_given_boxes given, mt_error *err)
{
    const mt_batch_shape shape = lane->batch.shape;
    if (!shape.proposal_capacity) return MT_OK;
    mt_image_record image = {.width = size.width, .height = size.height};
    const mt_store alone = {.images = &image, .image_count = 1};
    const mt_sample sample = sample_for(p, size, view);
    mt_proposals *proposals;
    MT_TRY(mt_proposals_create(&alone, shape.proposal_capacity, &proposals, err));
    mt_proposals_set(proposals, 0, given.boxes, given.count);
    mt_batch_write_proposals(proposals, &sample, shape, 0, lane->block);
    mt_proposals_free(proposals);
    return MT_OK;
}

static mt_status queue_and_wait(mt_predictor *p, mt_lane *lane, mt_error *err)
{
    pthread_mutex_lock(&p->lock);
    lane->served = false;
    lane->state = MT_LANE_QUEUED;
    lane->ticket = p->tickets++;
    pthread_cond_signal(&p->queued);
    while (lane->state == MT_LANE_RUNNING ||
           (lane->state == MT_LANE_QUEUED && p->failure.status == MT_OK))
        wait_for_change(p, "a device");
    lane->state = MT_LANE_TAKEN;
    MT_TRY(unlock_with_failure(p, err));
    return lane->served ? MT_OK : mt_fail(err, MT_STOPPED, "stopped");
}

static mt_status paste_masks(const mt_predictor *p, mt_found found, mt_size size, size_t count,
                             mt_text *masks, mt_error *err)
{
    mt_rle room = {0};
    mt_status status = MT_OK;
    mt_activity_phase("paste masks");
    for (size_t i = 0; i < count && status == MT_OK; i++)
        status = mt_found_paste(p->session, found, (int)i, size, &room, masks, err);
    mt_rle_free(&room);
    return status;
}

/* The masks follow the objects in their block. */
static mt_status list_objects(const mt_predictor *p, mt_found found, size_t count,
                              const mt_text *masks, mt_detected_object **out, mt_error *err)
{
    mt_detected_object *objects = *out = mt_alloc(count * sizeof *objects + masks->length, 1, err);
    if (!objects) return MT_ERR_MEMORY;
    const char *mask = masks->length ? memcpy(objects + count, masks->data, masks->length) : NULL;
    for (size_t i = 0; i < count; i++) {
        const mt_box box = found.boxes[i];
        const int index = found.labels[i] - 1;
        const mt_class *named = &p->classes[index];
        objects[i] = (mt_detected_object){box.x1, box.y1,    box.x2,      box.y2, found.scores[i],
                                          index,  named->id, named->name, mask};
        if (mask) mask += strlen(mask) + 1;
    }
    return MT_OK;
}

mt_status mt_predictor_detect(mt_predictor *p, mt_lane *lane, mt_size size,
                              mt_given_boxes proposals, mt_prediction *prediction, mt_error *err)
{
    for (int view = 0; view < mt_view_count(&p->session->config); view++) {
        mt_activity_phase("resize image");
        MT_TRY(fill_batch(p, lane, size, view, err));
        MT_TRY(add_proposals(p, lane, size, view, proposals, err));
        MT_TRY(queue_and_wait(p, lane, err));
        mt_merging_add(&lane->merging, view, lane->found);
    }
    mt_merging_finish(&lane->merging, lane->found);

    const mt_found found = lane->found;
    size_t count = 0;
    while (count < (size_t)*found.count && found.scores[count] >= p->threshold)
        count++;
    mt_text masks = {0};
    mt_detected_object *objects = NULL;
    mt_status status = found.masks ? paste_masks(p, found, size, count, &masks, err) : MT_OK;
    if (status == MT_OK) status = list_objects(p, found, count, &masks, &objects, err);
    mt_text_free(&masks);
    if (status == MT_OK) *prediction = (mt_prediction){size.width, size.height, count, objects};
    return status;
}
