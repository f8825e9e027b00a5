/* elements.h: the elements of a floating-point tensor on the host, whatever their type. */
#ifndef MT_TRAIN_ELEMENTS_H
#define MT_TRAIN_ELEMENTS_H

#include "math/bf16.h"
#include "math/f16.h"
#include "ops/tensor.h"

#include <math.h>

static inline bool mt_is_floating(mt_dtype dtype)
{
    return dtype == MT_F16 || dtype == MT_BF16 || dtype == MT_F32 || dtype == MT_F64;
}

static inline double mt_floating_element(mt_dtype dtype, const void *data, size_t i)
{
    switch (dtype) {
    case MT_F16: return mt_f16_to_float(((const uint16_t *)data)[i]);
    case MT_BF16: return mt_bf16_to_float(((const uint16_t *)data)[i]);
    case MT_F32: return ((const float *)data)[i];
    default: return ((const double *)data)[i];
    }
}

#endif
