/* From gradients to new weights: ACCUMULATE, CHUNK_SQUARES and UPDATE. */
#include "harness.h"

#include "math/update.h"

enum { LOSS_SCALE = 4096 };

static const mt_dtype sum_types[] = {MT_I64, MT_F32};

typedef struct {
    mt_accumulate_attributes rule;
    array *gradient, *scale, *sums;
    bool first_pass;
    int fault;
} pass;

/* Returns the op's outputs. */
static op_case check_pass(bench *b, pass s)
{
    pool *p = &b->pool;
    const mt_pass_controls controls = {s.first_pass, LOSS_SCALE};
    array *sums = zeros(p, s.rule.sums), *fault = zeros(p, mt_vector(MT_I32, 1));
    op_case c = {.op = {.kind = MT_OP_ACCUMULATE, .accumulate = s.rule},
                 .in = {s.gradient, s.scale, struct_array(p, &controls, sizeof controls)},
                 .before = {s.first_pass ? NULL : s.sums, counts_array(p, 1, &s.fault)},
                 .expected = {sums, fault}};
    const mt_tensor shape = s.rule.sums;
    fault->v[0] = s.fault;
    for (int k = 0; k < shape.n; k++)
        for (int at = 0; at < shape.h * shape.w; at++)
            for (int channel = 0; channel < shape.c; channel++) {
                const int row = s.rule.first_row + k;
                double term = s.gradient->v[offset(s.gradient, row, 0, at, channel)];
                if (s.scale) term *= s.scale->v[row];
                if (s.rule.unscale) term /= LOSS_SCALE;
                if (!isfinite(term) || fabs(term) > s.rule.limit) {
                    term = 0;
                    fault->v[0] = fmax(fault->v[0], s.rule.tag);
                }
                term *= unit_of(shape.dtype);
                const size_t i = offset(sums, k, 0, at, channel);
                const double added = s.scale ? term : round_to(shape.dtype, term);
                expect(sums, i, added + (s.first_pass ? 0 : s.sums->v[i]),
                       s.scale ? roundings(1, term) + (shape.dtype == MT_I64 ? 0.5 : 0) : 0);
            }
    check_op(b, &c);
    return c;
}

/* Sizes from 1 down to below the fixed point's last digit. */
static array *random_gradient(pool *p, mt_tensor shape)
{
    array *gradient = random_array(p, shape, -1, 1);
    for (size_t i = 0; i < gradient->count; i++)
        gradient->v[i] = ldexp(gradient->v[i], -below(p, 40));
    return gradient;
}

static void accumulate_takes_its_part_and_ignores_padding(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    const struct {
        int rows, size, channels, first_row, taken_rows, taken_channels;
    } cases[] = {{7, 3, 19, 0, 7, 19},   {16, 1, 33, 3, 12, 33}, {9, 7, 4, 0, 9, 3},
                 {8, 3, 24, 5, 2, 19},   {1, 1, 1, 0, 1, 1},     {16, 1, 1, 3, 12, 1},
                 {1, 1, 531, 0, 1, 531}, {67, 3, 64, 0, 67, 64}};
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        for (int options = 0; options < 8; options++) {
            const mt_tensor whole = {MT_F32, cases[i].rows, cases[i].size, cases[i].size,
                                     cases[i].channels};
            const mt_tensor part = {sum_types[options & 1], cases[i].taken_rows, whole.h, whole.w,
                                    cases[i].taken_channels};
            pass s = {.rule = {part, cases[i].first_row, 5, 100, false}, .first_pass = options & 2};
            s.gradient = random_gradient(p, whole);
            s.sums = random_sums(p, part, 4);
            if (options & 4) s.scale = random_array(p, mt_vector(MT_F32, whole.n), -3, 3);
            for (size_t e = 0; e < s.gradient->count; e++) {
                const int row = (int)e / (whole.h * whole.w * whole.c) - cases[i].first_row;
                if (row < 0 || row >= part.n || (int)e % whole.c >= part.c) s.gradient->v[e] = NAN;
            }
            check_pass(b, s);
        }
}

