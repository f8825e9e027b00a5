/* links.h: tests every pair of devices with a pattern before any gradient is trusted to it. On some
 * boards direct copies deliver wrong data, or never finish, with no error.
 * Ownership: the links own their table.
 * Threads: mt_links_test is for every member of a team at once; the rest is for one thread. */
#ifndef MT_COMM_LINKS_H
#define MT_COMM_LINKS_H

#include "base/team.h"
#include "device/device.h"

#include <stdatomic.h>

typedef enum {
    MT_LINK_UNUSED,
    MT_LINK_DIRECT,
    /* These three go through host memory. */
    MT_LINK_TURNED_OFF,
    MT_LINK_ABSENT,
    MT_LINK_WRONG
} mt_link_state;

typedef struct {
    mt_device *device;
    void *pattern;
} mt_link_end;

typedef struct {
    int members;
    int sources; /* only members 0..sources-1 are copied from */
    bool allow_direct;
    double timeout; /* seconds for one copy */

    mt_link_end *ends;
    mt_link_state *states; /* [to * members + from] */
    /* A copy hangs. Releasing any device or host memory of the back end might now hang too, so
     * callers leak it all, and the process should end without running exit handlers. */
    atomic_bool stalled;
} mt_links;

/* The first four fields are set by the caller. Free the links also after a failure. */
mt_status mt_links_create(mt_links *links, mt_error *err);
void mt_links_free(mt_links *links);

/* Connects this member's device to every source by a route that works. */
mt_status mt_links_test(mt_links *links, mt_team *team, int rank, mt_device *device, mt_error *err);
/* Releases what the test used. Call it once all members have left the team, unless stalled. */
void mt_links_quit(mt_links *links, int rank);

/* Says which pairs go through host memory, and why. The devices must still be open. */
void mt_links_report(const mt_links *links, const mt_log *log);

#endif
