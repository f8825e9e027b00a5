/* ANCHORS, and the two ops that decode boxes and suppress overlaps: PROPOSALS and DETECTIONS. */
#include "geometry.h"
#include "harness.h"

#include <float.h>

#include <stdlib.h>

enum { IMAGES = 3 };
/* The last is letterboxed. */
static const mt_image_info infos[IMAGES] = {
    {100, 140, 333, 500, 0, {0}}, {61, 140, 61, 140, 1, {0}}, {100, 45, 40, 19, 2, {3, 8, 4, 9}}};

typedef struct {
    double box[4], box_error;
    double score, score_error;
    int index, group; /* only candidates of one group suppress each other */
} candidate;

static int best_first(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->index != b->index ? a->index - b->index : a->group - b->group;
}

static double picture_start(mt_image_info image, int axis)
{
    return axis ? image.bars.top : image.bars.left;
}

static double picture_end(mt_image_info image, int axis)
{
    return axis ? image.height - image.bars.bottom : image.width - image.bars.right;
}

/* Decodes and clips the box; returns whether both sides are long enough. */
static bool place(candidate *to, const double *from, const double *deltas, mt_delta_weights weights,
                  mt_image_info image, double min_side)
{
    for (int axis = 0; axis < 2; axis++) {
        const double move = deltas[axis] / weights.centre * side(from, axis);
        const double growth = fmin(deltas[axis + 2] / weights.size, log(1000.0 / 16));
        const double half = exp(growth) * side(from, axis) / 2;
        const double middle = centre(from, axis) + move;
        const double start = picture_start(image, axis), end = picture_end(image, axis);
        to->box[axis] = fmin(fmax(middle - half, start), end);
        to->box[axis + 2] = fmin(fmax(middle + half, start), end);
        const double parts = fabs(centre(from, axis)) + fabs(move) + half * (1 + fabs(growth));
        to->box_error = fmax(to->box_error, roundings(6, parts));
    }
    return side(to->box, 0) >= min_side && side(to->box, 1) >= min_side;
}

/* Sorts the list, leaves the best survivors at its front and returns their number. */
static int suppress(candidate *list, int count, double threshold, int limit)
{
    qsort(list, (size_t)count, sizeof *list, best_first);
    int kept = 0;
    for (int i = 0; i < count && kept < limit; i++) {
        bool covered = false;
        for (int k = 0; k < kept; k++)
            covered |= list[k].group == list[i].group && iou(list[k].box, list[i].box) > threshold;
        if (!covered) list[kept++] = list[i];
    }
    return kept;
}

static void expect_candidate(op_case *c, int n, int slot, const candidate *kept,
                             const double scale[2])
{
    array *boxes = c->expected[0], *scores = c->expected[1];
    for (int k = 0; k < 4; k++)
        expect(boxes, offset(boxes, n, slot, 0, k), kept->box[k] * scale[k % 2],
               (kept->box_error + roundings(2, fabs(kept->box[k]))) * scale[k % 2]);
    expect(scores, offset(scores, n, slot, 0, 0), kept->score, kept->score_error);
}

/* In the original image's pixels. */
static void expect_result(op_case *c, int n, int slot, const candidate *kept, int label)
{
    candidate moved = *kept;
    double scale[2] = {infos[n].original_width, infos[n].original_height};
    for (int axis = 0; axis < 2; axis++) {
        const double start = picture_start(infos[n], axis);
        moved.box[axis] -= start;
        moved.box[axis + 2] -= start;
        scale[axis] /= picture_end(infos[n], axis) - start;
    }
    expect_candidate(c, n, slot, &moved, scale);
    *item(c->expected[MT_DETECT_OUT_LABELS], n, slot) = label;
}

/* Puts NaN, infinities and huge values into image 0, whose result is then left open. */
static void spoil_first_image(pool *p, array *scores, int one_in)
{
    const double junk[] = {NAN, -NAN, INFINITY, -INFINITY, 0x1p127, -0x1p127};
    for (size_t i = 0; i < scores->count / IMAGES; i++)
        if (below(p, one_in) == 0) scores->v[i] = junk[below(p, MT_COUNT(junk))];
}

