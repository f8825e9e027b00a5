/* From matched boxes to training examples: the random or the hardest picks, and their targets. */
#include "kernels/selection.cuh"
#include "math/anchor_scores.h"
#include "math/batch_layout.h"

#include <curand_philox4x32_x.h>

namespace
{

enum { POSITIVES, NEGATIVES, KINDS }; /* an image's lists of draws */
constexpr int WORDS = 4;              /* of one Philox block */

struct sample_plan {
    mt_cuda_selection draws;
    mt_cuda_pools picks; /* box indices, per image */
};

sample_plan plan_sample(const mt_op *op, mt_cuda_arena *arena)
{
    const int images = op->in[MT_SAMPLE_MATCHES].n, boxes = op->in[MT_SAMPLE_MATCHES].h;
    const int samples = op->out[MT_LIST_OUT_ITEMS].h;
    const mt_cuda_key_lists lists = {nullptr, images, KINDS, {0, boxes, 2 * boxes}, boxes};
    return {mt_cuda_plan_selection(lists, samples, arena),
            {arena->take<rank_key>((size_t)images * samples), arena->take<int>(images), images,
             samples}};
}

__device__ __forceinline__ void file_key(rank_key *keys, size_t image, int boxes, int match,
                                         rank_key key)
{
    const int i = (int)mt_rank_index(key);
    keys[(image * KINDS + POSITIVES) * boxes + i] = match >= 0 ? key : NO_KEY;
    keys[(image * KINDS + NEGATIVES) * boxes + i] = match == MT_NEGATIVE ? key : NO_KEY;
}

/* The counter and key are those of mt_random_block. */
__global__ void __launch_bounds__(LIST_THREADS)
    draw_keys(const int *matches, int boxes, const mt_image_info *infos, mt_sample_attributes rule,
              rank_key *keys)
{
    const size_t image = blockIdx.x;
    const uint64_t position = infos[image].position;
    const uint2 seed = {(unsigned)rule.seed, (unsigned)(rule.seed >> 32)};
    /* Four threads repeat each Philox block, which costs less than scattering their stores. */
    for (int i = list_thread(); i < boxes; i += list_threads()) {
        const uint4 counter = {(unsigned)i / WORDS, (unsigned)rule.purpose, (unsigned)position,
                               (unsigned)(position >> 32)};
        const uint4 block = curand_Philox4x32_10(counter, seed);
        const unsigned word = i & 2 ? (i & 1 ? block.w : block.z) : (i & 1 ? block.y : block.x);
        file_key(keys, image, boxes, matches[image * boxes + i],
                 (rank_key)word << 32 | (unsigned)i);
    }
}

__global__ void __launch_bounds__(LIST_THREADS)
    hardness_keys(const int *matches, box_operand anchors, const float *scores, int channels,
                  const mt_image_info *infos, mt_mine_attributes rule, rank_key *keys)
{
    const size_t image = blockIdx.x;
    const int boxes = anchors.capacity;
    const float width = (float)infos[image].width, height = (float)infos[image].height;
    for (int i = list_thread(); i < boxes; i += list_threads()) {
        const bool minable = mt_anchor_is_minable(anchors.at(0, i), width, height, rule.border);
        const int match = minable ? matches[image * boxes + i] : MT_IGNORED;
        const float *row = scores + (image * boxes + i) / rule.anchors * channels;
        const float logit = mt_anchor_logit(row, i % rule.anchors, rule.anchors, true);
        file_key(keys, image, boxes, match, mt_hardness_key(logit, match >= 0, i));
    }
}

/* An image's picks get its lowest positives, then its lowest negatives. */
__global__ void __launch_bounds__(LIST_THREADS)
    pick_lowest_draws(mt_cuda_pools draws, int most_positives, mt_cuda_pools picks)
{
    const int image = (int)blockIdx.x / KINDS;
    const bool negative = blockIdx.x % KINDS == NEGATIVES;
    const int positives = min(draws.counts[image * KINDS + POSITIVES], most_positives);
    rank_key *to = picks.keys + (size_t)image * picks.capacity + (negative ? positives : 0);
    const int count = rank_pool(draws, negative ? picks.capacity - positives : positives,
                                [&](int rank, rank_key key) { to[rank] = mt_rank_index(key); });
    if (negative && list_thread() == 0) picks.counts[image] = positives + count;
}

__global__ void __launch_bounds__(LIST_THREADS)
    sort_picks(mt_cuda_pools picks, int *out, int *counts)
{
    int *to = out + (size_t)blockIdx.x * picks.capacity;
    const int count =
        rank_pool(picks, picks.capacity, [&](int rank, rank_key box) { to[rank] = (int)box; });
    for (int i = count + list_thread(); i < picks.capacity; i += list_threads())
        to[i] = -1;
    if (list_thread() == 0) counts[blockIdx.x] = count;
}

/* Once the keys are filed. */
void pick(const mt_cuda_call *call, const sample_plan &plan, int positives)
{
    const mt_cuda_pools &draws = plan.draws.pools;
    mt_cuda_select(plan.draws, call->stream);
    MT_LAUNCH(pick_lowest_draws, ranking_grid(draws), ranking_threads(draws), call->stream, draws,
              positives, plan.picks);
    MT_LAUNCH(sort_picks, ranking_grid(plan.picks), ranking_threads(plan.picks), call->stream,
              plan.picks, (int *)call->out[MT_LIST_OUT_ITEMS],
              (int *)call->out[MT_LIST_OUT_COUNTS]);
}

struct target_operands {
    const int *picks, *matches, *truth_labels;
    box_operand boxes, truth;
    float4 *picked, *deltas;
    int *labels;
};

__global__ void __launch_bounds__(LIST_THREADS)
    make_targets(target_operands t, int samples, mt_delta_weights weights)
{
    const int image = (int)blockIdx.x;
    for (int i = list_thread(); i < samples; i += list_threads()) {
        const size_t at = (size_t)image * samples + i;
        const int pick = t.picks[at];
        mt_box box = {0, 0, 0, 0};
        mt_deltas deltas = {0, 0, 0, 0};
        int label = -1;
        if (pick >= 0) {
            const int match = t.matches[(size_t)image * t.boxes.capacity + pick];
            box = t.boxes.at(image, pick);
            label = match >= 0 ? t.truth_labels[(size_t)image * t.truth.capacity + match] : 0;
            if (match >= 0) deltas = mt_box_encode(box, t.truth.at(image, match), weights);
        }
        t.picked[at] = pack_box(box);
        t.labels[at] = label;
        t.deltas[at] = {deltas.x, deltas.y, deltas.width, deltas.height};
    }
}

} // namespace

