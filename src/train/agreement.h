/* agreement.h: checks that all ranks are about to do the same job.
 * Threads: one; the call is for all ranks at once. */
#ifndef MT_TRAIN_AGREEMENT_H
#define MT_TRAIN_AGREEMENT_H

#include "train/session.h"

/* Compares the program, the kind of device and the config with rank 0's, and then `facts`, which it
 * frees: further lines of the form "name = value". The error names the first line that differs. */
mt_status mt_check_agreement(const mt_session *session, mt_text *facts, mt_error *err);
/* The same for a job that runs the weights in `start` on one split or two. The last two may be
 * none. */
mt_status mt_check_same_inputs(const mt_session *session, mt_corpus split, mt_corpus other,
                               const mt_proposals *proposals, mt_error *err);
/* Appends such a line. The split may be none. */
void mt_describe_data(const char *name, const mt_corpus *split, uint64_t fingerprint,
                      mt_text *facts);

/* Replaces `text` by rank 0's. */
mt_status mt_share_text(mt_ranks *ranks, mt_text *text, mt_error *err);

#endif
