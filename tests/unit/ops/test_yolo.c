/* YOLO's ops. The reference lists the matches as Ultralytics does, and takes its slopes by finite
 * differences. */
#include "harness.h"

enum { IMAGES = 3, ANCHORS = 3 };

typedef struct {
    int levels, classes, padding, objects;
    bool darknet;
} setting;

static const setting settings[] = {
    {3, 4, 5, 9, false}, {2, 1, 0, 70, false}, {2, 3, 0, 12, true}, {1, 2, 3, 0, false}};

static op_case yolo_case(pool *p, mt_op_kind kind, setting s)
{
    op_case c = {.op = {.kind = kind, .yolo = {.levels = s.levels}}};
    mt_yolo_rule *rule = &c.op.yolo.rule;
    *rule = (mt_yolo_rule){s.classes, s.darknet, .most_ratio = 4, 0.25F, 0.75F, 8};
    for (int l = 0; l < s.levels; l++) {
        const float stride = (float)(8 << l);
        rule->levels[l] = (mt_yolo_level){
            stride, {{stride, stride}, {2 * stride, stride / 2}, {stride, 3 * stride}}, 3 - l};
        const int channels = ANCHORS * (5 + s.classes) + s.padding;
        c.in[l] = random_array(p, (mt_tensor){MT_F32, IMAGES, 8 >> l, 12 >> l, channels}, -2, 2);
    }
    return c;
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

/* Centre and sides, in pixels. */
static void decode(const mt_yolo_rule *rule, int level, const int cell[2], int anchor,
                   const double *logits, double box[4])
{
    const mt_yolo_level *own = &rule->levels[level];
    for (int i = 0; i < 2; i++) {
        const double place = rule->darknet ? sigmoid(logits[i]) : 2 * sigmoid(logits[i]) - 0.5;
        box[i] = (cell[i] + place) * own->stride;
        box[2 + i] = own->anchors[anchor][i] *
                     (rule->darknet ? exp(logits[2 + i]) : pow(2 * sigmoid(logits[2 + i]), 2));
    }
}

static void yolo_boxes_and_scores_match_the_reference(void **state)
{
    bench *b = begin(state);
    for (const setting *s = settings; s < settings + MT_COUNT(settings); s++) {
        op_case c = yolo_case(&b->pool, MT_OP_YOLO_BOXES, *s);
        int total = 0;
        for (int l = 0; l < s->levels; l++)
            total += ANCHORS * c.in[l]->shape.h * c.in[l]->shape.w;
        array *scores = zeros(&b->pool, mt_list(MT_F32, IMAGES * total, 1, s->classes));
        array *boxes = zeros(&b->pool, mt_list(MT_F32, IMAGES, total, 4));
        for (size_t row = 0; row < IMAGES * (size_t)total; row++) {
            int own = (int)row % total, l = 0;
            for (; own >= ANCHORS * c.in[l]->shape.h * c.in[l]->shape.w; l++)
                own -= ANCHORS * c.in[l]->shape.h * c.in[l]->shape.w;
            const int width = c.in[l]->shape.w, anchor = own % ANCHORS;
            const int cell[2] = {own / ANCHORS % width, own / ANCHORS / width};
            const double *logits = c.in[l]->v + offset(c.in[l], (int)row / total, cell[1], cell[0],
                                                       anchor * (5 + s->classes));
            double box[4];
            decode(&c.op.yolo.rule, l, cell, anchor, logits, box);
            for (size_t i = 0; i < 4; i++)
                expect(boxes, 4 * row + i, box[i % 2] + (i < 2 ? -0.5 : 0.5) * box[2 + i % 2],
                       roundings(16, 96 + box[2 + i % 2]));
            for (size_t k = 0; k < (size_t)s->classes; k++)
                expect(scores, row * (size_t)s->classes + k,
                       sigmoid(logits[4]) * sigmoid(logits[5 + k]), roundings(16, 1));
        }
        c.expected[MT_YOLO_OUT_SCORES] = scores;
        c.expected[MT_YOLO_OUT_BOXES] = boxes;
        c.expected[MT_YOLO_OUT_COUNTS] =
            counts_array(&b->pool, IMAGES, (int[]){total, total, total});
        check_op(b, &c);
    }
}

/* Sets the aspect term's weight unless it is given. */
static double complete_iou(const double a[4], const double b[4], double *weight)
{
    double shared = 1, diagonal = 0, distance = 0;
    for (int i = 0; i < 2; i++) {
        const double a1 = a[i] - a[2 + i] / 2, a2 = a1 + a[2 + i];
        const double b1 = b[i] - b[2 + i] / 2, b2 = b1 + b[2 + i];
        shared *= fmax(fmin(a2, b2) - fmax(a1, b1), 0);
        diagonal += pow(fmax(a2, b2) - fmin(a1, b1), 2);
        distance += pow(a[i] - b[i], 2);
    }
    const double iou = shared / (a[2] * a[3] + b[2] * b[3] - shared);
    const double aspect = pow(2 / M_PI * (atan(b[2] / b[3]) - atan(a[2] / a[3])), 2);
    if (isnan(*weight)) *weight = aspect / (aspect - iou + 1);
    return iou - distance / diagonal - *weight * aspect;
}

typedef struct {
    const mt_yolo_rule *rule;
    int level, matches;
    const array *logits;
    array *slopes, *best; /* unweighted; and by objectness logit, its target */
    double box, classes;
} level_sums;

static double cross_entropy(double logit, double target)
{
    return -target * log(sigmoid(logit)) - (1 - target) * log(sigmoid(-logit));
}

static void add_match(level_sums *s, int image, const int cell[2], int anchor,
                      const double truth[4], int label)
{
    const size_t at = offset(s->logits, image, cell[1], cell[0], anchor * (5 + s->rule->classes));
    double box[4], weight = NAN;
    decode(s->rule, s->level, cell, anchor, s->logits->v + at, box);
    const double iou = complete_iou(box, truth, &weight), step = 1e-7;
    s->matches++;
    s->box += 1 - iou;
    s->best->v[at + 4] = fmax(s->best->v[at + 4], iou);
    for (size_t i = 0; i < 4; i++) {
        double moved[4];
        for (size_t k = 0; k < 4; k++)
            moved[k] = s->logits->v[at + k] + (k == i ? step : 0);
        decode(s->rule, s->level, cell, anchor, moved, box);
        s->slopes->v[at + i] -= (complete_iou(box, truth, &weight) - iou) / step;
        s->slopes->terms[at + i]++;
    }
    for (size_t i = at + 5; i < at + 5 + (size_t)s->rule->classes; i++) {
        const bool own = i == at + 4 + (size_t)label;
        s->classes += cross_entropy(s->logits->v[i], own);
        s->slopes->v[i] += sigmoid(s->logits->v[i]) - own;
        s->slopes->terms[i]++;
    }
}

static void add_object(level_sums *s, int image, const double *corners, int label)
{
    const mt_yolo_level *level = &s->rule->levels[s->level];
    const double truth[4] = {(corners[0] + corners[2]) / 2, (corners[1] + corners[3]) / 2,
                             corners[2] - corners[0], corners[3] - corners[1]};
    const int grid[2] = {s->logits->shape.w, s->logits->shape.h};
    for (int anchor = 0; anchor < ANCHORS; anchor++) {
        const double x = truth[2] / level->anchors[anchor][0];
        const double y = truth[3] / level->anchors[anchor][1];
        if (fmax(fmax(x, 1 / x), fmax(y, 1 / y)) >= s->rule->most_ratio) continue;
        for (int move = s->rule->darknet ? 4 : 0; move < 5; move++) {
            double place[2] = {truth[0] / level->stride, truth[1] / level->stride};
            const int axis = move % 2;
            const double reach = move < 2 ? place[axis] : grid[axis] - place[axis];
            if (move < 4 && !(fmod(reach, 1) < 0.5 && reach > 1)) continue;
            if (move < 4) place[axis] += move < 2 ? -0.5 : 0.5;
            add_match(s, image, (int[]){(int)place[0], (int)place[1]}, anchor, truth, label);
        }
    }
}

static void solve_level(pool *p, op_case *c, int level, double scale)
{
    const mt_yolo_rule *rule = &c->op.yolo.rule;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): yolo_case fills every level. */
    const mt_tensor map = c->in[level]->shape;
    level_sums s = {rule, level, .logits = c->in[level], zeros(p, map), zeros(p, map)};
    for (int image = 0; image < IMAGES; image++)
        for (int t = 0; t < c->in[MT_YOLO_TRUTH_COUNTS]->v[image]; t++)
            add_object(&s, image, item(c->in[MT_YOLO_TRUTH], image, t),
                       (int)*item(c->in[MT_YOLO_TRUTH_LABELS], image, t));

    const double matches = fmax(s.matches, 1), box = rule->box_gain / matches;
    const double classes = rule->classes > 1 ? rule->class_gain / matches / rule->classes : 0;
    const double objectness =
        rule->levels[level].objectness_gain / (ANCHORS * (double)mt_rows(map));
    double *terms = c->expected[MT_LOSS_OUT_TERMS]->v;
    terms[0] += box * s.box;
    terms[2] += classes * s.classes;
    array *gradient = zeros(p, mt_with_dtype(map, c->op.yolo.dtype));
    for (size_t i = 0; i < gradient->count; i++) {
        const int channel = (int)(i % (size_t)map.c), part = channel % (5 + rule->classes);
        if (channel >= ANCHORS * (5 + rule->classes)) continue;
        if (part == 4) {
            terms[1] += objectness * cross_entropy(s.logits->v[i], s.best->v[i]);
            s.slopes->v[i] = sigmoid(s.logits->v[i]) - s.best->v[i];
            s.slopes->terms[i] = 1;
        }
        const double weight = scale * (part < 4 ? box : part == 4 ? objectness : classes);
        expect(gradient, i, s.slopes->v[i] * weight, roundings(256, s.slopes->terms[i] * weight));
    }
    c->expected[MT_LOSS_OUT_GRADIENT + level] = gradient;
}

