/* The self-test must notice small faults in every op. Its "GPU" here is the CPU back end with one
 * fault planted, so this needs no CUDA. */
#include "support/support.h"

#include "cpu/cpu.h"
#include "device/collectives.h"
#include "device/gpu.h"
#include "mtrain/machine.h"

#include <stdlib.h>
#include <string.h>

typedef enum { SOUND, SLIGHTLY_WRONG, UNSTEADY, LAST_UNWRITTEN, NEVER_UPDATES } fault;

/* Set before any thread starts. */
static fault planted;
static mt_backend faulty;
static _Thread_local uint32_t launches;

typedef struct {
    mt_kernel *sound;
    mt_op op;
} faulty_kernel;

const mt_backend *mt_gpu_backend(void)
{
    return &faulty;
}

const mt_collectives *mt_gpu_collectives(void)
{
    return NULL;
}

static bool supports_fp32(int index, mt_dtype dtype)
{
    (void)index;
    return dtype == MT_F32;
}

static mt_status open_faulty(const mt_device_options *options, mt_device **out, mt_error *err)
{
    MT_TRY(mt_cpu_backend()->open(&(mt_device_options){options->index, .threads = 1}, out, err));
    (*out)->backend = &faulty;
    return MT_OK;
}

static mt_status prepare_faulty(mt_device *device, const mt_op *op, mt_kernel **out,
                                size_t *workspace_bytes, mt_error *err)
{
    faulty_kernel *kernel = calloc(1, sizeof *kernel);
    if (!(*out = (mt_kernel *)kernel)) return mt_fail(err, MT_ERR_MEMORY, "out of memory");
    kernel->op = *op;
    return mt_cpu_backend()->prepare(device, op, &kernel->sound, workspace_bytes, err);
}

static void discard_faulty(mt_device *device, mt_kernel *kernel)
{
    if (kernel) mt_cpu_backend()->discard(device, ((faulty_kernel *)kernel)->sound);
    free(kernel);
}

static void spoil(void *data, mt_tensor tensor)
{
    if (tensor.dtype == MT_U8 || tensor.dtype == MT_I32 || tensor.dtype == MT_I64)
        *(uint8_t *)data ^= 1;
    for (size_t i = 0; i < mt_elements(tensor); i++) {
        if (tensor.dtype == MT_F32) ((float *)data)[i] *= 1.0005F;
        if (tensor.dtype == MT_F64) ((double *)data)[i] *= 1.0005;
    }
}

static mt_status launch_faulty(mt_device *device, mt_stream stream, mt_kernel *kernel,
                               const mt_operands *operands, mt_error *err)
{
    const faulty_kernel *k = (faulty_kernel *)kernel;
    if (planted == NEVER_UPDATES && k->op.kind == MT_OP_UPDATE) return MT_OK;
    const bool skips = planted == LAST_UNWRITTEN && k->op.kind == MT_OP_UPSAMPLE;
    char *last = (char *)operands->out[0] + mt_tensor_bytes(k->op.out[0]) - sizeof(float);
    char before[sizeof(float)];
    if (skips) memcpy(before, last, sizeof before);
    MT_TRY(mt_cpu_backend()->launch(device, stream, k->sound, operands, err));
    if (skips) memcpy(last, before, sizeof before);
    if (planted == SLIGHTLY_WRONG) spoil(operands->out[0], k->op.out[0]);
    if (planted == UNSTEADY && k->op.kind == MT_OP_ROI_ALIGN_GRAD)
        *(uint32_t *)operands->out[0] ^= launches++ % 2;
    return MT_OK;
}

static mt_selftest_report run_with(fault chosen)
{
    planted = chosen;
    faulty = *mt_cpu_backend();
    faulty.supports = supports_fp32;
    faulty.open = open_faulty;
    faulty.prepare = prepare_faulty;
    faulty.launch = launch_faulty;
    faulty.discard = discard_faulty;
    mt_selftest_report report;
    mt_error err;
    if (mt_selftest(&(mt_selftest_options){.quick = true}, &report, &err) != MT_OK)
        fail_msg("%s", err.message);
    assert_true(report.count > MT_OP_COUNT);
    return report;
}

static void a_sound_device_passes(void **state)
{
    (void)state;
    mt_selftest_report report = run_with(SOUND);
    assert_int_equal(report.failed, 0);
    mt_selftest_report_free(&report);
}

static void one_part_in_2000_fails_every_op(void **state)
{
    (void)state;
    mt_selftest_report report = run_with(SLIGHTLY_WRONG);
    for (int kind = 0; kind < MT_OP_COUNT; kind++)
        if (report.checks[kind].passed) fail_msg("%s passed", report.checks[kind].name);
    mt_selftest_report_free(&report);
}

static void assert_only_op_failed(const mt_selftest_report *report, int expected)
{
    for (int kind = 0; kind < MT_OP_COUNT; kind++)
        assert_int_equal(report->checks[kind].passed, kind != expected);
}

static void a_last_bit_that_varies_fails(void **state)
{
    (void)state;
    mt_selftest_report report = run_with(UNSTEADY);
    assert_only_op_failed(&report, MT_OP_ROI_ALIGN_GRAD);
    assert_non_null(strstr(report.checks[MT_OP_ROI_ALIGN_GRAD].note, "two launches differ"));
    mt_selftest_report_free(&report);
}

static void an_unwritten_number_fails(void **state)
{
    (void)state;
    mt_selftest_report report = run_with(LAST_UNWRITTEN);
    assert_only_op_failed(&report, MT_OP_UPSAMPLE);
    mt_selftest_report_free(&report);
}

static void a_model_that_does_not_learn_fails_even_the_widest_limit(void **state)
{
    (void)state;
    mt_selftest_report report = run_with(NEVER_UPDATES);
    assert_only_op_failed(&report, MT_OP_UPDATE);
    assert_string_equal(report.checks[MT_OP_COUNT].name, "losses on 0");
    assert_false(report.checks[MT_OP_COUNT].passed);
    assert_true(report.checks[MT_OP_COUNT].error > 0.1);
    mt_selftest_report_free(&report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_device_passes),
        cmocka_unit_test(one_part_in_2000_fails_every_op),
        cmocka_unit_test(a_last_bit_that_varies_fails),
        cmocka_unit_test(an_unwritten_number_fails),
        cmocka_unit_test(a_model_that_does_not_learn_fails_even_the_widest_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
