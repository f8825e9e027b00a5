/* vectors.h: the vector type of this folder, whose sources are compiled once per instruction set.
 * The build defines MT_SIMD_NAME, which keeps the copies' symbols apart, and MT_SIMD_WIDTH, the
 * floats in a vector. */
#ifndef MT_CPU_SIMD_VECTORS_H
#define MT_CPU_SIMD_VECTORS_H

#include "math/inline.h"
#include "ops/tensor.h"

#include <stdint.h>

#define MT_JOIN(a, b) a##_##b
#define MT_EXPAND_AND_JOIN(a, b) MT_JOIN(a, b)
#define MT_SIMD(symbol) MT_EXPAND_AND_JOIN(symbol, MT_SIMD_NAME)

/* Products are made in tiles of STRIP rows and PANEL columns: twelve of AVX2's sixteen registers.
 */
enum { WIDTH = MT_SIMD_WIDTH, PANEL = 2 * WIDTH, STRIP = 6, CACHE_LINE = 16 /* floats */ };

typedef float vector __attribute__((vector_size(4 * WIDTH)));
typedef float stored_vector __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));
typedef int32_t vector_mask __attribute__((vector_size(4 * WIDTH)));

MT_INLINE vector load(const float *from)
{
    return *(const stored_vector *)from;
}

MT_INLINE void store(float *to, vector value)
{
    *(stored_vector *)to = value;
}

typedef uint32_t vector_bits __attribute__((vector_size(4 * WIDTH)));
typedef uint16_t stored_halves __attribute__((vector_size(2 * WIDTH), aligned(2), may_alias));

/* From a tensor in fp32 or bf16. `at` counts elements. */
MT_INLINE vector load_as(mt_dtype dtype, const void *from, size_t at)
{
    if (dtype == MT_F32) return load((const float *)from + at);
    const stored_halves *halves = (const stored_halves *)((const uint16_t *)from + at);
    return (vector)(__builtin_convertvector(*halves, vector_bits) << 16);
}

/* Rounds as mt_float_to_bf16 does. */
MT_INLINE void store_as(mt_dtype dtype, void *to, size_t at, vector value)
{
    if (dtype == MT_F32) {
        store((float *)to + at, value);
        return;
    }
    const vector_bits bits = (vector_bits)value;
    const vector_bits is_nan = (vector_bits)((bits & 0x7fffffffU) > 0x7f800000U);
    const vector_bits rounded = bits + 0x7fffU + (bits >> 16 & 1);
    *(stored_halves *)((uint16_t *)to + at) = __builtin_convertvector(
        ((is_nan & (bits | 0x400000U)) | (~is_nan & rounded)) >> 16, stored_halves);
}

/* a * b + c. The compiler may not fuse these by itself. */
#if MT_SIMD_WIDTH == 16 && defined(__AVX512F__)
#include <immintrin.h>
MT_INLINE vector multiply_add(float a, vector b, vector c)
{
    return _mm512_fmadd_ps(_mm512_set1_ps(a), b, c);
}
#elif MT_SIMD_WIDTH == 8 && defined(__FMA__)
#include <immintrin.h>
MT_INLINE vector multiply_add(float a, vector b, vector c)
{
    return _mm256_fmadd_ps(_mm256_set1_ps(a), b, c);
}
#else
MT_INLINE vector multiply_add(float a, vector b, vector c)
{
    return a * b + c;
}
#endif

/* Keeps NaN. */
MT_INLINE vector rectify(vector value)
{
    return (vector)((vector_mask)value & ~(value < 0));
}

MT_INLINE int parts_of(int count, int part)
{
    return (count + part - 1) / part;
}

/* The size, a multiple of `unit`, that cuts `count` into the fewest even parts of about `most`. */
MT_INLINE int even_part(int count, int most, int unit)
{
    return count ? parts_of(parts_of(count, parts_of(count, most)), unit) * unit : unit;
}

#endif
