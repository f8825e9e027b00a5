/* Gradient sums to and from the messages of the cheaper wires. Chunks are whole blocks, so every
 * grid is exact. */
#include "kernels/elements.cuh"
#include "kernels/places.cuh"
#include "kernels/sums.cuh"
#include "math/wire.h"

#include <type_traits>

namespace
{

constexpr int LANE_VALUES = MT_GRANULE / MT_SIDE_LANES;
static_assert(MT_CHUNK % (PLACE_THREADS * LANE_VALUES) == 0, "a chunk must be whole blocks");

using halves = typed_runs<MT_BF16, QUAD>;

template <class Sum> __device__ __forceinline__ float value_of(Sum sum)
{
    if constexpr (std::is_integral_v<Sum>)
        return mt_from_fixed(sum);
    else
        return sum;
}

template <class Sum> __device__ __forceinline__ pack<Sum, QUAD> sums_of(floats<QUAD> totals)
{
    pack<Sum, QUAD> sums;
    for (int i = 0; i < QUAD; i++) {
        const float total = mt_bounded_total(totals.at[i]);
        if constexpr (std::is_integral_v<Sum>)
            sums.at[i] = mt_to_fixed(total);
        else
            sums.at[i] = total;
    }
    return sums;
}

template <class Sum> __global__ void pack_halves(const pack<Sum, QUAD> *sums, void *message)
{
    const pack<Sum, QUAD> quad = sums[thread_index()];
    floats<QUAD> values;
    for (int i = 0; i < QUAD; i++)
        values.at[i] = value_of(quad.at[i]);
    halves().store(message, thread_index(), values);
}

template <class Sum> __global__ void unpack_halves(const void *message, pack<Sum, QUAD> *sums)
{
    sums[thread_index()] = sums_of<Sum>(halves().load(message, thread_index()));
}

/* MT_SIDE_LANES threads share a granule; together they move whole sectors of memory. */
template <class Sum>
__global__ void pack_signs(const Sum *sums, const float *residual, mt_sign_block *message,
                           float *new_residual)
{
    const unsigned granule = thread_index() / MT_SIDE_LANES, start = granule * MT_GRANULE;
    const int lane = threadIdx.x % MT_SIDE_LANES;
    float values[LANE_VALUES];
    mt_sides sides = {};
    unsigned long long positive = 0;
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++) {
        const int place = i * MT_SIDE_LANES + lane;
        const float value = values[i] = value_of(sums[start + place]) + residual[start + place];
        sides.positive += mt_at_least(value, 0);
        sides.negative += mt_at_most(value, 0);
        if (value != 0) sides.last = place;
        positive |= (unsigned long long)(value > 0) << place;
    }
#pragma unroll
    for (int half = MT_SIDE_LANES / 2; half > 0; half /= 2) {
        sides.positive += __shfl_xor_sync(ALL_LANES, sides.positive, half);
        sides.negative += __shfl_xor_sync(ALL_LANES, sides.negative, half);
        sides.last = max(sides.last, __shfl_xor_sync(ALL_LANES, sides.last, half));
        positive |= __shfl_xor_sync(ALL_LANES, positive, half);
    }

    const mt_sign_block block = mt_encode_signs(positive, sides);
    if (lane == 0) message[granule] = block;
    const mt_sides means = mt_decode_means(block.levels);
#pragma unroll
    for (int i = 0; i < LANE_VALUES; i++) {
        const int place = i * MT_SIDE_LANES + lane;
        new_residual[start + place] = values[i] - mt_sent_value(means, place, values[i] > 0);
    }
}

template <class Sum>
__global__ void unpack_signs(const mt_sign_block *messages, unsigned granules, unsigned blocks,
                             pack<Sum, QUAD> *sums)
{
    constexpr int QUADS = MT_GRANULE / QUAD;
    const int first = threadIdx.x % QUADS * QUAD;
    floats<QUAD> totals = {};
    for (unsigned block = thread_index() / QUADS; block < blocks; block += granules) {
        const uint32_t bits = messages[block].positive[first / 32] >> first % 32;
        const mt_sides means = mt_decode_means(messages[block].levels);
        for (int i = 0; i < QUAD; i++)
            totals.at[i] += mt_sent_value(means, first + i, bits >> i & 1);
    }
    sums[thread_index()] = sums_of<Sum>(totals);
}

} // namespace

void mt_cuda_pack(const mt_cuda_call *call)
{
    const size_t length = mt_elements(call->op->in[MT_PACK_SUMS]);
    const void *sums = call->in[MT_PACK_SUMS];
    void *message = call->out[MT_PACK_OUT_MESSAGE];
    with_sum_type(call->op->in[MT_PACK_SUMS].dtype, [&](auto sum) {
        using Sum = decltype(sum);
        using quad = pack<Sum, QUAD>;
        if (call->op->pack.wire == MT_WIRE_SIGNS)
            MT_LAUNCH_EACH(pack_signs<Sum>, length / LANE_VALUES, call->stream, (const Sum *)sums,
                           (const float *)call->in[MT_PACK_RESIDUAL], (mt_sign_block *)message,
                           (float *)call->out[MT_PACK_OUT_RESIDUAL]);
        else
            MT_LAUNCH_EACH(pack_halves<Sum>, length / QUAD, call->stream, (const quad *)sums,
                           message);
    });
}

void mt_cuda_unpack(const mt_cuda_call *call)
{
    const size_t length = mt_elements(call->op->out[0]);
    const unsigned blocks = (unsigned)(mt_tensor_bytes(call->op->in[0]) / sizeof(mt_sign_block));
    with_sum_type(call->op->out[0].dtype, [&](auto sum) {
        using Sum = decltype(sum);
        using quad = pack<Sum, QUAD>;
        if (call->op->pack.wire == MT_WIRE_SIGNS)
            MT_LAUNCH_EACH(unpack_signs<Sum>, length / QUAD, call->stream,
                           (const mt_sign_block *)call->in[0], (unsigned)(length / MT_GRANULE),
                           blocks, (quad *)call->out[0]);
        else
            MT_LAUNCH_EACH(unpack_halves<Sum>, length / QUAD, call->stream, call->in[0],
                           (quad *)call->out[0]);
    });
}
