/* RPN_LOSS, BOX_LOSS and CLASS_LOSS. Their gradients are finite differences of the reference. */
#include "geometry.h"
#include "harness.h"

enum { IMAGES = 3 };

typedef struct {
    double classes, box;
    double logit_size; /* the largest logit that the class term reads */
} row_loss;

static row_loss loss_of_row(const op_case *c, int i)
{
    const mt_loss_attributes rule = c->op.loss;
    const double *row = item(c->in[MT_LOSS_SCORES], i, 0);
    const int label = (int)c->in[MT_LOSS_LABELS]->v[i];
    int chosen = label;
    row_loss loss = {0};
    if (c->op.kind == MT_OP_RPN_LOSS) {
        chosen = (int)c->in[MT_LOSS_PICKS]->v[i] % rule.logits;
        loss.classes = log1p(exp(label > 0 ? -row[chosen] : row[chosen]));
        loss.logit_size = fabs(row[chosen]);
    } else {
        double sum = 0;
        for (int k = 0; k < rule.logits; k++) {
            sum += exp(row[k]);
            loss.logit_size = fmax(loss.logit_size, fabs(row[k]));
        }
        if (rule.background_last) chosen = (label + rule.logits - 1) % rule.logits;
        loss.classes = log(sum) - row[chosen];
    }
    for (int k = 0; c->in[MT_LOSS_DELTAS] && label > 0 && k < 4; k++) {
        const double miss =
            fabs(row[rule.logits + 4 * chosen + k] - c->in[MT_LOSS_DELTAS]->v[4 * i + k]);
        loss.box += miss < rule.beta ? miss * miss / (2 * rule.beta) : miss - rule.beta / 2;
    }
    return loss;
}

static double slope(op_case *c, int i, int k)
{
    double *score = item(c->in[MT_LOSS_SCORES], i, 0) + k;
    const double step = 0x1p-20, value = *score;
    *score = value + step;
    const row_loss above = loss_of_row(c, i);
    *score = value - step;
    const row_loss under = loss_of_row(c, i);
    *score = value;
    return ((above.classes - under.classes) + (above.box - under.box)) / (2 * step);
}

static void solve(pool *p, op_case *c)
{
    const array *scores = c->in[MT_LOSS_SCORES], *labels = c->in[MT_LOSS_LABELS];
    array *terms = c->expected[MT_LOSS_OUT_TERMS] = zeros(p, mt_vector(MT_F32, 2));
    array *gradient = c->expected[MT_LOSS_OUT_GRADIENT] =
        zeros(p, mt_with_dtype(scores->shape, c->op.loss.dtype));
    const int logits = c->op.loss.logits;
    double counted = 0;
    for (size_t i = 0; i < labels->count; i++)
        counted += labels->v[i] >= 0;
    for (int i = 0; i < scores->shape.n; i++) {
        if (labels->v[i] < 0) continue;
        const row_loss loss = loss_of_row(c, i);
        add_term(terms, 0, loss.classes / counted);
        add_term(terms, 1, loss.box / counted);
        terms->error[0] += roundings(1, logits + 6 + 6 * loss.logit_size) / counted;
        terms->error[1] += roundings(10, loss.box) / counted;
        for (int k = 0; k < mt_min_int(5 * logits, scores->shape.c); k++) { /* no slope exceeds 1 */
            const double value = slope(c, i, k) / counted;
            const bool unused = value == 0 && k >= logits;
            expect(gradient, offset(gradient, i, 0, 0, k), value,
                   unused ? 0 : roundings(logits + 8, 1 / counted));
        }
    }
}

typedef struct {
    int logits, padding, capacity, counts[IMAGES];
    double positive_share, logit_size;
    float beta;
} setting;

