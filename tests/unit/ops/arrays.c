#include "arrays.h"

#include "base/memory.h"

#include <stdlib.h>

void *pool_take(pool *p, size_t count, size_t size)
{
    mt_error err;
    assert_ok(mt_reserve(&p->blocks, &p->capacity, p->count + 1, sizeof *p->blocks, &err));
    void *block = mt_alloc(count, size, &err);
    assert_non_null(block);
    return p->blocks[p->count++] = block;
}

void pool_empty(pool *p)
{
    for (size_t i = 0; i < p->count; i++)
        free(p->blocks[i]);
    free(p->blocks);
    *p = (pool){0};
}

/* SplitMix64. */
double uniform(pool *p, double low, double high)
{
    uint64_t z = p->random += 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return low + (high - low) * (double)((z ^ z >> 31) >> 11) * 0x1p-53;
}

int below(pool *p, int count)
{
    return (int)uniform(p, 0, count);
}

static double keep_digits(double value, int binary_digits)
{
    int exponent;
    const double fraction = frexp(value, &exponent);
    return ldexp(rint(ldexp(fraction, binary_digits)), exponent - binary_digits);
}

/* fp16 has 11 digits, none of them under 2^-24, and ends at 65504. */
static double round_to_half(double value)
{
    if (!isfinite(value)) return value;
    value = fabs(value) < 0x1p-14 ? rint(value * 0x1p24) * 0x1p-24 : keep_digits(value, 11);
    return fabs(value) > 65504 ? copysign(INFINITY, value) : value;
}

static uint16_t half_bits(double value)
{
    const int sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    const int exponent = ilogb(fmax(fabs(value), 0x1p-14));
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)ldexp(fabs(value), 10 - exponent)));
}

static double half_value(uint16_t bits)
{
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits & 0x8000 ? -size : size;
}

double round_to(mt_dtype dtype, double value)
{
    switch (dtype) {
    case MT_F64: return value;
    case MT_F32: return (float)value;
    case MT_BF16: return isfinite(value) ? keep_digits(value, 8) : value;
    case MT_F16: return round_to_half(value);
    default: return rint(value);
    }
}

static void store(mt_dtype dtype, void *bytes, size_t i, double value)
{
    const union {
        float value;
        uint32_t bits;
    } single = {(float)value};
    switch (dtype) {
    case MT_U8: ((uint8_t *)bytes)[i] = (uint8_t)value; break;
    case MT_U16: ((uint16_t *)bytes)[i] = (uint16_t)value; break;
    case MT_I32: ((int32_t *)bytes)[i] = (int32_t)value; break;
    case MT_I64: ((int64_t *)bytes)[i] = (int64_t)value; break;
    case MT_BF16: ((uint16_t *)bytes)[i] = (uint16_t)(single.bits >> 16); break;
    case MT_F16: ((uint16_t *)bytes)[i] = half_bits(value); break;
    case MT_F32: ((float *)bytes)[i] = single.value; break;
    default: ((double *)bytes)[i] = value;
    }
}

static double load(mt_dtype dtype, const void *bytes, size_t i)
{
    union {
        float value;
        uint32_t bits;
    } single;
    switch (dtype) {
    case MT_U8: return ((const uint8_t *)bytes)[i];
    case MT_U16: return ((const uint16_t *)bytes)[i];
    case MT_I32: return ((const int32_t *)bytes)[i];
    case MT_I64: return (double)((const int64_t *)bytes)[i];
    case MT_BF16: single.bits = (uint32_t)((const uint16_t *)bytes)[i] << 16; return single.value;
    case MT_F16: return half_value(((const uint16_t *)bytes)[i]);
    case MT_F32: return ((const float *)bytes)[i];
    default: return ((const double *)bytes)[i];
    }
}

array *zeros(pool *p, mt_tensor shape)
{
    array *a = pool_take(p, 1, sizeof *a);
    a->shape = shape;
    a->count = mt_elements(shape);
    a->v = pool_take(p, 4 * a->count, sizeof(double));
    a->error = a->v + a->count;
    a->term_sizes = a->error + a->count;
    a->terms = a->term_sizes + a->count;
    return a;
}

array *random_array(pool *p, mt_tensor shape, double low, double high)
{
    array *a = zeros(p, shape);
    for (size_t i = 0; i < a->count; i++)
        a->v[i] = round_to(shape.dtype, uniform(p, low, high));
    return a;
}

