/* bf16.h: bfloat16, kept as the upper half of a float. */
#ifndef MT_MATH_BF16_H
#define MT_MATH_BF16_H

#include "math/inline.h"

#include <stdint.h>
#include <string.h>

MT_INLINE float mt_bf16_to_float(uint16_t half)
{
    const uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to nearest, ties to even. A NaN stays a NaN. */
MT_INLINE uint16_t mt_float_to_bf16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t rounded = bits + 0x7fffU + (bits >> 16 & 1);
    return (uint16_t)(((bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : rounded) >> 16);
}

#endif
