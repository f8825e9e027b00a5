#include "cpu/cpu.h"

#include "base/clock.h"
#include "base/memory.h"
#include "cpu/pages.h"
#include "cpu/pieces.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    mt_device base;
    int threads;
    mt_convolver *convolver;
    double busy_since, busy_seconds;
} cpu_device;

struct mt_kernel {
    mt_op op;
    mt_convolver_plan *plan;
};

/* The convolutions, which have no entry, go to the convolver. */
static const struct {
    mt_cpu_kernel_fn *run;
    mt_cpu_workspace_fn *workspace;
} own_kernels[MT_OP_COUNT] = {
    [MT_OP_NORMALIZE] = {mt_cpu_normalize, NULL},
    [MT_OP_CONVERT] = {mt_cpu_convert, NULL},
    [MT_OP_FOLD] = {mt_cpu_fold, NULL},
    [MT_OP_BATCH_NORM] = {mt_cpu_batch_norm, mt_cpu_batch_norm_workspace},
    [MT_OP_BATCH_NORM_GRAD] = {mt_cpu_batch_norm_grad, mt_cpu_batch_norm_workspace},
    [MT_OP_BIAS] = {mt_cpu_bias, NULL},
    [MT_OP_BIAS_GRAD] = {mt_cpu_bias_grad, NULL},
    [MT_OP_ADD] = {mt_cpu_add, NULL},
    [MT_OP_RELU] = {mt_cpu_relu, NULL},
    [MT_OP_RELU_GRAD] = {mt_cpu_relu_grad, NULL},
    [MT_OP_LEAKY_RELU] = {mt_cpu_leaky_relu, NULL},
    [MT_OP_LEAKY_RELU_GRAD] = {mt_cpu_leaky_relu_grad, NULL},
    [MT_OP_TANH] = {mt_cpu_tanh, NULL},
    [MT_OP_TANH_GRAD] = {mt_cpu_tanh, NULL},
    [MT_OP_MULTIPLY] = {mt_cpu_multiply, NULL},
    [MT_OP_MULTIPLY_GRAD] = {mt_cpu_multiply_grad, NULL},
    [MT_OP_CONCAT] = {mt_cpu_concat, NULL},
    [MT_OP_CONCAT_GRAD] = {mt_cpu_concat_grad, NULL},
    [MT_OP_BILINEAR] = {mt_cpu_bilinear, NULL},
    [MT_OP_BILINEAR_GRAD] = {mt_cpu_bilinear, NULL},
    [MT_OP_DROPOUT] = {mt_cpu_dropout, NULL},
    [MT_OP_MAX_POOL] = {mt_cpu_max_pool, NULL},
    [MT_OP_MAX_POOL_GRAD] = {mt_cpu_max_pool_grad, mt_cpu_max_pool_grad_workspace},
    [MT_OP_AVERAGE_POOL] = {mt_cpu_average_pool, NULL},
    [MT_OP_AVERAGE_POOL_GRAD] = {mt_cpu_average_pool_grad, NULL},
    [MT_OP_UPSAMPLE] = {mt_cpu_upsample, NULL},
    [MT_OP_UPSAMPLE_GRAD] = {mt_cpu_upsample_grad, NULL},
    [MT_OP_ANCHORS] = {mt_cpu_anchors, NULL},
    [MT_OP_PROPOSALS] = {mt_cpu_proposals, mt_cpu_proposals_workspace},
    [MT_OP_PROPOSAL_RESULTS] = {mt_cpu_proposal_results, NULL},
    [MT_OP_SUPPRESS] = {mt_cpu_suppress, mt_cpu_suppress_workspace},
    [MT_OP_APPEND_BOXES] = {mt_cpu_append_boxes, NULL},
    [MT_OP_MATCH] = {mt_cpu_match, mt_cpu_match_workspace},
    [MT_OP_SAMPLE] = {mt_cpu_sample, mt_cpu_sample_workspace},
    [MT_OP_MINE] = {mt_cpu_mine, mt_cpu_sample_workspace},
    [MT_OP_TARGETS] = {mt_cpu_targets, NULL},
    [MT_OP_MASK_TARGETS] = {mt_cpu_mask_targets, mt_cpu_mask_targets_workspace},
    [MT_OP_PATCHES] = {mt_cpu_patches, NULL},
    [MT_OP_PATCHES_GRAD] = {mt_cpu_patches_grad, mt_cpu_patches_grad_workspace},
    [MT_OP_ROI_ALIGN] = {mt_cpu_roi_align, mt_cpu_roi_align_workspace},
    [MT_OP_ROI_ALIGN_GRAD] = {mt_cpu_roi_grad, mt_cpu_roi_grad_workspace},
    [MT_OP_ROI_POOL] = {mt_cpu_roi_pool, NULL},
    [MT_OP_ROI_POOL_GRAD] = {mt_cpu_roi_grad, mt_cpu_roi_grad_workspace},
    [MT_OP_RPN_LOSS] = {mt_cpu_head_loss, NULL},
    [MT_OP_BOX_LOSS] = {mt_cpu_head_loss, NULL},
    [MT_OP_MASK_LOSS] = {mt_cpu_mask_loss, NULL},
    [MT_OP_DETECTIONS] = {mt_cpu_detections, mt_cpu_detections_workspace},
    [MT_OP_MASKS] = {mt_cpu_masks, NULL},
    [MT_OP_YOLO_LOSS] = {mt_cpu_yolo_loss, mt_cpu_yolo_loss_workspace},
    [MT_OP_YOLO_BOXES] = {mt_cpu_yolo_boxes, NULL},
    [MT_OP_EMBED] = {mt_cpu_embed, NULL},
    [MT_OP_EMBED_GRAD] = {mt_cpu_embed_grad, NULL},
    [MT_OP_ITEM] = {mt_cpu_item, NULL},
    [MT_OP_ITEM_GRAD] = {mt_cpu_item_grad, NULL},
    [MT_OP_GRU] = {mt_cpu_gru, NULL},
    [MT_OP_GRU_GRAD] = {mt_cpu_gru, NULL},
    [MT_OP_ATTEND] = {mt_cpu_attend, NULL},
    [MT_OP_ATTEND_GRAD] = {mt_cpu_attend_grad, mt_cpu_attend_grad_workspace},
    [MT_OP_CLASS_LOSS] = {mt_cpu_head_loss, NULL},
    [MT_OP_ACCUMULATE] = {mt_cpu_accumulate, NULL},
    [MT_OP_CHUNK_SQUARES] = {mt_cpu_chunk_squares, NULL},
    [MT_OP_UPDATE] = {mt_cpu_update, NULL},
    [MT_OP_PACK] = {mt_cpu_pack, NULL},
    [MT_OP_UNPACK] = {mt_cpu_unpack, NULL},
};