/* Objects have even sides at whole pixels, so that many centres lie on the edge of a cell. */
static void add_truth(pool *p, op_case *c, setting s)
{
    const int capacity = s.objects + 1;
    array *boxes = c->in[MT_YOLO_TRUTH] = zeros(p, mt_list(MT_F32, IMAGES, capacity, 4));
    array *labels = c->in[MT_YOLO_TRUTH_LABELS] = zeros(p, mt_list(MT_I32, IMAGES, capacity, 1));
    c->in[MT_YOLO_TRUTH_COUNTS] = counts_array(p, IMAGES, (int[]){s.objects, 0, s.objects / 2});
    for (size_t i = 0; i < labels->count; i++) {
        labels->v[i] = 1 + below(p, s.classes);
        for (size_t axis = 0; axis < 2; axis++) {
            const int side = 2 + 2 * below(p, 24), from = below(p, (axis ? 64 : 96) - side + 1);
            boxes->v[4 * i + axis] = from;
            boxes->v[4 * i + 2 + axis] = from + side;
        }
    }
}

static void yolo_loss_and_its_gradient_match_the_reference(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    for (size_t i = 0; i < MT_COUNT(settings); i++) {
        op_case c = yolo_case(p, MT_OP_YOLO_LOSS, settings[i]);
        c.op.yolo.dtype = b->dtype;
        add_truth(p, &c, settings[i]);
        const mt_pass_controls controls = {.loss_scale = i % 2 ? 256 : 1};
        if (i % 2) c.in[MT_YOLO_CONTROLS] = struct_array(p, &controls, sizeof controls);
        array *terms = c.expected[MT_LOSS_OUT_TERMS] = zeros(p, mt_vector(MT_F32, 3));
        for (int level = 0; level < settings[i].levels; level++)
            solve_level(p, &c, level, c.op.yolo.rule.gradient_gain * controls.loss_scale);
        for (size_t t = 0; t < terms->count; t++)
            terms->error[t] = roundings(32, terms->v[t]);
        check_op(b, &c);
    }
}

