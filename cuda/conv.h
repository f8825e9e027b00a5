/* conv.h: the three convolution ops, each as one library call and what that leaves to our kernels.
 *
 * Sums are taken in fp32, but the libraries force some rounding to 16 bits on the way. A 16-bit
 * result has either its bias rounded first, or the product before bias and addend join it. cuDNN
 * also rounds filter gradients; in fp16 one may overflow to infinity, which lowers the loss scale.
 * Ownership: the cache owns the plans. One that is acquired lives at least until it is released.
 * Threads: the device's own, with that device current. */
#ifndef MT_CUDA_CONV_H
#define MT_CUDA_CONV_H

#include "kernels/kernels.h"
#include "product.h"

typedef struct {
    mt_cuda_product wanted; /* the op */
    mt_cuda_product done;   /* the library's share of it */
    const mt_cuda_library *library;
    void *plan;
    /* The workspace starts with the library's own. These are offsets of copies in another type. */
    size_t first_at, second_at, bias_at, result_at;
    size_t workspace_bytes;

    int users;
    uint64_t last_use;
} mt_cuda_conv;

/* Layers repeat, and so do the shapes of batches. Zeroed, it is empty. */
typedef struct {
    mt_cuda_conv **items;
    size_t count, capacity;
    uint64_t clock;
} mt_cuda_conv_cache;

/* Beyond this many plans, the unused ones go, oldest first. */
enum { MT_CUDA_CACHED_CONVS = 2048 };

mt_status mt_cuda_conv_acquire(mt_cuda_conv_cache *cache, mt_cuda_planner *planner, const mt_op *op,
                               mt_cuda_conv **out, mt_error *err);
void mt_cuda_conv_release(mt_cuda_conv *conv);
void mt_cuda_conv_cache_free(mt_cuda_conv_cache *cache, mt_cuda_planner *planner);

size_t mt_cuda_conv_workspace(const mt_cuda_conv *conv, const mt_op *op);
mt_status mt_cuda_conv_launch(const mt_cuda_conv *conv, mt_cuda_planner *planner,
                              const mt_cuda_call *call, mt_error *err);

#endif
