/* From gradients to new weights: accumulation, the norm and the optimisers. `Sum` is int64_t or
 * float. Whole chunks always start on a vector's boundary. */
#include "kernels/elements.cuh"
#include "kernels/places.cuh"
#include "kernels/sums.cuh"
#include "math/update.h"

namespace
{

struct accumulate_job {
    nhwc_grid grid; /* of the sums */
    int gradient_runs, first_row, tag;
    float limit;
    bool unscale;
    const float *gradient, *scales;
    const mt_pass_controls *controls;
    int32_t *fault;
};

__device__ __forceinline__ void add_term(int64_t &sum, float term)
{
    sum += mt_to_fixed(term);
}

__device__ __forceinline__ void add_term(float &sum, float term)
{
    sum += term;
}

template <class Sum, int N> __global__ void accumulate_terms(accumulate_job job, pack<Sum, N> *out)
{
    const unsigned index = thread_index();
    if (index >= job.grid.count) return;
    nhwc_place at = job.grid.place(index);
    at.n += job.first_row;
    const floats<N> gradient =
        ((const floats<N> *)job
             .gradient)[run_at(at, job.grid.height.value, job.grid.width.value, job.gradient_runs)];
    float scale = job.scales ? job.scales[at.n] : 1;
    pack<Sum, N> sums = {};
    if (!job.controls->first_pass) sums = out[index];
    if (job.unscale) scale /= job.controls->loss_scale;

    bool faulty = false;
    for (int i = 0; i < N; i++) {
        const float term = gradient.at[i] * scale;
        const bool sound = fabsf(term) <= job.limit;
        faulty |= !sound;
        add_term(sums.at[i], sound ? term : 0);
    }
    out[index] = sums;
    if (faulty) atomicMax(job.fault, job.tag);
}

/* For a whole block; the result is in its first thread. */
__device__ __forceinline__ double block_sum(double value)
{
    __shared__ double warp_sums[PLACE_THREADS / WARP];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_down_sync(ALL_LANES, value, distance);
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < PLACE_THREADS / WARP; warp++)
            value += warp_sums[warp];
    return value;
}

/* A block for each chunk. */
template <class Sum>
__global__ void square_chunks(const pack<Sum, QUAD> *sums, const uint8_t *groups, double *squares)
{
    constexpr int QUADS = MT_CHUNK / QUAD;
    double total = 0;
#pragma unroll
    for (int first = 0; first < QUADS; first += PLACE_THREADS) {
        const unsigned index = blockIdx.x * QUADS + first + threadIdx.x;
        const pack<Sum, QUAD> quad = sums[index];
        const bool counted = groups[index / (MT_GRANULE / QUAD)] != MT_GROUP_STATISTIC;
        for (const Sum sum : quad.at) {
            const double value = (double)(counted ? sum : 0);
            total = fma(value, value, total);
        }
    }
    total = block_sum(total);
    if (threadIdx.x == 0) squares[blockIdx.x] = total;
}

/* Without `seconds` the optimiser is SGD. The grid is exact, as chunks are whole blocks. */
template <class Sum>
__global__ void update_weights(const pack<Sum, QUAD> *all_sums, const uint8_t *groups,
                               const mt_update_rule *step, floats<QUAD> *all_weights,
                               floats<QUAD> *firsts, floats<QUAD> *seconds, floats<QUAD> *averages)
{
    static_assert(MT_CHUNK % (PLACE_THREADS * QUAD) == 0, "a chunk must be whole blocks");
    const unsigned index = thread_index();
    const pack<Sum, QUAD> sums = all_sums[index];
    floats<QUAD> weights = all_weights[index], first = firsts[index], second = {};
    if (seconds) second = seconds[index];
    const int group = groups[index / (MT_GRANULE / QUAD)];
    const mt_update_rule rule = *step; /* in registers, so its groups cannot be indexed */
    const float rate = step->groups[group].rate, decay = step->groups[group].decay;
    const float scale = rule.mean_scale * rule.clip_scale;

#pragma unroll
    for (int i = 0; i < QUAD; i++) {
        const float sum = (float)sums.at[i];
        float &weight = weights.at[i];
        if (group == MT_GROUP_STATISTIC)
            weight = mt_update_statistic(weight, sum * rule.mean_scale, rate);
        else if (seconds)
            weight = mt_update_adamw(&rule, rate, decay, weight, sum * scale, &first.at[i],
                                     &second.at[i]);
        else
            weight = mt_update_sgd(&rule, rate, decay, weight, sum * scale, &first.at[i]);
    }
    all_weights[index] = weights;
    firsts[index] = first;
    if (seconds) seconds[index] = second;
    if (!averages) return;
    floats<QUAD> average = averages[index];
#pragma unroll
    for (int i = 0; i < QUAD; i++)
        average.at[i] = mt_update_average(&rule, average.at[i], weights.at[i]);
    averages[index] = average;
}

} // namespace

