/* tally.h: counts one kind of oddity, so that it is warned of once, with its first place.
 * Ownership: plain data; a zeroed tally is empty.
 * Threads: one thread per tally. */
#ifndef MT_DATA_TALLY_H
#define MT_DATA_TALLY_H

#include "base/log.h"

#include <stdio.h>

typedef struct {
    size_t count;
    char first[1024];
} mt_tally;

/* The arguments, as for printf, describe the place. They are evaluated only the first time. */
#define mt_tally_add(tally, ...)                                                                   \
    do {                                                                                           \
        if ((tally)->count++ == 0 &&                                                               \
            snprintf((tally)->first, sizeof(tally)->first, __VA_ARGS__) < 0)                       \
            (tally)->first[0] = '\0';                                                              \
    } while (0)

static inline void mt_tally_warn(const mt_tally *tally, const char *what, const mt_log *log)
{
    if (tally->count) mt_warn(log, "%s: %zu (first: %s)", what, tally->count, tally->first);
}

#endif