/* The other images must be unharmed, and image 0 must still get a list of real boxes. */
static void check_spoiled(bench *b, op_case *c, int counts_output, double width, double height)
{
    for (int o = 0; o <= counts_output; o++)
        for (size_t i = 0; i < c->expected[o]->count / IMAGES; i++)
            c->expected[o]->error[i] = INFINITY;
    check_op(b, c);
    const array *boxes = c->actual[0];
    const int count = (int)c->actual[counts_output]->v[0];
    assert_in_range(count, 0, boxes->shape.h);
    for (int i = 0; i < boxes->shape.h; i++)
        for (int axis = 0; axis < 2; axis++) {
            const double *box = item(boxes, 0, i), end = i >= count ? 0 : axis ? height : width;
            assert_true(box[axis] >= 0 && side(box, axis) >= 0);
            assert_true(box[axis + 2] <= end + roundings(2, end));
        }
}

/* Strides differ between the axes, as they do where a map's size was rounded up. */
static mt_anchor_attributes pyramid(int levels, int anchors)
{
    mt_anchor_attributes grid = {.levels = levels, .anchors = anchors};
    for (int l = 0; l < levels; l++) {
        grid.level[l].height = (12 >> l) + 1;
        grid.level[l].width = (16 >> l) + 1;
        grid.level[l].stride_y = (8 << l) - l;
        grid.level[l].stride_x = 8 << l;
        for (int a = 0; a < anchors; a++) {
            const float x = (float)((16 + 2 * a) << l), y = (float)((24 - 2 * (a % 11)) << l);
            grid.level[l].base[a] = (mt_box){-x, -y, x, y + 1};
        }
    }
    return grid;
}

static array *anchor_boxes(pool *p, const mt_anchor_attributes *grid)
{
    int total = 0;
    for (int l = 0; l < grid->levels; l++)
        total += grid->level[l].height * grid->level[l].width * grid->anchors;
    array *boxes = zeros(p, mt_list(MT_F32, 1, total, 4));
    for (int l = 0, i = 0; l < grid->levels; l++)
        for (int row = 0; row < grid->level[l].height; row++)
            for (int column = 0; column < grid->level[l].width; column++)
                for (int a = 0; a < grid->anchors; a++) {
                    const mt_box base = grid->level[l].base[a];
                    const double x = column * grid->level[l].stride_x;
                    const double y = row * grid->level[l].stride_y;
                    set_box(item(boxes, 0, i++), base.x1 + x, base.y1 + y, base.x2 + x,
                            base.y2 + y);
                }
    return boxes;
}

static void anchors_go_by_level_row_column_and_shape(void **state)
{
    bench *b = begin(state);
    const mt_anchor_attributes grids[] = {pyramid(1, 1), pyramid(3, 3),
                                          pyramid(MT_MAX_LEVELS, MT_MAX_ANCHORS)};
    for (size_t i = 0; i < MT_COUNT(grids); i++)
        check_op(b, &(op_case){.op = {.kind = MT_OP_ANCHORS, .anchors = grids[i]},
                               .expected = {anchor_boxes(&b->pool, &grids[i])}});
}

static void propose_image(pool *p, op_case *c, int n)
{
    const mt_proposal_attributes rule = c->op.proposals;
    const array *anchors = c->in[MT_PROPOSALS_ANCHORS];
    candidate *list = pool_take(p, (size_t)anchors->shape.h, sizeof *list);
    int count = 0, first = 0;
    for (int l = 0; l < MT_MAX_LEVELS && c->in[MT_PROPOSALS_LEVELS + l]; l++) {
        const array *map = c->in[MT_PROPOSALS_LEVELS + l];
        const int total = map->shape.h * map->shape.w * rule.anchors;
        candidate *level = list + count;
        for (int i = 0; i < total; i++) {
            const double logit = map->v[offset(map, n, 0, i / rule.anchors, i % rule.anchors)];
            level[i] = (candidate){.score = logit, .index = first + i, .group = l};
        }
        qsort(level, (size_t)total, sizeof *level, best_first);
        for (int rank = 0; rank < total && rank < rule.pre_nms; rank++) {
            const int i = level[rank].index - first;
            const double *deltas =
                map->v + offset(map, n, 0, i / rule.anchors, rule.anchors + 4 * (i % rule.anchors));
            if (place(&level[rank], item(anchors, 0, first + i), deltas, (mt_delta_weights){1, 1},
                      infos[n], rule.min_side))
                list[count++] = level[rank];
        }
        first += total;
    }
    count = suppress(list, count, rule.nms_iou, rule.post_nms);
    c->expected[MT_PROPOSALS_OUT_COUNTS]->v[n] = count;
    for (int i = 0; i < count; i++)
        expect_candidate(c, n, i, &list[i], (double[]){1, 1});
}

