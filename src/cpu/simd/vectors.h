/* vectors.h: the vector type of this folder, whose sources are compiled once per instruction set.
 * The build defines MT_SIMD_NAME, which keeps the copies' symbols apart, and MT_SIMD_WIDTH, the
 * floats in a vector. */
#ifndef MT_CPU_SIMD_VECTORS_H
#define MT_CPU_SIMD_VECTORS_H

#include "math/inline.h"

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
