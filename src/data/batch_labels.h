/* batch_labels.h: the parts of mt_batch_fill that batch_labels.c does. Private to batch.c. */
#ifndef MT_DATA_BATCH_LABELS_H
#define MT_DATA_BATCH_LABELS_H

#include "data/batch.h"

void mt_batch_write_truth(const mt_store *store, const mt_sample *sample, mt_batch_shape shape,
                          int index, void *block);
/* A failure leaves no span behind. */
mt_status mt_batch_write_masks(mt_workspace *workspace, const mt_store *store,
                               const mt_sample *sample, mt_batch_shape shape, int index,
                               void *block, mt_error *err);

#endif
