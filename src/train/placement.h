/* placement.h: which rank gets which GPU, and where its workers stand among the job's.
 * Threads: one; each call is for all ranks at once. */
#ifndef MT_TRAIN_PLACEMENT_H
#define MT_TRAIN_PLACEMENT_H

#include "train/devices.h"

/* Ranks that have chosen the same GPUs divide them, in the order of the list. */
mt_status mt_divide_gpus(mt_devices *devices, mt_ranks *ranks, bool may_share, mt_error *err);

/* Fills in the job's part of `devices`, and refuses a card that two ranks use unless it may. */
mt_status mt_number_workers(mt_devices *devices, mt_ranks *ranks, bool may_share, mt_error *err);

/* This one included. */
int mt_ranks_on_this_host(const mt_ranks *ranks);

#endif
