/* MASK_TARGETS, MASK_LOSS and MASKS. The reference draws each mask, which no back end does. */
#include "geometry.h"
#include "harness.h"

/* Each image has the same objects, flipped in each of the four ways. */
enum { IMAGES = 5, CANDIDATES = 9, MOST_ENDS = 4000 };
enum { BLOB, NO_MASK, NOISE, EVERYTHING, NOTHING, TRUTHS };

/* Enlarged, reduced, as it is, doubled, and warped. */
enum { WARPED = 4 };
static const mt_image_info infos[IMAGES] = {{93, 130, 37, 51, 0, {0}},
                                            {29, 41, 67, 95, 1, {0}},
                                            {40, 33, 40, 33, 2, {0}},
                                            {46, 62, 23, 31, 3, {0}},
                                            {48, 64, 29, 35, 4, {0}}};

typedef struct {
    array *bitmaps[IMAGES][TRUTHS]; /* as annotated */
    mt_mask_span spans[IMAGES][TRUTHS];
    uint32_t ends[IMAGES][MOST_ENDS];
} objects;

static void draw_object(pool *p, objects *o, int n, int truth, int *used)
{
    const int height = infos[n].original_height, width = infos[n].original_width;
    array *bitmap = o->bitmaps[n][truth] = zeros(p, (mt_tensor){MT_U8, 1, height, width, 1});
    const int first = *used;
    bool inside = false;
    for (int x = 0; x < width; x++)
        for (int y = 0; y < height; y++) {
            const bool on = truth == BLOB ? hypot(3.0 * x / width - 1, 2.5 * y / height - 1) < 0.9
                            : truth == NOISE ? below(p, 4) == 0
                                             : truth == EVERYTHING;
            bitmap->v[offset(bitmap, 0, y, x, 0)] = on;
            /* Files may also hold runs of no length. */
            for (int i = on != inside ? 1 : below(p, 200) ? 0 : 2; i > 0; i--)
                o->ends[n][(*used)++] = (uint32_t)(x * height + y);
            inside = on;
            assert_true(*used + 3 < MOST_ENDS);
        }
    o->ends[n][(*used)++] = (uint32_t)(width * height);
    o->spans[n][truth] = (mt_mask_span){first, *used - first, (n + truth) % 4, {0}};
    /* Turned, shrunk and cut, by numbers with which fp32 is exact. */
    if (n == WARPED)
        o->spans[n][truth].warp = (mt_mask_warp){height,
                                                 {0.75F, 0.375F, -13.125F},
                                                 {-0.375F, 0.75F, 9.0625F},
                                                 {2, 1.5F, 30, (float)height}};
}

static objects *draw_objects(pool *p)
{
    objects *o = pool_take(p, 1, sizeof *o);
    for (int n = 0; n < IMAGES; n++)
        for (int truth = 0, used = 0; truth < TRUTHS; truth++)
            if (truth != NO_MASK) draw_object(p, o, n, truth, &used);
    return o;
}

/* PyTorch's nearest resizing works in fp32. */
static int source_of(int at, int resized, int original, bool flipped)
{
    const double scale = round_to(MT_F32, (double)original / resized);
    const int source = (int)fmin(floor(round_to(MT_F32, at * scale)), original - 1);
    return flipped ? original - 1 - source : source;
}

static double pixel_of(const objects *o, int n, int truth, int row, int column)
{
    const array *bitmap = o->bitmaps[n][truth];
    const mt_mask_span span = o->spans[n][truth];
    if (n != WARPED) {
        const int r = source_of(row, infos[n].height, bitmap->shape.h, span.flipped & MT_FLIPPED_Y);
        const int s =
            source_of(column, infos[n].width, bitmap->shape.w, span.flipped & MT_FLIPPED_X);
        return bitmap->v[offset(bitmap, 0, r, s, 0)];
    }
    const mt_mask_warp w = span.warp;
    const double x = w.x[0] * (column + 0.5) + w.x[1] * (row + 0.5) + w.x[2];
    const double y = w.y[0] * (column + 0.5) + w.y[1] * (row + 0.5) + w.y[2];
    if (x < w.shown.x1 || x >= w.shown.x2 || y < w.shown.y1 || y >= w.shown.y2) return 0;
    return bitmap->v[offset(bitmap, 0, (int)y, (int)x, 0)];
}

