#include "eval/matches.h"

#include <inttypes.h>
#include <math.h>

mt_status mt_check_detections(const mt_store *truth, const mt_results *results, bool classes,
                              mt_error *err)
{
    if (results->count > UINT32_MAX)
        return mt_fail(err, MT_ERR_INPUT, "%zu detections are over the limit of %" PRIu32,
                       results->count, UINT32_MAX);
    for (size_t i = 0; i < results->count; i++) {
        const mt_detection *d = &results->detections[i];
        if (d->image >= truth->image_count || (classes && d->class_index >= truth->class_count))
            return mt_fail(err, MT_ERR_INTERNAL, "detection %zu has no image or no class", i);
        if (isnan(d->score))
            return mt_fail(err, MT_ERR_NUMERIC, "a score on image %" PRId64 " is not a number",
                           truth->images[d->image].id);
    }
    return MT_OK;
}

double mt_precision_at_points(const double *precisions, size_t hits, size_t objects, int points,
                              float *curve)
{
    double sum = 0, best = 0;
    for (int point = points - 1; point >= 0; point--) {
        const double recall = mt_grid_point(0, 1, points, point);
        for (; hits > 0 && (double)hits / (double)objects >= recall; hits--)
            if (precisions[hits - 1] > best) best = precisions[hits - 1];
        sum += best;
        if (curve) curve[point] = (float)best;
    }
    return sum / points;
}
