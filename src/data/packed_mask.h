/* packed_mask.h: the bytes in which a store keeps one mask, without loss. They are never saved.
 * Ownership: packing appends to the caller's text; the other calls only read the bytes.
 * Threads: no shared state. */
#ifndef MT_DATA_PACKED_MASK_H
#define MT_DATA_PACKED_MASK_H

#include "data/polygons.h"

/* There is at least one polygon. With `fractions`, they are those of the image's size. */
void mt_pack_polygons(const mt_polygons *polygons, bool fractions, mt_text *out);
void mt_pack_runs(const mt_rle *rle, mt_text *out);

typedef struct {
    const char *string; /* as by mt_rle_to_string; NULL if the mask is made of polygons */
    int width, height;
} mt_packed_runs;

mt_packed_runs mt_unpack_runs(const char *packed);
/* In the pixels of an image of that size. */
mt_status mt_unpack_polygons(const char *packed, int width, int height, mt_polygons *polygons,
                             mt_error *err);

size_t mt_packed_mask_bytes(const char *packed);
/* No fewer than the runs that it has on such an image. */
size_t mt_packed_mask_run_bound(const char *packed, int width, int height);
/* Continues `hash` with what decides the pixels, so that fractions hash as their pixels do. */
uint64_t mt_packed_mask_hash(uint64_t hash, const char *packed, int width, int height);

#endif
