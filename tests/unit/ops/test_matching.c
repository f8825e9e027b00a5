/* From boxes and truth to training targets: APPEND_BOXES, MATCH, SAMPLE and TARGETS. */
#include "geometry.h"
#include "harness.h"

#include <stdlib.h>

static const mt_match_attributes rpn_rule = {0.7F, 0.3F, true}, head_rule = {0.5F, 0.5F, false};

static void append_boxes_puts_truth_after_the_boxes(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    enum { IMAGES = 5, BOXES = 11, TRUTHS = 3 };
    const int counts[IMAGES] = {4, BOXES, 0, 0, 7}, truth_counts[IMAGES] = {2, TRUTHS, 1, 0, 0};
    op_case c = {.op.kind = MT_OP_APPEND_BOXES,
                 .expected = {zeros(p, mt_list(MT_F32, IMAGES, BOXES + TRUTHS, 4)),
                              zeros(p, mt_vector(MT_I32, IMAGES))}};
    array *boxes = c.in[MT_PAIR_BOXES] = grid_boxes(p, IMAGES, BOXES, 500, 100, 1);
    array *truth = c.in[MT_PAIR_TRUTH] = grid_boxes(p, IMAGES, TRUTHS, 500, 100, 1);
    c.in[MT_PAIR_COUNTS] = counts_array(p, IMAGES, counts);
    c.in[MT_PAIR_TRUTH_COUNTS] = counts_array(p, IMAGES, truth_counts);
    spoil_past_counts(p, boxes, c.in[MT_PAIR_COUNTS], BOXES);
    spoil_past_counts(p, truth, c.in[MT_PAIR_TRUTH_COUNTS], TRUTHS);
    for (int n = 0; n < IMAGES; n++) {
        c.expected[MT_LIST_OUT_COUNTS]->v[n] = counts[n] + truth_counts[n];
        for (int i = 0; i < counts[n] + truth_counts[n]; i++)
            memcpy(item(c.expected[MT_LIST_OUT_ITEMS], n, i),
                   i < counts[n] ? item(boxes, n, i) : item(truth, n, i - counts[n]),
                   4 * sizeof(double));
    }
    check_op(b, &c);
}

/* Boxes may be shared by all images. */
static const double *box_of(const array *boxes, int n, int i)
{
    return item(boxes, boxes->shape.n == 1 ? 0 : n, i);
}

static void match_image(pool *p, op_case *c, int n)
{
    const array *boxes = c->in[MT_PAIR_BOXES], *truth = c->in[MT_PAIR_TRUTH];
    const int count = c->in[MT_PAIR_COUNTS] ? (int)c->in[MT_PAIR_COUNTS]->v[n] : boxes->shape.h;
    const int truths = (int)c->in[MT_PAIR_TRUTH_COUNTS]->v[n];
    double *highest = pool_take(p, (size_t)truths, sizeof *highest);
    for (int t = 0; t < truths; t++)
        for (int i = 0; i < count; i++)
            highest[t] = fmax(highest[t], iou(box_of(boxes, n, i), item(truth, n, t)));

    for (int i = 0; i < boxes->shape.h; i++) {
        double best = -1, *match = item(c->expected[0], n, i);
        bool kept = false;
        *match = i < count ? MT_NEGATIVE : MT_IGNORED;
        if (i >= count || truths == 0) continue;
        for (int t = 0; t < truths; t++) {
            const double overlap = iou(box_of(boxes, n, i), item(truth, n, t));
            kept |= c->op.match.keep_best && overlap > 0 && overlap == highest[t];
            if (overlap > best) best = overlap, *match = t;
        }
        if (!kept && best < c->op.match.positive_iou)
            *match = best < c->op.match.negative_iou ? MT_NEGATIVE : MT_IGNORED;
    }
}

static const array *check_match(bench *b, mt_match_attributes rule, array *boxes, const int *counts,
                                array *truth, const int *truth_counts)
{
    pool *p = &b->pool;
    const int images = truth->shape.n;
    op_case c = {.op = {.kind = MT_OP_MATCH, .match = rule},
                 .in = {[MT_PAIR_BOXES] = boxes,
                        [MT_PAIR_COUNTS] = counts ? counts_array(p, images, counts) : NULL,
                        [MT_PAIR_TRUTH] = truth,
                        [MT_PAIR_TRUTH_COUNTS] = counts_array(p, images, truth_counts)},
                 .expected = {zeros(p, mt_list(MT_I32, images, boxes->shape.h, 1))}};
    for (int n = 0; n < images; n++)
        match_image(p, &c, n);
    check_op(b, &c);
    return c.actual[0];
}