typedef enum {
    SMOOTH, /* nothing ties */
    TIED,   /* few distinct scores and no deltas, so that scores, IoUs and thresholds tie */
    EXTREME /* deltas that pass the cap on growth, or leave the image */
} flavour;

/* Rows of `logits` logits, their deltas, and padding that must not be read. */
static array *random_scores(pool *p, mt_tensor shape, int logits, flavour kind, double delta_size)
{
    array *scores = zeros(p, shape);
    const double size = kind == TIED ? 0 : kind == EXTREME ? 12 * delta_size : delta_size;
    for (size_t i = 0; i < scores->count; i++) {
        const int k = (int)(i % (size_t)shape.c);
        const double logit = kind == TIED ? 2 * rint(uniform(p, -1, 1)) : uniform(p, -4, 4);
        const double value = k < logits ? logit : k < 5 * logits ? uniform(p, -size, size) : NAN;
        scores->v[i] = round_to(MT_F32, value);
    }
    return scores;
}

static op_case proposal_case(pool *p, mt_proposal_attributes rule, int levels, flavour kind)
{
    const mt_anchor_attributes grid = pyramid(levels, rule.anchors);
    op_case c = {.op = {.kind = MT_OP_PROPOSALS, .proposals = rule},
                 .in = {anchor_boxes(p, &grid), struct_array(p, infos, sizeof infos)},
                 .expected = {zeros(p, mt_list(MT_F32, IMAGES, rule.post_nms, 4)),
                              zeros(p, mt_list(MT_F32, IMAGES, rule.post_nms, 1)),
                              zeros(p, mt_vector(MT_I32, IMAGES))}};
    for (int l = 0; l < levels; l++) {
        const mt_tensor map = {MT_F32, IMAGES, grid.level[l].height, grid.level[l].width,
                               5 * rule.anchors + levels % 2};
        c.in[MT_PROPOSALS_LEVELS + l] = random_scores(p, map, rule.anchors, kind, 0.5);
    }
    for (int n = 0; n < IMAGES; n++)
        propose_image(p, &c, n);
    return c;
}

static void check_proposals(bench *b, flavour kind)
{
    const struct {
        mt_proposal_attributes rule;
        int levels;
    } cases[] = {
        {{3, 100, 50, 0.7F, .min_side = 1e-3F},
         5}, /* the list fills; coarse levels have under pre_nms */
        {{3, 2000, 1000, 0.7F, .min_side = 1e-3F}, 4}, /* fewer anchors than either limit */
        {{1, 67, 300, 0.5F, .min_side = 16},
         1}, /* sides and IoUs that meet their thresholds exactly */
        {{MT_MAX_ANCHORS, 333, 77, 0.25F, .min_side = 8}, 2},
        {{2, 40, 200, 1, .min_side = 1}, 3}, /* nothing is suppressed */
        {{3, 1, 1, 0.7F, .min_side = 1e-3F}, 2},
        {{3, 50, 20, 0.7F, .min_side = 1000}, 2}, /* nothing is left */
    };
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        op_case c = proposal_case(&b->pool, cases[i].rule, cases[i].levels, kind);
        check_op(b, &c);
    }
}

static void proposals_decode_clip_and_suppress(void **state)
{
    check_proposals(begin(state), SMOOTH);
}

static void proposals_break_ties_by_index(void **state)
{
    check_proposals(begin(state), TIED);
}

static void proposals_bear_extreme_deltas(void **state)
{
    check_proposals(begin(state), EXTREME);
}

