/* reference.h: the arithmetic behind the stand-in libraries. It knows strided arrays, and nothing
 * of how the product lays out its tensors.
 * Ownership: the caller frees every float array that is returned.
 * Threads: any; what touches device memory runs between sim_begin_work and sim_end_work. */
#ifndef MT_LIBRARIES_REFERENCE_H
#define MT_LIBRARIES_REFERENCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For loops over private arrays, or over memory that sim_read or sim_write has checked whole. */
#define REF_UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

enum { REF_AXES = 4 };
typedef enum { REF_F32, REF_F16, REF_BF16 } ref_type;

/* Elements in device memory. Their packed order has the last axis fastest. */
typedef struct {
    ref_type type;
    int64_t sizes[REF_AXES], strides[REF_AXES];
    void *at;
} ref_array;

size_t ref_type_size(ref_type type);
size_t ref_count(const ref_array *array);
bool ref_overlap(const ref_array *a, const ref_array *b);
/* The same elements at the same addresses. */
bool ref_same(const ref_array *a, const ref_array *b);
/* Whether two elements may share an address. */
bool ref_aliases_itself(const ref_array *array);
/* Axis i of the result is axis order[i] of `array`. */
ref_array ref_permuted(const ref_array *array, const int order[REF_AXES]);

float *ref_zeros(size_t count);
float *ref_gather(const ref_array *array);
void ref_scatter(const ref_array *array, const float *values);
void ref_round(float *values, size_t count, ref_type type);
/* Keeps the ten bits of mantissa that tensor cores read of an fp32 input. */
void ref_round_to_tf32(float *values, size_t count);
/* values = alpha * values + beta * other; `other` may be NULL. */
void ref_blend(float *values, size_t count, float alpha, float beta, const float *other);
/* Keeps NaN. */
void ref_relu(float *values, size_t count);
/* Fills a workspace with NaN, so that an operand which lies in it is spoiled. */
void ref_spoil(void *device, size_t bytes);

/* x is packed as [n,h,w,c] and y as [n,p,q,k]. The pairs are height, then width. */
typedef struct {
    int64_t n, c, k;
    int64_t input[2], output[2], window[2], stride[2], pad[2], dilation[2];
    bool flipped; /* a true convolution, not a cross-correlation */
} ref_geometry;

float *ref_forward(const ref_geometry *g, const float *x, const float *filter_rsck);
float *ref_data_gradient(const ref_geometry *g, const float *dy, const float *filter_rskc);
/* The result is packed as [r,s,k,c]. */
float *ref_filter_gradient(const ref_geometry *g, const float *dy, const float *x);

/* False under MT_SIM_FUSION=off. */
bool ref_fusion_offered(void);

#endif
