/* proposals.h: the fixed proposals of a store's images, best first, in eight bytes each.
 * Ownership: the object borrows its store, which must outlive it, and owns all else.
 * Threads: threads may set different images at once. Afterwards it is read-only, so every worker
 *   and loader shares the one copy. */
#ifndef MT_DATA_PROPOSALS_H
#define MT_DATA_PROPOSALS_H

#include "data/store.h"

/* x1 y1 x2 y2, in units of 2^-k pixels. On each axis k is the largest with which the image's side
 * still fits, so whole pixels are exact up to a side of 65535. */
typedef struct {
    uint16_t corners[4];
} mt_packed_box;

typedef struct {
    const mt_packed_box *boxes;
    int count;
} mt_proposal_list;

typedef struct mt_proposals mt_proposals;

/* Every image starts with none, and keeps at most `limit`. Room is touched only as it is filled. */
mt_status mt_proposals_create(const mt_store *store, int limit, mt_proposals **out, mt_error *err);
/* Accepts NULL. */
void mt_proposals_free(mt_proposals *proposals);

/* `boxes` are `count` times x1 y1 x2 y2 in the pixels of the image as annotated, best first. They
 * are clipped to it; those that then have no area, or are not finite, are dropped. */
void mt_proposals_set(mt_proposals *proposals, size_t image, const float *boxes, size_t count);

const mt_store *mt_proposals_store(const mt_proposals *proposals);
int mt_proposals_limit(const mt_proposals *proposals);
mt_proposal_list mt_proposals_of(const mt_proposals *proposals, size_t image);
/* Of all images together. */
size_t mt_proposals_count(const mt_proposals *proposals);
/* A hash of every box, the same wherever they came from. It reads them all. */
uint64_t mt_proposals_fingerprint(const mt_proposals *proposals);

/* Pixels per unit on an axis of this many pixels. */
float mt_proposal_unit(int side);
/* Writes an image's best, at most `most`, as mt_proposals_set takes them. Returns how many. */
int mt_proposals_get(const mt_proposals *proposals, size_t image, int most, float *boxes);

/* All that mt_proposals_set writes, as words that are zero where it has not. Objects of one store
 * and limit, with each image set in one of them, are joined by adding these up. */
int64_t *mt_proposals_words(mt_proposals *proposals, size_t *count);

/* The object takes over a mapping, even on failure, and unmaps it when freed. */
mt_status mt_proposals_adopt(mt_proposals *proposals, void *mapping, size_t bytes, mt_error *err);
/* Gives an image boxes that lie in an adopted mapping. */
void mt_proposals_refer(mt_proposals *proposals, size_t image, mt_proposal_list list);

#endif
