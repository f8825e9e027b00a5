/* ops.c: sends each op to its kernel. */
#include "gpu_device.h"

#include "base/memory.h"

#include <stdlib.h>

struct mt_kernel {
    mt_op op;
    mt_cuda_conv *conv;
};

/* The convolutions, which have no entry, go to the libraries. */
static const struct {
    mt_cuda_launch_fn *launch;
    mt_cuda_workspace_fn *workspace;
} gpu_kernels[MT_OP_COUNT] = {
    [MT_OP_NORMALIZE] = {mt_cuda_normalize, NULL},
    [MT_OP_CONVERT] = {mt_cuda_convert, NULL},
    [MT_OP_FOLD] = {mt_cuda_fold, NULL},
    [MT_OP_BATCH_NORM] = {mt_cuda_batch_norm, mt_cuda_batch_norm_workspace},
    [MT_OP_BATCH_NORM_GRAD] = {mt_cuda_batch_norm_grad, mt_cuda_batch_norm_workspace},
    [MT_OP_BIAS] = {mt_cuda_bias, NULL},
    [MT_OP_BIAS_GRAD] = {mt_cuda_bias_grad, mt_cuda_bias_grad_workspace},
    [MT_OP_ADD] = {mt_cuda_add, NULL},
    [MT_OP_RELU] = {mt_cuda_relu, NULL},
    [MT_OP_RELU_GRAD] = {mt_cuda_relu_grad, NULL},
    [MT_OP_LEAKY_RELU] = {mt_cuda_leaky_relu, NULL},
    [MT_OP_LEAKY_RELU_GRAD] = {mt_cuda_leaky_relu_grad, NULL},
    [MT_OP_TANH] = {mt_cuda_tanh, NULL},
    [MT_OP_TANH_GRAD] = {mt_cuda_tanh, NULL},
    [MT_OP_MULTIPLY] = {mt_cuda_multiply, NULL},
    [MT_OP_MULTIPLY_GRAD] = {mt_cuda_multiply_grad, NULL},
    [MT_OP_CONCAT] = {mt_cuda_concat, NULL},
    [MT_OP_CONCAT_GRAD] = {mt_cuda_concat_grad, NULL},
    [MT_OP_BILINEAR] = {mt_cuda_bilinear, NULL},
    [MT_OP_BILINEAR_GRAD] = {mt_cuda_bilinear, NULL},
    [MT_OP_DROPOUT] = {mt_cuda_dropout, NULL},
    [MT_OP_MAX_POOL] = {mt_cuda_max_pool, NULL},
    [MT_OP_MAX_POOL_GRAD] = {mt_cuda_max_pool_grad, NULL},
    [MT_OP_AVERAGE_POOL] = {mt_cuda_average_pool, NULL},
    [MT_OP_AVERAGE_POOL_GRAD] = {mt_cuda_average_pool_grad, NULL},
    [MT_OP_UPSAMPLE] = {mt_cuda_upsample, NULL},
    [MT_OP_UPSAMPLE_GRAD] = {mt_cuda_upsample_grad, NULL},
    [MT_OP_ANCHORS] = {mt_cuda_anchors, NULL},
    [MT_OP_PROPOSALS] = {mt_cuda_proposals, mt_cuda_proposals_workspace},
    [MT_OP_PROPOSAL_RESULTS] = {mt_cuda_proposal_results, NULL},
    [MT_OP_SUPPRESS] = {mt_cuda_suppress_proposals, mt_cuda_suppress_workspace},
    [MT_OP_APPEND_BOXES] = {mt_cuda_append_boxes, NULL},
    [MT_OP_MATCH] = {mt_cuda_match, mt_cuda_match_workspace},
    [MT_OP_SAMPLE] = {mt_cuda_sample, mt_cuda_sample_workspace},
    [MT_OP_MINE] = {mt_cuda_mine, mt_cuda_sample_workspace},
    [MT_OP_TARGETS] = {mt_cuda_targets, NULL},
    [MT_OP_MASK_TARGETS] = {mt_cuda_mask_targets, mt_cuda_mask_targets_workspace},
    [MT_OP_PATCHES] = {mt_cuda_patches, NULL},
    [MT_OP_PATCHES_GRAD] = {mt_cuda_patches_grad, mt_cuda_patches_grad_workspace},
    [MT_OP_ROI_ALIGN] = {mt_cuda_roi_align, NULL},
    [MT_OP_ROI_ALIGN_GRAD] = {mt_cuda_roi_align_grad, mt_cuda_roi_align_grad_workspace},
    [MT_OP_ROI_POOL] = {mt_cuda_roi_pool, NULL},
    [MT_OP_ROI_POOL_GRAD] = {mt_cuda_roi_pool_grad, NULL},
    [MT_OP_RPN_LOSS] = {mt_cuda_head_loss, mt_cuda_loss_workspace},
    [MT_OP_BOX_LOSS] = {mt_cuda_head_loss, mt_cuda_loss_workspace},
    [MT_OP_MASK_LOSS] = {mt_cuda_mask_loss, mt_cuda_loss_workspace},
    [MT_OP_DETECTIONS] = {mt_cuda_detections, mt_cuda_detections_workspace},
    [MT_OP_MASKS] = {mt_cuda_masks, NULL},
    [MT_OP_YOLO_LOSS] = {mt_cuda_yolo_loss, mt_cuda_yolo_loss_workspace},
    [MT_OP_YOLO_BOXES] = {mt_cuda_yolo_boxes, NULL},
    [MT_OP_EMBED] = {mt_cuda_embed, NULL},
    [MT_OP_EMBED_GRAD] = {mt_cuda_embed_grad, NULL},
    [MT_OP_ITEM] = {mt_cuda_item, NULL},
    [MT_OP_ITEM_GRAD] = {mt_cuda_item_grad, NULL},
    [MT_OP_GRU] = {mt_cuda_gru, NULL},
    [MT_OP_GRU_GRAD] = {mt_cuda_gru, NULL},
    [MT_OP_ATTEND] = {mt_cuda_attend, NULL},
    [MT_OP_ATTEND_GRAD] = {mt_cuda_attend_grad, mt_cuda_attend_grad_workspace},
    [MT_OP_CLASS_LOSS] = {mt_cuda_head_loss, mt_cuda_loss_workspace},
    [MT_OP_ACCUMULATE] = {mt_cuda_accumulate, NULL},
    [MT_OP_CHUNK_SQUARES] = {mt_cuda_chunk_squares, NULL},
    [MT_OP_UPDATE] = {mt_cuda_update, NULL},
    [MT_OP_PACK] = {mt_cuda_pack, NULL},
    [MT_OP_UNPACK] = {mt_cuda_unpack, NULL},
};

