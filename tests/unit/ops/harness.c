#include "harness.h"

#include <stdio.h>

enum { GUARD = 4 * MT_ALIGNMENT, APART = -1 };

/* NaN in every float type, then a large finite number: a byte that an op fails to write, or reads
 * without owning it, differs between the two runs. */
static const uint8_t poisons[] = {0xFF, 0x5A};

/* Guard, contents, guard; on the device and mirrored on the host. */
struct buffer {
    mt_tensor shape;
    size_t bytes, guard;
    void *device, *host;
    uint8_t poison;
    buffer *next;
};

struct kernel {
    mt_kernel *prepared;
    buffer *workspace;
    kernel *next;
};

int thread_count(const bench *b, int choice)
{
    if (b->is_gpu) return choice == 0;
#ifdef __SANITIZE_THREAD__
    const int counts[] = {1, 0}; /* ThreadSanitizer cannot follow OpenMP */
#else
    const int counts[] = {1, 3, 0};
#endif
    return counts[choice];
}

void open_device(bench *b, int threads)
{
    mt_error err;
    assert_ok(b->backend->open(&(mt_device_options){.threads = threads}, &b->device, &err));
    snprintf(b->situation, sizeof b->situation, "%d thread(s)", threads);
}

void close_device(bench *b)
{
    for (; b->kernels; b->kernels = b->kernels->next)
        b->backend->discard(b->device, b->kernels->prepared);
    for (; b->buffers; b->buffers = b->buffers->next) {
        b->backend->release(b->device, b->buffers->device);
        if (b->buffers->host) b->backend->release_host(0, b->buffers->host);
    }
    if (b->device) b->backend->close(b->device);
    b->device = NULL;
    if (b->set_aside) b->backend = b->set_aside;
    b->set_aside = NULL;
}

static size_t guarded_size(const buffer *buf)
{
    return buf->guard + buf->bytes + buf->guard;
}

static void *address(const buffer *buf)
{
    return buf ? (uint8_t *)buf->device + buf->guard : NULL;
}

/* Without `contents` the poison fills everything. */
static void fill(bench *b, buffer *buf, const void *contents, uint8_t poison)
{
    mt_error err;
    buf->poison = poison;
    memset(buf->host, poison, guarded_size(buf));
    if (contents) memcpy((uint8_t *)buf->host + buf->guard, contents, buf->bytes);
    assert_ok(b->backend->upload(b->device, MT_STREAM_COMPUTE, buf->device, buf->host,
                                 guarded_size(buf), &err));
    assert_ok(b->backend->synchronize(b->device, MT_STREAM_COMPUTE, &err));
}

/* Checks the guards. The result is lent until the next use of the buffer. */
static const void *download(bench *b, buffer *buf, const char *role, int index)
{
    mt_error err;
    assert_ok(b->backend->download(b->device, MT_STREAM_COMPUTE, buf->host, buf->device,
                                   guarded_size(buf), &err));
    assert_ok(b->backend->synchronize(b->device, MT_STREAM_COMPUTE, &err));
    const uint8_t *before = buf->host, *after = before + buf->guard + buf->bytes;
    for (size_t i = 0; i < buf->guard; i++)
        if (before[i] != buf->poison || after[i] != buf->poison)
            fail_msg("%s: wrote %s %s %d", b->situation,
                     after[i] != buf->poison ? "after" : "before", role, index);
    return before + buf->guard;
}

buffer *new_buffer(bench *b, mt_tensor shape)
{
    mt_error err;
    buffer *buf = pool_take(&b->pool, 1, sizeof *buf);
    *buf = (buffer){.shape = shape, .bytes = mt_tensor_bytes(shape), .next = b->buffers};
    buf->guard = b->checks_bounds ? 0 : GUARD;
    b->buffers = buf;
    assert_ok(b->backend->allocate(b->device, guarded_size(buf), &buf->device, &err));
    assert_ok(b->backend->allocate_host(0, guarded_size(buf), &buf->host, &err));
    fill(b, buf, NULL, poisons[0]);
    return buf;
}

void upload(bench *b, buffer *to, const array *values)
{
    assert_true(mt_same_tensor(to->shape, values->shape));
    fill(b, to, stored_form(&b->pool, values), to->poison);
}

kernel *prepare(bench *b, op_case *c)
{
    mt_error err;
    for (int i = 0; i < MT_MAX_INPUTS; i++)
        c->op.in[i] = c->in[i] ? c->in[i]->shape : (mt_tensor){0};
    assert_ok(mt_op_infer(&c->op, &err));

    kernel *k = pool_take(&b->pool, 1, sizeof *k);
    k->next = b->kernels;
    b->kernels = k;
    size_t workspace = 0;
    mt_op lent = c->op;
    assert_ok(b->backend->prepare(b->device, &lent, &k->prepared, &workspace, &err));
    explicit_bzero(&lent, sizeof lent); /* the kernel must have its own copy */
    assert_in_range(workspace, 0, INT32_MAX);
    k->workspace = new_buffer(b, mt_vector(MT_U8, (int)workspace));
    return k;
}

