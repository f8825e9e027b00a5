/* One op on a GPU, in the memory that its graph gave it, against the CPU back end. */
#include "train/selftest.h"

#include <stdio.h>

/* The CPU's memory is the host's, so all of these are the CPU device's. */
typedef struct {
    void *in[MT_MAX_INPUTS], *wide[MT_MAX_INPUTS];
    void *expected[MT_MAX_OUTPUTS]; /* until the CPU has run, what the outputs held before */
    void *runs[2][MT_MAX_OUTPUTS];
    void *workspace;
} host_copies;

typedef struct {
    mt_op_bench *bench;
    const mt_op *op;
    mt_kernel *kernel, *cpu_kernel;
    const mt_operands *operands;
    host_copies host;
} trial;

bool mt_bench_covers(const mt_op_bench *bench, mt_op_kind kind)
{
    return !bench->tf32 || kind == MT_OP_CONV || kind == MT_OP_CONV_DATA_GRAD ||
           kind == MT_OP_CONV_FILTER_GRAD;
}

static void widen_type(mt_dtype *dtype)
{
    if (mt_is_16_bit_float(*dtype)) *dtype = MT_F32;
}

static void widen_types(mt_tensor *tensors, int count)
{
    for (int i = 0; i < count; i++)
        widen_type(&tensors[i].dtype);
}

static mt_status in_fp32(const mt_op *op, mt_op *wide, mt_error *err)
{
    *wide = *op;
    if (mt_is_wire_op(op)) return MT_OK;
    widen_types(wide->in, MT_MAX_INPUTS);
    switch (op->kind) {
    case MT_OP_NORMALIZE: widen_type(&wide->normalize.dtype); break;
    case MT_OP_CONVERT: widen_type(&wide->convert.dtype); break;
    case MT_OP_EMBED: widen_type(&wide->embed.dtype); break;
    case MT_OP_FOLD: widen_type(&wide->fold.filter.dtype); break;
    case MT_OP_CONV_DATA_GRAD:
    case MT_OP_CONV_FILTER_GRAD:
        widen_type(&wide->conv.x.dtype);
        widen_type(&wide->conv.filter.dtype);
        break;
    case MT_OP_PATCHES_GRAD: widen_types(wide->patches.levels, MT_MAX_LEVELS); break;
    case MT_OP_AVERAGE_POOL_GRAD: widen_type(&wide->average.x.dtype); break;
    case MT_OP_BILINEAR_GRAD: widen_type(&wide->bilinear.x.dtype); break;
    case MT_OP_YOLO_LOSS: widen_type(&wide->yolo.dtype); break;
    case MT_OP_ROI_POOL_GRAD:
    case MT_OP_ROI_ALIGN_GRAD: widen_types(wide->roi.levels, MT_MAX_LEVELS); break;
    case MT_OP_RPN_LOSS:
    case MT_OP_MASK_LOSS:
    case MT_OP_CLASS_LOSS:
    case MT_OP_BOX_LOSS: widen_type(&wide->loss.dtype); break;
    default: break;
    }
    return mt_op_infer(wide, err);
}

static bool reads_outputs(const mt_op *op)
{
    return op->kind == MT_OP_ACCUMULATE || op->kind == MT_OP_UPDATE;
}

static mt_status room_for(const trial *t, mt_tensor tensor, void **host, mt_error *err)
{
    mt_device *cpu = t->bench->cpu;
    if (tensor.dtype == MT_ABSENT) return MT_OK;
    return cpu->backend->allocate(cpu, mt_tensor_bytes(tensor), host, err);
}

/* Both wait for the copy, and do nothing for an absent operand. */
static mt_status fetch(const trial *t, void *host, const void *from, mt_tensor tensor,
                       mt_error *err)
{
    mt_device *gpu = t->bench->gpu;
    if (!host) return MT_OK;
    MT_TRY(
        gpu->backend->download(gpu, MT_STREAM_COMPUTE, host, from, mt_tensor_bytes(tensor), err));
    return gpu->backend->synchronize(gpu, MT_STREAM_COMPUTE, err);
}

