/* check.h: the parts of mt_check_data.
 * Ownership: mt_check_data owns the checker and all in it, but for the result, which is its
 * caller's. Threads: the caller's; some parts use more inside the call. */
#ifndef MT_TRAIN_CHECK_H
#define MT_TRAIN_CHECK_H

#include "data/pieces.h"
#include "train/plan.h"
#include "train/session.h"

typedef struct {
    mt_session *session; /* with the config of the stage at hand */
    mt_config *config;   /* of the whole run */
    mt_plan plan;
    mt_pieces pieces;
    /* As a run would have them, but for images of unknown size. Either may be NULL. */
    mt_store *train, *val;
    mt_check_result *result;
} mt_checker;

/* With no model in the job, the data decides: questions, unless it has boxes and no features are
 * given. */
mt_status mt_check_is_of_questions(const mt_checker *checker, bool *questions, mt_error *err);
/* All of checking such data, up to the verdict. */
mt_status mt_check_questions(mt_checker *checker, mt_error *err);

/* Decodes every image, and notes those that come twice. */
mt_status mt_check_pictures(mt_checker *checker, mt_error *err);
/* Fills the result's splits and classes, and notes what is odd about classes and repeated boxes. */
mt_status mt_check_labels(mt_checker *checker, mt_error *err);

/* The rest need `train`, and a config resolved for it. */
mt_status mt_check_anchors(mt_checker *checker, mt_error *err);
mt_status mt_check_proposals(mt_checker *checker, mt_error *err);
/* Also needs the session's devices. The result keeps each device's most demanding stage. */
mt_status mt_check_memory(mt_checker *checker, const mt_stage *stage, mt_corpus train,
                          mt_corpus val, mt_error *err);
/* Refuses a folder that holds images of the data set. */
mt_status mt_draw_samples(mt_checker *checker, const char *folder, mt_error *err);

#endif
