/* schedule.h: a stage's length, its learning rate over time, and when things are due.
 * The calls count steps through the whole run.
 * Ownership: borrows the config. Threads: read-only. */
#ifndef MT_TRAIN_SCHEDULE_H
#define MT_TRAIN_SCHEDULE_H

#include "base/config.h"

typedef struct {
    const mt_train_config *config;
    double steps_per_epoch;
    int64_t steps;
    int64_t before; /* the steps of earlier stages */
} mt_schedule;

static inline int64_t mt_schedule_end(const mt_schedule *schedule)
{
    return schedule->before + schedule->steps;
}

mt_schedule mt_schedule_of(const mt_train_config *config, double steps_per_epoch);

/* What changes from step to step. */
typedef struct {
    double rate, momentum;
    double bias_rate;     /* of biases, those of norms included, before any factor */
    double average_decay; /* 0 without a moving average */
} mt_rates;

/* Those of the step that follows `done` steps, and is update number `update` of its stage. */
mt_rates mt_schedule_rates(const mt_schedule *schedule, int64_t done, int64_t update);

/* Whether a period ends with step `step`, counted from 1. The last step ends any but `never`. */
bool mt_schedule_due(const mt_schedule *schedule, mt_span every, int64_t step);

#endif