static mt_status send(const trial *t, int output, const void *host, mt_error *err)
{
    mt_device *gpu = t->bench->gpu;
    if (!host) return MT_OK;
    MT_TRY(gpu->backend->upload(gpu, MT_STREAM_COMPUTE, t->operands->out[output], host,
                                mt_tensor_bytes(t->op->out[output]), err));
    return gpu->backend->synchronize(gpu, MT_STREAM_COMPUTE, err);
}

static mt_status copy_operands(trial *t, const mt_op *wide, mt_error *err)
{
    host_copies *host = &t->host;
    for (int i = 0; i < MT_MAX_INPUTS; i++) {
        const mt_tensor in = t->op->in[i];
        MT_TRY(room_for(t, in, &host->in[i], err));
        MT_TRY(fetch(t, host->in[i], t->operands->in[i], in, err));
        if (in.dtype == wide->in[i].dtype) continue;
        MT_TRY(room_for(t, wide->in[i], &host->wide[i], err));
        mt_widen(host->wide[i], host->in[i], in);
    }
    for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
        MT_TRY(room_for(t, wide->out[o], &host->expected[o], err));
        for (size_t run = 0; run < MT_COUNT(host->runs); run++)
            MT_TRY(room_for(t, t->op->out[o], &host->runs[run][o], err));
        if (reads_outputs(t->op))
            MT_TRY(fetch(t, host->expected[o], t->operands->out[o], t->op->out[o], err));
    }
    return MT_OK;
}

/* An output starts as what the op reads there, or else as a poison that differs between runs. */
static mt_status run_on_gpu(const trial *t, int run, mt_error *err)
{
    mt_device *gpu = t->bench->gpu;
    void *const *results = t->host.runs[run];
    for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
        if (!results[o]) continue;
        memset(results[o], run ? 0x5a : 0xff, mt_tensor_bytes(t->op->out[o]));
        const void *start = reads_outputs(t->op) ? t->host.expected[o] : results[o];
        for (int i = 0; i < MT_MAX_INPUTS; i++)
            if (t->operands->in[i] == t->operands->out[o]) start = t->host.in[i];
        MT_TRY(send(t, o, start, err));
    }
    MT_TRY(gpu->backend->launch(gpu, MT_STREAM_COMPUTE, t->kernel, t->operands, err));
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        MT_TRY(fetch(t, results[o], t->operands->out[o], t->op->out[o], err));
    return MT_OK;
}

static mt_status run_on_cpu(trial *t, const mt_op *wide, mt_error *err)
{
    mt_device *cpu = t->bench->cpu;
    size_t workspace_bytes;
    MT_TRY(cpu->backend->prepare(cpu, wide, &t->cpu_kernel, &workspace_bytes, err));
    MT_TRY(cpu->backend->allocate(cpu, workspace_bytes, &t->host.workspace, err));
    mt_operands operands = {.workspace = t->host.workspace};
    for (int i = 0; i < MT_MAX_INPUTS; i++)
        operands.in[i] = t->host.wide[i] ? t->host.wide[i] : t->host.in[i];
    memcpy(operands.out, t->host.expected, sizeof operands.out);
    return cpu->backend->launch(cpu, MT_STREAM_COMPUTE, t->cpu_kernel, &operands, err);
}

/* A back end may or may not convolve the items past their counts. */
static void clear_padding(const trial *t, mt_tensor tensor, char *result)
{
    const int32_t *counts = t->host.in[MT_CONV_COUNTS];
    if ((t->op->kind != MT_OP_CONV && t->op->kind != MT_OP_CONV_DATA_GRAD) || !counts) return;
    const int capacity = tensor.n / t->op->in[MT_CONV_COUNTS].c;
    const size_t bytes = mt_tensor_bytes(tensor) / (size_t)tensor.n;
    for (int item = 0; item < tensor.n; item++)
        if (item % capacity >= counts[item / capacity])
            memset(result + (size_t)item * bytes, 0, bytes);
}

