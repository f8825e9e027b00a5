/* losses.h: loss terms with their derivatives. A NaN input gives a NaN loss. */
#ifndef MT_MATH_LOSSES_H
#define MT_MATH_LOSSES_H

#include "math/inline.h"

#include <math.h>
#include <stdbool.h>

typedef struct {
    float value, slope;
} mt_loss_term;

MT_INLINE mt_loss_term mt_smooth_l1(float difference, float beta)
{
    const float size = fabsf(difference);
    const mt_loss_term quadratic = {0.5F * size * size / beta, difference / beta};
    const mt_loss_term linear = {size - 0.5F * beta, size == 0 ? 0 : copysignf(1, difference)};
    return size < beta ? quadratic : linear;
}

MT_INLINE float mt_sigmoid(float logit)
{
    const float small = expf(-fabsf(logit));
    return (logit < 0 ? small : 1) / (1 + small);
}

MT_INLINE mt_loss_term mt_binary_cross_entropy(float logit, float target)
{
    const float small = expf(-fabsf(logit));
    const mt_loss_term term = {mt_at_least(logit, 0) - logit * target + log1pf(small),
                               mt_sigmoid(logit) - target};
    return term;
}

/* Which of a box head's logits, and which four of its deltas, are those of a label. */
MT_INLINE int mt_class_slot(int label, int classes, bool background_last)
{
    if (!background_last) return label;
    return label == 0 ? classes - 1 : label - 1;
}

/* Which of a mask head's channels is that of a label above 0. */
MT_INLINE int mt_mask_slot(int label, bool background_last)
{
    return background_last ? label - 1 : label;
}

/* Probability i of a softmax is expf(logit[i] - top) / sum. */
typedef struct {
    float top, sum;
} mt_softmax;

MT_INLINE mt_softmax mt_softmax_of(const float *logits, int count)
{
    mt_softmax softmax = {logits[0], 0};
    for (int i = 1; i < count; i++)
        softmax.top = mt_at_least(softmax.top, logits[i]);
    for (int i = 0; i < count; i++)
        softmax.sum += expf(logits[i] - softmax.top);
    return softmax;
}

MT_INLINE float mt_softmax_probability(mt_softmax softmax, float logit)
{
    return expf(logit - softmax.top) / softmax.sum;
}

#endif
