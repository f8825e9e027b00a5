/* predict.h: detect objects with a trained model, image by image or in many files at once.
 * Zero an options struct and set what you need: a zero or NULL field means its default.
 * Ownership: as stated per call.
 * Threads: each call blocks. None may be made from a callback of this library. */
#ifndef MTRAIN_PREDICT_H
#define MTRAIN_PREDICT_H

#include "mtrain/mtrain.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A threshold that keeps every detection, as 0 asks for the default. */
#define MT_KEEP_ALL (-1.0)

typedef struct {
    mt_job job; /* needs `weights`; has no ranks. `data` names the classes of weights that do not */
    /* The lowest score to keep. By default the one with the best F1 on validation, else 0.5. */
    double threshold;
} mt_predictor_options;

typedef struct {
    float x1, y1, x2, y2; /* in pixels from the top left corner of the upright image */
    float score;
    int class_index;        /* among the model's classes, from 0 */
    int64_t class_id;       /* as in the annotations that it was trained on */
    const char *class_name; /* UTF-8; lent until the predictor is closed */
    /* NULL unless the model gives masks. The `counts` string of COCO's run-length encoding, at the
     * image's size; it is freed with the prediction. */
    const char *mask;
} mt_detected_object;

typedef struct {
    int width, height; /* of the upright image */
    size_t count;
    mt_detected_object *objects; /* by falling score */
} mt_prediction;

/* Accepts a zeroed prediction, which is what a failed call leaves. */
void mt_prediction_free(mt_prediction *prediction);

/* Fills `bitmap`, which has `height` rows of `width` bytes, with 1 where the mask of object `index`
 * is and 0 elsewhere. Any thread may call it, also after the predictor is closed. */
mt_status mt_prediction_mask(const mt_prediction *prediction, size_t index, uint8_t *bitmap,
                             mt_error *err);

/* A model that stays loaded on the job's devices. An RPN alone gives its proposals, as objects of
 * the one class "object". */
typedef struct mt_predictor mt_predictor;

/* The options are borrowed for the call; the job's callbacks are used until it is closed. */
mt_status mt_predictor_open(const mt_predictor_options *options, mt_predictor **predictor,
                            mt_error *err);
/* Once no other call is using it. Accepts NULL. */
void mt_predictor_close(mt_predictor *predictor);

double mt_predictor_threshold(const mt_predictor *predictor);

/* Any number of threads may make the next three calls at once, and two per device keep all devices
 * busy. A bad image fails its own call alone; after a device has failed, every call does. */

/* A JPEG or PNG file, turned upright as its EXIF orientation says. */
mt_status mt_predictor_run_file(mt_predictor *predictor, const char *path,
                                mt_prediction *prediction, mt_error *err);
/* Three bytes a pixel, with rows `stride` bytes apart; 0 means 3 * width. */
mt_status mt_predictor_run_rgb(mt_predictor *predictor, const uint8_t *pixels, int width,
                               int height, size_t stride, mt_prediction *prediction, mt_error *err);

typedef struct {
    const char *path; /* a file; or NULL, and pixels as above */
    const uint8_t *pixels;
    int width, height;
    size_t stride;
    /* For a model with no RPN, and for no other: `proposal_count` times x1 y1 x2 y2, as in an
     * mt_detected_object, best first. The first data.proposals_test are used. */
    const float *proposals;
    size_t proposal_count;
} mt_predictor_input;

/* Either of those, with proposals. */
mt_status mt_predictor_run(mt_predictor *predictor, const mt_predictor_input *input,
                           mt_prediction *prediction, mt_error *err);

typedef struct {
    /* As for a predictor. The results take their ids from `data`, if it is set. A model with no RPN
     * needs `proposals`. */
    mt_job job;
    double threshold; /* as for a predictor */
    /* Files, folders and patterns, ended by NULL. With none: the images of `data`, or for a model
     * of the built-in set a few of its pictures. */
    const char *const *images;
    const char *split; /* of `data`; by default val, else test, else the only one */
    const char *out;   /* the folder for the pictures, results.json and images.json */
    bool no_pictures;
} mt_predict_options;

typedef struct {
    bool written;  /* results.json and images.json; if not, the rest is zero */
    size_t images; /* that were done */
    size_t images_without_detections, unreadable, detections;
    double threshold;
} mt_predict_summary;

/* What `mtrain predict` does. Unreadable images give MT_ERR_INPUT and a request to stop gives
 * MT_STOPPED, both after the results of the other images, or of those done, are written. */
mt_status mt_predict(const mt_predict_options *options, mt_predict_summary *summary, mt_error *err);

#ifdef __cplusplus
}
#endif

#endif
