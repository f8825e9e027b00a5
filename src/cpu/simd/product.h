/* product.h: matrix products whose operands are views of tensors. Blocks are packed as they are
 * needed, so nothing is kept between calls.
 * Ownership: everything is borrowed. Threads: results do not depend on their number. */
#ifndef MT_CPU_SIMD_PRODUCT_H
#define MT_CPU_SIMD_PRODUCT_H

#include "cpu/kernels.h"
#include "cpu/simd/vectors.h"

/* Where rows begin. They are numbered as the places of a stack of grids, or with no grid (a width
 * of 0) simply lie `x_step` apart. */
typedef struct {
    int height, width;
    ptrdiff_t origin, grid_step, y_step, x_step;
} mt_row_layout;

/* Makes each row the window that a filter sees at that place of the grid, with zeros off the map.
 */
typedef struct {
    mt_tensor map;
    int width, stride, pad_y, pad_x;
} mt_windows;

typedef struct {
    const float *data;
    mt_row_layout rows;
    mt_windows windows; /* if it has a width, it stands in for the steps of `rows` */
    bool transposed;    /* only without a grid */
} mt_matrix;

/* c = relu?(a * b + bias + addend), where a is rows x depth and b is depth x columns. */
typedef struct {
    int rows, columns, depth;
    mt_matrix a, b;
    float *c;
    const float *addend, *bias; /* may be NULL; the addend is laid out as c, and may be c */
    mt_row_layout c_rows;
    bool relu;
} mt_product;

/* In bytes; enough also for a product of no greater size in any direction. */
#define mt_product_workspace MT_SIMD(mt_product_workspace)
size_t mt_product_workspace(const mt_product *product, int threads);

/* The call lends its threads and workspace. */
#define mt_product_run MT_SIMD(mt_product_run)
void mt_product_run(const mt_product *product, const mt_cpu_call *call);

#endif
