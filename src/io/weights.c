#include "io/weights.h"

#include <stdio.h>

mt_file_tensor mt_param_in_file(const mt_param *param, const char *name)
{
    const mt_tensor t = param->tensor;
    if (param->file_rank == 4) return (mt_file_tensor){name, "F32", 4, {t.n, t.c, t.h, t.w}};
    if (param->file_rank == 1) return (mt_file_tensor){name, "F32", 1, {t.c}};
    return (mt_file_tensor){name, "F32", 2, {t.n, (int64_t)t.c * t.h * t.w}};
}

static void transpose_each(float *to, const float *from, size_t count, size_t rows, size_t columns)
{
    for (size_t at = 0; at < count * rows * columns; at += rows * columns)
        for (size_t row = 0; row < rows; row++)
            for (size_t column = 0; column < columns; column++)
                to[at + column * rows + row] = from[at + row * columns + column];
}

void mt_param_export(const mt_param *param, const float *flat, float *in_file_order)
{
    const mt_tensor t = param->tensor;
    transpose_each(in_file_order, flat + param->offset, (size_t)t.n, (size_t)t.h * (size_t)t.w,
                   (size_t)t.c);
}

void mt_param_import(const mt_param *param, const float *in_file_order, float *flat)
{
    const mt_tensor t = param->tensor;
    transpose_each(flat + param->offset, in_file_order, (size_t)t.n, (size_t)t.c,
                   (size_t)t.h * (size_t)t.w);
}

bool mt_same_shape(const mt_file_tensor *a, const mt_file_tensor *b)
{
    return a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

typedef struct {
    char text[24 * MT_FILE_MAX_RANK];
} shape_text;

static shape_text shape_of(mt_file_tensor tensor)
{
    shape_text out = {"a scalar"};
    for (int i = 0, at = 0; i < tensor.rank; i++)
        at += snprintf(out.text + at, sizeof out.text - (size_t)at, "%s%lld", i ? "x" : "",
                       (long long)tensor.shape[i]);
    return out;
}

mt_status mt_check_tensor(const char *path, const mt_file_tensor *found, mt_file_tensor wanted,
                          mt_error *err)
{
    if (!found) return mt_fail(err, MT_ERR_INPUT, "%s: there is no tensor %s", path, wanted.name);
    if (mt_same_shape(found, &wanted)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: tensor %s is %s, but the model needs %s", path,
                   found->name, shape_of(*found).text, shape_of(wanted).text);
}

mt_status mt_check_finite(const char *path, const mt_file_tensor *tensor, const float *values,
                          mt_error *err)
{
    for (size_t i = 0, count = mt_file_tensor_elements(tensor); i < count; i++)
        if (!isfinite(values[i]))
            return mt_fail(err, MT_ERR_INPUT, "%s: tensor %s: element %zu is not finite", path,
                           tensor->name, i);
    return MT_OK;
}
