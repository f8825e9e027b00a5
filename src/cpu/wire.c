/* Gradient sums to and from the messages of the cheaper wires, a granule at a time. */
#include "math/wire.h"
#include "cpu/kernels.h"
#include "cpu/lanes.h"

enum { WORD_BITS = 32 };

MT_INLINE void load_sums(float *restrict values, const mt_cpu_call *call, size_t at)
{
    const void *sums = call->in[MT_PACK_SUMS];
    if (call->op->in[MT_PACK_SUMS].dtype == MT_I64)
        for (int i = 0; i < MT_GRANULE; i++)
            values[i] = mt_from_fixed(((const int64_t *)sums + at)[i]);
    else
        mt_load_lanes(values, sums, MT_F32, at, MT_GRANULE);
}

MT_INLINE uint32_t positive_bits(const float *values)
{
    uint32_t bits = 0;
#pragma omp simd reduction(| : bits)
    for (int i = 0; i < WORD_BITS; i++)
        bits |= (uint32_t)(values[i] > 0) << i;
    return bits;
}

MT_INLINE float sum_of_side(const float *values, bool positive)
{
    float lanes[MT_SIDE_LANES] = {0};
    for (int first = 0; first < MT_GRANULE; first += MT_SIDE_LANES)
#pragma omp simd
        for (int lane = 0; lane < MT_SIDE_LANES; lane++)
            lanes[lane] += positive ? mt_at_least(values[first + lane], 0)
                                    : mt_at_most(values[first + lane], 0);
    for (int half = MT_SIDE_LANES / 2; half > 0; half /= 2)
        for (int lane = 0; lane < half; lane++)
            lanes[lane] += lanes[lane + half];
    return lanes[0];
}

MT_INLINE void pack_signs(const mt_cpu_call *call, size_t granule, float *restrict values)
{
    const size_t at = granule * MT_GRANULE;
    mt_add_lanes(values, 1, call->in[MT_PACK_RESIDUAL], MT_F32, at, MT_GRANULE);
    mt_sides sums = {sum_of_side(values, true), sum_of_side(values, false), MT_GRANULE - 1};
    while (sums.last > 0 && values[sums.last] == 0)
        sums.last--;
    const uint64_t upper = positive_bits(values + WORD_BITS);
    const mt_sign_block block = mt_encode_signs(upper << WORD_BITS | positive_bits(values), sums);
    ((mt_sign_block *)call->out[MT_PACK_OUT_MESSAGE])[granule] = block;

    const mt_sides means = mt_decode_means(block.levels);
    float *residual = (float *)call->out[MT_PACK_OUT_RESIDUAL] + at;
#pragma omp simd
    for (int i = 0; i < MT_GRANULE; i++)
        residual[i] = values[i] - mt_sent_value(means, i, values[i] > 0);
}

MT_VECTORISED static void pack_granules(const mt_cpu_call *call, size_t begin, size_t end,
                                        int thread)
{
    (void)thread;
    for (size_t granule = begin; granule < end; granule++) {
        float values[MT_GRANULE];
        load_sums(values, call, granule * MT_GRANULE);
        if (call->op->pack.wire == MT_WIRE_SIGNS)
            pack_signs(call, granule, values);
        else
            mt_store_lanes(call->out[MT_PACK_OUT_MESSAGE], MT_BF16, granule * MT_GRANULE, values,
                           MT_GRANULE);
    }
}

void mt_cpu_pack(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->in[MT_PACK_SUMS]) / MT_GRANULE, pack_granules);
}

/* Each bit is moved to the sign, by which vector instructions choose. */
MT_INLINE void add_word(float *restrict totals, uint32_t bits, float positive, float negative)
{
#pragma omp simd
    for (int i = 0; i < WORD_BITS; i++)
        totals[i] += (int32_t)(bits << (WORD_BITS - 1 - i)) < 0 ? positive : negative;
}

/* Nearly every block is whole. */
MT_INLINE void add_block(float *restrict totals, const mt_sign_block *block)
{
    const mt_sides means = mt_decode_means(block->levels);
    if (means.last == MT_GRANULE - 1) {
        add_word(totals, block->positive[0], means.positive, means.negative);
        add_word(totals + WORD_BITS, block->positive[1], means.positive, means.negative);
        return;
    }
    for (int first = 0; first < MT_GRANULE; first += WORD_BITS) {
        const uint32_t bits = block->positive[first / WORD_BITS];
#pragma omp simd
        for (int i = 0; i < WORD_BITS; i++)
            totals[first + i] += mt_sent_value(means, first + i, (bits >> i & 1) != 0);
    }
}

MT_VECTORISED static void unpack_granules(const mt_cpu_call *call, size_t begin, size_t end,
                                          int thread)
{
    (void)thread;
    const size_t granules = mt_elements(call->op->out[0]) / MT_GRANULE;
    const size_t blocks = mt_tensor_bytes(call->op->in[0]) / sizeof(mt_sign_block);
    for (size_t granule = begin; granule < end; granule++) {
        const size_t at = granule * MT_GRANULE;
        float totals[MT_GRANULE];
        if (call->op->pack.wire == MT_WIRE_SIGNS) {
            mt_fill_lanes(totals, 0, MT_GRANULE);
            for (size_t block = granule; block < blocks; block += granules)
                add_block(totals, (const mt_sign_block *)call->in[0] + block);
        } else {
            mt_load_lanes(totals, call->in[0], MT_BF16, at, MT_GRANULE);
        }
        for (int i = 0; i < MT_GRANULE; i++)
            totals[i] = mt_bounded_total(totals[i]);
        if (call->op->out[0].dtype == MT_I64) {
            int64_t *sums = (int64_t *)call->out[0] + at;
            for (int i = 0; i < MT_GRANULE; i++)
                sums[i] = mt_to_fixed(totals[i]);
        } else {
            mt_store_lanes(call->out[0], MT_F32, at, totals, MT_GRANULE);
        }
    }
}

void mt_cpu_unpack(const mt_cpu_call *call)
{
    mt_cpu_parallel(call, mt_elements(call->op->out[0]) / MT_GRANULE, unpack_granules);
}
