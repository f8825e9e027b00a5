/* Max pooling over 2x2 windows that tile the map, which needs no search and no sums. */
#include "cpu/halving.h"

#include "cpu/lanes.h"

enum { CELLS = 4 };

bool mt_cpu_pool_halves(const mt_pool_attributes *pool, mt_tensor x)
{
    const bool whole = x.h % 2 == 0 && x.w % 2 == 0;
    return pool->size == 2 && pool->stride == 2 && pool->pad == 0 && whole;
}

/* Numbers are only chosen, so they travel as the bits of floats, and masks choose them. */
MT_INLINE uint32_t load_bits(const void *from, mt_dtype dtype, size_t at)
{
    if (dtype == MT_BF16) return (uint32_t)((const uint16_t *)from)[at] << 16;
    uint32_t bits;
    memcpy(&bits, (const float *)from + at, sizeof bits);
    return bits;
}

MT_INLINE void store_bits(void *to, mt_dtype dtype, size_t at, uint32_t bits)
{
    if (dtype == MT_BF16)
        ((uint16_t *)to)[at] = (uint16_t)(bits >> 16);
    else
        memcpy((float *)to + at, &bits, sizeof bits);
}

/* All ones if the later of two numbers is the one to keep. */
MT_INLINE uint32_t beats(uint32_t later, uint32_t earlier)
{
    float a, b;
    memcpy(&a, &later, sizeof a);
    memcpy(&b, &earlier, sizeof b);
    return (a > b ? ~0U : 0) | (isnan(a) ? ~0U : 0);
}

MT_INLINE uint32_t choose(uint32_t mask, uint32_t later, uint32_t earlier)
{
    return (later & mask) | (earlier & ~mask);
}

typedef struct {
    const void *x, *dy;
    void *out;
    size_t cells[CELLS]; /* from a window's corner, by rows */
} halving;

MT_INLINE void halve_run(const halving *h, mt_dtype dtype, bool backward, size_t corner,
                         size_t pooled, int count)
{
    uint32_t results[CELLS][MT_LANES];
#pragma GCC unroll 4
    for (size_t i = 0; i < (size_t)count; i++) {
        uint32_t v[CELLS];
        for (int cell = 0; cell < CELLS; cell++)
            v[cell] = load_bits(h->x, dtype, corner + h->cells[cell] + i);
        const uint32_t second = beats(v[1], v[0]), upper = choose(second, v[1], v[0]);
        const uint32_t fourth = beats(v[3], v[2]), lower = choose(fourth, v[3], v[2]);
        const uint32_t below = beats(lower, upper);
        if (!backward) {
            results[0][i] = choose(below, lower, upper);
            continue;
        }
        const uint32_t dy = load_bits(h->dy, dtype, pooled + i);
        results[0][i] = dy & ~below & ~second;
        results[1][i] = dy & ~below & second;
        results[2][i] = dy & below & ~fourth;
        results[3][i] = dy & below & fourth;
    }
    for (int cell = 0; cell < (backward ? CELLS : 1); cell++) {
        const size_t at = backward ? corner + h->cells[cell] : pooled;
#pragma GCC unroll 4
        for (size_t i = 0; i < (size_t)count; i++)
            store_bits(h->out, dtype, at + i, results[cell][i]);
    }
}

/* The first layers have the largest maps, and fewer channels than a whole run. */
MT_INLINE void halve_range(mt_dtype dtype, bool backward, const mt_cpu_call *call, size_t begin,
                           size_t end)
{
    const int input = backward ? MT_GRAD_FORWARD : 0;
    const size_t channels = (size_t)call->op->in[input].c,
                 width = (size_t)call->op->in[input].w / 2;
    const size_t down = 2 * width * channels;
    const halving h = {
        call->in[input], call->in[MT_GRAD_DY], call->out[0], {0, channels, down, down + channels}};
    for (size_t line = begin; line < end; line++)
        for (size_t x = 0; x < width; x++) {
            const size_t corner = 2 * (line * down + x * channels),
                         pooled = (line * width + x) * channels;
            if (channels == MT_LANES / 4)
                halve_run(&h, dtype, backward, corner, pooled, MT_LANES / 4);
            else if (channels == MT_LANES / 2)
                halve_run(&h, dtype, backward, corner, pooled, MT_LANES / 2);
            else
                for (size_t c = 0; c < channels; c += MT_LANES)
                    MT_ON_RUN(mt_run_length(c, channels), halve_run, &h, dtype, backward,
                              corner + c, pooled + c);
        }
}

MT_VECTORISED static void halve_lines(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    MT_ON_TYPE_AND_PASS(call->op->out[0].dtype, call->op->kind == MT_OP_MAX_POOL_GRAD, halve_range,
                        call, begin, end);
}

void mt_cpu_halve(const mt_cpu_call *call)
{
    const mt_tensor pooled =
        call->op->kind == MT_OP_MAX_POOL ? call->op->out[0] : call->op->in[MT_GRAD_DY];
    mt_cpu_parallel(call, (size_t)pooled.n * (size_t)pooled.h, halve_lines);
}
