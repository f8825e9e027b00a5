#include "cpu/simd/product.h"

#include "base/memory.h"
#include "cpu/lanes.h"
#include "cpu/simd/strip.h"

#include <string.h>

/* A block of B fills half of a second-level cache of 512 KB. */
enum { MOST_DEPTH = 512, MOST_COLUMNS = 512, BLOCK_FLOATS = 64 << 10 };

typedef struct {
    int begin, count;
} range;

typedef struct {
    int grid, y, x;
} place;

MT_INLINE place place_of(const mt_row_layout *rows, int row)
{
    const int line = row / rows->width;
    return (place){line / rows->height, line % rows->height, row % rows->width};
}

MT_INLINE ptrdiff_t offset_of(const mt_row_layout *rows, int row)
{
    if (!rows->width) return row * rows->x_step;
    const place p = place_of(rows, row);
    return rows->origin + p.grid * rows->grid_step + p.y * rows->y_step + p.x * rows->x_step;
}

/* Copies what lies in `part` of a window's row, one line of the window at a time. */
static void gather_window(const mt_matrix *m, int row, range part, float *to)
{
    const mt_windows *w = &m->windows;
    const place p = place_of(&m->rows, row);
    const int line = w->width * w->map.c, left = (p.x * w->stride - w->pad_x) * w->map.c;
    int y = p.y * w->stride - w->pad_y + part.begin / line, skipped = part.begin % line;
    for (int rest = part.count; rest > 0; y++, skipped = 0) {
        const int length = mt_min_int(line - skipped, rest), begin = left + skipped;
        const int first = mt_max_int(begin, 0);
        const int end = mt_min_int(begin + length, w->map.w * w->map.c);
        const int on_map = y >= 0 && y < w->map.h ? end - first : 0;
        if (on_map < length) memset(to, 0, (size_t)length * sizeof *to);
        if (on_map > 0)
            memcpy(to + (first - begin),
                   m->data + mt_position(w->map, (size_t)p.grid, y, 0) + first,
                   (size_t)on_map * sizeof *to);
        to += length;
        rest -= length;
    }
}

/* The part of a row, where it lies or else in `room`. */
MT_INLINE const float *row_of(const mt_matrix *m, int row, range part, float *room)
{
    if (!m->windows.width) return m->data + offset_of(&m->rows, row) + part.begin;
    gather_window(m, row, part, room);
    return room;
}

MT_INLINE void fetch_row(const mt_matrix *m, int row, range part)
{
    if (m->windows.width) return;
    const float *start = row_of(m, row, part, NULL);
    for (int at = 0; at < part.count; at += CACHE_LINE)
        __builtin_prefetch(start + at);
}

/* One more cache line than a panel needs keeps neighbouring panels out of the same cache sets. */
static size_t panel_step(int depth)
{
    return (size_t)depth * PANEL + CACHE_LINE;
}

static void pack_b(const mt_matrix *b, range depth, range columns, float *panels)
{
    const size_t step = panel_step(depth.count);
    if (b->transposed) {
        for (int at = 0; at < columns.count; at += PANEL, panels += step)
            mt_panel_from_columns(panels, row_of(b, columns.begin + at, depth, NULL),
                                  (size_t)b->rows.x_step, mt_min_int(PANEL, columns.count - at),
                                  depth.count);
        return;
    }
    enum { AHEAD = 6 };
    float room[MOST_COLUMNS];
    for (int k = 0; k < depth.count; k++) {
        if (k + AHEAD < depth.count) fetch_row(b, depth.begin + k + AHEAD, columns);
        const float *row = row_of(b, depth.begin + k, columns, room);
        float *to = panels + (size_t)k * PANEL;
        int at = 0;
        for (; at + PANEL <= columns.count; at += PANEL, to += step) {
            store(to, load(row + at));
            store(to + WIDTH, load(row + at + WIDTH));
        }
        if (at == columns.count) continue;
        memset(to, 0, PANEL * sizeof *to);
        memcpy(to, row + at, (size_t)(columns.count - at) * sizeof *to);
    }
}

/* Into strips, each [depth][STRIP]. */
static void pack_transposed_a(const mt_matrix *a, range depth, range rows, float *strips)
{
    enum { TOGETHER = 8 }; /* so many steps of a strip fill whole cache lines */
    for (int first = 0; first < depth.count; first += TOGETHER) {
        const int end = mt_min_int(first + TOGETHER, depth.count);
        const ptrdiff_t ahead = end + TOGETHER <= depth.count ? TOGETHER * a->rows.x_step : 0;
        for (int at = 0; at < rows.count; at += STRIP) {
            const float *from = a->data + (depth.begin + first) * a->rows.x_step + rows.begin + at;
            float *to = strips + (size_t)at * (size_t)depth.count + (size_t)first * STRIP;
            for (int k = first; k < end; k++, from += a->rows.x_step, to += STRIP) {
                __builtin_prefetch(from + ahead, 0, 2);
                if (at + STRIP <= rows.count)
                    memcpy(to, from, STRIP * sizeof *to);
                else
                    memcpy(to, from, (size_t)(rows.count - at) * sizeof *to);
            }
        }
    }
}

