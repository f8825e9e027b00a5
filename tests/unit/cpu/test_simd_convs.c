/* The op tests reach our own convolutions only in the processor's widest vectors, and only for the
 * shapes that are not left to oneDNN. Here each variant takes every shape that it can. */
#include "harness.h"

#include "cpu/cpu.h"
#include "cpu/simd_convs.h"

#include <stdio.h>
#include <stdlib.h>

extern const mt_simd_convs mt_simd_convs_wide;

/* The CPU back end, with one variant in place of its choice of convolutions. */
typedef struct {
    bench bench; /* first: it is the state of a test */
    mt_backend backend;
    const mt_simd_convs *convs;
    int threads; /* of the device that is open */
} variant_bench;

static variant_bench current;

typedef struct {
    mt_op op;
    mt_kernel *other; /* for an op that the variant cannot do */
} variant_kernel;

static mt_status open_variant(const mt_device_options *options, mt_device **out, mt_error *err)
{
    current.threads = options->threads;
    return mt_cpu_backend()->open(options, out, err);
}

static mt_status prepare_variant(mt_device *device, const mt_op *op, mt_kernel **out,
                                 size_t *workspace_bytes, mt_error *err)
{
    variant_kernel *k = pool_take(&current.bench.pool, 1, sizeof *k);
    *k = (variant_kernel){.op = *op};
    *out = (mt_kernel *)k;
    if (op->kind == MT_OP_FOLD || (op->in[0].dtype != MT_F32 && !current.convs->suits_winograd(op)))
        return mt_cpu_backend()->prepare(device, op, &k->other, workspace_bytes, err);
    *workspace_bytes = current.convs->workspace(op, current.threads);
    return MT_OK;
}

static mt_status launch_variant(mt_device *device, mt_stream stream, mt_kernel *prepared,
                                const mt_operands *operands, mt_error *err)
{
    const variant_kernel *k = (const variant_kernel *)prepared;
    if (k->other) return mt_cpu_backend()->launch(device, stream, k->other, operands, err);
    current.convs->run(
        &(mt_cpu_call){&k->op, operands->in, operands->out, operands->workspace, current.threads});
    return MT_OK;
}

static void discard_variant(mt_device *device, mt_kernel *prepared)
{
    mt_cpu_backend()->discard(device, ((variant_kernel *)prepared)->other);
}

/* Returns the first output. */
static const array *run_once(bench *b, op_case *c, int threads)
{
    open_device(b, 1);
    prepare(b, c); /* for the shapes */
    close_device(b);
    const void *in[MT_MAX_INPUTS] = {stored_form(&b->pool, c->in[0]),
                                     stored_form(&b->pool, c->in[1])};
    void *out[MT_MAX_OUTPUTS] = {pool_take(&b->pool, 1, mt_tensor_bytes(c->op.out[0]))};
    void *workspace = pool_take(&b->pool, 1, current.convs->workspace(&c->op, threads));
    current.convs->run(&(mt_cpu_call){&c->op, in, out, workspace, threads});
    return array_from_bytes(&b->pool, c->op.out[0], out[0]);
}

enum { SIDE = 16, CHANNELS = 64, PASSES = 3 };

/* Of a layer that Winograd's method takes. Inputs are positive, as after a ReLU. */
static void make_passes(pool *p, op_case passes[PASSES])
{
    const mt_tensor map = {MT_F32, 1, SIDE, SIDE, CHANNELS},
                    taps = {MT_F32, CHANNELS, 3, 3, CHANNELS};
    const mt_conv_attributes conv = {.stride = 1, .pad = 1, .x = map, .filter = taps};
    array *x = random_array(p, map, 0, 1), *dy = random_array(p, map, -1, 1);
    array *filter = random_array(p, taps, -1, 1);
    array *y = zeros(p, map), *dx = zeros(p, map), *dfilter = zeros(p, taps);
    for (int place = 0; place < SIDE * SIDE; place++)
        for (int tap = 0; tap < 9; tap++) {
            const int row = place / SIDE + tap / 3 - 1, column = place % SIDE + tap % 3 - 1;
            for (int k = 0; on_map(x, row, column) && k < CHANNELS; k++)
                for (int c = 0; c < CHANNELS; c++) {
                    const size_t in = offset(x, 0, row, column, c), out = offset(y, 0, 0, place, k);
                    const size_t weight = offset(filter, k, 0, tap, c);
                    y->v[out] += x->v[in] * filter->v[weight];
                    dx->v[in] += dy->v[out] * filter->v[weight];
                    dfilter->v[weight] += dy->v[out] * x->v[in];
                }
        }
    passes[0] = (op_case){{.kind = MT_OP_CONV, .conv = conv}, {x, filter}, .expected = {y}};
    passes[1] =
        (op_case){{.kind = MT_OP_CONV_DATA_GRAD, .conv = conv}, {dy, filter}, .expected = {dx}};
    passes[2] =
        (op_case){{.kind = MT_OP_CONV_FILTER_GRAD, .conv = conv}, {dy, x}, .expected = {dfilter}};
}

