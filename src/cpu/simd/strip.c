#include "cpu/simd/strip.h"

typedef struct {
    _Alignas(64) float sums[STRIP][PANEL];
} tile;

/* Goes through the spans that are read next at the pace of the arithmetic: a core that asks for
 * many lines at once stalls. */
typedef struct {
    const float *next[STRIP];
    size_t pace[STRIP];
} fetcher;

enum { STRETCH = 16 }; /* steps between fetches */

static fetcher fetcher_for(const mt_strip *s)
{
    const int fetches = mt_max_int(parts_of(s->columns, PANEL) * (s->depth / STRETCH), 1);
    fetcher f;
    for (int i = 0; i < STRIP; i++) {
        f.next[i] = s->soon[i].length ? s->soon[i].start : s->b;
        f.pace[i] = (size_t)mt_min_int(parts_of(s->soon[i].length, fetches), CACHE_LINE);
    }
    return f;
}

/* `rows` is a constant, so the sums are registers. */
MT_INLINE void multiply_step(vector sums[STRIP][2], const float *const a[STRIP], size_t at,
                             const float *b, int rows)
{
    const vector low = load(b), high = load(b + WIDTH);
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        sums[row][0] = multiply_add(a[row][at], low, sums[row][0]);
        sums[row][1] = multiply_add(a[row][at], high, sums[row][1]);
    }
}

MT_INLINE void multiply_rows(tile *t, const mt_strip *s, const float *b, fetcher *restrict f,
                             int rows)
{
    vector sums[STRIP][2];
    const float *a[STRIP];
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        sums[row][0] = sums[row][1] = (vector){0};
        a[row] = s->a[row];
    }
    const size_t step = s->a_step;
    size_t at = 0;
    for (int stretches = s->depth / STRETCH; stretches > 0; stretches--) {
#pragma GCC unroll 6
        for (int i = 0; i < STRIP; i++) {
            __builtin_prefetch(f->next[i], 0, 2);
            f->next[i] += f->pace[i];
        }
#pragma GCC unroll 4
        for (int k = 0; k < STRETCH; k++, b += PANEL, at += step)
            multiply_step(sums, a, at, b, rows);
    }
#pragma GCC unroll 1
    for (int k = s->depth % STRETCH; k > 0; k--, b += PANEL, at += step)
        multiply_step(sums, a, at, b, rows);
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        store(t->sums[row], sums[row][0]);
        store(t->sums[row] + WIDTH, sums[row][1]);
    }
}

/* Not inlined: the loop needs every register. */
__attribute__((noinline)) static void multiply_tile(tile *t, const mt_strip *s, const float *b,
                                                    fetcher *f)
{
    if (s->rows > 4)
        multiply_rows(t, s, b, f, STRIP);
    else
        multiply_rows(t, s, b, f, 4);
}

MT_INLINE void finish_whole_tile(const tile *t, const mt_strip *s, int column)
{
    const int rows = s->rows;
    const bool relu = s->relu;
    const vector bias[2] = {s->bias ? load(s->bias + column) : (vector){0},
                            s->bias ? load(s->bias + column + WIDTH) : (vector){0}};
    for (int row = 0; row < rows; row++) {
        const float *addend = s->addend[row];
        float *c = s->c[row] + column;
        for (int at = 0; at < PANEL; at += WIDTH) {
            vector sum = load(t->sums[row] + at) + bias[at / WIDTH];
            if (addend) sum += load(addend + column + at);
            store(c + at, relu ? rectify(sum) : sum);
        }
    }
}

static void finish_cut_tile(const tile *t, const mt_strip *s, int column)
{
    for (int row = 0; row < s->rows; row++)
        for (int at = column; at < s->columns; at++) {
            float sum = t->sums[row][at - column] + (s->bias ? s->bias[at] : 0);
            if (s->addend[row]) sum += s->addend[row][at];
            s->c[row][at] = s->relu ? mt_at_least(sum, 0) : sum;
        }
}

MT_INLINE void fetch_results(const mt_strip *s, int column)
{
    for (int row = 0; row < s->rows; row++)
        for (int at = 0; at < PANEL && (at == 0 || column + at < s->columns); at += CACHE_LINE) {
            __builtin_prefetch(s->c[row] + column + at);
            if (s->addend[row]) __builtin_prefetch(s->addend[row] + column + at);
        }
}

void mt_strip_multiply(const mt_strip *strip)
{
    fetcher f = fetcher_for(strip);
    const float *b = strip->b;
    for (int column = 0; column < strip->columns; column += PANEL, b += strip->panel_step) {
        tile t;
        fetch_results(strip, column);
        multiply_tile(&t, strip, b, &f);
        if (column + PANEL <= strip->columns)
            finish_whole_tile(&t, strip, column);
        else
            finish_cut_tile(&t, strip, column);
    }
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t quad_order __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_order){__VA_ARGS__})
#endif

MT_INLINE void transpose_4x4(float *to, const float *from, size_t step)
{
    const quad a = *(const quad *)from, b = *(const quad *)(from + step);
    const quad c = *(const quad *)(from + 2 * step), d = *(const quad *)(from + 3 * step);
    const quad ab[2] = {SHUFFLE(a, b, 0, 4, 1, 5), SHUFFLE(a, b, 2, 6, 3, 7)};
    const quad cd[2] = {SHUFFLE(c, d, 0, 4, 1, 5), SHUFFLE(c, d, 2, 6, 3, 7)};
    for (size_t half = 0; half < 2; half++) {
        *(quad *)(to + 2 * half * PANEL) = SHUFFLE(ab[half], cd[half], 0, 1, 4, 5);
        *(quad *)(to + (2 * half + 1) * PANEL) = SHUFFLE(ab[half], cd[half], 2, 3, 6, 7);
    }
}

void mt_panel_from_columns(float *panel, const float *from, size_t step, int count, int depth)
{
    size_t k = 0;
    for (; count == PANEL && k + CACHE_LINE <= (size_t)depth; k += CACHE_LINE)
        for (size_t column = 0; column < PANEL; column += 4)
            for (size_t at = k; at < k + CACHE_LINE; at += 4)
                transpose_4x4(panel + at * PANEL + column, from + column * step + at, step);
    for (; k < (size_t)depth; k++)
        for (size_t column = 0; column < PANEL; column++)
            panel[k * PANEL + column] = column < (size_t)count ? from[column * step + k] : 0;
}
