/* tensor.h: the type and shape of a dense NHWC array. A list of k items per image is [n, k, 1, c].
 * Plain data. */
#ifndef MT_OPS_TENSOR_H
#define MT_OPS_TENSOR_H

#include <stdbool.h>
#include <stddef.h>

/* Of every device allocation, and of the tensors inside one. */
enum { MT_ALIGNMENT = 256 };

typedef enum { MT_ABSENT, MT_U8, MT_U16, MT_I32, MT_I64, MT_F16, MT_BF16, MT_F32, MT_F64 } mt_dtype;

typedef struct {
    mt_dtype dtype;
    int n, h, w, c;
} mt_tensor;

static inline size_t mt_dtype_size(mt_dtype dtype)
{
    switch (dtype) {
    case MT_ABSENT:
    case MT_U8: return 1;
    case MT_U16:
    case MT_F16:
    case MT_BF16: return 2;
    case MT_I32:
    case MT_F32: return 4;
    default: return 8;
    }
}

static inline mt_tensor mt_vector(mt_dtype dtype, int length)
{
    const mt_tensor tensor = {dtype, 1, 1, 1, length};
    return tensor;
}

static inline mt_tensor mt_list(mt_dtype dtype, int images, int items, int channels)
{
    const mt_tensor tensor = {dtype, images, items, 1, channels};
    return tensor;
}

static inline mt_tensor mt_with_dtype(mt_tensor tensor, mt_dtype dtype)
{
    tensor.dtype = dtype;
    return tensor;
}

/* Positions: everything but the channels. */
static inline size_t mt_rows(mt_tensor tensor)
{
    return (size_t)tensor.n * (size_t)tensor.h * (size_t)tensor.w;
}

static inline size_t mt_elements(mt_tensor tensor)
{
    return mt_rows(tensor) * (size_t)tensor.c;
}

static inline size_t mt_tensor_bytes(mt_tensor tensor)
{
    return tensor.dtype == MT_ABSENT ? 0 : mt_elements(tensor) * mt_dtype_size(tensor.dtype);
}

static inline bool mt_same_tensor(mt_tensor a, mt_tensor b)
{
    return a.dtype == b.dtype && a.n == b.n && a.h == b.h && a.w == b.w && a.c == b.c;
}

#endif
