/* batch.h: puts a sample's pixels, boxes, masks and proposals into a micro-batch's block.
 * Ownership: a zeroed mt_workspace is ready. It keeps its buffers until mt_workspace_free.
 * Threads: one thread per workspace. Threads may fill different images of one block at once. */
#ifndef MT_DATA_BATCH_H
#define MT_DATA_BATCH_H

#include "data/image_cache.h"
#include "data/proposals.h"
#include "data/rle.h"
#include "data/sampler.h"
#include "math/batch_layout.h"

/* Where pictures come from. */
typedef struct {
    const mt_store *store;
    mt_image_cache *cache; /* or NULL */
    bool scaled_jpeg;
    const mt_proposals *proposals; /* of the store, for a shape with room for them */
} mt_picture_source;

typedef struct {
    bool names_phases; /* on the activity board; a worker that helps out keeps its own phase */
    mt_file_buffer file;
    mt_image image, spare;
    mt_resizer resizer;
    uint16_t *wide;
    size_t wide_capacity;
    mt_rle mask;
    uint32_t last_image; /* that it took from the store: after MT_ERR_INPUT, the one at fault */
} mt_workspace;

/* The most objects that any image has to train on; at least 1. */
int mt_truth_capacity(const mt_store *store);
/* Room for the runs of those objects' masks; at least 1. */
int mt_mask_capacity(const mt_store *store);

/* The smallest size that holds both. */
mt_size mt_size_union(mt_size a, mt_size b);
mt_size mt_size_padded(mt_size size, int multiple);

/* Once for each micro-batch, before its images are filled. */
void mt_batch_clear(mt_batch_shape shape, void *block);
/* Fills image `index` of the block. It gets the parts that the shape has room for. MT_ERR_INPUT
 * means that a file cannot be read or decoded; any failure leaves the block untouched but for
 * pixels and run ends. */
mt_status mt_batch_fill(mt_workspace *workspace, const mt_picture_source *source,
                        const mt_sample *sample, mt_batch_shape shape, int index, void *block,
                        mt_error *err);
/* That one part of it: the best of the sample's images, moved with them. */
void mt_batch_write_proposals(const mt_proposals *proposals, const mt_sample *sample,
                              mt_batch_shape shape, int index, void *block);
/* The only image of a block, for evaluation, from the one that is decoded in the workspace. */
mt_status mt_batch_fill_decoded(mt_workspace *workspace, mt_size original, const mt_sample *sample,
                                mt_batch_shape shape, void *block, mt_error *err);
/* In place of an image: the sample's size, black and without boxes. */
void mt_batch_fill_blank(const mt_store *store, const mt_sample *sample, mt_batch_shape shape,
                         int index, void *block);
void mt_workspace_free(mt_workspace *workspace);

#endif
