#include "io/proposals/fit.h"

#include "base/memory.h"

#include <stdlib.h>

enum { SAMPLED_BOXES = 64, COMPARED_IMAGES = 100, COMPARED_OBJECTS = 8, COMPARED_BOXES = 2000 };
enum { FEWEST_MISFITS = 4, FEWEST_OBJECTS = 20 };

static const char *const order_names[] = {
    [MT_ORDER_XYXY] = "xyxy", [MT_ORDER_XYWH] = "xywh", [MT_ORDER_YXYX] = "yxyx"};

mt_box mt_box_in_order(mt_box raw, mt_box_order order)
{
    if (order == MT_ORDER_YXYX) return (mt_box){raw.y1, raw.x1, raw.y2, raw.x2};
    if (order == MT_ORDER_XYWH) return (mt_box){raw.x1, raw.y1, raw.x1 + raw.x2, raw.y1 + raw.y2};
    return raw;
}

typedef struct {
    const mt_box *boxes;
    size_t count;
    mt_box_order order;
} box_set;

static float best_iou(box_set set, mt_box object)
{
    float best = 0;
    for (size_t i = 0; i < set.count && i < COMPARED_BOXES; i++) {
        const mt_box box = mt_box_in_order(set.boxes[i], set.order);
        const float iou = mt_box_has_sides(box, 0) ? mt_box_iou(box, object) : 0;
        if (iou > best) best = iou;
    }
    return best;
}

static void compare(mt_comparison *sums, const mt_store *store, size_t image, box_set set,
                    box_set against)
{
    const mt_image_record *record = &store->images[image];
    for (uint32_t k = 0; k < record->object_count && k < COMPARED_OBJECTS; k++) {
        const double *box = store->objects[record->first_object + k].box;
        const mt_box object = {(float)box[0], (float)box[1], (float)(box[0] + box[2]),
                               (float)(box[1] + box[3])};
        const double covered = best_iou(set, object), gain = covered - best_iou(against, object);
        sums->objects++;
        sums->covered += covered;
        sums->gain += gain;
        sums->squared_gain += gain * gain;
    }
}

/* Whether the mean gain is above `least`, and that many standard errors above nothing. */
static bool gains(const mt_comparison *sums, double least, double errors)
{
    const double count = (double)sums->objects, mean = sums->gain / count;
    const double variance = fmax(sums->squared_gain / count - mean * mean, 0);
    return mean > least && mean > errors * sqrt(variance / count);
}

/* True if it overhangs, by more than rounding or another convention for the last pixel does. */
static bool count_misfit(mt_reading *reading, mt_box box, const mt_image_record *image)
{
    const float width = (float)image->width, height = (float)image->height;
    const float slack = 2 + 0.01F * fmaxf(width, height);
    const bool inverted = box.x2 < box.x1 || box.y2 < box.y1;
    const bool overhangs = !inverted && (box.x1 < -slack || box.y1 < -slack ||
                                         box.x2 > width + slack || box.y2 > height + slack);
    reading->inverted += inverted;
    reading->overhanging += overhangs;
    reading->astray +=
        overhangs && (box.x1 >= width || box.y1 >= height || box.x2 <= 0 || box.y2 <= 0);
    return overhangs;
}

bool mt_fit_add(mt_fit *fit, const mt_store *store, size_t image, const mt_box *raw, size_t count,
                mt_box_order order)
{
    const mt_image_record *record = &store->images[image];
    size_t sampled = 0, overhanging = 0;
    for (size_t i = 0; i < count; i += (count + SAMPLED_BOXES - 1) / SAMPLED_BOXES, sampled++) {
        const float largest = fmaxf(fmaxf(raw[i].x1, raw[i].y1), fmaxf(raw[i].x2, raw[i].y2));
        if (largest > fit->largest) fit->largest = largest;
        overhanging += count_misfit(fit->readings, mt_box_in_order(raw[i], order), record);
        for (mt_box_order other = MT_ORDER_XYXY; other <= MT_ORDER_YXYX; other++)
            count_misfit(&fit->readings[other], mt_box_in_order(raw[i], other), record);
    }
    fit->boxes += sampled;
    if (record->object_count && fit->compared_images++ < COMPARED_IMAGES)
        for (mt_box_order other = MT_ORDER_XYXY; other <= MT_ORDER_YXYX; other++)
            if (other != order)
                compare(&fit->readings[other].cover, store, image, (box_set){raw, count, other},
                        (box_set){raw, count, order});
    return overhanging >= FEWEST_MISFITS && 2 * overhanging > sampled;
}

static double misfits(const mt_fit *fit, mt_box_order order)
{
    const mt_reading *reading = &fit->readings[order];
    return (double)(reading->inverted + reading->overhanging) / (double)fit->boxes;
}

