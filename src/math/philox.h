/* philox.h: counter-based random numbers (Philox4x32-10, the words of cuRAND).
 * A stream is named by seed, purpose and position, never by worker, so whichever thread or device
 * handles a sample draws the same numbers. There is no shared state. */
#ifndef MT_MATH_PHILOX_H
#define MT_MATH_PHILOX_H

#include "math/inline.h"

#include <stdint.h>

/* Append only: the values decide what a seed trains. */
typedef enum {
    MT_RANDOM_INIT,         /* position: hash of the parameter's name */
    MT_RANDOM_ORDER,        /* position: epoch */
    MT_RANDOM_AUGMENT,      /* position: sample */
    MT_RANDOM_ANCHORS,      /* position: sample */
    MT_RANDOM_ROIS,         /* position: sample */
    MT_RANDOM_BUILTIN_DATA, /* position: image */
    MT_RANDOM_DROPOUT,      /* position: sample */
    MT_RANDOM_ANSWER        /* position: sample */
} mt_random_purpose;

typedef struct {
    uint32_t word[4];
} mt_philox_block;

MT_INLINE mt_philox_block mt_philox(mt_philox_block counter, uint64_t key)
{
    uint32_t c0 = counter.word[0], c1 = counter.word[1], c2 = counter.word[2], c3 = counter.word[3];
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++) {
        const uint64_t p0 = (uint64_t)0xD2511F53U * c0, p1 = (uint64_t)0xCD9E8D57U * c2;
        c0 = (uint32_t)(p1 >> 32) ^ c1 ^ k0;
        c1 = (uint32_t)p1;
        c2 = (uint32_t)(p0 >> 32) ^ c3 ^ k1;
        c3 = (uint32_t)p0;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    const mt_philox_block out = {{c0, c1, c2, c3}};
    return out;
}

/* Words 4 * block to 4 * block + 3 of a stream. */
MT_INLINE mt_philox_block mt_random_block(uint64_t seed, mt_random_purpose purpose,
                                          uint64_t position, uint32_t block)
{
    const mt_philox_block counter = {
        {block, (uint32_t)purpose, (uint32_t)position, (uint32_t)(position >> 32)}};
    return mt_philox(counter, seed);
}

/* Dropout's words 4 * block to 4 * block + 3 for a sample. Each layer has a stream of its own. */
MT_INLINE mt_philox_block mt_dropout_block(uint64_t seed, int layer, uint64_t position,
                                           uint32_t block)
{
    const mt_philox_block counter = {{block, (uint32_t)MT_RANDOM_DROPOUT | (uint32_t)layer << 16,
                                      (uint32_t)position, (uint32_t)(position >> 32)}};
    return mt_philox(counter, seed);
}

/* An element is dropped if its word is below this. `rate` is in [0, 1). */
MT_INLINE uint32_t mt_dropout_threshold(float rate)
{
    return (uint32_t)(rate * 4294967296.0F);
}

/* A stream read in order. */
typedef struct {
    uint64_t seed, position;
    mt_random_purpose purpose;
    uint64_t drawn;
    mt_philox_block block;
} mt_random;

MT_INLINE mt_random mt_random_open(uint64_t seed, mt_random_purpose purpose, uint64_t position)
{
    const mt_random random = {seed, position, purpose, 0, {{0, 0, 0, 0}}};
    return random;
}

MT_INLINE uint32_t mt_random_word(mt_random *random)
{
    if (random->drawn % 4 == 0)
        random->block = mt_random_block(random->seed, random->purpose, random->position,
                                        (uint32_t)(random->drawn / 4));
    return random->block.word[random->drawn++ % 4];
}

/* In [0, 1). */
MT_INLINE double mt_random_uniform(mt_random *random)
{
    return mt_random_word(random) * (1.0 / 4294967296.0);
}

/* In [0, count). */
MT_INLINE uint32_t mt_random_below(mt_random *random, uint32_t count)
{
    return (uint32_t)(((uint64_t)mt_random_word(random) * count) >> 32);
}

#endif
