/* winograd.h: the three passes of a 3x3 convolution with stride 1 and padding 1, in a quarter of
 * the multiplications: F(4x4, 3x3) of Lavin and Gray, "Fast algorithms for convolutional neural
 * networks". A non-finite input spoils all sixteen outputs of each tile that reads it.
 * Tensors may be in bf16; the arithmetic is fp32.
 * Ownership: everything is borrowed. Threads: results do not depend on their number. */
#ifndef MT_CPU_SIMD_WINOGRAD_H
#define MT_CPU_SIMD_WINOGRAD_H

#include "cpu/kernels.h"
#include "cpu/simd/vectors.h"

/* Whether it can compute the op, and is faster than a plain product. */
#define mt_winograd_suits MT_SIMD(mt_winograd_suits)
bool mt_winograd_suits(const mt_op *op);

#define mt_winograd_workspace MT_SIMD(mt_winograd_workspace)
size_t mt_winograd_workspace(const mt_op *op);

/* Leaves out a bias gradient. */
#define mt_winograd_run MT_SIMD(mt_winograd_run)
void mt_winograd_run(const mt_cpu_call *call);

#endif