/* Whether the evidence speaks for that order, and against the one in use. */
static bool is_better(const mt_fit *fit, mt_box_order order)
{
    const mt_comparison *cover = &fit->readings[order].cover;
    const double now = misfits(fit, MT_ORDER_AUTO), then = misfits(fit, order);
    if (now > 0.05 && now * (double)fit->boxes >= FEWEST_MISFITS && 10 * then < now) return true;
    /* In square images only the objects can tell x from y. */
    return then <= now + 0.01 && cover->objects >= FEWEST_OBJECTS &&
           cover->covered > 0.5 * (double)cover->objects && gains(cover, 0.05, 4);
}

/* MT_ORDER_AUTO if there is none. */
static mt_box_order better_order(const mt_fit *fit, mt_box_order order)
{
    mt_box_order best = MT_ORDER_AUTO;
    for (mt_box_order other = MT_ORDER_XYXY; other <= MT_ORDER_YXYX; other++)
        if (other != order && is_better(fit, other) &&
            (!best || fit->readings[other].cover.covered > fit->readings[best].cover.covered))
            best = other;
    return best;
}

mt_status mt_fit_judge(const mt_fit *fit, const char *path, mt_box_order order, bool stated,
                       mt_problems *problems, mt_error *err)
{
    static const mt_problem_kind doubtful = {"doubtful_proposal_order",
                                             "proposals that look better in another order"};
    if (fit->boxes == 0) return MT_OK;
    if (fit->largest > 0 && fit->largest <= 1.01F)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: no coordinate is above 1; expected pixels, not fractions of the image",
                       path);
    const mt_reading *now = fit->readings;
    const double percent = 100 / (double)fit->boxes;
    const bool hopeless = 4 * now->inverted > fit->boxes ||
                          (10 * now->astray > fit->boxes && now->astray >= FEWEST_MISFITS);
    const mt_box_order better = better_order(fit, order);
    if (!better && !hopeless) return MT_OK;

    mt_text cause = {0};
    mt_text_printf(&cause, "%s: read as %s, ", path, order_names[order]);
    if (misfits(fit, MT_ORDER_AUTO) > 0.05)
        mt_text_printf(&cause,
                       "%.0f%% of the boxes end before they start and %.0f%% reach outside their "
                       "images",
                       (double)now->inverted * percent, (double)now->overhanging * percent);
    else
        mt_text_printf(&cause, "the boxes miss objects that they could cover");
    if (better)
        mt_text_printf(&cause, "; they fit as %s: set data.proposal_order = %s",
                       order_names[better], order_names[better]);
    else
        mt_text_printf(&cause, "; check the ids, and that they are in the original pixels");
    mt_status status = mt_text_check(&cause, err);
    if (status == MT_OK && stated && !hopeless)
        mt_problem_note(problems, &doubtful, "%s", cause.data);
    else if (status == MT_OK)
        status = mt_fail(err, MT_ERR_INPUT, "%s", cause.data);
    mt_text_free(&cause);
    return status;
}

/* The proposals of `owner`, stretched over `image`. */
static box_set stretched(const mt_proposals *proposals, size_t owner, size_t image, mt_box *boxes)
{
    const mt_image_record *images = mt_proposals_store(proposals)->images;
    const float x = (float)images[image].width / (float)images[owner].width;
    const float y = (float)images[image].height / (float)images[owner].height;
    const int count = mt_proposals_get(proposals, owner, COMPARED_BOXES, (float *)boxes);
    for (mt_box *box = boxes; box < boxes + count; box++)
        *box = (mt_box){box->x1 * x, box->y1 * y, box->x2 * x, box->y2 * y};
    return (box_set){boxes, (size_t)count, MT_ORDER_XYXY};
}

mt_status mt_fit_check_owners(const mt_proposals *proposals, const char *path,
                              mt_problems *problems, mt_error *err)
{
    static const mt_problem_kind unrelated = {
        "unrelated_proposals", "splits whose proposals may be of other images, by wrong ids"};
    const mt_store *store = mt_proposals_store(proposals);
    const size_t images = store->image_count;
    mt_box *boxes = mt_alloc((size_t)2 * COMPARED_BOXES, sizeof *boxes, err);
    if (!boxes) return MT_ERR_MEMORY;
    mt_comparison sums = {0};
    /* A distant image, since neighbours may be frames of one video. */
    for (size_t i = 0; images > 1 && i < images; i += 1 + images / COMPARED_IMAGES)
        compare(&sums, store, i, stretched(proposals, i, i, boxes),
                stretched(proposals, (i + images / 2) % images, i, boxes + COMPARED_BOXES));
    free(boxes);
    if (sums.objects >= FEWEST_OBJECTS && !gains(&sums, 0.01, 2))
        mt_problem_note(problems, &unrelated,
                        "%s: in split %s, an image's objects are covered at a mean IoU of %.2f by "
                        "its own proposals, and of %.2f by another's",
                        path, store->split, sums.covered / (double)sums.objects,
                        (sums.covered - sums.gain) / (double)sums.objects);
    return MT_OK;
}
