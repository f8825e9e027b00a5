/* kernels.h: the CPU back end's own kernels, one per op of ops/op.h but the convolutions.
 * Ownership: a kernel borrows its call.
 * Threads: results do not depend on the number of threads. */
#ifndef MT_CPU_KERNELS_H
#define MT_CPU_KERNELS_H

#include "device/device.h"
#include "math/vectorised.h"

typedef struct {
    const mt_op *op;
    const void *const *in;
    void *const *out;
    void *workspace;
    int threads;
} mt_cpu_call;

/* Does items begin..end-1 of a kernel, as thread number `thread`. */
typedef void (*mt_cpu_range_fn)(const mt_cpu_call *call, size_t begin, size_t end, int thread);
/* Splits `count` items evenly over the call's threads. */
void mt_cpu_parallel(const mt_cpu_call *call, size_t count, mt_cpu_range_fn body);

typedef void mt_cpu_kernel_fn(const mt_cpu_call *call);
typedef size_t mt_cpu_workspace_fn(const mt_op *op, int threads);

mt_cpu_kernel_fn mt_cpu_normalize, mt_cpu_fold, mt_cpu_add, mt_cpu_relu, mt_cpu_relu_grad;
mt_cpu_kernel_fn mt_cpu_max_pool, mt_cpu_max_pool_grad, mt_cpu_upsample, mt_cpu_upsample_grad;
mt_cpu_kernel_fn mt_cpu_batch_norm, mt_cpu_batch_norm_grad, mt_cpu_dropout;
mt_cpu_kernel_fn mt_cpu_leaky_relu, mt_cpu_leaky_relu_grad, mt_cpu_concat, mt_cpu_concat_grad;
mt_cpu_kernel_fn mt_cpu_bilinear, mt_cpu_tanh, mt_cpu_gru; /* both passes */
mt_cpu_kernel_fn mt_cpu_convert, mt_cpu_multiply, mt_cpu_multiply_grad;
mt_cpu_kernel_fn mt_cpu_bias, mt_cpu_bias_grad, mt_cpu_average_pool, mt_cpu_average_pool_grad;
mt_cpu_kernel_fn mt_cpu_anchors, mt_cpu_append_boxes, mt_cpu_match, mt_cpu_sample, mt_cpu_targets;
mt_cpu_kernel_fn mt_cpu_proposals, mt_cpu_proposal_results, mt_cpu_detections;
mt_cpu_kernel_fn mt_cpu_mine, mt_cpu_suppress;
mt_cpu_kernel_fn mt_cpu_patches, mt_cpu_patches_grad;
mt_cpu_kernel_fn mt_cpu_roi_align, mt_cpu_roi_pool, mt_cpu_roi_grad;
mt_cpu_kernel_fn mt_cpu_head_loss, mt_cpu_mask_targets, mt_cpu_mask_loss, mt_cpu_masks;
mt_cpu_kernel_fn mt_cpu_yolo_loss, mt_cpu_yolo_boxes;
mt_cpu_kernel_fn mt_cpu_embed, mt_cpu_embed_grad, mt_cpu_item, mt_cpu_item_grad;
mt_cpu_kernel_fn mt_cpu_attend, mt_cpu_attend_grad;
mt_cpu_kernel_fn mt_cpu_accumulate, mt_cpu_chunk_squares, mt_cpu_update;
mt_cpu_kernel_fn mt_cpu_pack, mt_cpu_unpack;

mt_cpu_workspace_fn mt_cpu_batch_norm_workspace; /* both passes */
mt_cpu_workspace_fn mt_cpu_max_pool_grad_workspace, mt_cpu_match_workspace;
mt_cpu_workspace_fn mt_cpu_sample_workspace, mt_cpu_proposals_workspace;
mt_cpu_workspace_fn mt_cpu_suppress_workspace;
mt_cpu_workspace_fn mt_cpu_detections_workspace, mt_cpu_patches_grad_workspace;
mt_cpu_workspace_fn mt_cpu_roi_align_workspace, mt_cpu_roi_grad_workspace;
mt_cpu_workspace_fn mt_cpu_yolo_loss_workspace, mt_cpu_attend_grad_workspace;
mt_cpu_workspace_fn mt_cpu_mask_targets_workspace;

#endif
