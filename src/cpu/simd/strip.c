#include "cpu/simd/strip.h"

typedef struct {
    _Alignas(64) float sums[STRIP][PANEL];
} tile;

/* `rows` is a constant, so the sums are registers. */
MT_INLINE void multiply_rows(tile *t, const mt_strip *s, const float *b, int rows)
{
    vector low[STRIP], high[STRIP];
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++)
        low[row] = high[row] = (vector){0};

    const float *end = b + (size_t)s->depth * PANEL;
    for (size_t at = 0; b < end; b += PANEL, at += s->a_step) {
        const vector b_low = load(b), b_high = load(b + WIDTH);
#pragma GCC unroll 6
        for (int row = 0; row < rows; row++) {
            low[row] = multiply_add(s->a[row][at], b_low, low[row]);
            high[row] = multiply_add(s->a[row][at], b_high, high[row]);
        }
    }
#pragma GCC unroll 6
    for (int row = 0; row < rows; row++) {
        store(t->sums[row], low[row]);
        store(t->sums[row] + WIDTH, high[row]);
    }
}

/* Inlined or unrolled, the loop loses registers and half its speed. */
__attribute__((noinline)) static void multiply_tile(tile *t, const mt_strip *s, const float *b)
{
    if (s->rows > 4)
        multiply_rows(t, s, b, STRIP);
    else
        multiply_rows(t, s, b, 4);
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

/* A few lines before each tile, as the core stalls once it has too many on their way. */
MT_INLINE void fetch_ahead(const mt_strip *s, int column, int begin, int end)
{
    for (int row = 0; row < s->rows; row++)
        for (int at = 0; at < PANEL && (at == 0 || column + at < s->columns); at += CACHE_LINE) {
            __builtin_prefetch(s->c[row] + column + at);
            if (s->addend[row]) __builtin_prefetch(s->addend[row] + column + at);
        }
    for (int i = 0; i < STRIP; i++)
        for (int at = begin; at < mt_min_int(end, s->soon[i].length); at += CACHE_LINE)
            __builtin_prefetch(s->soon[i].start + at, 0, 2);
}

void mt_strip_multiply(const mt_strip *strip)
{
    int longest = 0;
    for (int i = 0; i < STRIP; i++)
        longest = mt_max_int(longest, strip->soon[i].length);
    const int panels = parts_of(strip->columns, PANEL);
    const int share = parts_of(longest, panels * CACHE_LINE) * CACHE_LINE;
    for (int panel = 0; panel < panels; panel++) {
        const float *b = strip->b + (size_t)panel * strip->panel_step;
        fetch_ahead(strip, panel * PANEL, panel * share, (panel + 1) * share);
        tile t;
        multiply_tile(&t, strip, b);
        if ((panel + 1) * PANEL <= strip->columns)
            finish_whole_tile(&t, strip, panel * PANEL);
        else
            finish_cut_tile(&t, strip, panel * PANEL);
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
