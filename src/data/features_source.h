/* features_source.h: one file or folder of features, as its reader hands it to mt_features.
 * Ownership: a source is allocated by its reader, as the first member of a larger struct. It owns
 *   its fields; mt_feature_source_free releases all, also after a failure.
 * Threads: read-only once open; `expect` and `read` are called from many at once. */
#ifndef MT_DATA_FEATURES_SOURCE_H
#define MT_DATA_FEATURES_SOURCE_H

#include "data/features.h"
#include "data/names.h"

enum { MT_MAX_FEATURE_ROWS = 100000000, MT_MAX_FEATURE_VALUES = 1 << 28 /* in a row */ };

/* A thread's scratch, which grows by mt_reserve. */
typedef struct {
    void *memory;
    size_t capacity;
} mt_feature_buffer;

/* For a row as it is in the file, once it is unpacked, and as floats in the file's order. */
typedef struct {
    mt_feature_buffer stored, unpacked, floats;
} mt_feature_scratch;

typedef struct mt_feature_source mt_feature_source;

typedef struct {
    /* Starts the disk on a row, and does not wait. May be NULL. */
    void (*expect)(const mt_feature_source *source, size_t row);
    mt_status (*read)(const mt_feature_source *source, size_t row, mt_feature_scratch *scratch,
                      float *out, mt_error *err);
    /* Called once before any read, with `kept_bytes` set. May be NULL. */
    mt_status (*keep)(mt_feature_source *source, mt_error *err);
    void (*close)(mt_feature_source *source);
} mt_feature_reader;

struct mt_feature_source {
    const mt_feature_reader *reader;
    char *path;
    mt_feature_shape shape;
    mt_names names;      /* one for each row */
    int64_t *ids;        /* NULL: from the names */
    char *recipe;        /* or NULL */
    uint64_t bytes;      /* of the rows as they are stored */
    uint64_t kept_bytes; /* the first of those, which stay in memory once they are read */
};

/* A zeroed struct of `size` bytes that starts with a source; NULL on failure. */
void *mt_feature_source_create(size_t size, const mt_feature_reader *reader, const char *path,
                               mt_error *err);
/* Accepts NULL. */
void mt_feature_source_free(mt_feature_source *source);

/* Takes over the sources, even on failure. Of `budget` bytes, the first sources get theirs first.
 */
mt_status mt_features_create(mt_feature_source *const *sources, size_t count, bool pooled,
                             uint64_t budget, mt_features **out, mt_error *err);

/* The number that ends a name before its extension, or -1. */
int64_t mt_image_id_of(const char *name);
/* The mean of a row's cells. */
void mt_features_pool(mt_feature_shape shape, const float *grid, float *mean);

#endif
