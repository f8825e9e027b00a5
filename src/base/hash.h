/* hash.h: FNV-1a, for fingerprints and for turning names into numbers. It resists no attacker.
 * Threads: no shared state. */
#ifndef MT_BASE_HASH_H
#define MT_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define MT_HASH_START UINT64_C(0xcbf29ce484222325)

/* Continues `hash`, which is MT_HASH_START at first. */
static inline uint64_t mt_hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* The same for numbers, each as its eight bytes from the lowest. */
static inline uint64_t mt_hash_numbers(uint64_t hash, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < 8 * count; i++)
        hash = mt_hash_bytes(hash, &(uint8_t){(uint8_t)((uint64_t)numbers[i / 8] >> i % 8 * 8)}, 1);
    return hash;
}

#endif
