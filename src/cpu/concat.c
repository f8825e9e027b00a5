/* Joining maps along their channels, and taking one out again. */
#include "cpu/kernels.h"

static void join_rows(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const size_t size = mt_dtype_size(call->op->out[0].dtype);
    char *to = (char *)call->out[0] + begin * (size_t)call->op->out[0].c * size;
    for (size_t row = begin; row < end; row++)
        for (int part = 0; part < MT_MAX_CONCAT && call->in[part]; part++) {
            const size_t bytes = (size_t)call->op->in[part].c * size;
            memcpy(to, (const char *)call->in[part] + row * bytes, bytes);
            to += bytes;
        }
}

void mt_cpu_concat(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), join_rows);
}

static void cut_rows(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_tensor dy = call->op->in[MT_GRAD_DY];
    const size_t size = mt_dtype_size(dy.dtype), bytes = (size_t)call->op->concat.channels * size;
    const char *from = (const char *)call->in[MT_GRAD_DY] + (size_t)call->op->concat.first * size;
    for (size_t row = begin; row < end; row++)
        memcpy((char *)call->out[0] + row * bytes, from + row * (size_t)dy.c * size, bytes);
}

void mt_cpu_concat_grad(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_rows(call->op->out[0]), cut_rows);
}
