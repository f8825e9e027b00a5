#include "reference.h"

#include "../sim/sim.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef union {
    float value;
    uint32_t bits;
} word;

size_t ref_type_size(ref_type type)
{
    return type == REF_F32 ? 4 : 2;
}

size_t ref_count(const ref_array *array)
{
    return (size_t)(array->sizes[0] * array->sizes[1] * array->sizes[2] * array->sizes[3]);
}

static size_t span_bytes(const ref_array *array)
{
    int64_t last = 0;
    for (int axis = 0; axis < REF_AXES; axis++)
        last += (array->sizes[axis] - 1) * array->strides[axis];
    return ref_count(array) ? (size_t)(last + 1) * ref_type_size(array->type) : 0;
}

bool ref_overlap(const ref_array *a, const ref_array *b)
{
    const uintptr_t first = (uintptr_t)a->at, second = (uintptr_t)b->at;
    return first < second + span_bytes(b) && second < first + span_bytes(a);
}

bool ref_same(const ref_array *a, const ref_array *b)
{
    for (int axis = 0; axis < REF_AXES; axis++)
        if (a->sizes[axis] != b->sizes[axis] ||
            (a->sizes[axis] > 1 && a->strides[axis] != b->strides[axis]))
            return false;
    return a->at == b->at && a->type == b->type;
}

bool ref_aliases_itself(const ref_array *array)
{
    const int64_t *sizes = array->sizes, *strides = array->strides;
    for (int outer = 0; outer < REF_AXES; outer++) {
        int64_t inner_reach = 0;
        for (int axis = 0; axis < REF_AXES; axis++)
            if (axis != outer && strides[axis] <= strides[outer])
                inner_reach += (sizes[axis] - 1) * strides[axis];
        if (sizes[outer] > 1 && strides[outer] <= inner_reach) return true;
    }
    return false;
}

ref_array ref_permuted(const ref_array *array, const int order[REF_AXES])
{
    ref_array result = *array;
    for (int axis = 0; axis < REF_AXES; axis++) {
        result.sizes[axis] = array->sizes[order[axis]];
        result.strides[axis] = array->strides[order[axis]];
    }
    return result;
}

/* Rounds away the low bits of the mantissa, ties to even. */
REF_UNCHECKED static uint32_t shortened(float value, int dropped)
{
    const uint32_t bits = (word){value}.bits, low = (1U << dropped) - 1;
    return (isnan(value) ? bits | 0x400000U : bits + low / 2 + (bits >> dropped & 1)) & ~low;
}

REF_UNCHECKED static uint16_t narrow(float value, ref_type type)
{
    if (type == REF_BF16) return (uint16_t)(shortened(value, 16) >> 16);
    const uint32_t sign = (word){value}.bits >> 16 & 0x8000;
    const float size = fabsf(value);
    if (!(size < 65520)) return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    if (size < 0x1p-14F) return (uint16_t)(sign | (uint32_t)rintf(size * 0x1p24F));
    return (uint16_t)(sign | ((shortened(size, 13) >> 13) - ((127 - 15) << 10)));
}

REF_UNCHECKED static float widen(uint16_t half, ref_type type)
{
    if (type == REF_BF16) return (word){.bits = (uint32_t)half << 16}.value;
    const uint32_t rest = half & 0x7fffU;
    float size = (word){.bits = (rest + ((127 - 15) << 10)) << 13}.value;
    if (rest < 0x400) size = (float)rest * 0x1p-24F;
    if (rest >= 0x7c00) size = rest == 0x7c00 ? INFINITY : NAN;
    return half & 0x8000 ? -size : size;
}

float *ref_zeros(size_t count)
{
    float *values = calloc(count + 1, sizeof *values);
    if (!values) sim_die("no host memory for %zu floats", count);
    return values;
}

/* Where a packed run of the last axis begins. */
REF_UNCHECKED static int64_t run_offset(const ref_array *array, int64_t run)
{
    const int64_t *sizes = array->sizes, *strides = array->strides;
    return run / sizes[2] / sizes[1] * strides[0] + run / sizes[2] % sizes[1] * strides[1] +
           run % sizes[2] * strides[2];
}

REF_UNCHECKED float *ref_gather(const ref_array *array)
{
    const void *memory = sim_read(array->at, span_bytes(array));
    const int64_t count = (int64_t)ref_count(array), length = array->sizes[3];
    float *values = ref_zeros((size_t)count);
    for (int64_t run = 0; run * length < count; run++)
        for (int64_t i = 0, at = run_offset(array, run); i < length; i++, at += array->strides[3])
            values[run * length + i] = array->type == REF_F32
                                           ? ((const float *)memory)[at]
                                           : widen(((const uint16_t *)memory)[at], array->type);
    return values;
}

