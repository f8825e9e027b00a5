/* loss_scale.h: the factor that keeps fp16 gradients in range. It halves when a step overflows, and
 * that step is skipped; it doubles after a long run of steps that did not. */
#ifndef MT_TRAIN_LOSS_SCALE_H
#define MT_TRAIN_LOSS_SCALE_H

#include "io/checkpoint.h"

enum { MT_LOSS_SCALE_PATIENCE = 2000, MT_LOSS_SCALE_MOST = 1 << 30 };

/* Other precisions have no scale: it stays 1, and an overflow is an error. */
static inline mt_loss_scale mt_loss_scale_start(const mt_train_config *config)
{
    return (mt_loss_scale){.scale =
                               config->precision == MT_PRECISION_FP16 ? config->loss_scale : 1};
}

static inline void mt_loss_scale_step(mt_loss_scale *state, const mt_train_config *config,
                                      bool overflowed)
{
    if (config->precision != MT_PRECISION_FP16) return;
    if (overflowed) {
        state->scale /= 2;
        state->clean_steps = 0;
        state->skipped_steps++;
    } else if (++state->clean_steps >= MT_LOSS_SCALE_PATIENCE) {
        if (state->scale < MT_LOSS_SCALE_MOST) state->scale *= 2;
        state->clean_steps = 0;
    }
}

#endif