static op_case loss_case(bench *b, mt_op_kind kind, setting s)
{
    pool *p = &b->pool;
    const mt_tensor slots = mt_list(MT_I32, IMAGES, s.capacity, 1);
    const mt_tensor rows = {MT_F32, IMAGES * s.capacity, 1, 1, 5 * s.logits + s.padding};
    op_case c = {
        .op = {.kind = kind, .loss = {.dtype = b->dtype, .logits = s.logits, .beta = s.beta}}};
    array *scores = c.in[MT_LOSS_SCORES] = random_array(p, rows, -0.25, 0.25);
    array *labels = c.in[MT_LOSS_LABELS] = random_array(p, slots, -1, -1);
    array *picks = random_array(p, slots, -1, -1);
    c.in[MT_LOSS_DELTAS] = random_array(p, mt_list(MT_F32, IMAGES, s.capacity, 4), -0.25, 0.25);
    if (kind == MT_OP_RPN_LOSS) c.in[MT_LOSS_PICKS] = picks;
    const int classes = kind == MT_OP_RPN_LOSS ? 90 : s.logits - 1;
    for (int n = 0; n < IMAGES; n++)
        for (int i = 0; i < s.counts[n]; i++) {
            double *row = item(scores, n * s.capacity + i, 0);
            for (int k = 0; k < s.logits; k++)
                row[k] = round_to(MT_F32, uniform(p, -s.logit_size, s.logit_size));
            for (int k = 5 * s.logits; k < rows.c; k++)
                row[k] = NAN;
            *item(labels, n, i) = uniform(p, 0, 1) < s.positive_share ? 1 + below(p, classes) : 0;
            *item(picks, n, i) = 1000 * i + below(p, 1000);
        }
    spoil_past_counts(p, scores, counts_array(p, IMAGES, s.counts), s.capacity);
    spoil_past_counts(p, c.in[MT_LOSS_DELTAS], counts_array(p, IMAGES, s.counts), s.capacity);
    return c;
}

static const setting settings[] = {
    {3, 1, 37, {37, 0, 20}, 0.4, 4, 1.0F / 9},
    {8, 0, 256, {256, 256, 256}, 0.25, 4, 1.0F / 9},
    {2, 6, 5, {1, 0, 0}, 1, 4, 1},
    {3, 0, 16, {16, 9, 16}, 0, 4, 1.0F / 9},     /* only background */
    {3, 0, 16, {0, 0, 0}, 0, 4, 1.0F / 9},       /* no picks */
    {5, 3, 16, {16, 16, 3}, 0.5, 120, 1.0F / 9}, /* logits whose exponentials overflow fp32 */
    {4, 0, 16, {16, 16, 3}, 0.5, 4, 0},          /* plain L1 */
};

static void check_setting(bench *b, mt_op_kind kind, setting s)
{
    op_case c = loss_case(b, kind, s);
    solve(&b->pool, &c);
    check_op(b, &c);
}

static void rpn_loss_and_its_gradient_match_the_reference(void **state)
{
    bench *b = begin(state);
    for (size_t i = 0; i < MT_COUNT(settings); i++)
        check_setting(b, MT_OP_RPN_LOSS, settings[i]);
    check_setting(b, MT_OP_RPN_LOSS, (setting){1, 0, 7, {7, 2, 7}, 0.5, 4, 1.0F / 9});
}

static void rpn_loss_may_take_pairs_of_scores(void **state)
{
    bench *b = begin(state);
    for (size_t i = 0; i < MT_COUNT(settings); i++) {
        op_case c = loss_case(b, MT_OP_RPN_LOSS, settings[i]);
        solve(&b->pool, &c);
        array **gradient = &c.expected[MT_LOSS_OUT_GRADIENT];
        c.op.loss.paired = true;
        c.in[MT_LOSS_SCORES] = paired(&b->pool, c.in[MT_LOSS_SCORES], settings[i].logits, 1, 2);
        *gradient = paired(&b->pool, *gradient, settings[i].logits, -1, 1);
        check_op(b, &c);
    }
}

static void box_loss_and_its_gradient_match_the_reference(void **state)
{
    bench *b = begin(state);
    for (size_t i = 0; i < MT_COUNT(settings); i++)
        check_setting(b, MT_OP_BOX_LOSS, settings[i]);
    check_setting(b, MT_OP_BOX_LOSS, (setting){91, 9, 7, {7, 2, 7}, 0.5, 4, 1.0F / 9});
}