void mt_cuda_discard(mt_device *device, mt_kernel *kernel)
{
    (void)device;
    if (kernel && kernel->conv) mt_cuda_conv_release(kernel->conv);
    free(kernel);
}

mt_status mt_cuda_prepare(mt_device *device, const mt_op *op, mt_kernel **out,
                          size_t *workspace_bytes, mt_error *err)
{
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    mt_cuda_conv *conv = NULL;
    *out = NULL;
    if (gpu_kernels[op->kind].launch) {
        mt_cuda_workspace_fn *workspace = gpu_kernels[op->kind].workspace;
        *workspace_bytes = workspace ? workspace(op) : 0;
    } else {
        MT_TRY(mt_cuda_enter(gpu, err));
        MT_TRY(mt_cuda_conv_acquire(&gpu->convs, &gpu->planner, op, &conv, err));
        *workspace_bytes = mt_cuda_conv_workspace(conv, op);
    }
    if (!(*out = mt_alloc(1, sizeof **out, err))) {
        if (conv) mt_cuda_conv_release(conv);
        return MT_ERR_MEMORY;
    }
    **out = (mt_kernel){*op, conv};
    return MT_OK;
}

mt_status mt_cuda_launch(mt_device *device, mt_stream stream, mt_kernel *kernel,
                         const mt_operands *operands, mt_error *err)
{
    mt_cuda_device *gpu = (mt_cuda_device *)device;
    const mt_cuda_call call = {&kernel->op, operands->in, operands->out, operands->workspace,
                               gpu->streams[stream]};
    MT_TRY(mt_cuda_enter(gpu, err));
    if (kernel->conv)
        MT_TRY(mt_cuda_conv_launch(kernel->conv, &gpu->planner, &call, err));
    else
        gpu_kernels[kernel->op.kind].launch(&call);
    return mt_cuda_check(cudaGetLastError(), "the launch", err);
}
