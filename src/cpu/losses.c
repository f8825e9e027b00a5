/* The class and box losses of the RPN, the box head and a classifier, with their gradients. */
#include "math/losses.h"
#include "cpu/kernels.h"
#include "cpu/lanes.h"
#include "math/anchor_scores.h"

typedef struct {
    const float *scores;
    void *gradient;
    mt_dtype dtype;
    float weight; /* of one example in the mean */
} loss_row;

static float objectness_loss(loss_row row, const mt_loss_attributes *rule, int anchor,
                             bool positive)
{
    const float logit = mt_anchor_logit(row.scores, anchor, rule->logits, rule->paired);
    const mt_loss_term term = mt_binary_cross_entropy(logit, positive ? 1.0F : 0.0F);
    const int column = mt_object_column(anchor, rule->logits, rule->paired);
    mt_store_one(row.gradient, row.dtype, (size_t)column, term.slope * row.weight);
    if (rule->paired)
        mt_store_one(row.gradient, row.dtype, (size_t)anchor, -term.slope * row.weight);
    return term.value;
}

static float class_loss(loss_row row, int classes, int label)
{
    const mt_softmax softmax = mt_softmax_of(row.scores, classes);
    for (int i = 0; i < classes; i++) {
        const float slope = mt_softmax_probability(softmax, row.scores[i]) - (float)(i == label);
        mt_store_one(row.gradient, row.dtype, (size_t)i, slope * row.weight);
    }
    return logf(softmax.sum) - (row.scores[label] - softmax.top);
}

static float box_loss(loss_row row, size_t first, const float *targets, float beta)
{
    float sum = 0;
    for (size_t i = 0; i < 4; i++) {
        const mt_loss_term term = mt_smooth_l1(row.scores[first + i] - targets[i], beta);
        mt_store_one(row.gradient, row.dtype, first + i, term.slope * row.weight);
        sum += term.value;
    }
    return sum;
}

void mt_cpu_head_loss(const mt_cpu_call *call)
{
    const mt_loss_attributes *rule = &call->op->loss;
    const mt_tensor gradient = call->op->out[MT_LOSS_OUT_GRADIENT];
    const size_t rows = mt_rows(gradient), length = (size_t)gradient.c;
    const int32_t *labels = call->in[MT_LOSS_LABELS], *picks = call->in[MT_LOSS_PICKS];
    const bool rpn = call->op->kind == MT_OP_RPN_LOSS;
    const bool with_boxes = call->op->kind != MT_OP_CLASS_LOSS;
    const size_t first_delta = (size_t)mt_score_columns(rule->logits, rule->paired);

    int examples = 0;
    for (size_t i = 0; i < rows; i++)
        examples += labels[i] >= 0;
    examples = mt_max_int(examples, 1);

    const mt_pass_controls *controls = call->in[MT_LOSS_CONTROLS];
    const float weight = (controls ? controls->loss_scale : 1) / (float)examples;
    double class_sum = 0, box_sum = 0;
    memset(call->out[MT_LOSS_OUT_GRADIENT], 0, mt_tensor_bytes(gradient));
    for (size_t i = 0; i < rows; i++) {
        if (labels[i] < 0) continue;
        const loss_row row = {(const float *)call->in[MT_LOSS_SCORES] + i * length,
                              (char *)call->out[MT_LOSS_OUT_GRADIENT] +
                                  i * length * mt_dtype_size(rule->dtype),
                              rule->dtype, weight};
        const int slot = rpn ? picks[i] % rule->logits
                             : mt_class_slot(labels[i], rule->logits, rule->background_last);
        class_sum += rpn ? objectness_loss(row, rule, slot, labels[i] > 0)
                         : class_loss(row, rule->logits, slot);
        if (labels[i] > 0 && with_boxes)
            box_sum += box_loss(row, first_delta + 4 * (size_t)slot,
                                (const float *)call->in[MT_LOSS_DELTAS] + 4 * i, rule->beta);
    }
    float *terms = call->out[MT_LOSS_OUT_TERMS];
    terms[0] = (float)(class_sum / examples);
    if (with_boxes) terms[1] = (float)(box_sum / examples);
}
