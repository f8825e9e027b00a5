/* YOLO's boxes and loss. A thread takes a slot, and for the loss gathers its image's objects in
 * order, so that no two threads write one gradient. */
#include "kernels/block_sum.cuh"
#include "kernels/elements.cuh"

namespace
{

/* Its slots are numbered by image, y, x and anchor. The rule has this level first, as a constant
 * index keeps an argument out of local memory. */
struct yolo_level {
    mt_yolo_rule rule;
    mt_tensor map;
    const float *logits;

    __host__ __device__ __forceinline__ int slots_per_image() const
    {
        return map.h * map.w * MT_YOLO_ANCHORS;
    }

    __host__ __device__ __forceinline__ int slots() const
    {
        return map.n * slots_per_image();
    }

    __device__ __forceinline__ mt_yolo_slot slot(int index) const
    {
        const int cell = index / MT_YOLO_ANCHORS;
        return mt_yolo_slot_at(&rule, 0, map.h, map.w, cell / map.w % map.h, cell % map.w,
                               index % MT_YOLO_ANCHORS);
    }

    __device__ __forceinline__ size_t first_logit(int index) const
    {
        return mt_yolo_first_logit(&rule, map.c, index);
    }
};

yolo_level level_of(const mt_cuda_call *call, int number)
{
    yolo_level level = {call->op->yolo.rule, call->op->in[MT_YOLO_LEVELS + number],
                        (const float *)call->in[MT_YOLO_LEVELS + number]};
    level.rule.levels[0] = level.rule.levels[number];
    return level;
}

/* An item is one class of one slot. The level's boxes start at `first` of each image's `total`. */
__global__ void __launch_bounds__(LIST_THREADS)
    decode_level(yolo_level level, int first, int total, float *scores, float4 *boxes, int *counts)
{
    const int image = (int)blockIdx.x, classes = level.rule.classes;
    for (int item = list_thread(); item < level.slots_per_image() * classes;
         item += list_threads()) {
        const int own = item / classes, k = item % classes;
        const int index = image * level.slots_per_image() + own;
        const float *logits = level.logits + level.first_logit(index);
        const size_t box = (size_t)image * total + first + own;
        scores[box * classes + k] =
            mt_sigmoid(logits[MT_YOLO_OBJECTNESS]) * mt_sigmoid(logits[MT_YOLO_CLASSES + k]);
        if (k == 0) boxes[box] = pack_box(mt_yolo_box(level.slot(index), logits));
    }
    if (first == 0 && list_thread() == 0) counts[image] = total;
}

struct truth_lists {
    const mt_box *boxes;
    const int *labels, *counts;
    int capacity;