static double interpolate(const objects *o, int n, int truth, double y, double x)
{
    const mt_image_info image = infos[n];
    if (y < -1 || y > image.height || x < -1 || x > image.width) return 0;
    y = fmin(fmax(y, 0), image.height - 1);
    x = fmin(fmax(x, 0), image.width - 1);
    double sum = 0;
    for (int row = (int)y; row <= ceil(y); row++)
        for (int column = (int)x; column <= ceil(x); column++)
            sum +=
                (1 - fabs(y - row)) * (1 - fabs(x - column)) * pixel_of(o, n, truth, row, column);
    return sum;
}

static void cut_target(op_case *c, const objects *o, int n, int truth, int roi, const double *box)
{
    const mt_mask_target_attributes rule = c->op.mask_targets;
    array *targets = c->expected[MT_MASK_OUT_TARGETS];
    const double shift = rule.aligned ? 0.5 : 0, least = rule.aligned ? 0 : 1;
    const double width = fmax(side(box, 0), least), height = fmax(side(box, 1), least);
    const int across = (int)ceil(width / rule.size), down = (int)ceil(height / rule.size);
    for (int r = 0; r < rule.size * down; r++)
        for (int s = 0; s < rule.size * across; s++)
            targets->v[offset(targets, roi, r / down, s / across, 0)] +=
                interpolate(o, n, truth, box[1] - shift + (r + 0.5) * height / (rule.size * down),
                            box[0] - shift + (s + 0.5) * width / (rule.size * across)) /
                (across * down);

    /* fp32 misplaces samples along both axes, and rounds their sums. */
    const double error = roundings(6, fabs(box[0]) + fabs(box[1]) + width + height + 1) +
                         roundings(2 * (across + down) + 8, 1);
    for (size_t i = offset(targets, roi, 0, 0, 0); i < offset(targets, roi + 1, 0, 0, 0); i++) {
        const double mean = targets->v[i];
        if (rule.rounded)
            expect(targets, i, mean >= 0.5, fabs(mean - 0.5) <= error);
        else
            expect(targets, i, mean, error);
    }
}

/* From a fraction of a pixel to more than the image. */
static void scatter_box(pool *p, double *box, mt_image_info image)
{
    for (int axis = 0; axis < 2; axis++) {
        const double extent = axis ? image.height : image.width;
        const double middle = uniform(p, 0, extent),
                     half = extent * exp2(uniform(p, -8, 0) / (1 + 3 * below(p, 2)));
        box[axis] = round_to(MT_F32, middle - half);
        box[axis + 2] = round_to(MT_F32, middle + half);
    }
}

