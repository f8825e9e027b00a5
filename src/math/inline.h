/* inline.h: marks element maths that compiles for the host and for a GPU. */
#ifndef MT_MATH_INLINE_H
#define MT_MATH_INLINE_H

#ifdef __CUDACC__
#define MT_INLINE static inline __host__ __device__
#else
#define MT_INLINE static inline __attribute__((always_inline, unused))
#endif

/* Unlike fminf and fmaxf these pass on a NaN in `value`, and they vectorise. */
MT_INLINE float mt_at_least(float value, float low)
{
    return value < low ? low : value;
}

MT_INLINE float mt_at_most(float value, float high)
{
    return value > high ? high : value;
}

MT_INLINE int mt_min_int(int a, int b)
{
    return a < b ? a : b;
}

MT_INLINE int mt_max_int(int a, int b)
{
    return a > b ? a : b;
}

#endif