/* The op tests allow the worst case of any order of summing, which hides a poor choice of points.
 */
static void winograd_rounds_little_and_alike_on_any_threads(void **state)
{
    bench *b = begin(state);
    op_case passes[PASSES];
    make_passes(&b->pool, passes);
    for (op_case *c = passes; c < passes + PASSES; c++) {
        const array *actual = run_once(b, c, 1), *exact = c->expected[0];
        double error = 0, size = 0;
        for (size_t i = 0; i < exact->count; i++) {
            error += pow(actual->v[i] - exact->v[i], 2);
            size += pow(exact->v[i], 2);
        }
        print_message("%s: relative error %.2g\n", mt_op_name(c->op.kind), sqrt(error / size));
        assert_true(sqrt(error / size) < 1e-6);
        if (thread_count(b, 1))
            assert_memory_equal(run_once(b, c, thread_count(b, 1))->v, actual->v,
                                actual->count * sizeof *actual->v);
    }
}

/* Whatever a plain sum would make non-finite must stay so; only a ReLU may hide minus infinity. */
static void winograd_passes_on_what_is_not_finite(void **state)
{
    bench *b = begin(state);
    op_case passes[PASSES];
    make_passes(&b->pool, passes);
    passes[0].op.conv.relu = true;
    for (size_t i = 0; i < passes[0].in[1]->count; i++)
        passes[0].in[1]->v[i] = fabs(passes[0].in[1]->v[i]);
    for (int at = 4; at < 8; at++) /* each row and column of a tile */
        for (op_case *c = passes; c < passes + PASSES; c++) {
            double *spoilt = &c->in[0]->v[offset(c->in[0], 0, at, at, 5)];
            *spoilt = at % 2 ? NAN : INFINITY;
            const array *actual = run_once(b, c, 1);
            *spoilt = 0;
            for (int tap = 0; tap < 9; tap++)
                for (int k = 0; k < CHANNELS; k++) {
                    const size_t i = c->op.kind == MT_OP_CONV_FILTER_GRAD
                                         ? offset(actual, 5, 0, tap, k)
                                         : offset(actual, 0, at + tap / 3 - 1, at + tap % 3 - 1, k);
                    assert_false(isfinite(actual->v[i]));
                }
        }
}

static int lend_bench(void **state)
{
    *state = &current.bench;
    return 0;
}

static int test_variant(const mt_simd_convs *convs)
{
    current = (variant_bench){{.backend = &current.backend}, *mt_cpu_backend(), convs, 1};
    current.backend.open = open_variant;
    current.backend.prepare = prepare_variant;
    current.backend.launch = launch_variant;
    current.backend.discard = discard_variant;
    const struct CMUnitTest own[] = {op_test(winograd_rounds_little_and_alike_on_any_threads),
                                     op_test(winograd_passes_on_what_is_not_finite)};
    printf("vectors of %d floats\n", convs->width);
    cmocka_set_skip_filter(convs == mt_simd_convs_here() ? "*fp16" : "*16");
    return _cmocka_run_group_tests("ops", conv_topic.tests, conv_topic.count, lend_bench, NULL) +
           cmocka_run_group_tests(own, lend_bench, NULL);
}

int main(void)
{
    const mt_simd_convs *here = mt_simd_convs_here();
    int failures = test_variant(&mt_simd_convs_portable);
    if (here != &mt_simd_convs_portable) failures += test_variant(here);
    if (here->width != mt_simd_convs_wide.width) failures += test_variant(&mt_simd_convs_wide);
#ifdef __x86_64__
    if (here == &mt_simd_convs_avx512) failures += test_variant(&mt_simd_convs_avx2);
#endif
    return failures != 0;
}
