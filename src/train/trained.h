/* trained.h: a finished model, as evaluation, prediction and export take it from the job's weights.
 * Ownership: a zeroed mt_trained is empty. Close it also after a failure.
 * Threads: one thread. */
#ifndef MT_TRAIN_TRAINED_H
#define MT_TRAIN_TRAINED_H

#include "train/session.h"

/* Its classes are known once it is loaded. */
typedef mt_import mt_trained;

/* Opens the weights and configures the session: from them, then from the job. */
mt_status mt_trained_open(mt_trained *trained, mt_session *session, mt_error *err);
/* Fails, with that advice, if they answer questions. */
mt_status mt_trained_require_boxes(const mt_trained *trained, const char *advice, mt_error *err);
/* Builds the session's model and fills its `start`. Devices must have been chosen. `data`, unless
 * NULL, names the classes of weights that do not, and must then outlive `trained`. */
mt_status mt_trained_load(mt_trained *trained, mt_session *session, const mt_store *data,
                          mt_error *err);
void mt_trained_close(mt_trained *trained);

#endif
