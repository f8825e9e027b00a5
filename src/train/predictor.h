/* predictor.h: the inside of an mt_predictor. A worker per device serves the images that callers
 * have made ready in lanes, so that decoding and drawing run on the callers' threads.
 * Ownership: a predictor owns its session, threads and lanes, and copies the job.
 * Threads: one sets it up and one frees it, both on the session's board. Between, any may take a
 *   lane; its `workspace` and `file` are then that thread's. */
#ifndef MT_TRAIN_PREDICTOR_H
#define MT_TRAIN_PREDICTOR_H

#include "data/batch.h"
#include "mtrain/predict.h"
#include "train/merging.h"
#include "train/trained.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    mt_workspace workspace;
    mt_encoded file; /* that was loaded last */

    enum { MT_LANE_FREE, MT_LANE_TAKEN, MT_LANE_QUEUED, MT_LANE_RUNNING } state;
    uint64_t ticket; /* its place in the queue */
    bool served;
    void *block;
    mt_batch batch;
    mt_found found;
    mt_merging merging;
} mt_lane;

/* An image's fixed proposals, as mt_proposals_set takes them. */
typedef struct {
    const float *boxes;
    size_t count;
} mt_given_boxes;

struct mt_predictor {
    mt_job job;
    mt_session *session;
    mt_board *board;
    mt_trained trained;
    mt_store *data;          /* the job's split, or NULL */
    const mt_class *classes; /* of the results, once it has started */
    size_t class_count;
    double threshold;
    mt_batch_shape largest;
    mt_lane *lanes;
    int lane_count;
    pthread_t host; /* runs the team of workers */
    bool hosting;
    atomic_int calls; /* under way; with none, standing still is no stall */

    pthread_mutex_t lock; /* guards the lanes' states and tickets, and all below */
    pthread_cond_t queued, changed;
    uint64_t tickets;
    bool ready, closing;
    mt_error failure;
};

/* Reads the weights' config and the job's data, and chooses the threshold. The calling thread joins
 * the board, and the first of the `calls` begins. Free the predictor also after a failure. */
mt_status mt_predictor_create(const mt_job *job, const char *split, double threshold,
                              mt_predictor **out, mt_error *err);
/* Loads the model onto the devices. `useful` is as for mt_devices_choose. No image will have a
 * batch of more pixels than `largest`. */
mt_status mt_predictor_start(mt_predictor *predictor, int useful, mt_batch_shape largest,
                             mt_error *err);
/* Accepts NULL. */
void mt_predictor_free(mt_predictor *predictor);

/* The largest batch for an image of that size. */
mt_batch_shape mt_predictor_shape(const mt_predictor *predictor, mt_size size);

/* Waits for a free one. */
mt_lane *mt_predictor_take_lane(mt_predictor *predictor);
void mt_predictor_leave_lane(mt_predictor *predictor, mt_lane *lane);

/* Puts a file, as an image of that size, in the lane's workspace; with data.scaled_jpeg perhaps at
 * a fraction of it. */
mt_status mt_predictor_load(const mt_predictor *predictor, mt_lane *lane, const char *path,
                            mt_size size, mt_error *err);
/* Detects in the image of the lane's workspace, which stands for one of that size. `proposals`
 * matter only if the model needs them. */
mt_status mt_predictor_detect(mt_predictor *predictor, mt_lane *lane, mt_size size,
                              mt_given_boxes proposals, mt_prediction *prediction, mt_error *err);

#endif