void launch(bench *b, kernel *k, buffer *const in[MT_MAX_INPUTS], buffer *const out[MT_MAX_OUTPUTS])
{
    mt_error err;
    mt_operands operands = {.workspace = address(k->workspace)};
    for (int i = 0; i < MT_MAX_INPUTS; i++)
        operands.in[i] = address(in[i]);
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        operands.out[o] = address(out[o]);
    fill(b, k->workspace, NULL, out[0]->poison);
    assert_ok(b->backend->launch(b->device, MT_STREAM_COMPUTE, k->prepared, &operands, &err));
    download(b, k->workspace, "workspace", 0);
}

static void compare(const bench *b, int output, const array *actual, const array *expected)
{
    if (!mt_same_tensor(actual->shape, expected->shape))
        fail_msg("%s: output %d has the wrong type or shape", b->situation, output);
    size_t wrong = 0, first = 0;
    for (size_t i = 0; i < actual->count; i++)
        if (!agrees(expected, i, actual->v[i]) && wrong++ == 0) first = i;
    const size_t channels = (size_t)actual->shape.c;
    if (wrong)
        fail_msg(
            "%s: output %d is wrong in %zu of %zu places; row %zu, channel %zu holds %.12g for "
            "%.12g +- %.3g",
            b->situation, output, wrong, actual->count, first / channels, first % channels,
            actual->v[first], expected->v[first], error_bound(expected, first));
}

void check_buffer(bench *b, buffer *actual, const array *expected)
{
    compare(b, 0, array_from_bytes(&b->pool, actual->shape, download(b, actual, "output", 0)),
            expected);
}

/* For each output, the input whose memory it takes, or APART. */
typedef struct {
    int input[MT_MAX_OUTPUTS];
} placement;

static void describe(bench *b, const op_case *c, int threads, const placement *place)
{
    mt_text text = {0};
    mt_text_printf(&text, "%s on %d thread(s)", mt_op_name(c->op.kind), threads);
    for (int i = 0; i < MT_MAX_INPUTS; i++) {
        const mt_tensor s = c->op.in[i];
        if (c->in[i]) mt_text_printf(&text, ", in%d %dx%dx%dx%d", i, s.n, s.h, s.w, s.c);
    }
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        if (place->input[o] != APART) mt_text_printf(&text, ", out%d on in%d", o, place->input[o]);
    snprintf(b->situation, sizeof b->situation, "%s", mt_text_string(&text));
    mt_text_free(&text);
}

static void check_placement(bench *b, op_case *c, int threads, placement place)
{
    kernel *k = prepare(b, c);
    describe(b, c, threads, &place);
    buffer *in[MT_MAX_INPUTS] = {0}, *out[MT_MAX_OUTPUTS] = {0};
    const void *inputs[MT_MAX_INPUTS] = {0}, *before[MT_MAX_OUTPUTS] = {0};
    bool overwritten[MT_MAX_INPUTS] = {0};
    array *actual[MT_MAX_OUTPUTS] = {0};
    for (int i = 0; i < MT_MAX_INPUTS; i++) {
        if (!c->in[i]) continue;
        in[i] = new_buffer(b, c->op.in[i]);
        inputs[i] = stored_form(&b->pool, c->in[i]);
    }
    for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
        if (c->op.out[o].dtype == MT_ABSENT) continue;
        out[o] = place.input[o] == APART ? new_buffer(b, c->op.out[o]) : in[place.input[o]];
        if (place.input[o] != APART) overwritten[place.input[o]] = true;
        if (c->before[o]) before[o] = stored_form(&b->pool, c->before[o]);
    }

    for (size_t run = 0; run < MT_COUNT(poisons); run++) {
        for (int o = 0; o < MT_MAX_OUTPUTS; o++)
            if (out[o]) fill(b, out[o], before[o], poisons[run]);
        for (int i = 0; i < MT_MAX_INPUTS; i++)
            if (in[i]) fill(b, in[i], inputs[i], poisons[run]);
        launch(b, k, in, out);
        for (int i = 0; i < MT_MAX_INPUTS; i++)
            if (in[i] && !overwritten[i] &&
                memcmp(download(b, in[i], "input", i), inputs[i], in[i]->bytes) != 0)
                fail_msg("%s: changed input %d", b->situation, i);
        for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
            if (!out[o]) continue;
            const void *bytes = download(b, out[o], "output", o);
            if (!actual[o]) {
                actual[o] = array_from_bytes(&b->pool, c->op.out[o], bytes);
                compare(b, o, actual[o], c->expected[o]);
            } else if (memcmp(bytes, actual[o]->bytes, out[o]->bytes) != 0) {
                fail_msg("%s: output %d differs between two runs", b->situation, o);
            }
        }
    }
    if (!c->actual[0]) memcpy(c->actual, actual, sizeof actual);
}

