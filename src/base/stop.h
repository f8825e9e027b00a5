/* stop.h: the caller's request to stop, which long tasks poll.
 * Threads: any. */
#ifndef MT_BASE_STOP_H
#define MT_BASE_STOP_H

#include <stdbool.h>

typedef struct {
    bool (*asked)(void *user); /* may be NULL */
    void *user;
} mt_stop;

static inline bool mt_stop_asked(mt_stop stop)
{
    return stop.asked && stop.asked(stop.user);
}

#endif