static void proposals_may_take_pairs_of_scores(void **state)
{
    bench *b = begin(state);
    const mt_proposal_attributes rule = {2, 40, 120, 1, 1, .paired = true};
    op_case c = proposal_case(&b->pool, rule, 3, SMOOTH);
    for (array **map = &c.in[MT_PROPOSALS_LEVELS]; *map; map++)
        *map = paired(&b->pool, *map, rule.anchors, 1, 2);
    check_op(b, &c);
}

static void check_suppress(bench *b, int capacity, mt_suppress_attributes rule)
{
    pool *p = &b->pool;
    int counts[IMAGES] = {capacity};
    counts[IMAGES - 1] = capacity / 2;
    array *boxes = grid_boxes(p, IMAGES, capacity, 200, 40, 4);
    array *logits = zeros(p, mt_list(MT_F32, IMAGES, capacity, 1));
    array *kept = zeros(p, mt_list(MT_F32, IMAGES, rule.limit, 4));
    array *kept_logits = zeros(p, mt_list(MT_F32, IMAGES, rule.limit, 1));
    array *kept_counts = zeros(p, mt_vector(MT_I32, IMAGES));
    for (int n = 0; n < IMAGES; n++)
        for (int i = 0, count = 0; i < counts[n]; i++) {
            const double logit = *item(logits, n, i) = 4 - floor(8.0 * i / capacity);
            bool stays = logit > rule.least_logit && count < rule.limit;
            for (int k = 0; k < count; k++)
                stays &= iou(item(kept, n, k), item(boxes, n, i)) <= rule.nms_iou;
            if (!stays) continue;
            memcpy(item(kept, n, count), item(boxes, n, i), sizeof(double[4]));
            *item(kept_logits, n, count) = logit;
            kept_counts->v[n] = ++count;
        }
    check_op(b, &(op_case){.op = {.kind = MT_OP_SUPPRESS, .suppress = rule},
                           .in = {boxes, logits, counts_array(p, IMAGES, counts)},
                           .expected = {kept, kept_logits, kept_counts}});
}

static void suppress_keeps_likely_boxes_that_stand_apart(void **state)
{
    bench *b = begin(state);
    check_suppress(b, 300, (mt_suppress_attributes){400, -1, 0.25F});
    check_suppress(b, 300, (mt_suppress_attributes){33, -9, 0.5F});
    check_suppress(b, 5, (mt_suppress_attributes){5, 4, 0.3F}); /* nothing is left */
}

static void proposals_survive_nan(void **state)
{
    bench *b = begin(state);
    for (int one_in = 1; one_in < 100; one_in *= 4) {
        op_case c = proposal_case(
            &b->pool, (mt_proposal_attributes){3, 100, 150, 0.7F, .min_side = 1e-3F}, 3, SMOOTH);
        for (int l = 0; l < 3; l++)
            spoil_first_image(&b->pool, c.in[MT_PROPOSALS_LEVELS + l], one_in);
        check_spoiled(b, &c, MT_PROPOSALS_OUT_COUNTS, infos[0].width, infos[0].height);
    }
}

static void proposal_results_are_rescaled_and_scored(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    enum { CAPACITY = 300 };
    array *boxes = grid_boxes(p, IMAGES, CAPACITY, 96, 64, 1);
    array *logits = random_array(p, mt_list(MT_F32, IMAGES, CAPACITY, 1), -30, 30);
    array *counts = counts_array(p, IMAGES, (int[]){CAPACITY, 0, 17});
    op_case c = {.op.kind = MT_OP_PROPOSAL_RESULTS,
                 .in = {boxes, logits, counts, struct_array(p, infos, sizeof infos)},
                 .expected = {zeros(p, boxes->shape), zeros(p, logits->shape),
                              zeros(p, mt_with_dtype(logits->shape, MT_I32)), counts}};
    spoil_past_counts(p, boxes, counts, CAPACITY);
    spoil_past_counts(p, logits, counts, CAPACITY);
    for (int n = 0; n < IMAGES; n++)
        for (int i = 0; i < counts->v[n]; i++) {
            candidate proposed = {.score = 1 / (1 + exp(-*item(logits, n, i)))};
            proposed.score_error = roundings(6, proposed.score);
            memcpy(proposed.box, item(boxes, n, i), sizeof proposed.box);
            expect_result(&c, n, i, &proposed, 1);
        }
    check_op(b, &c);
}

