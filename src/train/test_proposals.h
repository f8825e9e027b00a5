/* test_proposals.h: the fixed proposals that a finished model may need, as the job names them.
 * Ownership: the caller frees them with mt_proposals_free, before the store.
 * Threads: the session's. */
#ifndef MT_TRAIN_TEST_PROPOSALS_H
#define MT_TRAIN_TEST_PROPOSALS_H

#include "train/session.h"

/* Once the model is configured. Fails if it needs proposals and none are named, and warns if it has
 * no use for the job's. Those then come before data.val_proposals. */
mt_status mt_test_proposals_check(mt_session *session, mt_error *err);
/* NULL for a model that makes its own. */
mt_status mt_test_proposals_read(const mt_session *session, const mt_store *store,
                                 mt_proposals **out, mt_error *err);

#endif
