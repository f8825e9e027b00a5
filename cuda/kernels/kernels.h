/* kernels.h: host functions that enqueue our own CUDA kernels. ops/op.h says what each computes.
 * They allocate nothing, wait for nothing and read no device memory; a failed launch shows in
 * cudaGetLastError.
 * Ownership: a call is borrowed until the function returns.
 * Threads: any whose current device owns the stream. */
#ifndef MT_CUDA_KERNELS_H
#define MT_CUDA_KERNELS_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "ops/op.h"

typedef struct {
    const mt_op *op;
    const void *const *in;
    void *const *out;
    void *workspace;
    cudaStream_t stream;
} mt_cuda_call;

typedef void mt_cuda_launch_fn(const mt_cuda_call *call);
typedef size_t mt_cuda_workspace_fn(const mt_op *op);

/* Dense ops. */
mt_cuda_launch_fn mt_cuda_normalize, mt_cuda_fold, mt_cuda_add, mt_cuda_relu, mt_cuda_relu_grad;
mt_cuda_launch_fn mt_cuda_max_pool, mt_cuda_max_pool_grad, mt_cuda_upsample, mt_cuda_upsample_grad;
mt_cuda_launch_fn mt_cuda_batch_norm, mt_cuda_batch_norm_grad, mt_cuda_bias, mt_cuda_bias_grad;
mt_cuda_launch_fn mt_cuda_leaky_relu, mt_cuda_leaky_relu_grad, mt_cuda_concat, mt_cuda_concat_grad;
mt_cuda_launch_fn mt_cuda_bilinear, mt_cuda_tanh; /* both passes */
mt_cuda_launch_fn mt_cuda_convert, mt_cuda_multiply, mt_cuda_multiply_grad;
mt_cuda_launch_fn mt_cuda_dropout, mt_cuda_average_pool, mt_cuda_average_pool_grad;
mt_cuda_launch_fn mt_cuda_patches, mt_cuda_patches_grad, mt_cuda_roi_align, mt_cuda_roi_align_grad;
mt_cuda_launch_fn mt_cuda_roi_pool, mt_cuda_roi_pool_grad;
mt_cuda_launch_fn mt_cuda_accumulate, mt_cuda_chunk_squares, mt_cuda_update;
mt_cuda_launch_fn mt_cuda_pack, mt_cuda_unpack;
mt_cuda_workspace_fn mt_cuda_batch_norm_workspace; /* both passes */
mt_cuda_workspace_fn mt_cuda_bias_grad_workspace;
mt_cuda_workspace_fn mt_cuda_patches_grad_workspace, mt_cuda_roi_align_grad_workspace;

/* Ops on words, and attention. */
mt_cuda_launch_fn mt_cuda_embed, mt_cuda_embed_grad, mt_cuda_item, mt_cuda_item_grad;
mt_cuda_launch_fn mt_cuda_gru; /* both passes */
mt_cuda_launch_fn mt_cuda_attend, mt_cuda_attend_grad;
mt_cuda_workspace_fn mt_cuda_attend_grad_workspace;

/* Ops on boxes. */
mt_cuda_launch_fn mt_cuda_anchors, mt_cuda_append_boxes, mt_cuda_match, mt_cuda_sample;
mt_cuda_launch_fn mt_cuda_targets, mt_cuda_proposals, mt_cuda_proposal_results, mt_cuda_detections;
mt_cuda_launch_fn mt_cuda_mine, mt_cuda_suppress_proposals;
mt_cuda_launch_fn mt_cuda_head_loss; /* of the RPN, the box head and a classifier */
mt_cuda_launch_fn mt_cuda_mask_targets, mt_cuda_mask_loss, mt_cuda_masks;
mt_cuda_launch_fn mt_cuda_yolo_loss, mt_cuda_yolo_boxes;
mt_cuda_workspace_fn mt_cuda_yolo_loss_workspace;
mt_cuda_workspace_fn mt_cuda_match_workspace, mt_cuda_sample_workspace, mt_cuda_suppress_workspace;
mt_cuda_workspace_fn mt_cuda_proposals_workspace, mt_cuda_detections_workspace;
mt_cuda_workspace_fn mt_cuda_loss_workspace, mt_cuda_mask_targets_workspace;

/* What a library call leaves undone: out = relu?(x + bias? + addend?). `x` has the shape `tensor`,
 * and `out` and `addend` its size in `out_dtype`; any two of equal type may be the same memory. */
typedef struct {
    mt_tensor tensor;
    mt_dtype out_dtype;
    const void *x, *addend;
    const float *bias;
    void *out;
    bool relu;
} mt_cuda_epilogue;
void mt_cuda_finish(const mt_cuda_epilogue *epilogue, cudaStream_t stream);

/* sums[c] = the sum of channel c over all positions, in a fixed order: a bias gradient. */
void mt_cuda_channel_sums(mt_tensor tensor, const void *x, float *sums, void *workspace,
                          cudaStream_t stream);
size_t mt_cuda_channel_sums_workspace(mt_tensor tensor);

#ifdef __cplusplus
}
#endif

#endif
