/* The mask head's targets, loss and results. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "math/losses.h"
#include "math/mask_targets.h"

size_t mt_cpu_mask_targets_workspace(const mt_op *op, int threads)
{
    (void)threads;
    return mt_rows(op->out[MT_MASK_OUT_BOXES]) * sizeof(mt_mask_span);
}

/* Lists an image's examples, and leaves the span of each in the workspace. */
static void choose_examples(const mt_cpu_call *call, size_t image)
{
    const mt_tensor *in = call->op->in;
    const size_t samples = (size_t)in[MT_MASK_TARGETS_PICKS].h;
    const size_t capacity = (size_t)call->op->mask_targets.capacity;
    const int32_t *picks = call->in[MT_MASK_TARGETS_PICKS];
    const int32_t *labels = call->in[MT_MASK_TARGETS_LABELS];
    const int32_t *matches = (const int32_t *)call->in[MT_MASK_TARGETS_MATCHES] +
                             image * (size_t)in[MT_MASK_TARGETS_MATCHES].h;
    const mt_mask_span *spans = (const mt_mask_span *)call->in[MT_MASK_TARGETS_SPANS] +
                                image * (size_t)in[MT_MASK_TARGETS_SPANS].h;
    size_t count = 0;
    for (size_t i = image * samples; i < (image + 1) * samples && count < capacity; i++) {
        if (labels[i] <= 0 || spans[matches[picks[i]]].count == 0) continue;
        const size_t at = image * capacity + count++;
        ((mt_mask_span *)call->workspace)[at] = spans[matches[picks[i]]];
        ((mt_box *)call->out[MT_MASK_OUT_BOXES])[at] =
            ((const mt_box *)call->in[MT_MASK_TARGETS_BOXES])[i];
        ((int32_t *)call->out[MT_MASK_OUT_LABELS])[at] = labels[i];
    }
    ((int32_t *)call->out[MT_MASK_OUT_COUNTS])[image] = (int32_t)count;
}

/* Over the lines of a target, as the examples crowd at the start of each list. */
static void cut_lines(const mt_cpu_call *call, size_t begin, size_t end, int thread)
{
    (void)thread;
    const mt_mask_target_attributes rule = call->op->mask_targets;
    const mt_tensor targets = call->op->out[MT_MASK_OUT_TARGETS];
    for (size_t roi = 0; roi < (size_t)targets.n; roi++) {
        if (((const int32_t *)call->out[MT_MASK_OUT_LABELS])[roi] == 0) continue;
        const size_t image = roi / (size_t)rule.capacity;
        const mt_run_mask mask =
            mt_run_mask_of((const uint32_t *)call->in[MT_MASK_TARGETS_ENDS] +
                               image * (size_t)call->op->in[MT_MASK_TARGETS_ENDS].h,
                           ((const mt_mask_span *)call->workspace)[roi],
                           ((const mt_image_info *)call->in[MT_MASK_TARGETS_INFOS])[image]);
        const mt_box box = ((const mt_box *)call->out[MT_MASK_OUT_BOXES])[roi];
        for (int y = (int)begin; y < (int)end; y++)
            for (int x = 0; x < rule.size; x++)
                ((float *)call->out[MT_MASK_OUT_TARGETS])[mt_position(targets, roi, y, x)] =
                    mt_mask_target(mask, box, rule.size, rule.aligned, rule.rounded, y, x);
    }
}

void mt_cpu_mask_targets(const mt_cpu_call *call)
{
    for (int o = MT_MASK_OUT_BOXES; o <= MT_MASK_OUT_TARGETS; o++)
        memset(call->out[o], 0, mt_tensor_bytes(call->op->out[o]));
    for (int image = 0; image < call->op->out[MT_MASK_OUT_BOXES].n; image++)
        choose_examples(call, (size_t)image);
    mt_cpu_parallel(call, (size_t)call->op->mask_targets.size, cut_lines);
}

void mt_cpu_mask_loss(const mt_cpu_call *call)
{
    const mt_tensor gradient = call->op->out[MT_LOSS_OUT_GRADIENT];
    const size_t rois = (size_t)gradient.n, cells = (size_t)gradient.h * (size_t)gradient.w;
    const int32_t *labels = call->in[MT_LOSS_LABELS];
    const float *scores = call->in[MT_LOSS_SCORES], *targets = call->in[MT_LOSS_MASKS];

    int examples = 0;
    for (size_t roi = 0; roi < rois; roi++)
        examples += labels[roi] > 0;
    const float terms = (float)((size_t)mt_max_int(examples, 1) * cells);
    const mt_pass_controls *controls = call->in[MT_LOSS_CONTROLS];
    const float weight = (controls ? controls->loss_scale : 1) / terms;

    double sum = 0;
    memset(call->out[MT_LOSS_OUT_GRADIENT], 0, mt_tensor_bytes(gradient));
    for (size_t roi = 0; roi < rois; roi++) {
        if (labels[roi] <= 0) continue;
        const size_t channel = (size_t)mt_mask_slot(labels[roi], call->op->loss.background_last);
        for (size_t cell = roi * cells; cell < (roi + 1) * cells; cell++) {
            const size_t at = cell * (size_t)gradient.c + channel;
            const mt_loss_term term = mt_binary_cross_entropy(scores[at], targets[cell]);
            mt_store_one(call->out[MT_LOSS_OUT_GRADIENT], gradient.dtype, at, term.slope * weight);
            sum += term.value;
        }
    }
    *(float *)call->out[MT_LOSS_OUT_TERMS] = (float)(sum / terms);
}

void mt_cpu_masks(const mt_cpu_call *call)
{
    const mt_tensor shape = call->op->in[MT_MASKS_SCORES];
    const size_t cells = (size_t)shape.h * (size_t)shape.w;
    const float *scores = call->in[MT_MASKS_SCORES];
    float *masks = call->out[0];
    for (size_t cell = 0; cell < mt_rows(shape); cell++) {
        const int label = ((const int32_t *)call->in[MT_MASKS_LABELS])[cell / cells];
        const size_t channel = (size_t)mt_mask_slot(label, call->op->masks.background_last);
        masks[cell] = label > 0 ? mt_sigmoid(scores[cell * (size_t)shape.c + channel]) : 0;
    }
}