static bool repeats(const trial *t)
{
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        if (t->host.runs[0][o] &&
            memcmp(t->host.runs[0][o], t->host.runs[1][o], mt_tensor_bytes(t->op->out[o])) != 0)
            return false;
    return true;
}

/* Returns whether the op passed. */
static bool judge(const trial *t)
{
    const mt_tensor in = t->op->in[0], out = t->op->out[0];
    mt_op_tally *tally = &t->bench->kinds[t->op->kind];
    mt_deviation found =
        mt_selftest_compare(t->op, t->bench->tf32, t->host.runs[0], t->host.expected);
    const bool unsteady = found.error <= found.limit && !repeats(t);
    if (unsteady) found.error = INFINITY;
    const bool passed = found.error <= found.limit;

    tally->cases++;
    tally->telling |= found.telling;
    if (!mt_deviation_exceeds(found, tally->worst)) return passed;
    tally->worst = found;
    if (!passed)
        snprintf(tally->note, sizeof tally->note, "%dx%dx%dx%d to %dx%dx%dx%d%s", in.n, in.h, in.w,
                 in.c, out.n, out.h, out.w, out.c, unsteady ? ": two launches differ" : "");
    return passed;
}

static mt_status try_op(trial *t, mt_error *err)
{
    mt_device *gpu = t->bench->gpu;
    if (!mt_bench_covers(t->bench, t->op->kind))
        return gpu->backend->launch(gpu, MT_STREAM_COMPUTE, t->kernel, t->operands, err);
    mt_op wide;
    MT_TRY(in_fp32(t->op, &wide, err));
    MT_TRY(copy_operands(t, &wide, err));
    MT_TRY(run_on_gpu(t, 0, err));
    MT_TRY(run_on_gpu(t, 1, err));
    MT_TRY(run_on_cpu(t, &wide, err));
    clear_padding(t, wide.out[0], t->host.expected[0]);
    for (size_t run = 0; run < MT_COUNT(t->host.runs); run++)
        clear_padding(t, t->op->out[0], t->host.runs[run][0]);
    if (judge(t)) return MT_OK;
    /* Later ops, on either device, would follow wrong counts and indices out of their memory. */
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        if (!mt_is_16_bit_float(t->op->out[o].dtype)) MT_TRY(send(t, o, t->host.expected[o], err));
    return MT_OK;
}

static void release_all(mt_device *cpu, void *const *memory, int count)
{
    for (int i = 0; i < count; i++)
        cpu->backend->release(cpu, memory[i]);
}

mt_status mt_selftest_op(mt_op_bench *bench, const mt_op *op, mt_kernel *kernel,
                         const mt_operands *operands, mt_error *err)
{
    const mt_selftest_options *options = bench->options;
    if (options->should_stop && options->should_stop(options->log.user))
        return mt_fail(err, MT_STOPPED, "stopped before the self-test had finished");

    trial t = {bench, op, kernel, .operands = operands};
    const mt_status status = try_op(&t, err);
    if (status != MT_OK) mt_error_prefix(err, "%s", mt_op_name(op->kind));
    mt_device *cpu = bench->cpu;
    cpu->backend->discard(cpu, t.cpu_kernel);
    release_all(cpu, t.host.in, MT_MAX_INPUTS);
    release_all(cpu, t.host.wide, MT_MAX_INPUTS);
    release_all(cpu, t.host.expected, MT_MAX_OUTPUTS);
    release_all(cpu, t.host.runs[0], MT_MAX_OUTPUTS);
    release_all(cpu, t.host.runs[1], MT_MAX_OUTPUTS);
    release_all(cpu, &t.host.workspace, 1);
    return status;
}
