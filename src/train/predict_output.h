/* predict_output.h: the folder that mt_predict writes. docs/predict.md describes its files.
 * Ownership: it borrows the folder's name and the plan. Once it has been opened, close it, also
 *   after a failure.
 * Threads: any number may write pictures; the rest is for one. */
#ifndef MT_TRAIN_PREDICT_OUTPUT_H
#define MT_TRAIN_PREDICT_OUTPUT_H

#include "io/font.h"
#include "train/predict_plan.h"

/* A JSON list that is written as it grows. */
typedef struct {
    mt_writer writer;
    bool open;
    mt_text pending;
    size_t count;
} mt_growing_list;

typedef struct {
    const char *folder;
    const mt_predict_plan *plan;
    bool pictures, of_proposals;
    mt_font *font; /* NULL if there are no labels */
    mt_growing_list results, images;
} mt_predict_output;

/* predict_names.c. Makes the names of the plan's pictures fit and distinct, and refuses a folder in
 * which any file would replace an input. */
mt_status mt_predict_name_outputs(mt_predict_plan *plan, const mt_predict_options *options,
                                  mt_stop stop, mt_error *err);

#define MT_RESULTS_NAME "results.json"
#define MT_IMAGES_NAME "images.json"

mt_status mt_predict_output_open(mt_predict_output *output, const mt_predict_plan *plan,
                                 const mt_predictor *predictor, const mt_predict_options *options,
                                 mt_error *err);
/* Draws on `picture`, which is the image at its full size. */
mt_status mt_predict_output_picture(const mt_predict_output *output, const mt_planned_image *image,
                                    const mt_prediction *prediction, mt_image *picture,
                                    mt_error *err);
mt_status mt_predict_output_add(mt_predict_output *output, const mt_planned_image *image,
                                const mt_prediction *prediction, mt_error *err);
/* Puts both JSON files in place. */
mt_status mt_predict_output_commit(mt_predict_output *output, const mt_predictor *predictor,
                                   bool stopped, mt_error *err);
/* Discards what was not committed. */
void mt_predict_output_close(mt_predict_output *output);

#endif