REF_UNCHECKED void ref_scatter(const ref_array *array, const float *values)
{
    void *memory = sim_write(array->at, span_bytes(array));
    const int64_t count = (int64_t)ref_count(array), length = array->sizes[3];
    for (int64_t run = 0; run * length < count; run++)
        for (int64_t i = 0, at = run_offset(array, run); i < length; i++, at += array->strides[3])
            if (array->type == REF_F32)
                ((float *)memory)[at] = values[run * length + i];
            else
                ((uint16_t *)memory)[at] = narrow(values[run * length + i], array->type);
}

REF_UNCHECKED void ref_round(float *values, size_t count, ref_type type)
{
    for (size_t i = 0; type != REF_F32 && i < count; i++)
        values[i] = widen(narrow(values[i], type), type);
}

REF_UNCHECKED void ref_round_to_tf32(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (word){.bits = shortened(values[i], 13)}.value;
}

REF_UNCHECKED void ref_blend(float *values, size_t count, float alpha, float beta,
                             const float *other)
{
    for (size_t i = 0; i < count; i++)
        values[i] = other ? alpha * values[i] + beta * other[i] : alpha * values[i];
}

REF_UNCHECKED void ref_relu(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] < 0 ? 0 : values[i];
}

void ref_spoil(void *device, size_t bytes)
{
    if (bytes) memset(sim_write(device, bytes), SIM_POISON, bytes);
}

/* All three passes visit the same triples of an output position, a tap of the window and the input
 * position under it, and differ in which of the three they add to. */
typedef enum { TO_OUTPUT, TO_INPUT, TO_FILTER } target;

REF_UNCHECKED static void add_scaled(float *restrict sums, float factor, const float *values,
                                     int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] += factor * values[i];
}

/* The input coordinate under a tap, or -1 in the padding. */
REF_UNCHECKED static int64_t under(const ref_geometry *g, int axis, int64_t output, int64_t tap)
{
    const int64_t step = g->flipped ? g->window[axis] - 1 - tap : tap;
    const int64_t at = output * g->stride[axis] - g->pad[axis] + step * g->dilation[axis];
    return at < 0 || at >= g->input[axis] ? -1 : at;
}

REF_UNCHECKED static float *convolve(const ref_geometry *g, target to, const float *a,
                                     const float *b)
{
    const int64_t c = g->c, k = g->k, taps = g->window[0] * g->window[1];
    const int64_t area = g->output[0] * g->output[1];
    float *sums = ref_zeros((size_t)(to == TO_OUTPUT  ? g->n * area * k
                                     : to == TO_INPUT ? g->n * g->input[0] * g->input[1] * c
                                                      : taps * k * c));
    for (int64_t position = 0; position < g->n * area; position++)
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t row = under(g, 0, position % area / g->output[1], tap / g->window[1]);
            const int64_t column = under(g, 1, position % g->output[1], tap % g->window[1]);
            if (row < 0 || column < 0) continue;
            const int64_t x = ((position / area * g->input[0] + row) * g->input[1] + column) * c;
            const int64_t y = position * k, w = tap * k * c;
            for (int64_t i = 0; to == TO_OUTPUT && i < c; i++)
                add_scaled(sums + y, a[x + i], b + w + i * k, k);
            for (int64_t i = 0; to == TO_INPUT && i < k; i++)
                add_scaled(sums + x, a[y + i], b + w + i * c, c);
            for (int64_t i = 0; to == TO_FILTER && i < k; i++)
                add_scaled(sums + w + i * c, a[y + i], b + x, c);
        }
    return sums;
}

float *ref_forward(const ref_geometry *g, const float *x, const float *filter_rsck)
{
    return convolve(g, TO_OUTPUT, x, filter_rsck);
}

float *ref_data_gradient(const ref_geometry *g, const float *dy, const float *filter_rskc)
{
    return convolve(g, TO_INPUT, dy, filter_rskc);
}

float *ref_filter_gradient(const ref_geometry *g, const float *dy, const float *x)
{
    return convolve(g, TO_FILTER, dy, x);
}

bool ref_fusion_offered(void)
{
    const char *setting = getenv("MT_SIM_FUSION");
    return !setting || strcmp(setting, "off") != 0;
}
