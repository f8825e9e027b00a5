/* propose.h: runs a model's RPN over a split, on all devices and ranks.
 * Ownership: the proposals are the caller's.
 * Threads: the session's own. It starts and joins a worker per device. */
#ifndef MT_TRAIN_PROPOSE_H
#define MT_TRAIN_PROPOSE_H

#include "train/session.h"

/* For all ranks, each of which gets the whole. The session has its devices, a resolved config, a
 * model that gives proposals and its weights in `start`, which stay; none of its workers is
 * running. Every image gets its best rpn.post_nms_train boxes, whatever the number of devices, and
 * one that data.skip_unreadable lets pass gets none. A request to stop gives MT_STOPPED in all
 * ranks. */
mt_status mt_session_propose(mt_session *session, const mt_store *store, mt_proposals **out,
                             mt_error *err);

#endif
