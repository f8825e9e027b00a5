/* features_index.h: finds rows by their images' names and ids.
 * Ownership: a zeroed index is empty. It borrows the names; free it in every case.
 * Threads: read-only once sorted. */
#ifndef MT_DATA_FEATURES_INDEX_H
#define MT_DATA_FEATURES_INDEX_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t id;
    const char *name;
    uint32_t stem, end; /* where its last part starts, and its extension */
    uint32_t row;
} mt_feature_key;

typedef struct {
    mt_feature_key *by_stem, *by_id;
    size_t count;
} mt_feature_index;

mt_status mt_feature_index_reserve(mt_feature_index *index, size_t rows, mt_error *err);
/* For the next row. */
void mt_feature_index_add(mt_feature_index *index, const char *name, int64_t id);
void mt_feature_index_sort(mt_feature_index *index);
void mt_feature_index_free(mt_feature_index *index);

/* How many rows fit equally well, and the first two of them. */
typedef struct {
    size_t count;
    uint32_t rows[2];
} mt_feature_matches;

/* By the rules of mt_features_find. */
mt_feature_matches mt_feature_index_find(const mt_feature_index *index, const char *name,
                                         int64_t id);

#endif