void mt_cpu_parallel(const mt_cpu_call *call, size_t count, mt_cpu_range_fn body)
{
    const size_t threads = (size_t)call->threads;
    if (threads == 1 || count == 1) {
        body(call, 0, count, 0);
        return;
    }
#pragma omp parallel for num_threads(call->threads) schedule(static, 1)
    for (size_t thread = 0; thread < threads; thread++)
        body(call, count * thread / threads, count * (thread + 1) / threads, (int)thread);
}

static mt_status cpu_count(int *count, mt_error *err)
{
    (void)err;
    *count = 1;
    return MT_OK;
}

/* Every replica is the same processor. */
static mt_status cpu_describe(int index, mt_device_info *info, mt_error *err)
{
    (void)index, (void)err;
    *info =
        (mt_device_info){.model = "this processor",
                         .memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE)};
    mt_convolver_describe(info->details, sizeof info->details);
    return MT_OK;
}

static bool cpu_supports(int index, mt_dtype dtype)
{
    (void)index;
    return dtype == MT_F32 || (dtype == MT_BF16 && mt_convolver_has_bf16());
}

static void cpu_close(mt_device *device)
{
    cpu_device *cpu = (cpu_device *)device;
    mt_convolver_close(cpu->convolver);
    free(cpu);
}