static void accumulate_drops_bad_terms_and_raises_the_fault(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    enum { LIMIT = 1024, TAG = 5 };
    const double above = LIMIT * (1 + 0x1p-23);
    const struct {
        double value, scale;
        int fault_before, fault_after;
    } cases[] = {{LIMIT, 1, 0, 0},       {-LIMIT, 1, 0, 0},     {above, 1, 0, TAG},
                 {-above, 1, 0, TAG},    {NAN, 1, 0, TAG},      {INFINITY, 1, 2, TAG},
                 {-INFINITY, 1, 9, 9},   {1, 1, 3, 3},          {LIMIT, 2, 0, TAG},
                 {2 * LIMIT, 0.5, 0, 0}, {INFINITY, 0, 0, TAG}, {0x1p127, 4, 0, TAG}};
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        for (int options = 0; options < 8; options++) {
            const mt_tensor shape = {sum_types[options & 1], 5, 3, 3, 37};
            pass s = {.rule = {shape, 0, TAG, LIMIT, false},
                      .first_pass = options & 2,
                      .fault = cases[i].fault_before};
            s.gradient = random_gradient(p, mt_with_dtype(shape, MT_F32));
            s.sums = random_sums(p, shape, 4);
            if (cases[i].scale != 1)
                s.scale = random_array(p, mt_vector(MT_F32, 5), cases[i].scale, cases[i].scale);
            s.gradient->v[options & 4 ? s.gradient->count - 1 : 2] = cases[i].value;
            const op_case c = check_pass(b, s);
            assert_int_equal((int)c.actual[MT_ACCUMULATE_OUT_FAULT]->v[0], cases[i].fault_after);
        }
}

static void accumulate_unscales_before_it_applies_the_limit(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    enum { TAG = 5 };
    for (int options = 0; options < 16; options++) {
        const mt_tensor shape = {sum_types[options & 1], 5, 3, 3, options & 2 ? 37 : 24};
        pass s = {.rule = {.sums = shape, .tag = TAG, .limit = 4, .unscale = true}};
        s.gradient = random_array(p, mt_with_dtype(shape, MT_F32), -LOSS_SCALE, LOSS_SCALE);
        s.sums = random_sums(p, shape, 4);
        if (options & 4) s.scale = random_array(p, mt_vector(MT_F32, 5), 1, 3);
        if (options & 8) s.gradient->v[7] = 5 * LOSS_SCALE;
        const op_case c = check_pass(b, s);
        assert_int_equal((int)c.actual[MT_ACCUMULATE_OUT_FAULT]->v[0], options & 8 ? TAG : 0);
    }
}

static array *sum_passes(bench *b, array *const *gradients, array *scale, const char *order)
{
    pass s = {.rule = {mt_with_dtype(gradients[0]->shape, MT_I64), 0, 1, 100, false},
              .scale = scale};
    for (; *order; order++) {
        s.gradient = gradients[*order - '0'];
        s.first_pass = !s.sums;
        s.sums = check_pass(b, s).actual[MT_ACCUMULATE_OUT_SUMS];
    }
    return s.sums;
}

static void fixed_point_sums_do_not_depend_on_order_or_grouping(void **state)
{
    bench *b = begin(state);
    array *gradients[5], *scale = random_array(&b->pool, mt_vector(MT_F32, 11), -3, 3);
    for (size_t i = 0; i < MT_COUNT(gradients); i++)
        gradients[i] = random_gradient(&b->pool, (mt_tensor){MT_F32, 11, 3, 3, 21});
    array *sums = sum_passes(b, gradients, scale, "01234");
    const size_t bytes = mt_tensor_bytes(sums->shape);
    assert_memory_equal(sum_passes(b, gradients, scale, "43210")->bytes, sums->bytes, bytes);
    assert_memory_equal(sum_passes(b, gradients, scale, "20413")->bytes, sums->bytes, bytes);
    check_op(b, &(op_case){.op.kind = MT_OP_ADD,
                           .in = {sum_passes(b, gradients, scale, "03"),
                                  sum_passes(b, gradients, scale, "142")},
                           .expected = {sums}});
}

/* The limit promises that this many terms of its size cannot overflow. */
static void fixed_point_sums_hold_terms_at_the_limit(void **state)
{
    bench *b = begin(state);
    enum { TERMS = 4 };
    const double limit = 0x1p26 / TERMS;
    pass s = {.rule = {mt_vector(MT_I64, 37), 0, 1, (float)limit, false},
              .gradient = zeros(&b->pool, mt_vector(MT_F32, 37))};
    for (size_t i = 0; i < s.gradient->count; i++)
        s.gradient->v[i] = i % 2 ? limit : -limit;
    for (int term = 0; term < TERMS; term++) {
        s.first_pass = term == 0;
        s.sums = check_pass(b, s).actual[MT_ACCUMULATE_OUT_SUMS];
    }
    assert_true(s.sums->v[0] == -0x1p62 && s.sums->v[1] == 0x1p62);
}

static array *random_groups(pool *p, int length)
{
    array *groups = zeros(p, mt_vector(MT_U8, length / MT_GRANULE));
    for (size_t i = 0; i < groups->count; i++)
        groups->v[i] = below(p, MT_MAX_GROUPS);
    return groups;
}

