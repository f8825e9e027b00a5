/* batch_needs.h: what a model wants in a batch. With none of these, it is pixels and the truth's
 * boxes. */
#ifndef MT_DATA_BATCH_NEEDS_H
#define MT_DATA_BATCH_NEEDS_H

#include <stdbool.h>

typedef struct {
    bool masks;              /* of the truth, in training */
    bool training_proposals; /* fixed ones, in training */
    bool test_proposals;     /* fixed ones, outside training */
    bool questions;          /* words, a target and stored features, in place of pixels and boxes */
    bool feature_grid;       /* those features cell by cell; else their mean, as one cell */
} mt_model_needs;

#endif