static mt_status cpu_open(const mt_device_options *options, mt_device **out, mt_error *err)
{
    *out = NULL;
    cpu_device *cpu = mt_alloc(1, sizeof *cpu, err);
    if (!cpu) return MT_ERR_MEMORY;
    cpu->base.backend = mt_cpu_backend();
    cpu->base.index = options->index;
    cpu->threads = options->threads;

    char library[96];
    mt_convolver_describe(library, sizeof library);
    snprintf(cpu->base.name, sizeof cpu->base.name, "cpu %d", options->index);
    snprintf(cpu->base.description, sizeof cpu->base.description, "%d thread%s, %s", cpu->threads,
             cpu->threads == 1 ? "" : "s", library);

    const mt_status status = mt_convolver_open(cpu->threads, &cpu->convolver, err);
    if (status == MT_OK)
        *out = &cpu->base;
    else
        cpu_close(&cpu->base);
    return status;
}

static mt_status cpu_allocate_host(int index, size_t bytes, void **out, mt_error *err)
{
    (void)index;
    return mt_cpu_allocate(bytes, out, err);
}

static void cpu_release_host(int index, void *memory)
{
    (void)index;
    free(memory);
}

static mt_status cpu_free_memory(mt_device *device, size_t *bytes, mt_error *err)
{
    (void)device, (void)err;
    *bytes = mt_cpu_available_memory();
    return MT_OK;
}

static mt_status cpu_allocate(mt_device *device, size_t bytes, void **out, mt_error *err)
{
    (void)device;
    return mt_cpu_allocate(bytes, out, err);
}

static void cpu_release(mt_device *device, void *memory)
{
    /* Another filter may come to lie at the same address. */
    if (memory) mt_convolver_forget(((cpu_device *)device)->convolver, NULL);
    free(memory);
}

static mt_status cpu_copy(mt_device *device, mt_stream stream, void *to, const void *from,
                          size_t bytes, mt_error *err)
{
    (void)device, (void)stream, (void)err;
    if (bytes) memcpy(to, from, bytes);
    return MT_OK;
}

/* Replicas share the host's memory, so either route is the same copy. */
static mt_status cpu_connect(mt_device *device, const mt_device *peer, mt_route *route,
                             mt_error *err)
{
    (void)device, (void)peer, (void)route, (void)err;
    return MT_OK;
}

static mt_status cpu_copy_from_peer(mt_device *device, mt_stream stream, void *to,
                                    const mt_device *peer, const void *from, size_t bytes,
                                    mt_error *err)
{
    (void)peer;
    return cpu_copy(device, stream, to, from, bytes, err);
}

/* Work is complete when its call returns, so an event has nothing to hold: handing it over on the
 * host is all the order there is. */
static mt_status cpu_create_event(mt_device *device, mt_event **out, mt_error *err)
{
    (void)device, (void)err;
    *out = NULL;
    return MT_OK;
}

static void cpu_destroy_event(mt_device *device, mt_event *event)
{
    (void)device, (void)event;
}

static mt_status cpu_synchronize(mt_device *device, mt_stream stream, mt_error *err)
{
    (void)device, (void)stream, (void)err;
    return MT_OK;
}

static mt_status cpu_synchronize_within(mt_device *device, mt_stream stream, double seconds,
                                        bool *stalled, mt_error *err)
{
    (void)seconds;
    *stalled = false;
    return cpu_synchronize(device, stream, err);
}

static mt_status cpu_set_busy(mt_device *device, bool busy, mt_error *err)
{
    (void)err;
    cpu_device *cpu = (cpu_device *)device;
    if (busy)
        cpu->busy_since = mt_seconds();
    else
        cpu->busy_seconds += mt_seconds() - cpu->busy_since;
    return MT_OK;
}

static double cpu_busy_seconds(mt_device *device)
{
    return ((cpu_device *)device)->busy_seconds;
}

