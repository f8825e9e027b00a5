/* harness.h: runs an op on a back end, through mt_backend alone, and compares it with a reference.
 * The references share no code with src/math or any back end.
 * Ownership: the bench owns the device and all that is made on it, until close_device. */
#ifndef MT_TESTS_OPS_HARNESS_H
#define MT_TESTS_OPS_HARNESS_H

#include "arrays.h"

#include "device/device.h"

typedef struct buffer buffer;
typedef struct kernel kernel;

typedef struct {
    const mt_backend *backend;
    const mt_backend *twin; /* if set, check_op also compares with its outputs */
    bool is_gpu;            /* it has no thread counts, and its libraries round as op.h allows */
    bool checks_bounds;     /* buffers get no guards, which would hide stray reads from it */
    mt_dtype dtype;         /* T, for this test */
    pool pool;
    bool covered[MT_OP_COUNT]; /* every output of such an op has met a reference */
    mt_device *device;
    const mt_backend *set_aside; /* while the twin stands in for `backend` */
    buffer *buffers;
    kernel *kernels;
    char situation[512]; /* for messages */
} bench;

typedef struct {
    mt_op op; /* the kind and attributes; the shapes come from the arrays */
    array *in[MT_MAX_INPUTS];
    array *before[MT_MAX_OUTPUTS]; /* for outputs that are also read */
    array *expected[MT_MAX_OUTPUTS];
    array *actual[MT_MAX_OUTPUTS]; /* filled by check_op, from its first run */
} op_case;

/* Runs the case with each thread count, apart and in every allowed in-place form, twice each over
 * different poison. Every run must agree with `expected`, repeat its bytes, and leave its inputs
 * and the guards around its buffers alone. */
void check_op(bench *b, op_case *c);

/* The steps of check_op, for tests that launch several ops over the same memory. */
int thread_count(const bench *b, int choice); /* 0 after the last choice */
void open_device(bench *b, int threads);
void close_device(bench *b);
buffer *new_buffer(bench *b, mt_tensor shape);
void upload(bench *b, buffer *to, const array *values);
kernel *prepare(bench *b, op_case *c);
void launch(bench *b, kernel *k, buffer *const in[MT_MAX_INPUTS],
            buffer *const out[MT_MAX_OUTPUTS]);
void check_buffer(bench *b, buffer *actual, const array *expected);

/* A test's first call. Skips the test if the device lacks its type. */
bench *begin(void **state);

int use_fp32(void **state);
int use_bf16(void **state);
int use_fp16(void **state);
int end_test(void **state);

/* clang-format off */
#define op_test(test) {#test, test, use_fp32, end_test, NULL}
#define typed_op_test(test)                         \
    {#test "/fp32", test, use_fp32, end_test, NULL}, \
    {#test "/bf16", test, use_bf16, end_test, NULL}, \
    {#test "/fp16", test, use_fp16, end_test, NULL}
/* clang-format on */

typedef struct {
    const struct CMUnitTest *tests;
    size_t count;
} topic;

extern const topic infer_topic, conv_topic, norm_topic, elementwise_topic, matching_topic,
    suppression_topic, window_topic, loss_topic, mask_topic, yolo_topic, question_topic,
    update_topic, wire_topic;

/* Runs every topic, or the tests that the program's argument picks by name: '*roi_align*' */
int run_op_tests(bench *b, int argc, char **argv);

#endif
