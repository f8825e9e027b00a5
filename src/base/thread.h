/* thread.h: how every thread of ours starts. Most work wants team.h instead.
 * Ownership: the caller joins the thread. */
#ifndef MT_BASE_THREAD_H
#define MT_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* The thread takes no signal that is sent to the process: those are for the host program's own
 * threads. `what` completes "cannot start ...". */
mt_status mt_thread_start(pthread_t *thread, void *(*run)(void *), void *context, const char *what,
                          mt_error *err);

#endif