static void box_loss_may_have_the_background_last(void **state)
{
    bench *b = begin(state);
    for (int logits = 2; logits < 50; logits *= 5) {
        /* The rows end before the background's deltas. */
        op_case c = loss_case(b, MT_OP_BOX_LOSS, (setting){logits, -4, 9, {9, 0, 4}, 0.5, 4, 0});
        c.op.loss.background_last = true;
        solve(&b->pool, &c);
        check_op(b, &c);
    }
}

static void class_loss_is_the_box_loss_without_deltas(void **state)
{
    bench *b = begin(state);
    const setting cases[] = {{3, -7, 37, {37, 0, 20}, 0.7, 4, 0},
                             {41, -4 * 41, 5, {5, 5, 5}, 1, 120, 0},
                             {200, -4 * 200, 2, {2, 1, 2}, 1, 4, 0},
                             {1, 3, 4, {4, 0, 1}, 0, 4, 0},
                             {3, -7, 4, {0, 0, 0}, 0, 4, 0}};
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        op_case c = loss_case(b, MT_OP_CLASS_LOSS, cases[i]);
        c.in[MT_LOSS_DELTAS] = NULL;
        solve(&b->pool, &c);
        array *terms = c.expected[MT_LOSS_OUT_TERMS];
        terms->count = terms->shape.c = 1;
        check_op(b, &c);
    }
}

static void plain_l1_has_no_slope_at_its_target(void **state)
{
    bench *b = begin(state);
    op_case c = loss_case(b, MT_OP_RPN_LOSS, (setting){1, 0, 1, {1, 0, 0}, 1, 4, 0});
    c.in[MT_LOSS_SCORES]->v[1] = c.in[MT_LOSS_DELTAS]->v[0] = 0;
    solve(&b->pool, &c);
    check_op(b, &c);
}

static void the_loss_scale_multiplies_only_the_gradient(void **state)
{
    bench *b = begin(state);
    const float scales[] = {1024, 0x1p24F}; /* the second overflows fp16, which must show */
    for (int variant = 0; variant < 4; variant++) {
        op_case c = loss_case(b, variant & 1 ? MT_OP_RPN_LOSS : MT_OP_BOX_LOSS, settings[0]);
        const mt_pass_controls controls = {.loss_scale = scales[variant / 2]};
        c.in[MT_LOSS_CONTROLS] = struct_array(&b->pool, &controls, sizeof controls);
        solve(&b->pool, &c);
        array *gradient = c.expected[MT_LOSS_OUT_GRADIENT];
        for (size_t i = 0; i < gradient->count; i++)
            expect(gradient, i, gradient->v[i] * controls.loss_scale,
                   gradient->error[i] * controls.loss_scale);
        check_op(b, &c);
    }
}

/* The trainer finds a diverged step by its losses. */
static void losses_report_nan_in_the_term_that_met_it(void **state)
{
    bench *b = begin(state);
    const setting s = {3, 0, 9, {9, 4, 9}, 1, 4, 1.0F / 9};
    for (int variant = 0; variant < 4; variant++) {
        op_case c = loss_case(b, variant & 1 ? MT_OP_RPN_LOSS : MT_OP_BOX_LOSS, s);
        const int term = variant / 2;
        solve(&b->pool, &c);
        for (int k = 0; k < 5 * s.logits; k++) {
            if ((k >= s.logits) == term) c.in[MT_LOSS_SCORES]->v[k] = NAN;
            c.expected[MT_LOSS_OUT_GRADIENT]->error[k] = INFINITY;
        }
        c.expected[MT_LOSS_OUT_TERMS]->v[term] = NAN;
        check_op(b, &c);
    }
}

static const struct CMUnitTest tests[] = {
    typed_op_test(rpn_loss_and_its_gradient_match_the_reference),
    op_test(rpn_loss_may_take_pairs_of_scores),
    typed_op_test(box_loss_and_its_gradient_match_the_reference),
    typed_op_test(box_loss_may_have_the_background_last),
    typed_op_test(class_loss_is_the_box_loss_without_deltas),
    op_test(plain_l1_has_no_slope_at_its_target),
    typed_op_test(the_loss_scale_multiplies_only_the_gradient),
    typed_op_test(losses_report_nan_in_the_term_that_met_it),
};
const topic loss_topic = {tests, MT_COUNT(tests)};
