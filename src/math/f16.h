/* f16.h: IEEE half precision, kept as its bits. Loops over these vectorise. */
#ifndef MT_MATH_F16_H
#define MT_MATH_F16_H

#include "math/inline.h"

#include <stdint.h>
#include <string.h>

MT_INLINE float mt_f16_to_float(uint16_t half)
{
    const uint32_t size = half & 0x7fffU;
    const float subnormal = (float)(int32_t)size * 0x1p-24F;
    uint32_t bits;
    memcpy(&bits, &subnormal, sizeof bits);
    if (size >= 0x400U) bits = (size << 13) + (size >= 0x7c00U ? 224U << 23 : 112U << 23);
    bits |= (uint32_t)(half & 0x8000U) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Rounds to nearest, ties to even. A NaN stays a NaN. */
MT_INLINE uint16_t mt_float_to_f16(float value)
{
    uint32_t bits, subnormal;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t size = bits & 0x7fffffffU;
    /* Beside a half, a float's last bit is worth 2^-24, so the sum does the rounding. */
    const float sum = (value < 0 ? -value : value) + 0.5F;
    memcpy(&subnormal, &sum, sizeof subnormal);
    const uint32_t half = size > 0x7f800000U   ? 0x7e00U
                          : size >= 143U << 23 ? 0x7c00U
                          : size < 113U << 23
                              ? subnormal - (126U << 23)
                              : (size - (112U << 23) + 0xfffU + (size >> 13 & 1)) >> 13;
    return (uint16_t)(half | (bits >> 16 & 0x8000U));
}

#endif