array *array_of(pool *p, mt_tensor shape, const double *values)
{
    array *a = zeros(p, shape);
    for (size_t i = 0; i < a->count; i++)
        a->v[i] = round_to(shape.dtype, values[i]);
    return a;
}

array *array_from_bytes(pool *p, mt_tensor shape, const void *bytes)
{
    array *a = zeros(p, shape);
    a->bytes = memcpy(pool_take(p, mt_tensor_bytes(shape), 1), bytes, mt_tensor_bytes(shape));
    for (size_t i = 0; i < a->count; i++)
        a->v[i] = load(shape.dtype, a->bytes, i);
    return a;
}

array *struct_array(pool *p, const void *structs, size_t bytes)
{
    return array_from_bytes(p, mt_vector(MT_U8, (int)bytes), structs);
}

array *counts_array(pool *p, int images, const int *counts)
{
    return array_from_bytes(p, mt_vector(MT_I32, images), counts);
}

const void *stored_form(pool *p, const array *a)
{
    if (a->bytes) return a->bytes;
    void *bytes = pool_take(p, mt_tensor_bytes(a->shape), 1);
    for (size_t i = 0; i < a->count; i++) {
        store(a->shape.dtype, bytes, i, a->v[i]);
        if (load(a->shape.dtype, bytes, i) != a->v[i] && !isnan(a->v[i]))
            fail_msg("the test's input %.17g does not fit its type", a->v[i]);
    }
    return bytes;
}

void spoil_past_counts(pool *p, array *list, const array *counts, int capacity)
{
    const double junk[] = {NAN, INFINITY, -0x1p100, 48};
    const size_t per_image = list->count / counts->count;
    const size_t per_item = per_image / (size_t)capacity;
    for (size_t n = 0; n < counts->count; n++)
        for (size_t i = (size_t)counts->v[n] * per_item; i < per_image; i++)
            list->v[n * per_image + i] =
                round_to(list->shape.dtype, junk[below(p, MT_COUNT(junk))]);
}

void add_terms(array *a, const array *addend)
{
    for (size_t i = 0; addend && i < a->count; i++)
        add_term(a, i, addend->v[i]);
}

void apply_relu(array *a)
{
    for (size_t i = 0; i < a->count; i++)
        if (a->v[i] < 0) a->v[i] = 0;
}

/* A term is rounded once as a product and at most once for each other term. */
double error_bound(const array *expected, size_t i)
{
    return expected->error[i] + roundings(expected->terms[i], expected->term_sizes[i]);
}

double rounding_error(mt_dtype dtype, double size)
{
    if (dtype == MT_F16) return fmax(0x1p-11 * fabs(size), 0x1p-25);
    return dtype == MT_BF16 ? 0x1p-8 * fabs(size) : 0;
}

void allow_rounding(array *expected, mt_dtype dtype)
{
    for (size_t i = 0; i < expected->count; i++)
        if (isfinite(expected->v[i]))
            expected->error[i] +=
                rounding_error(dtype, fabs(expected->v[i]) + error_bound(expected, i));
}

bool agrees(const array *expected, size_t i, double actual)
{
    const double value = expected->v[i];
    if (actual == value || isinf(expected->error[i])) return true;
    if (!isfinite(value)) return isnan(value) && isnan(actual);
    const double bound = error_bound(expected, i);
    return actual >= round_to(expected->shape.dtype, value - bound) &&
           actual <= round_to(expected->shape.dtype, value + bound);
}

void philox(uint32_t x[4], uint64_t seed)
{
    const uint64_t multipliers[2] = {0xD2511F53, 0xCD9E8D57};
    const uint32_t bumps[2] = {0x9E3779B9, 0xBB67AE85};
    for (uint32_t round = 0; round < 10; round++) {
        const uint32_t old[4] = {x[0], x[1], x[2], x[3]};
        for (size_t half = 0; half < 2; half++) {
            const uint64_t product = multipliers[1 - half] * old[2 - 2 * half];
            const uint32_t key = (uint32_t)(seed >> 32 * half) + round * bumps[half];
            x[2 * half] = (uint32_t)(product >> 32) ^ old[2 * half + 1] ^ key;
            x[2 * half + 1] = (uint32_t)product;
        }
    }
}
