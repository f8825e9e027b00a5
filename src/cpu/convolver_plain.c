/* A build without oneDNN has our own fp32 kernels for everything. */
#include "cpu/convolver.h"

#include "base/memory.h"
#include "cpu/simd_convs.h"

#include <stdio.h>
#include <stdlib.h>

struct mt_convolver {
    int threads;
};

mt_status mt_convolver_launch(mt_convolver *convolver, const mt_convolver_plan *plan,
                              const mt_cpu_call *call, mt_error *err)
{
    (void)convolver, (void)plan, (void)err;
    mt_simd_convs_here()->run(call);
    return MT_OK;
}

mt_status mt_convolver_prepare(mt_convolver *convolver, const mt_op *op, mt_convolver_plan **out,
                               size_t *workspace_bytes, mt_error *err)
{
    *out = NULL;
    if (op->in[0].dtype != MT_F32)
        return mt_fail(err, MT_ERR_INPUT, "without oneDNN the CPU computes in fp32 only");
    *workspace_bytes = mt_simd_convs_here()->workspace(op, convolver->threads);
    return MT_OK;
}

void mt_convolver_describe(char *text, size_t size)
{
    snprintf(text, size, "built without oneDNN, vectors of %d floats", mt_simd_convs_here()->width);
}

bool mt_convolver_has_bf16(void)
{
    return false;
}

mt_status mt_convolver_open(int threads, mt_convolver **out, mt_error *err)
{
    if (!(*out = mt_alloc(1, sizeof **out, err))) return MT_ERR_MEMORY;
    (*out)->threads = threads;
    return MT_OK;
}

void mt_convolver_close(mt_convolver *convolver)
{
    free(convolver);
}

void mt_convolver_forget(mt_convolver *convolver, const void *address)
{
    (void)convolver, (void)address;
}

void mt_convolver_discard(mt_convolver_plan *plan)
{
    (void)plan;
}
