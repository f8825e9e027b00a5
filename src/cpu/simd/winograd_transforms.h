/* winograd_transforms.h: between a line of a tile or filter and its values at six points: 0, A, -A,
 * B, -B and infinity. A tile is transformed along its columns and then along its rows. Each
 * function reads and writes vectors that lie the given numbers of floats apart. */
#ifndef MT_CPU_SIMD_WINOGRAD_TRANSFORMS_H
#define MT_CPU_SIMD_WINOGRAD_TRANSFORMS_H

#include "cpu/simd/vectors.h"

#include <stddef.h>

enum { TAPS = 3, TILE = 4, SIDE = TILE + TAPS - 1, POINTS = SIDE * SIDE };

/* Their powers are exact, and they round far less than the usual 1 and 2. */
static const float A = 0.6875F, B = 1.5F;

/* One over the product of a point's distances to the other finite ones. */
#define WEIGHT_0 (1 / (A * A * B * B))
#define WEIGHT_A (1 / (2 * A * A * (A * A - B * B)))
#define WEIGHT_B (1 / (2 * B * B * (B * B - A * A)))

typedef void line_transform(float *to, size_t to_step, const float *from, size_t step);

/* Points `index` and the next, which are +point and -point. */
MT_INLINE void store_pair(float *to, size_t step, size_t index, float point, vector even,
                          vector odd)
{
    store(to + index * step, multiply_add(point, odd, even));
    store(to + (index + 1) * step, multiply_add(-point, odd, even));
}

/* Six inputs. */
MT_INLINE void inputs_to_points(float *to, size_t to_step, const float *from, size_t step)
{
    vector d[SIDE];
    for (size_t i = 0; i < SIDE; i++)
        d[i] = load(from + i * step);
    const float product = A * A * B * B, sum = A * A + B * B;
    store(to, multiply_add(product, d[0], multiply_add(-sum, d[2], d[4])));
    store_pair(to, to_step, 1, A, multiply_add(-B * B, d[2], d[4]),
               multiply_add(-B * B, d[1], d[3]));
    store_pair(to, to_step, 3, B, multiply_add(-A * A, d[2], d[4]),
               multiply_add(-A * A, d[1], d[3]));
    store(to + 5 * to_step, multiply_add(product, d[1], multiply_add(-sum, d[3], d[5])));
}

/* Three taps. */
MT_INLINE void taps_to_points(float *to, size_t to_step, const float *from, size_t step)
{
    const vector g[TAPS] = {load(from), load(from + step), load(from + 2 * step)};
    store(to, WEIGHT_0 * g[0]);
    store_pair(to, to_step, 1, A * WEIGHT_A, WEIGHT_A * multiply_add(A * A, g[2], g[0]), g[1]);
    store_pair(to, to_step, 3, B * WEIGHT_B, WEIGHT_B * multiply_add(B * B, g[2], g[0]), g[1]);
    store(to + 5 * to_step, g[2]);
}

/* The gradients of four outputs: the transpose of points_to_outputs. */
MT_INLINE void outputs_to_points(float *to, size_t to_step, const float *from, size_t step)
{
    vector y[TILE];
    for (size_t i = 0; i < TILE; i++)
        y[i] = load(from + i * step);
    store(to, y[0]);
    store_pair(to, to_step, 1, A, multiply_add(A * A, y[2], y[0]), multiply_add(A * A, y[3], y[1]));
    store_pair(to, to_step, 3, B, multiply_add(B * B, y[2], y[0]), multiply_add(B * B, y[3], y[1]));
    store(to + 5 * to_step, y[3]);
}

typedef struct {
    vector zero, even_a, odd_a, even_b, odd_b, infinity;
} paired_points;

MT_INLINE paired_points load_points(const float *from, size_t step)
{
    vector m[SIDE];
    for (size_t i = 0; i < SIDE; i++)
        m[i] = load(from + i * step);
    return (paired_points){m[0], m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4], m[5]};
}

MT_INLINE void points_to_outputs(float *to, size_t to_step, const float *from, size_t step)
{
    const paired_points m = load_points(from, step);
    store(to, m.zero + (m.even_a + m.even_b));
    store(to + to_step, multiply_add(A, m.odd_a, B * m.odd_b));
    store(to + 2 * to_step, multiply_add(A * A, m.even_a, B * B * m.even_b));
    store(to + 3 * to_step,
          multiply_add(A * A * A, m.odd_a, multiply_add(B * B * B, m.odd_b, m.infinity)));
}

/* The transpose of taps_to_points. */
MT_INLINE void points_to_taps(float *to, size_t to_step, const float *from, size_t step)
{
    const paired_points m = load_points(from, step);
    store(to,
          multiply_add(WEIGHT_0, m.zero, multiply_add(WEIGHT_A, m.even_a, WEIGHT_B * m.even_b)));
    store(to + to_step, multiply_add(A * WEIGHT_A, m.odd_a, B * WEIGHT_B * m.odd_b));
    store(to + 2 * to_step, multiply_add(A * A * WEIGHT_A, m.even_a,
                                         multiply_add(B * B * WEIGHT_B, m.even_b, m.infinity)));
}

/* A square of runs of PANEL channels. */
typedef struct {
    float *start;
    size_t y_step, x_step;
} square;

/* Each run is read and written whole, so no cache line is visited twice. */
MT_INLINE void transform_square(line_transform *transform, square to, size_t to_side, square from,
                                size_t side)
{
    _Alignas(64) float half[SIDE][SIDE][PANEL];
    for (size_t x = 0; x < side; x++)
        for (size_t at = 0; at < PANEL; at += WIDTH)
            transform(&half[0][x][at], (size_t)SIDE * PANEL, from.start + x * from.x_step + at,
                      from.y_step);
    for (size_t y = 0; y < to_side; y++)
        for (size_t at = 0; at < PANEL; at += WIDTH)
            transform(to.start + y * to.y_step + at, to.x_step, &half[y][0][at], PANEL);
}

#endif
