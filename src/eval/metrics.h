/* metrics.h: the start of an mt_metrics, to which each measure adds its part.
 * Threads: no shared state. */
#ifndef MT_EVAL_METRICS_H
#define MT_EVAL_METRICS_H

#include "data/store.h"
#include "mtrain/metrics.h"

/* How many proposals MT_PROPOSALS_100 or MT_PROPOSALS_1000 stands for. */
static inline int mt_proposal_limit(int index)
{
    return index == MT_PROPOSALS_100 ? 100 : 1000;
}

/* Nothing is measured yet, and there are no classes. */
void mt_metrics_begin(mt_metrics *metrics, size_t images);
/* Adds the truth's classes, unless they are there. */
mt_status mt_metrics_add_classes(mt_metrics *metrics, const mt_store *truth, mt_error *err);

#endif
