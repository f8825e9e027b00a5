/* Notes the objects that no anchor fits at the training size. */
#include "train/check.h"

#include "base/log.h"
#include "base/poll.h"
#include "models/yolo_anchors.h"

#include <math.h>

static const mt_problem_kind too_small = {
    "object_too_small",
    "objects too small for any anchor; lower rpn.sizes, or raise data.min_size and data.max_size"};
static const mt_problem_kind too_large = {
    "object_too_large",
    "objects too large for any anchor; raise rpn.sizes, or lower data.min_size"};
static const mt_problem_kind too_thin = {
    "object_too_thin",
    "objects of a shape that no anchor has; add their height / width to rpn.ratios"};
static const mt_problem_kind unmatched = {"object_unmatched",
                                          "objects that no anchor matches; change yolo.anchors or "
                                          "data.min_size, or raise yolo.anchor_ratio"};

typedef struct {
    double width, height, iou;
} anchor_fit;

/* With the anchor on the object's centre, so no grid does better. */
static anchor_fit best_fit(const mt_rpn_config *rpn, double width, double height)
{
    anchor_fit fit = {width, height, 0};
    for (int a = 0; a < rpn->ratios.count; a++) {
        const double tallness = sqrt(rpn->ratios.values[a]);
        for (int level = 0; level < rpn->sizes.count; level++) {
            const double size = rpn->sizes.values[level];
            const double shared = fmin(width, size / tallness) * fmin(height, size * tallness);
            fit.iou = fmax(fit.iou, shared / (width * height + size * size - shared));
        }
    }
    return fit;
}

static const mt_problem_kind *cause_of(const mt_rpn_config *rpn, anchor_fit fit)
{
    const double side = sqrt(fit.width * fit.height);
    if (best_fit(rpn, side, side).iou >= rpn->sampling.negative_iou) return &too_thin;
    for (int level = 0; level < rpn->sizes.count; level++)
        if (side < rpn->sizes.values[level]) return &too_small;
    return &too_large;
}

/* An object is uncovered if, at every training size, every anchor would count as background. */
static void check_object(mt_checker *c, size_t index, const mt_object *object)
{
    const mt_config *config = &c->session->config;
    const mt_image_record *image = &c->train->images[index];
    anchor_fit best = {.iou = -1};
    for (int k = 0; k < config->data.min_size.count; k++) {
        double sides[2];
        if (!mt_training_sides(config, image, object, (int)config->data.min_size.values[k], sides))
            return;
        const anchor_fit fit = best_fit(&config->rpn, sides[0], sides[1]);
        if (fit.iou >= config->rpn.sampling.negative_iou) return;
        if (fit.iou > best.iou) best = fit;
    }
    mt_problem_note(&c->pieces.problems, cause_of(&config->rpn, best),
                    "%s/%s: \"%s\" is %.1fx%.1f pixels in training; its best anchor has IoU %.2f",
                    c->train->image_folder, mt_store_file_name(c->train, index),
                    c->train->classes[object->class_index].name, best.width, best.height, best.iou);
}

static void check_yolo_object(mt_checker *c, size_t index, const mt_object *object)
{
    const mt_config *config = &c->session->config;
    double sides[2] = {0};
    for (int k = 0; k < config->data.min_size.count; k++)
        if (!mt_training_sides(config, &c->train->images[index], object,
                               (int)config->data.min_size.values[k], sides) ||
            mt_anchor_likeness(mt_yolo_anchors(config), mt_yolo_anchor_count(&config->model),
                               sides) *
                    config->yolo.anchor_ratio >
                1)
            return;
    mt_problem_note(&c->pieces.problems, &unmatched,
                    "%s/%s: \"%s\" is %.1fx%.1f pixels in training", c->train->image_folder,
                    mt_store_file_name(c->train, index),
                    c->train->classes[object->class_index].name, sides[0], sides[1]);
}

static mt_status tell_anchors(const mt_session *session, mt_error *err)
{
    const mt_number_list *sides = &session->config.yolo.anchors;
    mt_text text = {0};
    for (int i = 0; i < sides->count; i += 2)
        mt_text_printf(&text, " %gx%g", sides->values[i], sides->values[i + 1]);
    const mt_status status = mt_text_check(&text, err);
    if (status == MT_OK) mt_info(session->log, "anchors %s", mt_text_string(&text));
    mt_text_free(&text);
    return status;
}

mt_status mt_check_anchors(mt_checker *checker, mt_error *err)
{
    const bool yolo = mt_yolo_anchor_count(&checker->session->config.model) > 0;
    if (yolo) MT_TRY(tell_anchors(checker->session, err));
    const mt_store *store = checker->train;
    for (size_t i = 0; i < store->image_count; i++) {
        MT_TRY(mt_poll(checker->pieces.stop, err));
        for (uint32_t k = 0; k < store->images[i].object_count; k++)
            (yolo ? check_yolo_object
                  : check_object)(checker, i, &store->objects[store->images[i].first_object + k]);
    }
    return MT_OK;
}
