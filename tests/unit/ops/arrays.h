/* arrays.h: host tensors held as doubles, whatever their type on the device, with error bounds.
 * Ownership: everything lives in a pool, which is emptied after each test. */
#ifndef MT_TESTS_OPS_ARRAYS_H
#define MT_TESTS_OPS_ARRAYS_H

#include "support/support.h"

#include "math/batch_layout.h"
#include "ops/tensor.h"

#include <math.h>

typedef struct {
    void **blocks;
    size_t count, capacity;
    uint64_t random;
} pool;

void *pool_take(pool *p, size_t count, size_t size);
/* Also restarts the random numbers, so a test sees the same ones when it runs alone. */
void pool_empty(pool *p);

double uniform(pool *p, double low, double high);
/* In [0, count). */
int below(pool *p, int count);
/* Philox4x32-10 (Salmon et al. 2011), in place. */
void philox(uint32_t x[4], uint64_t seed);

typedef struct {
    mt_tensor shape;
    size_t count;
    double *v;
    const void *bytes; /* if set, the stored form that `v` was read from */
    /* For an expected result: how far fp32 arithmetic may take it from `v` before it is rounded to
     * its type. Zero asks for the correctly rounded value, and INFINITY accepts anything. */
    double *error;
    double *term_sizes, *terms; /* kept by add_term */
} array;

array *zeros(pool *p, mt_tensor shape);
/* Uniform values, rounded to the shape's type. */
array *random_array(pool *p, mt_tensor shape, double low, double high);
array *array_of(pool *p, mt_tensor shape, const double *values);
array *array_from_bytes(pool *p, mt_tensor shape, const void *bytes);
/* Structs, as ops take them. */
array *struct_array(pool *p, const void *structs, size_t bytes);
array *counts_array(pool *p, int images, const int *counts);
const void *stored_form(pool *p, const array *a);

static inline size_t offset(const array *a, int n, int y, int x, int c)
{
    const mt_tensor s = a->shape;
    return (((size_t)n * (size_t)s.h + (size_t)y) * (size_t)s.w + (size_t)x) * (size_t)s.c +
           (size_t)c;
}

/* The channels of item i in image n's list. */
static inline double *item(const array *list, int n, int i)
{
    return list->v + offset(list, n, i, 0, 0);
}

static inline bool on_map(const array *a, int y, int x)
{
    return y >= 0 && y < a->shape.h && x >= 0 && x < a->shape.w;
}

/* What a sum of this type stores for the number 1. */
static inline double unit_of(mt_dtype dtype)
{
    return dtype == MT_I64 ? 0x1p36 : 1;
}

static inline array *random_sums(pool *p, mt_tensor shape, double size)
{
    return random_array(p, shape, -size * unit_of(shape.dtype), size * unit_of(shape.dtype));
}

/* Fills items past each count with values that would show if they were used. */
void spoil_past_counts(pool *p, array *list, const array *counts, int capacity);

/* To nearest, ties to even. */
double round_to(mt_dtype dtype, double value);

/* The most that `count` fp32 roundings can move a result whose parts are of this size. */
static inline double roundings(double count, double size)
{
    return count * 0x1p-24 * fabs(size);
}

static inline void expect(array *a, size_t i, double value, double error)
{
    a->v[i] = value;
    a->error[i] = error;
}

/* Adds to an expected sum, which the back end may take in any order, in fp32 or better. */
static inline void add_term(array *a, size_t i, double term)
{
    a->v[i] += term;
    a->term_sizes[i] += fabs(term);
    a->terms[i]++;
}

/* The addend may be NULL. */
void add_terms(array *a, const array *addend);
void apply_relu(array *a);

double error_bound(const array *expected, size_t i);
/* The most that storing an fp32 number of this size in `dtype` can move it. */
double rounding_error(mt_dtype dtype, double size);
/* The values so far may be stored in `dtype` on their way to the result. */
void allow_rounding(array *expected, mt_dtype dtype);
bool agrees(const array *expected, size_t i, double actual);

#endif