static void check_targets(bench *b, mt_mask_target_attributes rule, int samples)
{
    pool *p = &b->pool;
    const objects *o = draw_objects(p);
    const mt_tensor list = mt_list(MT_I32, IMAGES, samples, 1);
    array *picks = zeros(p, list), *labels = zeros(p, list);
    array *matches = zeros(p, mt_list(MT_I32, IMAGES, CANDIDATES, 1));
    array *boxes = zeros(p, mt_list(MT_F32, IMAGES, samples, 4));
    op_case c = {.op = {.kind = MT_OP_MASK_TARGETS, .mask_targets = rule},
                 .in = {picks, matches, boxes, labels, struct_array(p, infos, sizeof infos),
                        array_from_bytes(
                            p, mt_list(MT_I32, IMAGES, TRUTHS, sizeof(mt_mask_span) / 4), o->spans),
                        array_from_bytes(p, mt_list(MT_I32, IMAGES, MOST_ENDS, 1), o->ends)},
                 .expected = {zeros(p, mt_list(MT_F32, IMAGES, rule.capacity, 4)),
                              zeros(p, mt_list(MT_I32, IMAGES, rule.capacity, 1)),
                              zeros(p, mt_vector(MT_I32, IMAGES)),
                              zeros(p, (mt_tensor){MT_F32, IMAGES * rule.capacity, rule.size,
                                                   rule.size, 1})}};
    const int truths[CANDIDATES] = {BLOB,       NOISE,   MT_NEGATIVE, NO_MASK, NOISE,
                                    EVERYTHING, NOTHING, MT_NEGATIVE, BLOB};
    for (int n = 0; n < IMAGES; n++) {
        int count = 0;
        for (int i = 0; i < CANDIDATES; i++)
            *item(matches, n, i) = truths[(i + n) % CANDIDATES];
        for (int i = 0; i < samples; i++) {
            const int pick = i < samples - 2 * n ? below(p, CANDIDATES) : -1;
            const int truth = pick < 0 ? MT_IGNORED : (int)*item(matches, n, pick);
            *item(picks, n, i) = pick;
            *item(labels, n, i) = pick < 0 ? -1 : truth < 0 ? 0 : 1 + below(p, 80);
            scatter_box(p, item(boxes, n, i), infos[n]);
            if (truth < 0 || truth == NO_MASK || count == rule.capacity) continue;
            memcpy(item(c.expected[MT_MASK_OUT_BOXES], n, count), item(boxes, n, i),
                   4 * sizeof(double));
            *item(c.expected[MT_MASK_OUT_LABELS], n, count) = *item(labels, n, i);
            cut_target(&c, o, n, truth, n * rule.capacity + count++, item(boxes, n, i));
        }
        c.expected[MT_MASK_OUT_COUNTS]->v[n] = count;
    }
    check_op(b, &c);
}

static void mask_targets_sample_the_flipped_and_resized_bitmap(void **state)
{
    bench *b = begin(state);
    check_targets(b, (mt_mask_target_attributes){9, 28, false, false}, 9);
    check_targets(b, (mt_mask_target_attributes){40, 4, false, false}, 45);
    check_targets(b, (mt_mask_target_attributes){12, 7, true, false}, 14);
    check_targets(b, (mt_mask_target_attributes){12, 7, true, true}, 14);
}

static void mask_targets_keep_the_first_examples_that_fit(void **state)
{
    bench *b = begin(state);
    check_targets(b, (mt_mask_target_attributes){1, 2, false, false}, 5);
    check_targets(b, (mt_mask_target_attributes){33, 2, false, false}, 100);
}

/* Every channel but each label's own holds NaN. Label 0 is padding. */
static array *labelled_scores(pool *p, const array *labels, int size, int channels, int shift)
{
    array *scores = zeros(p, (mt_tensor){MT_F32, (int)labels->count, size, size, channels});
    for (size_t i = 0; i < scores->count; i++) {
        const int label = (int)labels->v[i / offset(scores, 1, 0, 0, 0)];
        const double logit = uniform(p, -4, 4) * (below(p, 20) ? 1 : 30);
        const bool own = label > 0 && (int)(i % (size_t)channels) == label - shift;
        scores->v[i] = own ? round_to(MT_F32, logit) : NAN;
    }
    return scores;
}

static double cross_entropy(double logit, double target)
{
    return target * log1p(exp(-logit)) + (1 - target) * log1p(exp(logit));
}

