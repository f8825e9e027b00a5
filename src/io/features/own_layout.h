/* own_layout.h: our own feature file, for its reader and its writer. In order:
 *   the header;
 *   the index: an int64 id for each row, then the recipe and each row's name, each ended by a NUL;
 *   if compressed, a uint64 for each row: where it ends, counted from the first;
 *   zeros up to a multiple of 4096, and the rows. A compressed row is one Zstandard frame. */
#ifndef MT_IO_FEATURES_OWN_LAYOUT_H
#define MT_IO_FEATURES_OWN_LAYOUT_H

#include "base/hash.h"
#include "base/memory.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are stored as they are");

#define MT_FEATURE_MAGIC "\x89MTFEAT\n"
enum { MT_FEATURE_MAGIC_BYTES = 8, MT_FEATURE_VERSION = 1 };

typedef struct {
    char magic[MT_FEATURE_MAGIC_BYTES];
    uint32_t version;
    uint16_t type; /* an mt_stored_type */
    uint16_t compressed;
    uint32_t height, width, channels, rows;
    uint64_t index_bytes;
    uint64_t hash; /* of all above, and of the index */
    /* Only these change while the file is written. */
    uint64_t rows_done;
    uint64_t stamp; /* of what those rows were made from; 0 once it is finished */
} mt_feature_header;

static inline uint64_t mt_feature_hash(const mt_feature_header *header, const void *index)
{
    return mt_hash_bytes(mt_hash_bytes(MT_HASH_START, header, offsetof(mt_feature_header, hash)),
                         index, header->index_bytes);
}

static inline uint64_t mt_feature_ends_offset(const mt_feature_header *header)
{
    return sizeof *header + header->index_bytes;
}

static inline uint64_t mt_feature_rows_offset(const mt_feature_header *header)
{
    const uint64_t ends = header->compressed ? header->rows * sizeof(uint64_t) : 0;
    return mt_round_up(mt_feature_ends_offset(header) + ends, 4096);
}

#endif
