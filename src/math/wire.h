/* wire.h: gradient sums as they travel between ranks when they need not be exact. */
#ifndef MT_MATH_WIRE_H
#define MT_MATH_WIRE_H

#include "math/update.h"

#include <stdbool.h>

MT_INLINE float mt_from_fixed(int64_t sum)
{
    return (float)sum * (1 / MT_FIXED_ONE);
}

/* Rounding and residuals can take a total past what exact terms add up to. */
MT_INLINE float mt_bounded_total(float total)
{
    return fabsf(total) <= mt_fixed_limit(1) ? total : copysignf(mt_fixed_limit(1), total);
}

/* A granule at one bit a value (Seide et al. 2014): each value is sent as the mean of its side of
 * zero. Zeros at the end are on neither side, so the padding after a parameter stays zero. Nothing
 * else resets it, and an error there would be multiplied by the number of ranks at every step. */
typedef struct {
    uint32_t positive[2]; /* a bit for each value, from the lowest */
    uint32_t levels;      /* from the lowest bit: the sizes of both means, and the last place */
} mt_sign_block;

enum {
    MT_LEVEL_BITS = 13, /* a float's exponent and five bits of its fraction */
    MT_LEVEL_SHIFT = 31 - MT_LEVEL_BITS,
    /* So that all back ends round alike, lane l of these sums values l, l + 8... of a side in turn,
     * and then the upper half of the lanes is added to the lower until one is left. */
    MT_SIDE_LANES = 8
};

typedef struct {
    float positive, negative;
    int last; /* the values after this place are zero */
} mt_sides;

MT_INLINE int mt_count_bits(uint64_t bits)
{
#ifdef __CUDA_ARCH__
    return __popcll(bits);
#else
    return __builtin_popcountll(bits);
#endif
}

/* Rounds to nearest, ties away from zero. */
MT_INLINE uint32_t mt_encode_level(float sum, int count)
{
    const float size = fabsf(sum) / (float)mt_max_int(count, 1);
    uint32_t bits;
    memcpy(&bits, &size, sizeof bits);
    return (bits + (1U << (MT_LEVEL_SHIFT - 1))) >> MT_LEVEL_SHIFT;
}

MT_INLINE float mt_decode_level(uint32_t level)
{
    const uint32_t bits = (level & ((1U << MT_LEVEL_BITS) - 1)) << MT_LEVEL_SHIFT;
    float size;
    memcpy(&size, &bits, sizeof size);
    return size;
}

/* `sums` holds the sum of each side. */
MT_INLINE mt_sign_block mt_encode_signs(uint64_t positive, mt_sides sums)
{
    const int count = mt_count_bits(positive);
    const mt_sign_block block = {{(uint32_t)positive, (uint32_t)(positive >> 32)},
                                 mt_encode_level(sums.positive, count) |
                                     mt_encode_level(sums.negative, sums.last + 1 - count)
                                         << MT_LEVEL_BITS |
                                     (uint32_t)sums.last << 2 * MT_LEVEL_BITS};
    return block;
}

MT_INLINE mt_sides mt_decode_means(uint32_t levels)
{
    const mt_sides means = {mt_decode_level(levels), -mt_decode_level(levels >> MT_LEVEL_BITS),
                            (int)(levels >> 2 * MT_LEVEL_BITS)};
    return means;
}

MT_INLINE float mt_sent_value(mt_sides means, int place, bool positive)
{
    return positive ? means.positive : place <= means.last ? means.negative : 0;
}

#endif