static void check_squares(bench *b, mt_dtype sum_type, double size)
{
    pool *p = &b->pool;
    enum { CHUNKS = 5 };
    array *sums = random_sums(p, mt_vector(sum_type, CHUNKS * MT_CHUNK), size);
    array *groups = random_groups(p, CHUNKS * MT_CHUNK);
    array *squares = zeros(p, mt_vector(MT_F64, CHUNKS));
    for (int i = 0; i < MT_CHUNK / MT_GRANULE; i++)
        groups->v[MT_CHUNK / MT_GRANULE + i] = MT_GROUP_STATISTIC;
    for (size_t i = 0; i < sums->count; i++)
        if (groups->v[i / MT_GRANULE] != MT_GROUP_STATISTIC)
            squares->v[i / MT_CHUNK] += sums->v[i] * sums->v[i];
    for (int i = 0; i < CHUNKS; i++) /* both sides round in double */
        squares->error[i] = 2 * MT_CHUNK * 0x1p-53 * squares->v[i];
    check_op(
        b, &(op_case){.op.kind = MT_OP_CHUNK_SQUARES, .in = {sums, groups}, .expected = {squares}});
}

static void chunk_squares_of_floats_leave_statistics_out(void **state)
{
    bench *b = begin(state);
    check_squares(b, MT_F32, 1);
    check_squares(b, MT_F32, 0x1p100);  /* squares that overflow fp32, */
    check_squares(b, MT_F32, 0x1p-100); /* and that vanish in it */
}

static void chunk_squares_of_fixed_point_leave_statistics_out(void **state)
{
    bench *b = begin(state);
    check_squares(b, MT_I64, 0x1p-30);
    check_squares(b, MT_I64, 1);
    check_squares(b, MT_I64, 0x1p26); /* the largest that a sum can be */
}

typedef struct {
    bool adamw;
    double beta1, beta2, eps, clip;
    int step; /* from 1 */
    bool nesterov;
    double average_rate; /* 0: no average */
} optimiser;

enum { MICRO_BATCHES = 3 };

static double rate_of(int group)
{
    return 0.1 / (1 + group);
}

static double decay_of(int group)
{
    return group % 3 == 2 ? 0 : 0.01 * (1 + group);
}

static array *rule_array(pool *p, optimiser o, mt_dtype sums)
{
    mt_update_rule rule = {.mean_scale = (float)(1 / (MICRO_BATCHES * unit_of(sums))),
                           .clip_scale = (float)o.clip,
                           .momentum = (float)o.beta1,
                           .beta2 = (float)o.beta2,
                           .eps = (float)o.eps,
                           .one_minus_momentum = (float)(1 - o.beta1),
                           .one_minus_beta2 = (float)(1 - o.beta2),
                           .first_correction = (float)(1 / (1 - pow(o.beta1, o.step))),
                           .second_correction = (float)(1 / sqrt(1 - pow(o.beta2, o.step))),
                           .average_rate = (float)o.average_rate,
                           .nesterov = o.nesterov};
    for (int g = 0; g < MT_MAX_GROUPS; g++) {
        rule.groups[g].rate = (float)rate_of(g);
        rule.groups[g].decay = (float)decay_of(g);
    }
    return struct_array(p, &rule, sizeof rule);
}

/* torch.optim.SGD and AdamW, and batch norm's running statistics. The counts of roundings include
 * those of the settings to fp32. */
static void update_weight(op_case *c, optimiser o, size_t i)
{
    const array *sums = c->in[MT_UPDATE_SUMS];
    const int group = (int)c->in[MT_UPDATE_GROUPS]->v[i / MT_GRANULE];
    const double rate = rate_of(group), decay = decay_of(group);
    const double mean = sums->v[i] / unit_of(sums->shape.dtype) / MICRO_BATCHES;
    const double gradient = mean * o.clip, weight = c->before[MT_UPDATE_OUT_WEIGHTS]->v[i];
    array *weights = c->expected[MT_UPDATE_OUT_WEIGHTS], *first = c->expected[MT_UPDATE_OUT_FIRST];
    if (group == MT_GROUP_STATISTIC) {
        expect(weights, i, weight + rate * (mean - weight),
               roundings(6, fabs(weight) + rate * fabs(mean)));
    } else if (!o.adamw) {
        const double error =
            roundings(8, fabs(first->v[i]) + fabs(gradient) + decay * fabs(weight));
        expect(first, i, o.beta1 * first->v[i] + gradient + decay * weight, error);
        const double ahead = gradient + decay * weight + o.beta1 * first->v[i];
        const double move = rate * (o.nesterov ? ahead : first->v[i]);
        /* Nesterov's move has the errors of both the velocity and the gradient. */
        expect(weights, i, weight - move,
               rate * error * (1 + o.nesterov) + roundings(3, move) + roundings(1, weight));
    } else {
        array *second = c->expected[MT_UPDATE_OUT_SECOND];
        const double error = roundings(8, fabs(first->v[i]) + (1 - o.beta1) * fabs(gradient));
        expect(first, i, o.beta1 * first->v[i] + (1 - o.beta1) * gradient, error);
        const double square = o.beta2 * second->v[i] + (1 - o.beta2) * gradient * gradient;
        expect(second, i, square, roundings(14, square));
        const double gain =
            rate / (1 - pow(o.beta1, o.step)) / (sqrt(square / (1 - pow(o.beta2, o.step))) + o.eps);
        expect(weights, i, weight - rate * decay * weight - gain * first->v[i],
               gain * error + roundings(18, gain * first->v[i]) + roundings(3, weight));
    }
}

