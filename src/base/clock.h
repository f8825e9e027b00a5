/* clock.h: monotonic time. */
#ifndef MT_BASE_CLOCK_H
#define MT_BASE_CLOCK_H

#include <pthread.h>
#include <time.h>

static inline double mt_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The deadline `seconds` from now, for waits on CLOCK_MONOTONIC. */
static inline struct timespec mt_deadline(double seconds)
{
    const double then = mt_seconds() + seconds;
    const time_t whole = (time_t)then;
    return (struct timespec){.tv_sec = whole, .tv_nsec = (long)(1e9 * (then - (double)whole))};
}

/* A condition that takes such deadlines. */
static inline void mt_init_timed_condition(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

#endif
