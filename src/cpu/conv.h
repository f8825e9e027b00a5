/* conv.h: the three convolution ops, on oneDNN.
 * Ownership: a plan owns its primitives; mt_cpu_conv_discard releases them, also after a failure.
 * Threads: its device's. */
#ifndef MT_CPU_CONV_H
#define MT_CPU_CONV_H

#include "cpu/kernels.h"
#include "cpu/packed_filters.h"

typedef struct {
    mt_conv_problem problem;
    mt_tensor filter; /* the op's, as the problem sees it */
    dnnl_primitive_t convolution;
    dnnl_primitive_t unpack; /* for a filter gradient that comes in another layout than ours */
    size_t scratch_offset;   /* in the workspace, after the staged result */
} mt_cpu_conv;

mt_status mt_cpu_conv_prepare(mt_cpu_conv *plan, const mt_onednn *library, const mt_op *op,
                              size_t *workspace_bytes, mt_error *err);
mt_status mt_cpu_conv_launch(const mt_cpu_conv *plan, const mt_onednn *library,
                             mt_packed_filters *filters, const mt_cpu_call *call, mt_error *err);
void mt_cpu_conv_discard(mt_cpu_conv *plan);

#endif
