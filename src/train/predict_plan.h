/* predict_plan.h: which images mt_predict does, with their ids and the names of their pictures.
 * All of it follows from the files and the options, and none from the devices.
 * Ownership: a zeroed plan is empty. It owns its strings; free it in every case.
 * Threads: one makes it; then any may read it. */
#ifndef MT_TRAIN_PREDICT_PLAN_H
#define MT_TRAIN_PREDICT_PLAN_H

#include "data/names.h"
#include "train/predictor.h"

typedef struct {
    char *path;    /* NULL for the built-in set */
    char *name;    /* in the results */
    char *picture; /* relative to the output folder */
    int64_t id;
    mt_size size;
    ptrdiff_t record; /* in the data set, or -1 */
} mt_planned_image;

typedef struct {
    mt_planned_image *images;
    size_t count, capacity;
    mt_store *builtin;           /* if the images are its */
    mt_class *classes;           /* the model's, with the results' ids; the names are borrowed */
    bool ids_made_up;            /* neither a data set's nor the files' names */
    mt_names unreadable, causes; /* side by side */
} mt_predict_plan;

/* Reads the headers of all files, and writes nothing. */
mt_status mt_predict_plan_images(mt_predict_plan *plan, const mt_predictor *predictor,
                                 const mt_predict_options *options, mt_error *err);
/* Once the model is loaded. */
mt_status mt_predict_plan_classes(mt_predict_plan *plan, const mt_predictor *predictor,
                                  mt_error *err);
/* Lists it and, unless many have been, warns. */
mt_status mt_predict_plan_unreadable(mt_predict_plan *plan, const char *name, const char *cause,
                                     const mt_log *log, mt_error *err);
void mt_predict_plan_free(mt_predict_plan *plan);

#endif
