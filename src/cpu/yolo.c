/* YOLO's boxes, and its loss with the gradient. */
#include "cpu/kernels.h"
#include "cpu/lanes.h"

/* One level of a call. Its slots are numbered by image, y, x and anchor. */
typedef struct {
    const mt_cpu_call *call;
    const mt_yolo_rule *rule;
    int number;
    mt_tensor map;
} yolo_level;

static yolo_level level_of(const mt_cpu_call *call, int number)
{
    return (yolo_level){call, &call->op->yolo.rule, number, call->op->in[MT_YOLO_LEVELS + number]};
}

static int slots_per_image(mt_tensor map)
{
    return map.h * map.w * MT_YOLO_ANCHORS;
}

static mt_yolo_slot slot_at(const yolo_level *l, int index)
{
    const int cell = index / MT_YOLO_ANCHORS;
    return mt_yolo_slot_at(l->rule, l->number, l->map.h, l->map.w, cell / l->map.w % l->map.h,
                           cell % l->map.w, index % MT_YOLO_ANCHORS);
}

static size_t first_logit(const yolo_level *l, int index)
{
    return mt_yolo_first_logit(l->rule, l->map.c, index);
}

static const float *logits_at(const yolo_level *l, int index)
{
    return (const float *)l->call->in[MT_YOLO_LEVELS + l->number] + first_logit(l, index);
}

void mt_cpu_yolo_boxes(const mt_cpu_call *call)
{
    const mt_tensor list = call->op->out[MT_YOLO_OUT_BOXES];
    float *scores = call->out[MT_YOLO_OUT_SCORES];
    mt_box *boxes = call->out[MT_YOLO_OUT_BOXES];
    for (int image = 0; image < list.n; image++) {
        for (int number = 0; number < call->op->yolo.levels; number++) {
            const yolo_level l = level_of(call, number);
            const int slots = slots_per_image(l.map);
            for (int index = image * slots; index < (image + 1) * slots; index++) {
                const float *logits = logits_at(&l, index);
                const float objectness = mt_sigmoid(logits[MT_YOLO_OBJECTNESS]);
                *boxes++ = mt_yolo_box(slot_at(&l, index), logits);
                for (int k = 0; k < l.rule->classes; k++)
                    *scores++ = objectness * mt_sigmoid(logits[MT_YOLO_CLASSES + k]);
            }
        }
        ((int32_t *)call->out[MT_YOLO_OUT_COUNTS])[image] = list.h;
    }
}

static mt_yolo_truth truth_of(const mt_cpu_call *call, int image)
{
    const size_t first = (size_t)image * (size_t)call->op->in[MT_YOLO_TRUTH].h;
    return (mt_yolo_truth){(const mt_box *)call->in[MT_YOLO_TRUTH] + first,
                           (const int32_t *)call->in[MT_YOLO_TRUTH_LABELS] + first,
                           ((const int32_t *)call->in[MT_YOLO_TRUTH_COUNTS])[image]};
}

/* Marks the slots that an object matches, and returns the number of its matches. */
static int mark_matches(const yolo_level *l, int image, mt_box object, bool *matched)
{
    const float stride = l->rule->levels[l->number].stride;
    const int row = mt_yolo_cell(mt_yolo_span_of(object.y1, object.y2, stride).centre, l->map.h);
    const int column = mt_yolo_cell(mt_yolo_span_of(object.x1, object.x2, stride).centre, l->map.w);
    int total = 0;
    for (int y = mt_max_int(row - 1, 0); y < mt_min_int(row + 2, l->map.h); y++) {
        const int start = (image * l->map.h + y) * l->map.w;
        const int end = (start + mt_min_int(column + 2, l->map.w)) * MT_YOLO_ANCHORS;
        for (int i = (start + mt_max_int(column - 1, 0)) * MT_YOLO_ANCHORS; i < end; i++) {
            const int matches = mt_yolo_matches(slot_at(l, i), object);
            matched[i] |= matches > 0;
            total += matches;
        }
    }
    return total;
}

typedef struct {
    double box, objectness, classes;
} loss_sums;

/* Writes those of a slot's slopes that are not 0, and adds its terms to `sums`. */
static void learn(const yolo_level *l, int index, bool matched, mt_yolo_terms weights, float scale,
                  loss_sums *sums)
{
    void *gradient = l->call->out[MT_LOSS_OUT_GRADIENT + l->number];
    const mt_dtype dtype = l->call->op->yolo.dtype;
    const size_t at = first_logit(l, index);
    const float *logits = logits_at(l, index);
    mt_yolo_lesson lesson = {0};
    if (matched) {
        const mt_yolo_truth truth = truth_of(l->call, index / slots_per_image(l->map));
        const mt_yolo_slot slot = slot_at(l, index);
        lesson = mt_yolo_lesson_of(slot, logits, truth);
        sums->box += lesson.box_loss * weights.box;
        for (size_t i = 0; i < 4; i++)
            mt_store_one(gradient, dtype, at + i, lesson.box_slopes[i] * weights.box * scale);
        for (int k = 0; k < l->rule->classes; k++) {
            const mt_loss_term term =
                mt_yolo_class_term(slot, logits[MT_YOLO_CLASSES + k], k + 1, lesson.matches, truth);
            sums->classes += term.value * weights.classes;
            mt_store_one(gradient, dtype, at + MT_YOLO_CLASSES + (size_t)k,
                         term.slope * weights.classes * scale);
        }
    }
    const mt_loss_term term =
        mt_binary_cross_entropy(logits[MT_YOLO_OBJECTNESS], lesson.objectness);
    sums->objectness += term.value * weights.objectness;
    mt_store_one(gradient, dtype, at + MT_YOLO_OBJECTNESS, term.slope * weights.objectness * scale);
}

size_t mt_cpu_yolo_loss_workspace(const mt_op *op, int threads)
{
    (void)threads;
    size_t cells = 0;
    for (int l = 0; l < op->yolo.levels; l++)
        cells += mt_rows(op->in[MT_YOLO_LEVELS + l]);
    return cells * MT_YOLO_ANCHORS * sizeof(bool);
}

void mt_cpu_yolo_loss(const mt_cpu_call *call)
{
    const mt_pass_controls *controls = call->in[MT_YOLO_CONTROLS];
    const float scale = call->op->yolo.rule.gradient_gain * (controls ? controls->loss_scale : 1);
    bool *matched = call->workspace;
    loss_sums sums = {0};
    for (int number = 0; number < call->op->yolo.levels; number++) {
        const yolo_level l = level_of(call, number);
        const int slots = l.map.n * slots_per_image(l.map);
        memset(matched, 0, (size_t)slots * sizeof *matched);
        int matches = 0;
        for (int image = 0; image < l.map.n; image++) {
            const mt_yolo_truth truth = truth_of(call, image);
            for (int t = 0; t < truth.count; t++)
                matches += mark_matches(&l, image, truth.boxes[t], matched);
        }
        const mt_yolo_terms weights = mt_yolo_weights(l.rule, number, matches, slots);
        memset(call->out[MT_LOSS_OUT_GRADIENT + number], 0,
               mt_tensor_bytes(call->op->out[MT_LOSS_OUT_GRADIENT + number]));
        for (int index = 0; index < slots; index++)
            learn(&l, index, matched[index], weights, scale, &sums);
    }
    *(mt_yolo_terms *)call->out[MT_LOSS_OUT_TERMS] =
        (mt_yolo_terms){(float)sums.box, (float)sums.objectness, (float)sums.classes};
}