static void assert_values(const array *a, const int *values, size_t count)
{
    assert_int_equal(a->count, count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal((int)a->v[i], values[i]);
}

static void match_follows_the_rules_in_a_worked_example(void **state)
{
    bench *b = begin(state);
    const float truth[][4] = {{0, 0, 10, 10},    {0, 0, 10, 10},    {100, 0, 110, 10},
                              {200, 0, 210, 10}, {209, 0, 229, 10}, {900, 900, 910, 910}};
    const float boxes[][4] = {
        {0, 0, 10, 10},    /* truths 0 and 1 tie */
        {0, 0, 10, 7},     /* exactly 0.7 */
        {0, 0, 10, 5},     /* exactly 0.5 */
        {0, 0, 10, 3},     /* exactly 0.3 */
        {0, 0, 10, 2},     /* too little */
        {100, 0, 110, 1},  /* the best that truth 2 has, */
        {100, 9, 110, 10}, /* and as good */
        {200, 0, 210, 10}, /* truth 3 itself */
        {206, 0, 212, 10}, /* the best for truth 4, but closer to truth 3 */
        {5, 5, 5, 5},      /* no area; like all the others it ties for truth 5, at 0 */
    };
    const int rpn[] = {0, 0, MT_IGNORED, MT_IGNORED, MT_NEGATIVE, 2, 2, 3, 3, MT_NEGATIVE};
    const int head[] = {0, 0, 0, -1, -1, -1, -1, 3, -1, -1};
    array *truth_list = array_from_bytes(&b->pool, mt_list(MT_F32, 1, 6, 4), truth);
    array *box_list = array_from_bytes(&b->pool, mt_list(MT_F32, 1, 10, 4), boxes);
    assert_values(check_match(b, rpn_rule, box_list, NULL, truth_list, (int[]){6}), rpn, 10);
    assert_values(check_match(b, head_rule, box_list, NULL, truth_list, (int[]){6}), head, 10);
}

/* Past the counts lie first boxes that would match well, then junk. */
static void match_handles_batches_ties_and_counts(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    enum { IMAGES = 5, BOXES = 1237, TRUTHS = 19 };
    const int counts[IMAGES] = {BOXES, 33, 0, 500, 1}, truths[IMAGES] = {TRUTHS, 7, 3, 0, 1};
    const mt_match_attributes rules[] = {rpn_rule, head_rule, {0.5F, 0.25F, false}};
    array *shared = grid_boxes(p, 1, BOXES, 96, 48, 8);
    array *own = grid_boxes(p, IMAGES, BOXES, 96, 48, 8);
    array *truth = grid_boxes(p, IMAGES, TRUTHS, 128, 64, 4);
    for (int round = 0; round < 2; round++) {
        for (size_t r = 0; r < MT_COUNT(rules); r++) {
            check_match(b, rules[r], shared, NULL, truth, truths);
            check_match(b, rules[r], shared, counts, truth, truths);
            check_match(b, rules[r], own, counts, truth, truths);
        }
        spoil_past_counts(p, own, counts_array(p, IMAGES, counts), BOXES);
        spoil_past_counts(p, truth, counts_array(p, IMAGES, truths), TRUTHS);
    }
}

static void match_handles_2000_truths(void **state)
{
    bench *b = begin(state);
    array *boxes = grid_boxes(&b->pool, 1, 3001, 600, 32, 4);
    array *truth = grid_boxes(&b->pool, 2, 2000, 600, 32, 2);
    check_match(b, rpn_rule, boxes, NULL, truth, (int[]){2000, 5});
}

static void the_reference_philox_gives_the_published_answers(void **state)
{
    (void)state;
    uint32_t zero[4] = {0}, pi[4] = {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344};
    philox(zero, 0);
    philox(pi, 0x299f31d0a4093822);
    assert_memory_equal(zero, ((uint32_t[]){0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}), 16);
    assert_memory_equal(pi, ((uint32_t[]){0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}), 16);
}

typedef struct {
    uint32_t word;
    int box;
} draw;

static int by_word_then_box(const void *left, const void *right)
{
    const draw *a = left, *b = right;
    return a->word != b->word ? (a->word < b->word ? -1 : 1) : a->box - b->box;
}

static void sample_image(pool *p, op_case *c, int n, uint64_t position)
{
    const mt_sample_attributes rule = c->op.sample;
    const int boxes = c->in[MT_SAMPLE_MATCHES]->shape.h;
    const double *matches = item(c->in[MT_SAMPLE_MATCHES], n, 0);
    draw *draws = pool_take(p, (size_t)boxes, sizeof *draws);
    bool *picked = pool_take(p, (size_t)boxes, sizeof *picked);
    for (int i = 0; i < boxes; i++) {
        uint32_t block[4] = {(uint32_t)i / 4, rule.purpose, (uint32_t)position,
                             (uint32_t)(position >> 32)};
        philox(block, rule.seed);
        draws[i] = (draw){block[i % 4], i};
    }
    qsort(draws, (size_t)boxes, sizeof *draws, by_word_then_box);
    int count = 0;
    for (int i = 0; i < boxes && count < rule.positives; i++)
        if (matches[draws[i].box] >= 0) picked[draws[i].box] = true, count++;
    for (int i = 0; i < boxes && count < rule.samples; i++)
        if (matches[draws[i].box] == MT_NEGATIVE) picked[draws[i].box] = true, count++;

    c->expected[MT_LIST_OUT_COUNTS]->v[n] = count;
    double *pick = item(c->expected[MT_LIST_OUT_ITEMS], n, 0);
    for (int i = 0; i < boxes; i++)
        if (picked[i]) *pick++ = i;
}

static const array *check_sample(bench *b, mt_sample_attributes rule, array *matches,
                                 uint64_t first_position)
{
    pool *p = &b->pool;
    const int images = matches->shape.n;
    mt_image_info *infos = pool_take(p, (size_t)images, sizeof *infos);
    op_case c = {.op = {.kind = MT_OP_SAMPLE, .sample = rule},
                 .in = {[MT_SAMPLE_MATCHES] = matches},
                 .expected = {random_array(p, mt_list(MT_I32, images, rule.samples, 1), -1, -1),
                              zeros(p, mt_vector(MT_I32, images))}};
    for (int n = 0; n < images; n++) {
        infos[n].position = first_position + (uint64_t)n;
        sample_image(p, &c, n, infos[n].position);
    }
    c.in[MT_SAMPLE_INFOS] = struct_array(p, infos, (size_t)images * sizeof *infos);
    check_op(b, &c);
    return c.actual[MT_LIST_OUT_ITEMS];
}

/* One image for each mix of matched, negative and ignored boxes. */
static array *mixed_matches(pool *p, int boxes)
{
    const double shares[][2] = {{0.3, 0.6}, {0.004, 0.9}, {0, 1}, {1, 0}, {0, 0}, {0.5, 0.003}};
    array *matches = zeros(p, mt_list(MT_I32, MT_COUNT(shares), boxes, 1));
    for (size_t i = 0; i < matches->count; i++) {
        const double *share = shares[i / (size_t)boxes], chance = uniform(p, 0, 1);
        matches->v[i] = chance < share[0]              ? below(p, 3)
                        : chance < share[0] + share[1] ? MT_NEGATIVE
                                                       : MT_IGNORED;
    }
    return matches;
}

static void sample_picks_the_lowest_draws(void **state)
{
    bench *b = begin(state);
    const mt_sample_attributes rules[] = {{256, 128, 0x0123456789ABCDEF, MT_RANDOM_ANCHORS},
                                          {33, 8, 7, MT_RANDOM_ROIS},
                                          {16, 0, 0, MT_RANDOM_ROIS},
                                          {16, 16, UINT64_MAX, MT_RANDOM_ANCHORS}};
    const int box_counts[] = {1, 16, 101, 5003};
    for (size_t r = 0; r < MT_COUNT(rules); r++)
        for (size_t i = 0; i < MT_COUNT(box_counts); i++)
            check_sample(b, rules[r], mixed_matches(&b->pool, box_counts[i]),
                         i % 2 ? UINT32_MAX - 2 : 0);
}

static void sample_is_uniform_over_positions(void **state)
{
    bench *b = begin(state);
    enum { IMAGES = 4000, BOXES = 45, POSITIVES = 3, NEGATIVES = 9 };
    const int kinds[] = {0, MT_NEGATIVE, MT_IGNORED};
    const double chances[] = {POSITIVES / (BOXES / 3.0), NEGATIVES / (BOXES / 3.0), 0};
    array *matches = zeros(&b->pool, mt_list(MT_I32, IMAGES, BOXES, 1));
    for (size_t i = 0; i < matches->count; i++)
        matches->v[i] = kinds[i % 3];
    const mt_sample_attributes rule = {POSITIVES + NEGATIVES, POSITIVES, 5, MT_RANDOM_ROIS};
    const array *picks = check_sample(b, rule, matches, 0);
    int times[BOXES] = {0};
    for (size_t i = 0; i < picks->count; i++)
        times[(int)picks->v[i]]++;
    for (int i = 0; i < BOXES; i++) {
        const double chance = chances[i % 3], deviation = sqrt(IMAGES * chance * (1 - chance));
        if (fabs(times[i] - IMAGES * chance) > 4.5 * deviation)
            fail_msg("box %d was picked %d times, not about %g", i, times[i], IMAGES * chance);
    }
}

static void expect_target(op_case *c, int n, int slot, int pick)
{
    const double *box = box_of(c->in[MT_TARGETS_BOXES], n, pick);
    const int match = (int)*item(c->in[MT_TARGETS_MATCHES], n, pick);
    memcpy(item(c->expected[MT_TARGETS_OUT_BOXES], n, slot), box, 4 * sizeof *box);
    *item(c->expected[MT_TARGETS_OUT_LABELS], n, slot) =
        match < 0 ? 0 : *item(c->in[MT_TARGETS_TRUTH_LABELS], n, match);
    if (match < 0) return;

    const double *truth = item(c->in[MT_TARGETS_TRUTH], n, match);
    const mt_delta_weights weights = c->op.targets.weights;
    array *deltas = c->expected[MT_TARGETS_OUT_DELTAS];
    for (int axis = 0; axis < 2; axis++) { /* sides and centres are exact on the grid */
        const double move = (centre(truth, axis) - centre(box, axis)) / side(box, axis);
        const double growth = log(side(truth, axis) / side(box, axis));
        expect(deltas, offset(deltas, n, slot, 0, axis), weights.centre * move,
               roundings(3, weights.centre * move));
        expect(deltas, offset(deltas, n, slot, 0, axis + 2), weights.size * growth,
               roundings(4, weights.size * (1 + fabs(growth))));
    }
}

static void targets_give_boxes_labels_and_deltas(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    enum { IMAGES = 4, BOXES = 111, TRUTHS = 6, SAMPLES = 37 };
    const int picked[IMAGES] = {SAMPLES, 11, 0, 20}, truths[IMAGES] = {TRUTHS, 2, 3, 0};
    const mt_tensor quads = mt_list(MT_F32, IMAGES, SAMPLES, 4);
    const mt_tensor slots = mt_list(MT_I32, IMAGES, SAMPLES, 1);
    for (int shared = 0; shared < 2; shared++) {
        op_case c = {
            .op = {.kind = MT_OP_TARGETS,
                   .targets = {shared ? (mt_delta_weights){1, 1} : (mt_delta_weights){10, 5}}},
            .expected = {zeros(p, quads), random_array(p, slots, -1, -1), zeros(p, quads)}};
        array *picks = c.in[MT_TARGETS_PICKS] = random_array(p, slots, -1, -1);
        array *matches = c.in[MT_TARGETS_MATCHES] =
            random_array(p, mt_list(MT_I32, IMAGES, BOXES, 1), MT_IGNORED, MT_IGNORED);
        c.in[MT_TARGETS_BOXES] = grid_boxes(p, shared ? 1 : IMAGES, BOXES, 800, 300, 1);
        c.in[MT_TARGETS_TRUTH] = grid_boxes(p, IMAGES, TRUTHS, 800, 300, 1);
        c.in[MT_TARGETS_TRUTH_LABELS] = random_array(p, mt_list(MT_I32, IMAGES, TRUTHS, 1), 1, 90);
        spoil_past_counts(p, c.in[MT_TARGETS_TRUTH], counts_array(p, IMAGES, truths), TRUTHS);
        for (int n = 0; n < IMAGES; n++)
            for (int slot = 0; slot < picked[n]; slot++) {
                const int pick = 3 * slot + below(p, 3);
                *item(picks, n, slot) = pick;
                *item(matches, n, pick) = below(p, truths[n] + 1) - 1;
                expect_target(&c, n, slot, pick);
            }
        check_op(b, &c);
    }
}

/* Marks the hardest anchor of that kind that is still open, and says whether there was one. */
static bool take_hardest(const double *logits, const double *matches, bool *open, bool *picked,
                         int count, bool positive)
{
    int best = -1;
    for (int i = 0; i < count; i++)
        if (open[i] && (positive ? matches[i] >= 0 : matches[i] == MT_NEGATIVE) &&
            (best < 0 || (positive ? logits[i] < logits[best] : logits[i] > logits[best])))
            best = i;
    if (best >= 0) open[best] = false, picked[best] = true;
    return best >= 0;
}

static void check_mine(bench *b, mt_mine_attributes rule, int cells, int one_positive_in)
{
    static const mt_image_info sizes[] = {{.height = 100, .width = 80},
                                          {.height = 40, .width = 120}};
    pool *p = &b->pool;
    const int images = MT_COUNT(sizes), count = 2 * cells * rule.anchors;
    array *anchors = grid_boxes(p, 1, count, 120, 40, 4);
    array *matches = zeros(p, mt_list(MT_I32, images, count, 1));
    array *scores =
        random_array(p, (mt_tensor){MT_F32, images, 2, cells, 6 * rule.anchors + 4}, 9, 9);
    array *picks = random_array(p, mt_list(MT_I32, images, rule.samples, 1), -1, -1);
    array *counts = zeros(p, mt_vector(MT_I32, images));
    for (size_t i = 0; i < anchors->count; i++)
        anchors->v[i] -= 12;
    for (int n = 0; n < images; n++) {
        double *logits = pool_take(p, (size_t)count, sizeof *logits);
        bool *open = pool_take(p, (size_t)count, 1), *picked = pool_take(p, (size_t)count, 1);
        for (int i = 0; i < count; i++) {
            double *pair = scores->v + offset(scores, n, 0, i / rule.anchors, i % rule.anchors);
            pair[0] = below(p, 20), pair[rule.anchors] = below(p, 20); /* many tie */
            logits[i] = pair[rule.anchors] - pair[0];
            *item(matches, n, i) = below(p, one_positive_in) == 0 ? below(p, 2000)
                                   : below(p, 5)                  ? MT_NEGATIVE
                                                                  : MT_IGNORED;
            const double *box = item(anchors, 0, i), ends[] = {sizes[n].width, sizes[n].height};
            open[i] = true, picked[i] = false;
            for (int axis = 0; axis < 2; axis++)
                open[i] &= box[axis] >= -rule.border && box[axis + 2] <= ends[axis] + rule.border &&
                           centre(box, axis) < ends[axis];
        }
        int taken = 0;
        while (taken < rule.positives &&
               take_hardest(logits, item(matches, n, 0), open, picked, count, true))
            taken++;
        while (taken < rule.samples &&
               take_hardest(logits, item(matches, n, 0), open, picked, count, false))
            taken++;
        for (int i = 0; i < count; i++)
            if (picked[i]) *item(picks, n, (int)counts->v[n]++) = i;
    }
    check_op(b, &(op_case){.op = {.kind = MT_OP_MINE, .mine = rule},
                           .in = {matches, struct_array(p, sizes, sizeof sizes), anchors, scores},
                           .expected = {picks, counts}});
}

static void mine_picks_the_hardest_anchors_within_the_image(void **state)
{
    bench *b = begin(state);
    check_mine(b, (mt_mine_attributes){256, 64, 2, 0}, 700, 3);
    check_mine(b, (mt_mine_attributes){32, 8, 3, 8}, 50, 40);  /* negatives fill up */
    check_mine(b, (mt_mine_attributes){64, 16, 1, 512}, 9, 4); /* too few of either */
    check_mine(b, (mt_mine_attributes){3, 0, 2, 0}, 20, 2);
}

static const struct CMUnitTest tests[] = {
    op_test(append_boxes_puts_truth_after_the_boxes),
    op_test(match_follows_the_rules_in_a_worked_example),
    op_test(match_handles_batches_ties_and_counts),
    op_test(match_handles_2000_truths),
    op_test(the_reference_philox_gives_the_published_answers),
    op_test(sample_picks_the_lowest_draws),
    op_test(sample_is_uniform_over_positions),
    op_test(mine_picks_the_hardest_anchors_within_the_image),
    op_test(targets_give_boxes_labels_and_deltas),
};
const topic matching_topic = {tests, MT_COUNT(tests)};