    __device__ __forceinline__ mt_yolo_truth of(int image) const
    {
        const size_t first = (size_t)image * capacity;
        return {boxes + first, labels + first, counts[image]};
    }
};

struct loss_plan {
    int *matches; /* per level */
    bool *matched;
    float *terms; /* three rows, each with a number for every slot of all levels */
    int slots;
};

loss_plan plan_loss(const mt_op *op, mt_cuda_arena *arena)
{
    size_t slots = 0;
    for (int l = 0; l < op->yolo.levels; l++)
        slots += mt_rows(op->in[MT_YOLO_LEVELS + l]) * MT_YOLO_ANCHORS;
    return {arena->take<int>(MT_YOLO_MAX_LEVELS), arena->take<bool>(slots),
            arena->take<float>(3 * slots), (int)slots};
}

__global__ void __launch_bounds__(LIST_THREADS)
    count_matches(yolo_level level, truth_lists truths, loss_plan plan)
{
    for (int index = list_thread(); index < level.slots(); index += list_threads()) {
        const mt_yolo_truth truth = truths.of(index / level.slots_per_image());
        const mt_yolo_slot slot = level.slot(index);
        int matches = 0;
        for (int t = 0; t < truth.count; t++)
            matches += mt_yolo_matches(slot, truth.boxes[t]);
        plan.matched[index] = matches > 0;
        if (matches) atomicAdd(plan.matches, matches);
    }
}

/* The gradient starts as zeros. */
__global__ void __launch_bounds__(LIST_THREADS)
    slot_losses(yolo_level level, truth_lists truths, loss_plan plan,
                const mt_pass_controls *controls, void *gradient, mt_dtype dtype)
{
    const float scale = level.rule.gradient_gain * (controls ? controls->loss_scale : 1);
    const mt_yolo_terms weights = mt_yolo_weights(&level.rule, 0, *plan.matches, level.slots());
    for (int index = list_thread(); index < level.slots(); index += list_threads()) {
        mt_yolo_truth truth = truths.of(index / level.slots_per_image());
        if (!plan.matched[index]) truth.count = 0;
        const mt_yolo_slot slot = level.slot(index);
        const size_t at = level.first_logit(index);
        const float *logits = level.logits + at;
        const mt_yolo_lesson lesson = mt_yolo_lesson_of(slot, logits, truth);

        float class_loss = 0;
        for (int k = 0; k < level.rule.classes && lesson.matches; k++) {
            const mt_loss_term term =
                mt_yolo_class_term(slot, logits[MT_YOLO_CLASSES + k], k + 1, lesson.matches, truth);
            class_loss += term.value;
            store_element(gradient, dtype, at + MT_YOLO_CLASSES + k,
                          term.slope * weights.classes * scale);
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (lesson.matches)
                store_element(gradient, dtype, at + i, lesson.box_slopes[i] * weights.box * scale);
        const mt_loss_term objectness =
            mt_binary_cross_entropy(logits[MT_YOLO_OBJECTNESS], lesson.objectness);
        store_element(gradient, dtype, at + MT_YOLO_OBJECTNESS,
                      objectness.slope * weights.objectness * scale);
        plan.terms[index] = lesson.box_loss * weights.box;
        plan.terms[(size_t)plan.slots + index] = objectness.value * weights.objectness;
        plan.terms[2 * (size_t)plan.slots + index] = class_loss * weights.classes;
    }
}

/* A block for each term. */
__global__ void __launch_bounds__(LIST_THREADS) add_terms(loss_plan plan, float *terms)
{
    const float *row = plan.terms + (size_t)blockIdx.x * plan.slots;
    double own = 0;
#pragma unroll 8
    for (int i = (int)threadIdx.x; i < plan.slots; i += LIST_THREADS)
        own += row[i];
    const double sum = sum_over_block(own);
    if (threadIdx.x == 0) terms[blockIdx.x] = (float)sum;
}

} // namespace

void mt_cuda_yolo_boxes(const mt_cuda_call *call)
{
    for (int number = 0, first = 0; number < call->op->yolo.levels; number++) {
        const yolo_level level = level_of(call, number);
        const int items = level.slots_per_image() * level.rule.classes;
        MT_LAUNCH(decode_level, list_grid(level.map.n, items, LIST_THREADS), LIST_THREADS,
                  call->stream, level, first, call->op->out[MT_YOLO_OUT_BOXES].h,
                  (float *)call->out[MT_YOLO_OUT_SCORES], (float4 *)call->out[MT_YOLO_OUT_BOXES],
                  (int *)call->out[MT_YOLO_OUT_COUNTS]);
        first += level.slots_per_image();
    }
}

size_t mt_cuda_yolo_loss_workspace(const mt_op *op)
{
    return workspace_of(plan_loss, op);
}

void mt_cuda_yolo_loss(const mt_cuda_call *call)
{
    const mt_op *op = call->op;
    mt_cuda_arena arena = {call->workspace, 0};
    const loss_plan whole = plan_loss(op, &arena);
    const truth_lists truths = {
        (const mt_box *)call->in[MT_YOLO_TRUTH], (const int *)call->in[MT_YOLO_TRUTH_LABELS],
        (const int *)call->in[MT_YOLO_TRUTH_COUNTS], op->in[MT_YOLO_TRUTH].h};

    cudaMemsetAsync(whole.matches, 0, MT_YOLO_MAX_LEVELS * sizeof *whole.matches, call->stream);
    for (int number = 0, first = 0; number < op->yolo.levels; number++) {
        const yolo_level level = level_of(call, number);
        const loss_plan part = {whole.matches + number, whole.matched + first, whole.terms + first,
                                whole.slots};
        const dim3 grid = list_grid(1, level.slots(), LIST_THREADS);
        void *gradient = call->out[MT_LOSS_OUT_GRADIENT + number];
        cudaMemsetAsync(gradient, 0, mt_tensor_bytes(op->out[MT_LOSS_OUT_GRADIENT + number]),
                        call->stream);
        MT_LAUNCH(count_matches, grid, LIST_THREADS, call->stream, level, truths, part);
        MT_LAUNCH(slot_losses, grid, LIST_THREADS, call->stream, level, truths, part,
                  (const mt_pass_controls *)call->in[MT_YOLO_CONTROLS], gradient, op->yolo.dtype);
        first += level.slots();
    }
    MT_LAUNCH(add_terms, 3, LIST_THREADS, call->stream, whole,
              (float *)call->out[MT_LOSS_OUT_TERMS]);
}