static placement all_apart(void)
{
    placement apart;
    for (int o = 0; o < MT_MAX_OUTPUTS; o++)
        apart.input[o] = APART;
    return apart;
}

static void check_placements(bench *b, op_case *c, int threads)
{
    const placement apart = all_apart();
    check_placement(b, c, threads, apart);

    placement all = apart;
    int outputs_in_place = 0;
    for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
        assert_int_equal(c->expected[o] != NULL, c->op.out[o].dtype != MT_ABSENT);
        for (int i = 0; c->expected[o] && i < MT_MAX_INPUTS; i++) {
            if (!c->in[i] || !mt_op_may_overwrite(&c->op, o, i)) continue;
            assert_true(mt_same_tensor(c->op.in[i], c->op.out[o]));
            placement one = apart;
            one.input[o] = all.input[o] = i;
            check_placement(b, c, threads, one);
        }
        outputs_in_place += all.input[o] != APART;
    }
    if (outputs_in_place > 1) check_placement(b, c, threads, all);
}

/* Whether the op has floating sums, which each back end takes in its own order. */
static bool sums_freely(mt_op_kind kind)
{
    switch (kind) {
    case MT_OP_CONV:
    case MT_OP_CONV_DATA_GRAD:
    case MT_OP_CONV_FILTER_GRAD:
    case MT_OP_BATCH_NORM:
    case MT_OP_BATCH_NORM_GRAD:
    case MT_OP_BIAS_GRAD:
    case MT_OP_MAX_POOL_GRAD:
    case MT_OP_AVERAGE_POOL:
    case MT_OP_UPSAMPLE_GRAD:
    case MT_OP_BILINEAR:
    case MT_OP_BILINEAR_GRAD:
    case MT_OP_PATCHES_GRAD:
    case MT_OP_ROI_ALIGN:
    case MT_OP_ROI_ALIGN_GRAD:
    case MT_OP_RPN_LOSS:
    case MT_OP_BOX_LOSS:
    case MT_OP_MASK_LOSS:
    case MT_OP_CLASS_LOSS:
    case MT_OP_ATTEND:
    case MT_OP_ATTEND_GRAD:
    case MT_OP_CHUNK_SQUARES: return true;
    default: return false;
    }
}

/* The twin's outputs become the expected ones: exactly, or for such sums within the bounds that the
 * reference has, and a step of the stored type. */
static void compare_with_twin(bench *b, const op_case *c)
{
    op_case same = *c;
    memset(same.actual, 0, sizeof same.actual);
    b->set_aside = b->backend;
    b->backend = b->twin;
    open_device(b, 1);
    check_placement(b, &same, 1, all_apart());
    close_device(b);
    snprintf(b->situation, sizeof b->situation, "%s against the twin", mt_op_name(c->op.kind));
    for (int o = 0; o < MT_MAX_OUTPUTS; o++) {
        array *theirs = same.actual[o];
        if (!theirs) continue;
        for (size_t i = 0; sums_freely(c->op.kind) && i < theirs->count; i++) {
            const double bound = error_bound(c->expected[o], i);
            if (bound > 0)
                theirs->error[i] = bound + 2 * rounding_error(theirs->shape.dtype, theirs->v[i]);
        }
        compare(b, o, c->actual[o], theirs);
    }
}

void check_op(bench *b, op_case *c)
{
    memset(c->actual, 0, sizeof c->actual);
    b->covered[c->op.kind] = true;
    for (int choice = 0; thread_count(b, choice); choice++) {
        open_device(b, thread_count(b, choice));
        check_placements(b, c, thread_count(b, choice));
        close_device(b);
    }
    if (b->twin && b->twin->supports(0, b->dtype)) compare_with_twin(b, c);
}

bench *begin(void **state)
{
    bench *b = *state;
    if (!b->backend->supports(0, b->dtype)) {
        print_message("skipped: this device does not compute in that type\n");
        skip();
    }
    return b;
}

int use_fp32(void **state)
{
    ((bench *)*state)->dtype = MT_F32;
    return 0;
}

int use_bf16(void **state)
{
    ((bench *)*state)->dtype = MT_BF16;
    return 0;
}

int use_fp16(void **state)
{
    ((bench *)*state)->dtype = MT_F16;
    return 0;
}

int end_test(void **state)
{
    bench *b = *state;
    close_device(b);
    pool_empty(&b->pool);
    return 0;
}
