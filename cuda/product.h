/* product.h: one call of cuDNN or cuBLASLt: a convolution or one of its gradients, summed in fp32.
 * Plans follow from the problem, the card and the libraries' versions, never from timing or free
 * memory, and give the same bytes every time.
 * Ownership: a planner owns a device's library handles. Plans are the caller's, to free before it.
 * Threads: the device's own, with that device current. */
#ifndef MT_CUDA_PRODUCT_H
#define MT_CUDA_PRODUCT_H

#include "device/device.h"
#include "libraries.h"

typedef struct {
    mt_cuda_libraries call;
    cudnnHandle_t cudnn;
    cudaStream_t cudnn_stream;
    cublasLtHandle_t cublaslt;
    bool tf32;
    size_t workspace_limit;
} mt_cuda_planner;

enum { MT_CUDA_WORKSPACE_LIMIT = 1 << 30 }; /* unless the options give one */

/* Close it also after a failure. */
mt_status mt_cuda_planner_open(mt_cuda_planner *planner, const mt_device_options *options,
                               cudaStream_t stream, mt_error *err);
void mt_cuda_planner_close(mt_cuda_planner *planner);

/* result = relu?(product + addend? + bias?). It has no padding, so memcmp compares two. */
typedef struct {
    mt_op_kind kind;        /* says which of the three tensors is the result, or its gradient */
    mt_tensor x, filter, y; /* each in the type that it is stored in */
    int stride, pad;
    mt_dtype bias; /* MT_ABSENT for none; a library takes only the result's type */
    int addend, relu;
} mt_cuda_product;

/* The addend is stored as the result is, and may be the same memory. */
typedef struct {
    const void *first, *second; /* in the order of the op's inputs */
    const void *bias, *addend;
    void *result, *workspace;
    cudaStream_t stream;
} mt_cuda_product_operands;

enum { MT_CUDA_OPERAND_ALIGNMENT = 16 };

typedef struct {
    /* A product that the library does not offer is no failure: `*plan` is then NULL.
     * With `any_speed`, a slow way is better than none. */
    mt_status (*plan)(mt_cuda_planner *planner, const mt_cuda_product *product, bool any_speed,
                      void **plan, size_t *workspace_bytes, mt_error *err);
    mt_status (*run)(mt_cuda_planner *planner, void *plan, const mt_cuda_product_operands *operands,
                     mt_error *err);
    void (*free)(mt_cuda_planner *planner, void *plan);
} mt_cuda_library;

extern const mt_cuda_library mt_cudnn, mt_cublaslt;

mt_status mt_cudnn_check(const mt_cuda_planner *planner, cudnnStatus_t result, const char *doing,
                         mt_error *err);
mt_status mt_cublaslt_check(const mt_cuda_planner *planner, cublasStatus_t result,
                            const char *doing, mt_error *err);

static inline mt_tensor *mt_cuda_result_of(mt_cuda_product *product)
{
    return product->kind == MT_OP_CONV             ? &product->y
           : product->kind == MT_OP_CONV_DATA_GRAD ? &product->x
                                                   : &product->filter;
}

#endif
