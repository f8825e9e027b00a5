/* halving.h: the quick way through MAX_POOL and its gradient. Threads: as in kernels.h. */
#ifndef MT_CPU_HALVING_H
#define MT_CPU_HALVING_H

#include "cpu/kernels.h"

/* Whether 2x2 windows tile x, so that mt_cpu_halve can do either pass, with no workspace. */
bool mt_cpu_pool_halves(const mt_pool_attributes *pool, mt_tensor x);
mt_cpu_kernel_fn mt_cpu_halve;

#endif
