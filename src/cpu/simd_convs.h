/* simd_convs.h: our own fp32 kernels for the three convolution ops, which simd/ provides once per
 * instruction set. They keep no copy of a filter. Ops that suit Winograd's method may be in bf16.
 * Ownership: the tables are constants. Threads: results do not depend on their number. */
#ifndef MT_CPU_SIMD_CONVS_H
#define MT_CPU_SIMD_CONVS_H

#include "cpu/kernels.h"

typedef struct {
    int width; /* floats in a vector */
    mt_cpu_workspace_fn *workspace;
    mt_cpu_kernel_fn *run;
    bool (*suits_winograd)(const mt_op *op);
} mt_simd_convs;

/* For any processor; without fused multiply-adds, and so far from its peak. */
extern const mt_simd_convs mt_simd_convs_portable;
#ifdef __x86_64__
extern const mt_simd_convs mt_simd_convs_avx2, mt_simd_convs_avx512;
#endif

/* The widest that this processor runs. */
static inline const mt_simd_convs *mt_simd_convs_here(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return &mt_simd_convs_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &mt_simd_convs_avx2;
#endif
    return &mt_simd_convs_portable;
}

#endif
