/* convolver.h: what computes the three convolution ops: our own fp32 kernels, and where the
 * build has it, oneDNN for bf16 and for whatever else it does faster.
 * Ownership: a convolver and its plans are the caller's to close and discard, also after a failure.
 * Threads: its device's. */
#ifndef MT_CPU_CONVOLVER_H
#define MT_CPU_CONVOLVER_H

#include "cpu/kernels.h"

/* Either may be NULL, where nothing needs keeping. */
typedef struct mt_convolver mt_convolver;
typedef struct mt_convolver_plan mt_convolver_plan;

void mt_convolver_describe(char *text, size_t size);
bool mt_convolver_has_bf16(void);

mt_status mt_convolver_open(int threads, mt_convolver **out, mt_error *err);
void mt_convolver_close(mt_convolver *convolver);
/* Drops any copy of the filter at `address`; with NULL, of all filters. */
void mt_convolver_forget(mt_convolver *convolver, const void *address);

mt_status mt_convolver_prepare(mt_convolver *convolver, const mt_op *op, mt_convolver_plan **out,
                               size_t *workspace_bytes, mt_error *err);
mt_status mt_convolver_launch(mt_convolver *convolver, const mt_convolver_plan *plan,
                              const mt_cpu_call *call, mt_error *err);
void mt_convolver_discard(mt_convolver_plan *plan);

#endif