static void detect_image(pool *p, op_case *c, int n)
{
    const mt_detect_attributes rule = c->op.detect;
    const array *boxes = c->in[MT_DETECT_BOXES];
    candidate *list = pool_take(p, (size_t)boxes->shape.h * (size_t)rule.classes, sizeof *list);
    int count = 0;
    for (int i = 0; i < c->in[MT_DETECT_COUNTS]->v[n]; i++) {
        const double *row = item(c->in[MT_DETECT_SCORES], n * boxes->shape.h + i, 0);
        double sum = 0, widest = 0;
        for (int k = 0; k < rule.classes; k++) {
            sum += exp(row[k]);
            widest = fmax(widest, fabs(row[k]));
        }
        for (int k = 1; k < rule.classes; k++) {
            const int column = k - rule.background_last;
            candidate found = {.score = exp(row[column]) / sum, .index = i, .group = k};
            found.score_error = roundings(rule.classes + 4 * widest + 6, found.score);
            if (found.score > rule.score_threshold &&
                place(&found, item(boxes, n, i), &row[rule.classes + 4 * column], rule.weights,
                      infos[n], rule.min_side))
                list[count++] = found;
        }
    }
    count = suppress(list, count, rule.nms_iou, rule.limit);
    c->expected[MT_DETECT_OUT_COUNTS]->v[n] = count;
    array *resized = c->expected[MT_DETECT_OUT_RESIZED];
    for (int i = 0; i < count; i++) {
        expect_result(c, n, i, &list[i], list[i].group);
        for (int k = 0; resized && k < 4; k++)
            expect(resized, offset(resized, n, i, 0, k), list[i].box[k], list[i].box_error);
    }
}

static op_case detection_case(pool *p, mt_detect_attributes rule, int capacity,
                              const int counts[IMAGES], flavour kind)
{
    const int used = 5 * rule.classes - 4 * rule.background_last;
    const mt_tensor rows = {MT_F32, IMAGES * capacity, 1, 1, used + rule.classes % 2};
    array *scores = random_scores(p, rows, rule.classes, kind, 2.5);
    /* Probabilities are sure to tie only where the logits are the same and in the same order. */
    for (int i = 1; kind == TIED && i < rows.n; i++)
        memcpy(item(scores, i, 0), item(scores, 0, 0), (size_t)rule.classes * sizeof(double));
    op_case c = {.op = {.kind = MT_OP_DETECTIONS, .detect = rule},
                 .in = {scores, grid_boxes(p, IMAGES, capacity, 96, 64, 8),
                        counts_array(p, IMAGES, counts), struct_array(p, infos, sizeof infos)},
                 .expected = {zeros(p, mt_list(MT_F32, IMAGES, rule.limit, 4)),
                              zeros(p, mt_list(MT_F32, IMAGES, rule.limit, 1)),
                              zeros(p, mt_list(MT_I32, IMAGES, rule.limit, 1)),
                              zeros(p, mt_vector(MT_I32, IMAGES))}};
    if (rule.resized_boxes) c.expected[MT_DETECT_OUT_RESIZED] = zeros(p, c.expected[0]->shape);
    spoil_past_counts(p, c.in[MT_DETECT_SCORES], c.in[MT_DETECT_COUNTS], capacity);
    spoil_past_counts(p, c.in[MT_DETECT_BOXES], c.in[MT_DETECT_COUNTS], capacity);
    for (int n = 0; n < IMAGES; n++)
        detect_image(p, &c, n);
    return c;
}

