#include "cpu/conv.h"

#include "base/memory.h"

/* A linear layer becomes a 1x1 convolution over one line of examples. */
static void flatten_linear(mt_conv_problem *p)
{
    if (p->pad_y != 0 || p->x.h != p->filter.h || p->x.w != p->filter.w) return;
    const int inputs = p->filter.h * p->filter.w * p->filter.c;
    p->filter = (mt_tensor){p->filter.dtype, p->filter.n, 1, 1, inputs};
    p->x = (mt_tensor){p->x.dtype, 1, 1, p->x.n, inputs};
    p->y = (mt_tensor){p->y.dtype, 1, 1, p->y.n, p->y.c};
    p->stride = 1;
}

/* At stride 1 the data gradient is a forward convolution with the filter reversed. Those kernels
 * are oneDNN's fastest, and they add to their output. */
static void reverse_data_pass(mt_conv_problem *p)
{
    const mt_conv_problem data = *p;
    if (data.stride != 1 || data.pad_y >= mt_min_int(data.filter.h, data.filter.w)) return;
    p->pass = MT_PASS_FORWARD;
    p->x = data.y;
    p->y = data.x;
    p->filter.n = data.filter.c;
    p->filter.c = data.filter.n;
    p->pad_y = data.filter.h - 1 - data.pad_y;
    p->pad_x = data.filter.w - 1 - data.pad_x;
}

static mt_conv_problem problem_of(const mt_op *op)
{
    const mt_conv_operands conv = mt_conv_operands_of(op);
    const mt_conv_pass pass = op->kind == MT_OP_CONV             ? MT_PASS_FORWARD
                              : op->kind == MT_OP_CONV_DATA_GRAD ? MT_PASS_DATA
                                                                 : MT_PASS_FILTER;
    return (mt_conv_problem){pass,
                             conv.x,
                             conv.filter,
                             conv.y,
                             op->conv.stride,
                             op->conv.pad,
                             op->conv.pad,
                             .bias = conv.bias,
                             .add_to_output = pass == MT_PASS_FORWARD && conv.addend,
                             .relu = conv.relu};
}

static mt_status prepare_unpacking(mt_cpu_conv *plan, const mt_onednn *library, mt_error *err)
{
    mt_const_layout packed = mt_onednn_layout(plan->convolution, DNNL_ARG_DIFF_WEIGHTS);
    mt_layout plain;
    mt_status status = mt_layout_of(plan->filter, false, &plain, err);
    if (status == MT_OK && !dnnl_memory_desc_equal(packed, plain))
        status = mt_onednn_reorder(library, packed, plain, &plan->unpack, err);
    mt_layout_destroy(plain);
    return status;
}

mt_status mt_cpu_conv_prepare(mt_cpu_conv *plan, const mt_onednn *library, const mt_op *op,
                              size_t *workspace_bytes, mt_error *err)
{
    mt_conv_problem *p = &plan->problem;
    *p = problem_of(op);
    flatten_linear(p);
    plan->filter = p->filter;

    size_t staged = 0, reversed = 0;
    if (op->kind == MT_OP_CONV_DATA_GRAD) {
        reverse_data_pass(p);
        const bool adds = op->in[MT_DATA_GRAD_ADDEND].dtype != MT_ABSENT;
        p->add_to_output = adds && p->pass == MT_PASS_FORWARD;
        if (adds && p->pass == MT_PASS_DATA) staged = mt_tensor_bytes(op->out[0]);
        if (p->filter.h * p->filter.w > 1) reversed = mt_tensor_bytes(p->filter);
    }
    MT_TRY(mt_onednn_convolution(library, p, &plan->convolution, err));
    if (p->pass == MT_PASS_FILTER) MT_TRY(prepare_unpacking(plan, library, err));
    if (plan->unpack) staged = mt_onednn_bytes(plan->convolution, DNNL_ARG_DIFF_WEIGHTS);

    const size_t scratch = mt_onednn_bytes(plan->convolution, DNNL_ARG_SCRATCHPAD);
    plan->scratch_offset = mt_round_up(staged, MT_ALIGNMENT);
    *workspace_bytes = plan->scratch_offset + (scratch > reversed ? scratch : reversed);
    return MT_OK;
}

static void *scratch_of(const mt_cpu_conv *plan, const mt_cpu_call *call)
{
    return call->workspace ? (char *)call->workspace + plan->scratch_offset : NULL;
}