typedef struct {
    range rows, columns, depth;
    float *panels, *strips;
} block;

/* Points the strip at its rows of A, and at those of the next strip. */
static void find_a(mt_strip *s, const mt_matrix *a, const block *b, int at)
{
    const int next_rows = mt_min_int(STRIP, b->rows.count - at - STRIP);
    s->a_step = a->transposed ? STRIP : 1;
    for (int i = 0; i < STRIP; i++) {
        const int row = b->rows.begin + at + i;
        s->soon[i] = (mt_span){0};
        if (i >= s->rows) {
            s->a[i] = s->a[0];
        } else if (a->transposed) {
            const float *strip = b->strips + (size_t)at * (size_t)s->depth;
            s->a[i] = strip + i;
            if (next_rows > 0)
                s->soon[i] = (mt_span){strip + (size_t)(STRIP + i) * (size_t)s->depth, s->depth};
        } else {
            s->a[i] = row_of(a, row, b->depth, b->strips + (size_t)i * (size_t)s->depth);
            if (i < next_rows && !a->windows.width)
                s->soon[i] = (mt_span){row_of(a, row + STRIP, b->depth, NULL), s->depth};
        }
    }
}

static void multiply_block(const mt_product *p, const block *b)
{
    const bool first = b->depth.begin == 0, last = b->depth.begin + b->depth.count == p->depth;
    const float *addend = first ? p->addend : p->c;
    mt_strip s = {.columns = b->columns.count,
                  .depth = b->depth.count,
                  .b = b->panels,
                  .panel_step = panel_step(b->depth.count),
                  .bias = first && p->bias ? p->bias + b->columns.begin : NULL,
                  .relu = last && p->relu};
    for (int at = 0; at < b->rows.count; at += STRIP) {
        s.rows = mt_min_int(STRIP, b->rows.count - at);
        find_a(&s, &p->a, b, at);
        for (int i = 0; i < s.rows; i++) {
            const ptrdiff_t offset =
                offset_of(&p->c_rows, b->rows.begin + at + i) + b->columns.begin;
            s.c[i] = p->c + offset;
            s.addend[i] = addend ? addend + offset : NULL;
        }
        mt_strip_multiply(&s);
    }
}

static size_t panels_floats(const mt_product *p)
{
    const int columns = mt_min_int(p->columns, MOST_COLUMNS);
    const size_t whole =
        (size_t)parts_of(columns, PANEL) * panel_step(mt_min_int(p->depth, MOST_DEPTH));
    const size_t most = BLOCK_FLOATS + MOST_COLUMNS / PANEL * CACHE_LINE;
    return mt_round_up(whole < most ? whole : most, CACHE_LINE);
}

static size_t thread_floats(const mt_product *p)
{
    const size_t rows = p->a.transposed ? mt_round_up((size_t)p->rows, STRIP) : STRIP;
    return panels_floats(p) +
           mt_round_up(rows * (size_t)mt_min_int(p->depth, MOST_DEPTH), CACHE_LINE);
}

size_t mt_product_workspace(const mt_product *product, int threads)
{
    return (size_t)threads * thread_floats(product) * sizeof(float);
}

typedef struct {
    mt_cpu_call call; /* first, so that a thread finds the job from it */
    const mt_product *product;
    bool by_rows;
} job;

static range items_of(size_t begin, size_t end, int unit, int limit)
{
    return (range){(int)begin * unit, mt_min_int((int)end * unit, limit) - (int)begin * unit};
}

/* Over strips or panels. */
static void multiply_share(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    if (begin == end) return;
    const job *j = (const job *)call;
    const mt_product *p = j->product;
    const range rows = j->by_rows ? items_of(begin, end, STRIP, p->rows) : (range){0, p->rows};
    const range columns =
        j->by_rows ? (range){0, p->columns} : items_of(begin, end, PANEL, p->columns);
    const int depth = even_part(p->depth, MOST_DEPTH, CACHE_LINE);
    const int width = even_part(
        columns.count, mt_min_int(BLOCK_FLOATS / depth / PANEL * PANEL, MOST_COLUMNS), PANEL);

    block b = {.rows = rows,
               .panels = (float *)call->workspace + (size_t)thread * thread_floats(p)};
    b.strips = b.panels + panels_floats(p);
    do { /* with no depth there is still an addend to copy */
        b.depth.count = mt_min_int(depth, p->depth - b.depth.begin);
        if (p->a.transposed) pack_transposed_a(&p->a, b.depth, rows, b.strips);
        for (int at = 0; at < columns.count; at += width) {
            b.columns = (range){columns.begin + at, mt_min_int(width, columns.count - at)};
            pack_b(&p->b, b.depth, b.columns, b.panels);
            multiply_block(p, &b);
        }
        b.depth.begin += depth;
    } while (b.depth.begin < p->depth);
}

void mt_product_run(const mt_product *product, const mt_cpu_call *call)
{
    const job j = {*call, product, product->rows >= product->columns};
    const int items =
        j.by_rows ? parts_of(product->rows, STRIP) : parts_of(product->columns, PANEL);
    mt_cpu_parallel(&j.call, (size_t)items, multiply_share);
}
