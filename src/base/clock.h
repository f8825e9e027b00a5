/* clock.h: monotonic time. */
#ifndef MT_BASE_CLOCK_H
#define MT_BASE_CLOCK_H

#include <time.h>

static inline double mt_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