static mt_status cpu_record(mt_device *device, mt_stream stream, mt_event *event, mt_error *err)
{
    (void)event;
    return cpu_synchronize(device, stream, err);
}

static mt_status cpu_wait(mt_device *device, mt_stream stream, const mt_event *event, mt_error *err)
{
    (void)event;
    return cpu_synchronize(device, stream, err);
}

static mt_status cpu_await(const mt_device *device, const mt_event *event, mt_error *err)
{
    (void)device, (void)event, (void)err;
    return MT_OK;
}

static void cpu_discard(mt_device *device, mt_kernel *kernel)
{
    (void)device;
    if (kernel) mt_convolver_discard(kernel->plan);
    free(kernel);
}

static mt_status cpu_prepare(mt_device *device, const mt_op *op, mt_kernel **out,
                             size_t *workspace_bytes, mt_error *err)
{
    cpu_device *cpu = (cpu_device *)device;
    mt_kernel *kernel = *out = mt_alloc(1, sizeof *kernel, err);
    if (!kernel) return MT_ERR_MEMORY;
    kernel->op = *op;

    mt_cpu_workspace_fn *workspace = own_kernels[op->kind].workspace;
    *workspace_bytes = workspace ? workspace(op, cpu->threads) : 0;
    if (own_kernels[op->kind].run) return MT_OK;

    const bool counted = op->in[MT_CONV_COUNTS].dtype != MT_ABSENT;
    const mt_op planned = counted ? mt_piece_of(op) : *op;
    const mt_status status =
        mt_convolver_prepare(cpu->convolver, &planned, &kernel->plan, workspace_bytes, err);
    if (counted) *workspace_bytes += mt_pieces_workspace(op);
    if (status != MT_OK) {
        cpu_discard(device, kernel);
        *out = NULL;
    }
    return status;
}

static mt_status cpu_launch(mt_device *device, mt_stream stream, mt_kernel *kernel,
                            const mt_operands *operands, mt_error *err)
{
    (void)stream;
    cpu_device *cpu = (cpu_device *)device;
    const mt_op_kind kind = kernel->op.kind;
    const mt_cpu_call call = {&kernel->op, operands->in, operands->out, operands->workspace,
                              cpu->threads};
    if (!own_kernels[kind].run)
        return call.in[MT_CONV_COUNTS]
                   ? mt_launch_pieces(cpu->convolver, kernel->plan, &call, err)
                   : mt_convolver_launch(cpu->convolver, kernel->plan, &call, err);
    if (kind == MT_OP_FOLD) mt_convolver_forget(cpu->convolver, call.out[MT_FOLD_OUT_FILTER]);
    own_kernels[kind].run(&call);
    return MT_OK;
}

const mt_backend *mt_cpu_backend(void)
{
    static const mt_backend backend = {
        .image_channels = 4,
        .copy_bytes = 128 << 10, /* a piece stays in the core's cache between copy and sum */
        .is_host = true,
        .count = cpu_count,
        .describe = cpu_describe,
        .supports = cpu_supports,
        .allocate_host = cpu_allocate_host,
        .release_host = cpu_release_host,
        .open = cpu_open,
        .close = cpu_close,
        .allocate = cpu_allocate,
        .release = cpu_release,
        .free_memory = cpu_free_memory,
        .connect = cpu_connect,
        .upload = cpu_copy,
        .download = cpu_copy,
        .copy_from_peer = cpu_copy_from_peer,
        .create_event = cpu_create_event,
        .destroy_event = cpu_destroy_event,
        .record = cpu_record,
        .wait = cpu_wait,
        .await = cpu_await,
        .synchronize = cpu_synchronize,
        .synchronize_within = cpu_synchronize_within,
        .set_busy = cpu_set_busy,
        .busy_seconds = cpu_busy_seconds,
        .prepare = cpu_prepare,
        .launch = cpu_launch,
        .discard = cpu_discard,
    };
    return &backend;
}
