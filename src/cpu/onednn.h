/* onednn.h: the few oneDNN calls that convolutions need, the same for versions 2 and 3.
 * Ownership: whatever a function puts in `out` is the caller's to destroy.
 * Threads: an mt_onednn and its primitives belong to one thread. */
#ifndef MT_CPU_ONEDNN_H
#define MT_CPU_ONEDNN_H

#include "base/error.h"
#include "ops/tensor.h"

#include <oneapi/dnnl/dnnl.h>

#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t mt_layout;
typedef const_dnnl_memory_desc_t mt_const_layout;
#else
typedef dnnl_memory_desc_t *mt_layout;
typedef const dnnl_memory_desc_t *mt_const_layout;
#endif

typedef struct {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
} mt_onednn;

mt_status mt_onednn_open(mt_onednn *library, mt_error *err);
void mt_onednn_close(mt_onednn *library);
bool mt_onednn_has_bf16(void);
bool mt_onednn_has_amx(void);
/* Such as "oneDNN 2.6.3, AVX-512 with bf16". */
void mt_onednn_describe(char *text, size_t size);

/* The layout of a tensor of ours; `transposed` sees a filter [k,r,s,c] as [c,r,s,k]. */
mt_status mt_layout_of(mt_tensor tensor, bool transposed, mt_layout *out, mt_error *err);
/* Accepts NULL. */
void mt_layout_destroy(mt_layout layout);

typedef enum { MT_PASS_FORWARD, MT_PASS_DATA, MT_PASS_FILTER } mt_conv_pass;

/* The tensors are those of the forward pass, with the types that this pass reads or writes. */
typedef struct {
    mt_conv_pass pass;
    mt_tensor x, filter, y;
    int stride, pad_y, pad_x;
    bool bias;
    bool add_to_output, relu; /* forward only */
} mt_conv_problem;

/* oneDNN chooses the filter's layout, by rule. */
mt_status mt_onednn_convolution(const mt_onednn *library, const mt_conv_problem *problem,
                                dnnl_primitive_t *out, mt_error *err);
mt_status mt_onednn_reorder(const mt_onednn *library, mt_const_layout from, mt_const_layout to,
                            dnnl_primitive_t *out, mt_error *err);

/* The layout of a DNNL_ARG_* operand; it lives as long as the primitive. */
mt_const_layout mt_onednn_layout(const_dnnl_primitive_t primitive, int argument);
size_t mt_onednn_bytes(const_dnnl_primitive_t primitive, int argument);

enum { MT_ONEDNN_MAX_ARGUMENTS = 5 };
typedef struct {
    int argument;
    const void *address; /* NULL leaves the argument out */
} mt_onednn_argument;

mt_status mt_onednn_run(const mt_onednn *library, const_dnnl_primitive_t primitive,
                        const mt_onednn_argument arguments[MT_ONEDNN_MAX_ARGUMENTS], mt_error *err);

#endif
