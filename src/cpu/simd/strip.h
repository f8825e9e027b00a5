/* strip.h: the innermost product: a few rows of A, which stay in the first-level cache, times a
 * block of B that comes from the second. B is cut into panels, each [depth][PANEL].
 * Ownership: everything is borrowed. Threads: no shared state. */
#ifndef MT_CPU_SIMD_STRIP_H
#define MT_CPU_SIMD_STRIP_H

#include "cpu/simd/vectors.h"

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const float *start;
    int length;
} mt_span;

/* c = relu?(a * b + bias + addend) */
typedef struct {
    int rows, columns, depth;
    const float *a[STRIP]; /* all are read, also those past `rows` */
    size_t a_step;         /* from one number of a row to the next */
    const float *b;
    size_t panel_step;
    float *c[STRIP];
    const float *addend[STRIP], *bias; /* may be NULL; an addend may be its c */
    bool relu;
    mt_span soon[STRIP]; /* what the caller reads next, to be fetched meanwhile */
} mt_strip;

#define mt_strip_multiply MT_SIMD(mt_strip_multiply)
void mt_strip_multiply(const mt_strip *strip);

/* Makes a panel whose columns are `count` runs of `depth` numbers, `step` apart, and then zeros. */
#define mt_panel_from_columns MT_SIMD(mt_panel_from_columns)
void mt_panel_from_columns(float *panel, const float *from, size_t step, int count, int depth);

#endif
