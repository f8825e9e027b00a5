#include "train/pace.h"

static mt_work work_of_all(const mt_pace *paces, int workers)
{
    mt_work all = {0};
    for (const mt_pace *pace = paces; pace < paces + workers; pace++) {
        all.images += pace->last_step.images;
        all.busy_seconds += pace->last_step.busy_seconds;
    }
    return all;
}

static double ratio_to_rest(mt_work own, mt_work all)
{
    const mt_work rest = {all.images - own.images, all.busy_seconds - own.busy_seconds};
    if (own.images == 0 || rest.images == 0 || rest.busy_seconds <= 0) return 0;
    return own.busy_seconds / (double)own.images / (rest.busy_seconds / (double)rest.images);
}

double mt_pace_ratio(const mt_pace *paces, int workers, int worker)
{
    return ratio_to_rest(paces[worker].last_step, work_of_all(paces, workers));
}

/* Images differ in size, so one step says nothing; and a delay of a few milliseconds is the
 * scheduler's. */
void mt_pace_record(mt_pace *paces, int workers)
{
    const double least_ratio = 1.25, least_delay = 0.01;
    const mt_work all = work_of_all(paces, workers);
    for (mt_pace *pace = paces; pace < paces + workers; pace++) {
        const mt_work own = pace->last_step;
        const double ratio = ratio_to_rest(own, all);
        const bool slow = ratio >= least_ratio && own.busy_seconds * (1 - 1 / ratio) >= least_delay;
        pace->slow_steps = slow ? pace->slow_steps + 1 : 0;
        pace->total.images += own.images;
        pace->total.busy_seconds += own.busy_seconds;
    }
}
