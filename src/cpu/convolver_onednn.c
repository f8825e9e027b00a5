#include "cpu/convolver.h"

#include "base/memory.h"
#include "cpu/conv.h"
#include "cpu/simd_convs.h"
#include "math/inline.h"

#include <omp.h>
#include <stdlib.h>

struct mt_convolver {
    mt_onednn library;
    mt_packed_filters filters;
    int threads;
};

struct mt_convolver_plan {
    mt_cpu_conv conv;
};

void mt_convolver_describe(char *text, size_t size)
{
    mt_onednn_describe(text, size);
}

bool mt_convolver_has_bf16(void)
{
    return mt_onednn_has_bf16();
}

mt_status mt_convolver_open(int threads, mt_convolver **out, mt_error *err)
{
    /* Both settings hold for this thread only. oneDNN splits its sums by the thread count. */
    omp_set_dynamic(0);
    omp_set_num_threads(threads);
    if (!(*out = mt_alloc(1, sizeof **out, err))) return MT_ERR_MEMORY;
    (*out)->threads = threads;
    return mt_onednn_open(&(*out)->library, err);
}

void mt_convolver_close(mt_convolver *convolver)
{
    if (!convolver) return;
    mt_packed_filters_clear(&convolver->filters);
    mt_onednn_close(&convolver->library);
    free(convolver);
}

void mt_convolver_forget(mt_convolver *convolver, const void *address)
{
    if (address)
        mt_packed_filter_changed(&convolver->filters, address);
    else
        mt_packed_filters_clear(&convolver->filters);
}

/* Without AMX, bf16 has at most twice the rate of fp32. Winograd's method gains more than that on
 * maps that fill its tiles and repay the filter's transform, and against oneDNN's slower filter
 * gradients also on smaller ones. */
static bool winograd_beats_bf16(const mt_op *op)
{
    enum { FEWEST_CHANNELS = 64, SHORTEST_SIDE = 20, FEWEST_PLACES = 1024 };
    const mt_conv_operands conv = mt_conv_operands_of(op);
    if (mt_onednn_has_amx() || !mt_simd_convs_here()->suits_winograd(op) ||
        mt_rows(conv.y) < FEWEST_PLACES)
        return false;
    return op->kind == MT_OP_CONV_FILTER_GRAD ||
           (mt_min_int(conv.filter.n, conv.filter.c) >= FEWEST_CHANNELS &&
            mt_min_int(conv.y.h, conv.y.w) >= SHORTEST_SIDE);
}

/* oneDNN generates code for each shape, which pays when the channels are few. */
static bool ours_is_faster(const mt_op *op)
{
    enum { FEWEST_CHANNELS = 32 };
    if (mt_simd_convs_here() == &mt_simd_convs_portable) return false;
    if (op->in[0].dtype == MT_BF16) return winograd_beats_bf16(op);
    const mt_tensor filter = mt_conv_operands_of(op).filter;
    return mt_min_int(filter.n, filter.c) >= FEWEST_CHANNELS;
}

/* Our own kernels need no plan. */
mt_status mt_convolver_prepare(mt_convolver *convolver, const mt_op *op, mt_convolver_plan **out,
                               size_t *workspace_bytes, mt_error *err)
{
    if (ours_is_faster(op)) {
        *out = NULL;
        *workspace_bytes = mt_simd_convs_here()->workspace(op, convolver->threads);
        return MT_OK;
    }
    if (!(*out = mt_alloc(1, sizeof **out, err))) return MT_ERR_MEMORY;
    return mt_cpu_conv_prepare(&(*out)->conv, &convolver->library, op, workspace_bytes, err);
}

mt_status mt_convolver_launch(mt_convolver *convolver, const mt_convolver_plan *plan,
                              const mt_cpu_call *call, mt_error *err)
{
    if (plan)
        return mt_cpu_conv_launch(&plan->conv, &convolver->library, &convolver->filters, call, err);
    mt_simd_convs_here()->run(call);
    return MT_OK;
}

void mt_convolver_discard(mt_convolver_plan *plan)
{
    if (plan) mt_cpu_conv_discard(&plan->conv);
    free(plan);
}
