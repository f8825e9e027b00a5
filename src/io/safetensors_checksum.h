/* safetensors_checksum.h: our checksum, which other readers see as ordinary metadata. It opens the
 * header, and is the CRC-32 of every byte that follows its digits.
 * Threads: no shared state. */
#ifndef MT_IO_SAFETENSORS_CHECKSUM_H
#define MT_IO_SAFETENSORS_CHECKSUM_H

#include "io/safetensors_format.h"

#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

#define MT_CHECKSUM_KEY "mtrain.crc32"
#define MT_CHECKSUM_OPENING "{\"" MT_SAFETENSORS_METADATA "\":{\"" MT_CHECKSUM_KEY "\":\""

enum {
    MT_CHECKSUM_DIGITS = 8,
    MT_CHECKSUM_OFFSET = sizeof(uint64_t) + sizeof MT_CHECKSUM_OPENING - 1, /* in the file */
    MT_CHECKSUM_END = MT_CHECKSUM_OFFSET + MT_CHECKSUM_DIGITS,
    MT_CHECKSUM_PIECE = 1 << 18 /* small enough to be summed and copied while in the cache */
};

/* Continues `sum`, which is 0 at first. */
static inline uint32_t mt_checksum_add(uint32_t sum, const void *bytes, size_t size)
{
    return (uint32_t)crc32_z(sum, bytes, size);
}

typedef struct {
    char text[MT_CHECKSUM_DIGITS + 1];
} mt_checksum_text;

static inline mt_checksum_text mt_checksum_digits(uint32_t sum)
{
    mt_checksum_text digits;
    snprintf(digits.text, sizeof digits.text, "%08" PRIx32, sum);
    return digits;
}

#endif
