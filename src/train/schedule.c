#include "train/schedule.h"

#include <math.h>

/* What `train.epochs = auto` means: a small data set needs more passes to get enough steps. */
enum { AUTO_EPOCHS = 12, AUTO_LEAST_STEPS = 300 };

/* Keeps a short trial of a config from spending its time on checkpoints and evaluations. */
enum { LEAST_STEPS_OF_A_SHARE = 25 };

/* Keeps 3 epochs of 10/3 steps from being 11 steps. */
static const double slack = 1e-6;

static double in_steps(const mt_schedule *schedule, mt_span span)
{
    switch (span.unit) {
    case MT_SPAN_STEPS: return span.amount;
    case MT_SPAN_EPOCHS: return span.amount * schedule->steps_per_epoch;
    case MT_SPAN_PERCENT: return span.amount / 100 * (double)schedule->steps;
    default: return INFINITY;
    }
}

static double whole_steps(double steps)
{
    return ceil(steps - slack);
}

mt_schedule mt_schedule_of(const mt_train_config *config, double steps_per_epoch)
{
    const double steps = config->steps > 0 ? config->steps
                         : config->epochs > 0
                             ? config->epochs * steps_per_epoch
                             : fmax(AUTO_EPOCHS * steps_per_epoch, AUTO_LEAST_STEPS);
    return (mt_schedule){config, steps_per_epoch, (int64_t)fmax(whole_steps(steps), 1), 0};
}

/* Lowers `rate` as the schedule does by `at` steps into the stage. */
static double decayed(const mt_schedule *schedule, double rate, double at)
{
    const mt_train_config *config = schedule->config;
    if (config->schedule == MT_SCHEDULE_LINEAR)
        rate *= 1 - (1 - config->final_factor) * at / (double)schedule->steps;
    if (config->schedule == MT_SCHEDULE_COSINE)
        rate *= config->final_factor +
                (1 - config->final_factor) * (1 + cos(M_PI * at / (double)schedule->steps)) / 2;
    for (int i = 0; config->schedule == MT_SCHEDULE_STEP && i < config->drops.count; i++)
        if (at >= whole_steps(in_steps(schedule, config->drops.values[i])))
            rate *= config->drop_factor;
    return rate;
}

mt_rates mt_schedule_rates(const mt_schedule *schedule, int64_t done, int64_t update)
{
    const mt_train_config *config = schedule->config;
    const double at = (double)(done - schedule->before);
    const double warmup =
        fmax(whole_steps(in_steps(schedule, config->warmup)), config->warmup_min_steps);
    const double ramp = in_steps(schedule, config->ema_ramp);
    const double full_rate = decayed(schedule, config->lr, at);
    mt_rates rates = {.rate = full_rate,
                      .bias_rate = full_rate,
                      .momentum = config->momentum,
                      .average_decay =
                          config->ema * (ramp > 0 ? -expm1(-(double)update / ramp) : 1)};
    if (at >= warmup || !isfinite(warmup)) return rates;

    const double left = 1 - at / warmup;
    const double share = config->warmup_factor + (1 - config->warmup_factor) * at / warmup;
    rates.rate = rates.bias_rate = decayed(schedule, config->lr * share, at);
    if (config->warmup_bias_lr != MT_AUTO)
        rates.bias_rate = full_rate + left * (config->warmup_bias_lr - full_rate);
    if (config->warmup_momentum != MT_AUTO && config->optimizer == MT_OPTIMIZER_SGD)
        rates.momentum += left * (config->warmup_momentum - config->momentum);
    return rates;
}

bool mt_schedule_due(const mt_schedule *schedule, mt_span every, int64_t step)
{
    if (every.unit == MT_SPAN_NEVER) return false;
    const double least = every.unit == MT_SPAN_PERCENT ? LEAST_STEPS_OF_A_SHARE : 0;
    const double period = fmax(in_steps(schedule, every), least);
    const double at = (double)(step - schedule->before) + slack;
    return step == mt_schedule_end(schedule) || floor(at / period) > floor((at - 1) / period);
}