/* The first two boxes overlap, so the second survives only in the class that the first lacks. */
static void yolo_detections_are_only_clipped_and_suppressed(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    const mt_image_info info = {.height = 40, 40, 80, 80};
    op_case c = {.op = {.kind = MT_OP_DETECTIONS,
                        .detect = {.classes = 3,
                                   .limit = 4,
                                   .score_threshold = 0.125F,
                                   .nms_iou = 0.5F,
                                   .min_side = 1,
                                   .decoded = true}}};
    c.in[MT_DETECT_SCORES] =
        array_of(p, mt_list(MT_F32, 3, 1, 2), (double[]){0.75, 0.125, 0.5, 0.25, 0, 1});
    c.in[MT_DETECT_BOXES] = array_of(p, mt_list(MT_F32, 1, 3, 4),
                                     (double[]){0, 0, 10, 10, 1, 0, 11, 10, 30, -5, 50, 8});
    c.in[MT_DETECT_COUNTS] = counts_array(p, 1, (int[]){3});
    c.in[MT_DETECT_INFOS] = struct_array(p, &info, sizeof info);
    c.expected[MT_DETECT_OUT_BOXES] = array_of(
        p, mt_list(MT_F32, 1, 4, 4), (double[16]){60, 0, 80, 16, 0, 0, 20, 20, 2, 0, 22, 20});
    c.expected[MT_DETECT_OUT_SCORES] =
        array_of(p, mt_list(MT_F32, 1, 4, 1), (double[]){1, 0.75, 0.25, 0});
    c.expected[MT_DETECT_OUT_LABELS] =
        array_of(p, mt_list(MT_I32, 1, 4, 1), (double[]){2, 1, 2, 0});
    c.expected[MT_DETECT_OUT_COUNTS] = counts_array(p, 1, (int[]){3});
    check_op(b, &c);
}

static const struct CMUnitTest tests[] = {
    op_test(yolo_boxes_and_scores_match_the_reference),
    typed_op_test(yolo_loss_and_its_gradient_match_the_reference),
    op_test(yolo_detections_are_only_clipped_and_suppressed),
};
const topic yolo_topic = {tests, MT_COUNT(tests)};
