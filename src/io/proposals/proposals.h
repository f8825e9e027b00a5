/* proposals.h: reads fixed proposals in any known format, and writes our own file.
 * docs/proposals.md describes the formats.
 * Ownership: the caller frees what is read with mt_proposals_free, before the store.
 * Threads: no shared state. Each call returns MT_STOPPED soon after `stop` asks. */
#ifndef MT_IO_PROPOSALS_PROPOSALS_H
#define MT_IO_PROPOSALS_PROPOSALS_H

#include "base/config.h"
#include "base/stop.h"
#include "data/problems.h"
#include "data/proposals.h"

typedef struct {
    const mt_store *store;
    /* Reads data.proposals. Otherwise data.val_proposals, if that is set. */
    bool training;
    int limit; /* for each image; 0 means data.proposals_train or data.proposals_test */
    const mt_log *log;
    mt_stop stop;
    mt_problems *problems; /* where a check collects what is wrong, or NULL */
} mt_proposal_request;

extern const mt_problem_kind mt_bad_proposals;

/* It is an input error if no file is named, if an image has no entry, or if the boxes do not fit
 * their images. Our own file is mapped, not copied. */
mt_status mt_proposals_read(const mt_data_config *data, const mt_proposal_request *request,
                            mt_proposals **out, mt_error *err);

/* Writes those of `count` splits as one file of our own, which appears only when whole. */
mt_status mt_proposals_write(const char *path, const mt_proposals *const *splits, size_t count,
                             mt_stop stop, mt_error *err);

#endif
