/* update.h: exact gradient sums, and the optimisers' rule for one weight (PyTorch's). */
#ifndef MT_MATH_UPDATE_H
#define MT_MATH_UPDATE_H

#include "math/inline.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Gradients are summed as 64-bit fixed point, because integer sums do not depend on order. */
#define MT_FIXED_ONE 68719476736.0F /* 2^36 */

/* The largest size of a term for which a sum of `terms` cannot overflow. */
MT_INLINE float mt_fixed_limit(int terms)
{
    return 67108864.0F / (float)terms; /* 2^26 */
}

MT_INLINE int64_t mt_to_fixed(float value)
{
#ifdef __CUDACC__
    return (int64_t)rintf(value * MT_FIXED_ONE);
#else
    /* The same number, in steps that compilers vectorise: adding `shift` to a double rounds it to a
     * whole number and leaves that in its low bits. The upper and lower 32 bits go separately. */
    const double shift = 0x1.8p52, scaled = (double)value * MT_FIXED_ONE;
    const double high = scaled * 0x1p-32 + shift, low = scaled - (high - shift) * 0x1p32 + shift;
    uint64_t high_bits, low_bits, shift_bits;
    memcpy(&high_bits, &high, sizeof high);
    memcpy(&low_bits, &low, sizeof low);
    memcpy(&shift_bits, &shift, sizeof shift);
    return (int64_t)((high_bits << 32) + (low_bits - shift_bits));
#endif
}

enum {
    MT_GRANULE = 64,        /* parameters start at multiples of this; each granule has one group */
    MT_CHUNK = 4096,        /* whole-model sums go by chunks, and slices are whole chunks */
    MT_GROUP_STATISTIC = 0, /* running statistics: their "gradient" is the step's value */
    MT_MAX_GROUPS = 9
};

/* Everything about one step's update. */
typedef struct {
    float mean_scale; /* from a stored sum to the mean over micro-batches */
    float clip_scale;
    float momentum, beta2, eps;
    float one_minus_momentum, one_minus_beta2;
    float first_correction, second_correction; /* 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t) */
    float average_rate;                        /* 1 - the moving average's decay */
    int32_t nesterov;
    struct {
        float rate, decay;
    } groups[MT_MAX_GROUPS];
} mt_update_rule;

/* Each returns the new weight. */
MT_INLINE float mt_update_statistic(float value, float observed, float rate)
{
    return (1 - rate) * value + rate * observed;
}

MT_INLINE float mt_update_sgd(const mt_update_rule *rule, float rate, float decay, float weight,
                              float gradient, float *velocity)
{
    const float pull = gradient + decay * weight;
    *velocity = rule->momentum * *velocity + pull;
    return weight - rate * (rule->nesterov ? pull + rule->momentum * *velocity : *velocity);
}

MT_INLINE float mt_update_adamw(const mt_update_rule *rule, float rate, float decay, float weight,
                                float gradient, float *first, float *second)
{
    *first = rule->momentum * *first + rule->one_minus_momentum * gradient;
    *second = rule->beta2 * *second + rule->one_minus_beta2 * gradient * gradient;
    const float spread = sqrtf(*second) * rule->second_correction + rule->eps;
    return weight * (1 - rate * decay) - rate * rule->first_correction * (*first / spread);
}

/* In this form the average of a weight that stays as it is does so too. */
MT_INLINE float mt_update_average(const mt_update_rule *rule, float average, float weight)
{
    return average + rule->average_rate * (weight - average);
}

#endif
