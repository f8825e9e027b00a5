/* ranks_shared.h: the memory that a supervisor shares with the ranks that it starts. It has no name
 * in any file system, and goes with the last of them.
 * Threads: a bulletin has one writer, which is its rank, or the supervisor once that has ended. */
#ifndef MT_COMM_RANKS_SHARED_H
#define MT_COMM_RANKS_SHARED_H

#include "comm/ranks_transport.h"

/* Holds "descriptor rank" in the environment of a rank. */
#define MT_RANK_VARIABLE "MTRAIN_LAUNCHED_RANK"

typedef struct mt_region mt_region;

/* The caller closes `descriptor`, which is close-on-exec. */
mt_status mt_region_create(int count, mt_region **region, int *descriptor, mt_error *err);
void mt_region_close(mt_region *region);

void mt_region_post(mt_region *region, int rank, const mt_bulletin *bulletin);
void mt_region_read(const mt_region *region, int rank, mt_bulletin *bulletin);

#endif
