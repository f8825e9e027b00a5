/* poll.h: what a long loop owes the rest of the job.
 * Threads: any. */
#ifndef MT_BASE_POLL_H
#define MT_BASE_POLL_H

#include "base/activity.h"
#include "base/stop.h"

/* Shows the watchdog progress, and gives MT_STOPPED once the caller has asked to stop. */
static inline mt_status mt_poll(mt_stop stop, mt_error *err)
{
    mt_activity_advance();
    return mt_stop_asked(stop) ? mt_fail(err, MT_STOPPED, "stopped") : MT_OK;
}

#endif