static mt_status launch_filter_pass(const mt_cpu_conv *plan, const mt_onednn *library,
                                    const mt_cpu_call *call, mt_error *err)
{
    /* On a map narrower than the filter, oneDNN 2.6 may take padding from scratch memory that it
     * has not written. */
    if (plan->problem.x.w < plan->problem.filter.w && call->workspace)
        memset(scratch_of(plan, call), 0, mt_onednn_bytes(plan->convolution, DNNL_ARG_SCRATCHPAD));
    void *gradient = call->out[MT_FILTER_GRAD_OUT_FILTER];
    const mt_onednn_argument arguments[MT_ONEDNN_MAX_ARGUMENTS] = {
        {DNNL_ARG_SRC, call->in[MT_FILTER_GRAD_X]},
        {DNNL_ARG_DIFF_DST, call->in[MT_FILTER_GRAD_DY]},
        {DNNL_ARG_DIFF_WEIGHTS, plan->unpack ? call->workspace : gradient},
        {DNNL_ARG_DIFF_BIAS, call->out[MT_FILTER_GRAD_OUT_BIAS]},
        {DNNL_ARG_SCRATCHPAD, scratch_of(plan, call)}};
    MT_TRY(mt_onednn_run(library, plan->convolution, arguments, err));
    if (!plan->unpack) return MT_OK;
    const mt_onednn_argument unpacking[MT_ONEDNN_MAX_ARGUMENTS] = {{DNNL_ARG_SRC, call->workspace},
                                                                   {DNNL_ARG_DST, gradient}};
    return mt_onednn_run(library, plan->unpack, unpacking, err);
}

static mt_status launch_data_pass(const mt_cpu_conv *plan, const mt_onednn *library,
                                  const mt_cpu_call *call, const void *filter, mt_error *err)
{
    const void *addend = call->in[MT_DATA_GRAD_ADDEND];
    const mt_onednn_argument arguments[MT_ONEDNN_MAX_ARGUMENTS] = {
        {DNNL_ARG_DIFF_DST, call->in[MT_DATA_GRAD_DY]},
        {DNNL_ARG_WEIGHTS, filter},
        {DNNL_ARG_DIFF_SRC, addend ? call->workspace : call->out[0]},
        {DNNL_ARG_SCRATCHPAD, scratch_of(plan, call)}};
    MT_TRY(mt_onednn_run(library, plan->convolution, arguments, err));
    if (addend) {
        mt_cpu_call sum = *call;
        sum.in = (const void *[]){call->workspace, addend};
        mt_cpu_add(&sum);
    }
    return MT_OK;
}

mt_status mt_cpu_conv_launch(const mt_cpu_conv *plan, const mt_onednn *library,
                             mt_packed_filters *filters, const mt_cpu_call *call, mt_error *err)
{
    const mt_conv_pass pass = plan->problem.pass;
    if (pass == MT_PASS_FILTER) return launch_filter_pass(plan, library, call, err);

    const bool gradient = call->op->kind == MT_OP_CONV_DATA_GRAD;
    const mt_filter_source source = {call->in[gradient ? MT_DATA_GRAD_FILTER : MT_CONV_FILTER],
                                     plan->filter, gradient && pass == MT_PASS_FORWARD};
    const void *filter;
    MT_TRY(mt_packed_filter_get(filters, library, source,
                                mt_onednn_layout(plan->convolution, DNNL_ARG_WEIGHTS),
                                scratch_of(plan, call), &filter, err));
    if (pass == MT_PASS_DATA) return launch_data_pass(plan, library, call, filter, err);

    const void *addend = call->in[gradient ? MT_DATA_GRAD_ADDEND : MT_CONV_ADDEND];
    if (addend && addend != call->out[0])
        memcpy(call->out[0], addend, mt_tensor_bytes(call->op->out[0]));
    const mt_onednn_argument arguments[MT_ONEDNN_MAX_ARGUMENTS] = {
        {DNNL_ARG_SRC, call->in[0]},
        {DNNL_ARG_WEIGHTS, filter},
        {DNNL_ARG_BIAS, gradient ? NULL : call->in[MT_CONV_BIAS]},
        {DNNL_ARG_DST, call->out[0]},
        {DNNL_ARG_SCRATCHPAD, scratch_of(plan, call)}};
    return mt_onednn_run(library, plan->convolution, arguments, err);
}

void mt_cpu_conv_discard(mt_cpu_conv *plan)
{
    if (plan->convolution) dnnl_primitive_destroy(plan->convolution);
    if (plan->unpack) dnnl_primitive_destroy(plan->unpack);
}