static op_case loss_case(bench *b, array *labels, int size, int channels, bool background_last,
                         float scale)
{
    pool *p = &b->pool;
    array *scores = labelled_scores(p, labels, size, channels, background_last);
    array *targets = random_array(p, (mt_tensor){MT_F32, scores->shape.n, size, size, 1}, 0, 1);
    array *term = zeros(p, mt_vector(MT_F32, 1));
    array *gradient = zeros(p, mt_with_dtype(scores->shape, b->dtype));
    double count = 0;
    for (size_t i = 0; i < scores->count; i++)
        count += !isnan(scores->v[i]);
    for (size_t i = 0; i < scores->count; i++) {
        const double logit = scores->v[i], target = targets->v[i / (size_t)channels];
        if (isnan(logit)) continue;
        add_term(term, 0, cross_entropy(logit, target) / count);
        term->error[0] += roundings(4, 1 + fabs(logit)) / count;
        const double step = 0x1p-14;
        const double slope =
            (cross_entropy(logit + step, target) - cross_entropy(logit - step, target)) /
            (2 * step);
        expect(gradient, i, slope * scale / count, roundings(8, scale / count));
    }
    const mt_pass_controls controls = {.loss_scale = scale};
    return (op_case){.op = {.kind = MT_OP_MASK_LOSS,
                            .loss = {.dtype = b->dtype, .background_last = background_last}},
                     .in = {scores, labels, targets,
                            [MT_LOSS_CONTROLS] =
                                scale == 1 ? NULL : struct_array(p, &controls, sizeof controls)},
                     .expected = {term, gradient}};
}

static array *random_labels(pool *p, int capacity, int highest)
{
    return random_array(p, mt_list(MT_I32, 2, capacity, 1), 0, highest);
}

static void mask_loss_and_its_gradient_match_the_reference(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    op_case cases[] = {loss_case(b, random_labels(p, 3, 2), 28, 3, false, 1),
                       loss_case(b, random_labels(p, 9, 8), 3, 8, true, 1024),
                       loss_case(b, random_labels(p, 135, 1), 1, 2, false, 1),
                       loss_case(b, random_labels(p, 2, 0), 4, 8, false, 1)}; /* no example */
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        check_op(b, &cases[i]);
}

static void mask_loss_reports_nan(void **state)
{
    bench *b = begin(state);
    op_case c = loss_case(b, random_array(&b->pool, mt_list(MT_I32, 1, 2, 1), 1, 1), 3, 1, true, 1);
    c.in[MT_LOSS_SCORES]->v[11] = NAN;
    c.expected[MT_LOSS_OUT_TERMS]->v[0] = c.expected[MT_LOSS_OUT_GRADIENT]->v[11] = NAN;
    check_op(b, &c);
}

static void masks_are_the_sigmoid_of_each_labels_channel(void **state)
{
    bench *b = begin(state);
    enum { SIZE = 5, CHANNELS = 8 };
    for (int last = 0; last < 2; last++) {
        array *labels = random_labels(&b->pool, 20, CHANNELS - 1 + last);
        labels->v[3] = 0;
        array *scores = labelled_scores(&b->pool, labels, SIZE, CHANNELS, last);
        array *masks = zeros(&b->pool, (mt_tensor){MT_F32, scores->shape.n, SIZE, SIZE, 1});
        for (size_t i = 0; i < scores->count; i++) {
            const double sigmoid = 1 / (1 + exp(-scores->v[i]));
            if (!isnan(sigmoid))
                expect(masks, i / CHANNELS, sigmoid, roundings(6, sigmoid) + 0x1p-126);
        }
        check_op(b, &(op_case){.op = {.kind = MT_OP_MASKS, .masks = {last}},
                               .in = {scores, labels},
                               .expected = {masks}});
    }
}

static const struct CMUnitTest tests[] = {
    op_test(mask_targets_sample_the_flipped_and_resized_bitmap),
    op_test(mask_targets_keep_the_first_examples_that_fit),
    typed_op_test(mask_loss_and_its_gradient_match_the_reference),
    op_test(mask_loss_reports_nan),
    op_test(masks_are_the_sigmoid_of_each_labels_channel),
};
const topic mask_topic = {tests, MT_COUNT(tests)};
