/* lanes.h: runs of fp32 or bf16 numbers, handled as floats. Inlined into MT_VECTORISED functions,
 * these loops become vector code. `at` counts elements. */
#ifndef MT_CPU_LANES_H
#define MT_CPU_LANES_H

#include "math/bf16.h"
#include "ops/tensor.h"

/* The run that kernels work on at a time: four AVX-512 registers. */
enum { MT_LANES = 64 };

MT_INLINE int mt_run_length(size_t at, size_t end)
{
    return end - at < MT_LANES ? (int)(end - at) : MT_LANES;
}

MT_INLINE size_t mt_run_count(size_t length)
{
    return (length + MT_LANES - 1) / MT_LANES;
}

/* Calls `function` with the run's length last, as a constant when the run is whole, so that the
 * compiler keeps the run in registers. */
#define MT_ON_RUN(length, function, ...)                                                           \
    ((length) == MT_LANES ? function(__VA_ARGS__, MT_LANES) : function(__VA_ARGS__, (length)))

/* Calls `function` with a type and a flag first, as constants, so each case gets its own loops. */
#define MT_ON_TYPE_AND_PASS(dtype, backward, function, ...)                                        \
    ((dtype) == MT_BF16 ? ((backward) ? function(MT_BF16, true, __VA_ARGS__)                       \
                                      : function(MT_BF16, false, __VA_ARGS__))                     \
                        : ((backward) ? function(MT_F32, true, __VA_ARGS__)                        \
                                      : function(MT_F32, false, __VA_ARGS__)))

MT_INLINE void mt_fill_lanes(float *lanes, float value, int count)
{
    for (int i = 0; i < count; i++)
        lanes[i] = value;
}

MT_INLINE void mt_load_lanes(float *restrict lanes, const void *from, mt_dtype dtype, size_t at,
                             int count)
{
    if (dtype == MT_BF16)
        for (int i = 0; i < count; i++)
            lanes[i] = mt_bf16_to_float(((const uint16_t *)from + at)[i]);
    else
        for (int i = 0; i < count; i++)
            lanes[i] = ((const float *)from + at)[i];
}

/* Zeros where `from` is NULL. */
MT_INLINE void mt_load_lanes_or_zeros(float *restrict lanes, const void *from, mt_dtype dtype,
                                      size_t at, int count)
{
    if (from)
        mt_load_lanes(lanes, from, dtype, at, count);
    else
        mt_fill_lanes(lanes, 0, count);
}

MT_INLINE void mt_add_lanes(float *restrict lanes, float weight, const void *from, mt_dtype dtype,
                            size_t at, int count)
{
    if (dtype == MT_BF16)
        for (int i = 0; i < count; i++)
            lanes[i] += weight * mt_bf16_to_float(((const uint16_t *)from + at)[i]);
    else
        for (int i = 0; i < count; i++)
            lanes[i] += weight * ((const float *)from + at)[i];
}

MT_INLINE void mt_store_lanes(void *to, mt_dtype dtype, size_t at, const float *restrict lanes,
                              int count)
{
    if (dtype == MT_BF16)
        for (int i = 0; i < count; i++)
            ((uint16_t *)to + at)[i] = mt_float_to_bf16(lanes[i]);
    else
        for (int i = 0; i < count; i++)
            ((float *)to + at)[i] = lanes[i];
}

MT_INLINE void mt_store_one(void *to, mt_dtype dtype, size_t at, float value)
{
    mt_store_lanes(to, dtype, at, &value, 1);
}

/* Fills a row of `to` with `count` floats, and then zeros. */
MT_INLINE void mt_store_padded_row(void *to, mt_tensor shape, size_t row, const float *from,
                                   size_t count)
{
    const size_t size = mt_dtype_size(shape.dtype), at = row * (size_t)shape.c;
    for (size_t c = 0; c < count; c += MT_LANES)
        MT_ON_RUN(mt_run_length(c, count), mt_store_lanes, to, shape.dtype, at + c, from + c);
    memset((char *)to + (at + count) * size, 0, ((size_t)shape.c - count) * size);
}

/* Where the channels of position (y, x) of an image begin. */
MT_INLINE size_t mt_position(mt_tensor tensor, size_t image, int y, int x)
{
    return ((image * (size_t)tensor.h + (size_t)y) * (size_t)tensor.w + (size_t)x) *
           (size_t)tensor.c;
}

#endif