void mt_cuda_accumulate(const mt_cuda_call *call)
{
    const mt_accumulate_attributes *target = &call->op->accumulate;
    const int channels = call->op->in[MT_ACCUMULATE_GRADIENT].c;
    void *sums = call->out[MT_ACCUMULATE_OUT_SUMS];
    accumulate_job job = {};
    job.first_row = target->first_row;
    job.tag = target->tag;
    job.limit = target->limit;
    job.unscale = target->unscale;
    job.gradient = (const float *)call->in[MT_ACCUMULATE_GRADIENT];
    job.scales = (const float *)call->in[MT_ACCUMULATE_SCALE];
    job.controls = (const mt_pass_controls *)call->in[MT_ACCUMULATE_CONTROLS];
    job.fault = (int32_t *)call->out[MT_ACCUMULATE_OUT_FAULT];

    const bool aligned = channels % QUAD == 0 && vector_aligned(job.gradient, sums);
    with_sum_type(target->sums.dtype, [&](auto sum) {
        using Sum = decltype(sum);
        with_short_runs(MT_F32, target->sums.c, aligned, [&](auto runs) {
            constexpr int N = decltype(runs)::LENGTH;
            using run = pack<Sum, N>;
            job.grid = grid_of(target->sums, target->sums.c / N);
            job.gradient_runs = channels / N;
            MT_LAUNCH_EACH((accumulate_terms<Sum, N>), job.grid.count, call->stream, job,
                           (run *)sums);
        });
    });
}

void mt_cuda_chunk_squares(const mt_cuda_call *call)
{
    const unsigned chunks = (unsigned)mt_elements(call->op->out[0]);
    if (chunks == 0) return;
    with_sum_type(call->op->in[MT_UPDATE_SUMS].dtype, [&](auto sum) {
        using quad = pack<decltype(sum), QUAD>;
        MT_LAUNCH(square_chunks<decltype(sum)>, chunks, PLACE_THREADS, call->stream,
                  (const quad *)call->in[MT_UPDATE_SUMS],
                  (const uint8_t *)call->in[MT_UPDATE_GROUPS], (double *)call->out[0]);
    });
}

void mt_cuda_update(const mt_cuda_call *call)
{
    const size_t quads = mt_elements(call->op->in[MT_UPDATE_SUMS]) / QUAD;
    void *seconds = call->op->update.adamw ? call->out[MT_UPDATE_OUT_SECOND] : nullptr;
    void *averages = call->op->update.average ? call->out[MT_UPDATE_OUT_AVERAGE] : nullptr;
    if (quads == 0) return;
    with_sum_type(call->op->in[MT_UPDATE_SUMS].dtype, [&](auto sum) {
        using quad = pack<decltype(sum), QUAD>;
        MT_LAUNCH_EACH(update_weights<decltype(sum)>, quads, call->stream,
                       (const quad *)call->in[MT_UPDATE_SUMS],
                       (const uint8_t *)call->in[MT_UPDATE_GROUPS],
                       (const mt_update_rule *)call->in[MT_UPDATE_RULE],
                       (floats<QUAD> *)call->out[MT_UPDATE_OUT_WEIGHTS],
                       (floats<QUAD> *)call->out[MT_UPDATE_OUT_FIRST], (floats<QUAD> *)seconds,
                       (floats<QUAD> *)averages);
    });
}