static void check_detections(bench *b, flavour kind)
{
    const struct {
        mt_detect_attributes rule;
        int capacity, counts[IMAGES];
    } cases[] = {
        {{5, 100, {10, 5}, 0.05F, 0.5F, 0.01F, false, true, false}, 131, {131, 0, 40}},
        {{2, 7, {10, 5}, 0, 0.25F, 16, false, false, false}, 50, {50, 1, 49}},
        {{6, 60, {10, 5}, 0.05F, 0.5F, FLT_MIN, true, true, false}, 41, {41, 0, 17}},
        {{91, 100, {10, 5}, 0.02F, 0.5F, 0.01F, false, false, false}, 33, {20, 33, 3}},
        {{4, 500, {8, 4}, 0, 0.5F, 0.01F, false, false, false},
         37,
         {37, 37, 37}}, /* the list cannot fill */
        {{3, 10, {10, 5}, 1, 0.5F, 0.01F, false, false, false},
         9,
         {9, 9, 9}}, /* no score is high enough */
    };
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        op_case c =
            detection_case(&b->pool, cases[i].rule, cases[i].capacity, cases[i].counts, kind);
        check_op(b, &c);
    }
}

static void detections_decode_suppress_and_rescale(void **state)
{
    check_detections(begin(state), SMOOTH);
}

static void detections_break_ties_by_box_then_class(void **state)
{
    check_detections(begin(state), TIED);
}

static void detections_bear_extreme_deltas(void **state)
{
    check_detections(begin(state), EXTREME);
}

/* Only a tiny box can grow by the whole cap without the image's edges hiding it. */
static void decoding_caps_growth(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    const double box[] = {20, 30, 20.25, 30.5};

    op_case rpn =
        proposal_case(p, (mt_proposal_attributes){1, 1, 1, 0.7F, .min_side = 1e-3F}, 1, TIED);
    memcpy(item(rpn.in[MT_PROPOSALS_ANCHORS], 0, 0), box, sizeof box);
    for (int n = 0; n < IMAGES; n++) {
        memcpy(item(rpn.in[MT_PROPOSALS_LEVELS], n, 0), (double[]){9, 0, 0, 5, 100},
               5 * sizeof *box);
        propose_image(p, &rpn, n);
    }
    check_op(b, &rpn);

    const mt_detect_attributes rule = {2, 1, {10, 5}, 0, 0.5F, 0.01F, false, false, false};
    op_case head = detection_case(p, rule, 1, (int[]){1, 1, 1}, TIED);
    for (int n = 0; n < IMAGES; n++) {
        double *deltas = item(head.in[MT_DETECT_SCORES], n, 0) + rule.classes + 4;
        deltas[2] = 20; /* under the cap once unweighted */
        deltas[3] = 25;
        memcpy(item(head.in[MT_DETECT_BOXES], n, 0), box, sizeof box);
        detect_image(p, &head, n);
    }
    check_op(b, &head);
}

static void detections_survive_nan(void **state)
{
    bench *b = begin(state);
    const mt_detect_attributes rule = {5, 100, {10, 5}, 0.05F, 0.5F, 0.01F, false, false, false};
    for (int one_in = 1; one_in < 100; one_in *= 4) {
        op_case c = detection_case(&b->pool, rule, 60, (int[]){60, 60, 9}, SMOOTH);
        spoil_first_image(&b->pool, c.in[MT_DETECT_SCORES], one_in);
        check_spoiled(b, &c, MT_DETECT_OUT_COUNTS, infos[0].original_width,
                      infos[0].original_height);
        for (int i = 0; i < c.actual[MT_DETECT_OUT_COUNTS]->v[0]; i++) {
            const double score = c.actual[MT_DETECT_OUT_SCORES]->v[i];
            assert_true(score > rule.score_threshold && score <= 1);
            assert_in_range((int)c.actual[MT_DETECT_OUT_LABELS]->v[i], 1, rule.classes - 1);
        }
    }
}

static const struct CMUnitTest tests[] = {
    op_test(anchors_go_by_level_row_column_and_shape),
    op_test(proposals_decode_clip_and_suppress),
    op_test(proposals_break_ties_by_index),
    op_test(proposals_bear_extreme_deltas),
    op_test(proposals_may_take_pairs_of_scores),
    op_test(suppress_keeps_likely_boxes_that_stand_apart),
    op_test(proposals_survive_nan),
    op_test(proposal_results_are_rescaled_and_scored),
    op_test(detections_decode_suppress_and_rescale),
    op_test(detections_break_ties_by_box_then_class),
    op_test(detections_bear_extreme_deltas),
    op_test(decoding_caps_growth),
    op_test(detections_survive_nan),
};
const topic suppression_topic = {tests, MT_COUNT(tests)};
