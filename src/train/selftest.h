/* selftest.h: the parts of mt_selftest. Private to selftest*.c.
 * Ownership: everything is borrowed.
 * Threads: one per bench and report; the GPUs' ops are checked side by side. */
#ifndef MT_TRAIN_SELFTEST_H
#define MT_TRAIN_SELFTEST_H

#include "device/device.h"
#include "math/batch_layout.h"
#include "mtrain/machine.h"

/* A config. No size is round, and every proposal is sampled, so that two boxes that swap places by
 * a rounding do not change the loss. */
extern const char mt_selftest_model[];

/* Appends a check, and gives it its verdict. */
mt_status mt_selftest_add(mt_selftest_report *report, mt_check check, mt_error *err);
/* Appends one that `cause` kept from being measured. */
mt_status mt_selftest_add_failure(mt_selftest_report *report, mt_check check, const char *cause,
                                  mt_error *err);

typedef struct {
    double error, limit;
    bool telling; /* the expected result is not all zeros */
} mt_deviation;

/* By the share of its limit. */
bool mt_deviation_exceeds(mt_deviation a, mt_deviation b);

static inline bool mt_is_16_bit_float(mt_dtype dtype)
{
    return dtype == MT_F16 || dtype == MT_BF16;
}

/* These must give the CPU's very bits, so the CPU runs them in their own types. */
static inline bool mt_is_wire_op(const mt_op *op)
{
    return op->kind == MT_OP_PACK || op->kind == MT_OP_UNPACK;
}

void mt_widen(float *to, const void *from, mt_tensor tensor);

/* The worst of an op's outputs. But for the wire's, `expected` has fp32 where `actual` has 16 bits.
 */
mt_deviation mt_selftest_compare(const mt_op *op, bool tf32, void *const *actual,
                                 void *const *expected);

typedef struct {
    int cases;
    bool telling;
    mt_deviation worst;
    char note[160]; /* on the worst case, if it failed */
} mt_op_tally;

/* One GPU in one precision, and what has been seen of each kind of op. */
typedef struct {
    const mt_selftest_options *options;
    mt_device *gpu, *cpu;
    bool tf32; /* only the ops that it changes are checked */
    mt_op_tally kinds[MT_OP_COUNT];
} mt_op_bench;

bool mt_bench_covers(const mt_op_bench *bench, mt_op_kind kind);

/* Runs the op on the GPU, twice, and on the CPU with the same inputs, and notes how they differ. */
mt_status mt_selftest_op(mt_op_bench *bench, const mt_op *op, mt_kernel *kernel,
                         const mt_operands *operands, mt_error *err);

/* The ops that graphs do not hold, or not in every form. */
mt_status mt_selftest_lone_ops(mt_op_bench *bench, mt_dtype dtype, mt_error *err);

/* Random questions of many lengths, their targets and features. The block is the caller's to free.
 */
mt_status mt_selftest_questions(mt_batch_shape shape, int words, int answers, void **block,
                                mt_error *err);

/* These two append their checks. A device's failure is one of those, not a failure of the call. */
mt_status mt_selftest_gpu(const mt_selftest_options *options, int index, int cpu_threads,
                          mt_selftest_report *report, mt_error *err);
mt_status mt_selftest_training(const mt_selftest_options *options, mt_selftest_report *report,
                               mt_error *err);

#endif
