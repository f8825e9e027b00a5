/* anchor_scores.h: reading one position of a map of anchor scores, as PROPOSALS describes it. */
#ifndef MT_MATH_ANCHOR_SCORES_H
#define MT_MATH_ANCHOR_SCORES_H

#include "math/boxes.h"

MT_INLINE int mt_object_column(int anchor, int anchors, bool paired)
{
    return paired ? anchors + anchor : anchor;
}

/* How many scores precede the deltas. */
MT_INLINE int mt_score_columns(int anchors, bool paired)
{
    return paired ? 2 * anchors : anchors;
}

MT_INLINE float mt_anchor_logit(const float *row, int anchor, int anchors, bool paired)
{
    return paired ? row[anchors + anchor] - row[anchor] : row[anchor];
}

MT_INLINE bool mt_anchor_is_minable(mt_box anchor, float width, float height, float border)
{
    return anchor.x1 >= -border && anchor.y1 >= -border && anchor.x2 <= width + border &&
           anchor.y2 <= height + border && anchor.x1 + anchor.x2 < 2 * width &&
           anchor.y1 + anchor.y2 < 2 * height;
}

/* A key that is the lower, the more wrong the logit is. */
MT_INLINE uint64_t mt_hardness_key(float logit, bool positive, uint32_t index)
{
    return mt_rank_key(positive ? -logit : logit, index);
}

#endif
