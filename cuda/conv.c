#include "conv.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(mt_cuda_product) == 21 * sizeof(int), "memcmp would see padding");

enum { MAX_SHARES = 3 };

static mt_cuda_product product_of(const mt_op *op)
{
    const mt_conv_operands conv = mt_conv_operands_of(op);
    /* A bias gradient is the work of our own kernel. */
    return (mt_cuda_product){op->kind,
                             conv.x,
                             conv.filter,
                             conv.y,
                             op->conv.stride,
                             op->conv.pad,
                             .bias = conv.bias && op->kind == MT_OP_CONV ? MT_F32 : MT_ABSENT,
                             .addend = conv.addend,
                             .relu = conv.relu};
}

static mt_tensor result_of(mt_cuda_product product)
{
    return *mt_cuda_result_of(&product);
}

static bool same_product(const mt_cuda_product *a, const mt_cuda_product *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* What a library might do of the op, best first. */
static int list_shares(const mt_cuda_product *wanted, mt_cuda_product shares[MAX_SHARES])
{
    int count = 0;
    mt_cuda_product p = *wanted;
    /* cuBLASLt documents no bias of another type than the result's, and cuDNN has no precompiled
     * engine for one. */
    if (p.bias) p.bias = p.y.dtype;
    shares[count++] = p;
    if (p.bias || p.addend || p.relu) {
        p.bias = MT_ABSENT;
        p.addend = p.relu = false;
        shares[count++] = p;
    }
    if (p.y.dtype != p.x.dtype) { /* a float output is asked for its precision, so keep that */
        p.x.dtype = p.filter.dtype = MT_F32;
        shares[count++] = p;
    } else if (p.filter.dtype != p.x.dtype) {
        p.filter.dtype = p.x.dtype;
        shares[count++] = p;
    }
    return count;
}

static bool widens(const mt_cuda_conv *conv)
{
    return conv->done.x.dtype != conv->wanted.x.dtype;
}

static bool rounds_bias(const mt_cuda_conv *conv)
{
    return conv->done.bias && conv->done.bias != conv->wanted.bias;
}

static bool leaves_epilogue(const mt_cuda_conv *conv)
{
    const mt_cuda_product *done = &conv->done, *wanted = &conv->wanted;
    return !done->bias != !wanted->bias || done->addend != wanted->addend ||
           done->relu != wanted->relu;
}

/* An addend that is left for later may lie where the result goes. */
static bool needs_detour(const mt_cuda_conv *conv)
{
    return conv->done.addend != conv->wanted.addend ||
           result_of(conv->done).dtype != result_of(conv->wanted).dtype;
}

static size_t reserve(mt_cuda_conv *conv, mt_tensor tensor)
{
    const size_t at = mt_round_up(conv->workspace_bytes, MT_ALIGNMENT);
    conv->workspace_bytes = at + mt_tensor_bytes(tensor);
    return at;
}

static void lay_out_workspace(mt_cuda_conv *conv)
{
    if (widens(conv)) {
        conv->first_at = reserve(conv, conv->done.x);
        conv->second_at = reserve(conv, conv->done.filter);
    }
    if (rounds_bias(conv))
        conv->bias_at = reserve(conv, mt_vector(conv->done.bias, conv->done.y.c));
    if (needs_detour(conv)) conv->result_at = reserve(conv, result_of(conv->done));
}

static mt_status plan(mt_cuda_conv *conv, mt_cuda_planner *planner, mt_error *err)
{
    static const mt_cuda_library *const libraries[] = {&mt_cublaslt, &mt_cudnn};
    mt_cuda_product shares[MAX_SHARES];
    const int count = list_shares(&conv->wanted, shares);
    for (size_t l = 0; l < MT_COUNT(libraries); l++)
        for (int s = 0; s < count; s++) {
            MT_TRY(libraries[l]->plan(planner, &shares[s], s == count - 1, &conv->plan,
                                      &conv->workspace_bytes, err));
            if (!conv->plan) continue;
            conv->library = libraries[l];
            conv->done = shares[s];
            lay_out_workspace(conv);
            return MT_OK;
        }
    const mt_cuda_product *p = &conv->wanted;
    return mt_fail(
        err, MT_ERR_DEVICE,
        "cuDNN has no deterministic engine for %d filters of %dx%dx%d over %dx%dx%d, "
        "stride %d, within %s of workspace; try another train.precision or a newer cuDNN",
        p->filter.n, p->filter.h, p->filter.w, p->filter.c, p->x.n, p->x.h, p->x.w, p->stride,
        mt_bytes((double)planner->workspace_limit).text);
}

static void drop(mt_cuda_conv_cache *cache, mt_cuda_planner *planner, size_t index)
{
    mt_cuda_conv *conv = cache->items[index];
    conv->library->free(planner, conv->plan);
    free(conv);
    cache->items[index] = cache->items[--cache->count];
}

static void make_room(mt_cuda_conv_cache *cache, mt_cuda_planner *planner)
{
    while (cache->count >= MT_CUDA_CACHED_CONVS) {
        size_t oldest = cache->count;
        for (size_t i = 0; i < cache->count; i++)
            if (cache->items[i]->users == 0 &&
                (oldest == cache->count ||
                 cache->items[i]->last_use < cache->items[oldest]->last_use))
                oldest = i;
        if (oldest == cache->count) return;
        drop(cache, planner, oldest);
    }
}

static mt_status add(mt_cuda_conv_cache *cache, mt_cuda_planner *planner,
                     const mt_cuda_product *wanted, mt_cuda_conv **out, mt_error *err)
{
    make_room(cache, planner);
    MT_TRY(
        mt_reserve(&cache->items, &cache->capacity, cache->count + 1, sizeof(mt_cuda_conv *), err));
    mt_cuda_conv *conv = mt_alloc(1, sizeof *conv, err);
    if (!conv) return MT_ERR_MEMORY;
    conv->wanted = *wanted;
    const mt_status status = plan(conv, planner, err);
    if (status == MT_OK)
        *out = cache->items[cache->count++] = conv;
    else
        free(conv);
    return status;
}

mt_status mt_cuda_conv_acquire(mt_cuda_conv_cache *cache, mt_cuda_planner *planner, const mt_op *op,
                               mt_cuda_conv **out, mt_error *err)
{
    const mt_cuda_product wanted = product_of(op);
    *out = NULL;
    for (size_t i = 0; i < cache->count && !*out; i++)
        if (same_product(&cache->items[i]->wanted, &wanted)) *out = cache->items[i];
    if (!*out) MT_TRY(add(cache, planner, &wanted, out, err));
    (*out)->users++;
    (*out)->last_use = ++cache->clock;
    return MT_OK;
}

void mt_cuda_conv_release(mt_cuda_conv *conv)
{
    conv->users--;
}

void mt_cuda_conv_cache_free(mt_cuda_conv_cache *cache, mt_cuda_planner *planner)
{
    while (cache->count)
        drop(cache, planner, 0);
    free(cache->items);
    *cache = (mt_cuda_conv_cache){0};
}

static bool has_bias_gradient(const mt_op *op)
{
    return op->kind == MT_OP_CONV_FILTER_GRAD && op->conv.bias_gradient;
}

size_t mt_cuda_conv_workspace(const mt_cuda_conv *conv, const mt_op *op)
{
    const size_t sums = has_bias_gradient(op) ? mt_cuda_channel_sums_workspace(conv->wanted.y) : 0;
    return sums > conv->workspace_bytes ? sums : conv->workspace_bytes;
}

static const void *convert(const mt_cuda_call *call, int input, mt_dtype dtype, size_t at)
{
    const mt_cuda_epilogue copy = {.tensor = call->op->in[input],
                                   .out_dtype = dtype,
                                   .x = call->in[input],
                                   .out = (char *)call->workspace + at};
    mt_cuda_finish(&copy, call->stream);
    return copy.out;
}

mt_status mt_cuda_conv_launch(const mt_cuda_conv *conv, mt_cuda_planner *planner,
                              const mt_cuda_call *call, mt_error *err)
{
    const mt_cuda_product *wanted = &conv->wanted, *done = &conv->done;
    const int addend_input = wanted->kind == MT_OP_CONV ? MT_CONV_ADDEND : MT_DATA_GRAD_ADDEND;
    const void *bias = wanted->bias ? call->in[MT_CONV_BIAS] : NULL;
    const void *addend = wanted->addend ? call->in[addend_input] : NULL;
    mt_cuda_product_operands at = {.first = call->in[0],
                                   .second = call->in[1],
                                   .bias = done->bias ? bias : NULL,
                                   .addend = done->addend ? addend : NULL,
                                   .result = call->out[0],
                                   .workspace = call->workspace,
                                   .stream = call->stream};
    if (widens(conv)) {
        at.first = convert(call, MT_CONV_X, MT_F32, conv->first_at);
        at.second = convert(call, MT_CONV_FILTER, MT_F32, conv->second_at);
    }
    if (rounds_bias(conv)) at.bias = convert(call, MT_CONV_BIAS, done->bias, conv->bias_at);
    if (needs_detour(conv)) at.result = (char *)call->workspace + conv->result_at;
    MT_TRY(conv->library->run(planner, conv->plan, &at, err));

    if (needs_detour(conv) || leaves_epilogue(conv)) {
        const mt_cuda_epilogue rest = {.tensor = result_of(*done),
                                       .out_dtype = call->op->out[0].dtype,
                                       .x = at.result,
                                       .addend = addend,
                                       .bias = bias,
                                       .out = call->out[0],
                                       .relu = wanted->relu};
        mt_cuda_finish(&rest, call->stream);
    }
    if (has_bias_gradient(call->op))
        mt_cuda_channel_sums(wanted->y, call->in[MT_FILTER_GRAD_DY],
                             call->out[MT_FILTER_GRAD_OUT_BIAS], call->workspace, call->stream);
    return MT_OK;
}
