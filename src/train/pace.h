/* pace.h: how much each of the job's workers has done, and which one holds the others up.
 * Plain data. */
#ifndef MT_TRAIN_PACE_H
#define MT_TRAIN_PACE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t images;
    double busy_seconds;
} mt_work;

typedef struct {
    mt_work last_step, total;
    int slow_steps; /* in a row */
    bool named;     /* to the user, as slow */
} mt_pace;

enum { MT_SLOW_STEPS = 20 };

/* Adds each worker's `last_step` to its record. */
void mt_pace_record(mt_pace *paces, int workers);

/* A worker's time for an image in the last step, over the others'; 0 if either had no image. */
double mt_pace_ratio(const mt_pace *paces, int workers, int worker);

#endif