static void update_average(op_case *c, optimiser o, size_t i)
{
    const array *weights = c->expected[MT_UPDATE_OUT_WEIGHTS];
    array *average = c->expected[MT_UPDATE_OUT_AVERAGE];
    const double old = average->v[i], rate = o.average_rate;
    expect(average, i, (1 - rate) * old + rate * weights->v[i],
           rate * weights->error[i] + roundings(4, fabs(old) + rate * fabs(weights->v[i])));
}

/* Four steps from rest, each starting from what the back end left. */
static void check_steps(bench *b, optimiser o, mt_dtype sum_type)
{
    pool *p = &b->pool;
    const mt_tensor floats = mt_vector(MT_F32, 2 * MT_CHUNK);
    op_case c = {.op = {.kind = MT_OP_UPDATE, .update = {o.adamw, o.average_rate > 0}},
                 .before = {random_array(p, floats, -1, 1), zeros(p, floats),
                            o.adamw ? zeros(p, floats) : NULL,
                            o.average_rate > 0 ? random_array(p, floats, -1, 1) : NULL}};
    for (o.step = 1; o.step <= 4; o.step++) {
        /* Groups change too, so that statistics have moments to keep. */
        c.in[MT_UPDATE_GROUPS] = random_groups(p, floats.c);
        c.in[MT_UPDATE_RULE] = rule_array(p, o, sum_type);
        array *sums = c.in[MT_UPDATE_SUMS] = random_sums(p, mt_with_dtype(floats, sum_type), 8);
        for (int out = 0; out <= MT_UPDATE_OUT_AVERAGE; out++)
            if (c.before[out]) c.expected[out] = array_of(p, floats, c.before[out]->v);
        for (size_t i = 0; i < sums->count; i++) { /* some are so small that eps matters */
            sums->v[i] = i % 7 ? round_to(sum_type, ldexp(sums->v[i], -8 * (int)(i % 5))) : 0;
            update_weight(&c, o, i);
            if (o.average_rate > 0) update_average(&c, o, i);
        }
        check_op(b, &c);
        memcpy(c.before, c.actual, sizeof c.before);
    }
}

static void update_is_pytorchs_sgd(void **state)
{
    bench *b = begin(state);
    for (size_t t = 0; t < MT_COUNT(sum_types); t++) {
        check_steps(b, (optimiser){.beta1 = 0.9, .clip = 0.37}, sum_types[t]);
        check_steps(b, (optimiser){.beta1 = 0, .clip = 1}, sum_types[t]);
        check_steps(b, (optimiser){.beta1 = 0.8, .clip = 1, .nesterov = true, .average_rate = 0.3},
                    sum_types[t]);
    }
}

static void update_is_pytorchs_adamw(void **state)
{
    bench *b = begin(state);
    for (size_t t = 0; t < MT_COUNT(sum_types); t++) {
        check_steps(b, (optimiser){true, 0.9, 0.999, 1e-8, 0.37, .average_rate = 0}, sum_types[t]);
        check_steps(b, (optimiser){true, 0.5, 0.95, 1e-3, 1, .average_rate = 1e-4}, sum_types[t]);
    }
}

static const struct CMUnitTest tests[] = {
    op_test(accumulate_takes_its_part_and_ignores_padding),
    op_test(accumulate_drops_bad_terms_and_raises_the_fault),
    op_test(accumulate_unscales_before_it_applies_the_limit),
    op_test(fixed_point_sums_do_not_depend_on_order_or_grouping),
    op_test(fixed_point_sums_hold_terms_at_the_limit),
    op_test(chunk_squares_of_floats_leave_statistics_out),
    op_test(chunk_squares_of_fixed_point_leave_statistics_out),
    op_test(update_is_pytorchs_sgd),
    op_test(update_is_pytorchs_adamw),
};
const topic update_topic = {tests, MT_COUNT(tests)};