size_t mt_cuda_sample_workspace(const mt_op *op)
{
    return workspace_of(plan_sample, op);
}

void mt_cuda_sample(const mt_cuda_call *call)
{
    mt_cuda_arena arena = {call->workspace, 0};
    const sample_plan plan = plan_sample(call->op, &arena);
    const mt_tensor matches = call->op->in[MT_SAMPLE_MATCHES];
    const int threads = threads_for(matches.h);

    MT_LAUNCH(draw_keys, list_grid(matches.n, matches.h, threads), threads, call->stream,
              (const int *)call->in[MT_SAMPLE_MATCHES], matches.h,
              (const mt_image_info *)call->in[MT_SAMPLE_INFOS], call->op->sample,
              plan.draws.from.keys);
    pick(call, plan, call->op->sample.positives);
}

void mt_cuda_mine(const mt_cuda_call *call)
{
    static_assert((int)MT_MINE_MATCHES == (int)MT_SAMPLE_MATCHES, "they share a plan");
    mt_cuda_arena arena = {call->workspace, 0};
    const sample_plan plan = plan_sample(call->op, &arena);
    const mt_tensor matches = call->op->in[MT_MINE_MATCHES];
    const int threads = threads_for(matches.h);

    MT_LAUNCH(hardness_keys, list_grid(matches.n, matches.h, threads), threads, call->stream,
              (const int *)call->in[MT_MINE_MATCHES], box_input(call, MT_MINE_ANCHORS, nullptr),
              (const float *)call->in[MT_MINE_SCORES], call->op->in[MT_MINE_SCORES].c,
              (const mt_image_info *)call->in[MT_MINE_INFOS], call->op->mine, plan.draws.from.keys);
    pick(call, plan, call->op->mine.positives);
}

void mt_cuda_targets(const mt_cuda_call *call)
{
    const mt_tensor picks = call->op->in[MT_TARGETS_PICKS];
    const target_operands operands = {
        (const int *)call->in[MT_TARGETS_PICKS],        (const int *)call->in[MT_TARGETS_MATCHES],
        (const int *)call->in[MT_TARGETS_TRUTH_LABELS], box_input(call, MT_TARGETS_BOXES, nullptr),
        box_input(call, MT_TARGETS_TRUTH, nullptr),     (float4 *)call->out[MT_TARGETS_OUT_BOXES],
        (float4 *)call->out[MT_TARGETS_OUT_DELTAS],     (int *)call->out[MT_TARGETS_OUT_LABELS]};
    const int threads = threads_for(picks.h);
    MT_LAUNCH(make_targets, list_grid(picks.n, picks.h, threads), threads, call->stream, operands,
              picks.h, call->op->targets.weights);
}
