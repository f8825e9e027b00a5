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

static inline struct timespec mt_timespec(double seconds)
{
    const time_t whole = (time_t)seconds;
    const struct timespec time = {whole, (long)((seconds - (double)whole) * 1e9)};
    return time;
}

static inline void mt_nap(double seconds)
{
    const struct timespec time = mt_timespec(seconds);
    nanosleep(&time, NULL);
}

/* The deadline `seconds` from now, for waits on CLOCK_MONOTONIC. */
static inline struct timespec mt_deadline(double seconds)
{
    return mt_timespec(mt_seconds() + seconds);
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
