/* NORMALIZE, batch norm and its gradient. */
#include "harness.h"

static void normalize_scales_inside_and_clears_outside(void **state)
{
    bench *b = begin(state);
    const mt_image_info infos[] = {
        {.height = 13, .width = 137}, {.height = 9, .width = 20}, {.height = 1, .width = 1}};
    array *pixels = random_array(&b->pool, (mt_tensor){MT_U16, 3, 13, 137, 3}, 0, 255 * 256);
    pixels->v[0] = 0;
    pixels->v[1] = 255 * 256;
    const int channel_counts[] = {3, 4, 8, b->backend->image_channels};
    for (size_t i = 0; i < MT_COUNT(channel_counts); i++) {
        const mt_normalize_attributes a = {b->dtype,
                                           channel_counts[i],
                                           {0.485F, 0.456F, 0.406F},
                                           {0.229F, 0.224F, 0.225F},
                                           i % 2 == 1};
        array *y = zeros(&b->pool, (mt_tensor){b->dtype, 3, 13, 137, a.channels});
        for (int n = 0; n < 3; n++)
            for (int row = 0; row < infos[n].height; row++)
                for (int x = 0; x < infos[n].width; x++)
                    for (int k = 0; k < 3; k++) {
                        const double unit =
                            pixels->v[offset(pixels, n, row, x, a.bgr ? 2 - k : k)] / 256 / 255;
                        expect(y, offset(y, n, row, x, k), (unit - a.mean[k]) / a.std[k],
                               roundings(5, (unit + a.mean[k]) / a.std[k]));
                    }
        check_op(b, &(op_case){.op = {.kind = MT_OP_NORMALIZE, .normalize = a},
                               .in = {pixels, struct_array(&b->pool, infos, sizeof infos)},
                               .expected = {y}});
    }
}

static const float eps = 1e-5F;
static const mt_tensor shapes[] = {
    {.n = 2, .h = 9, .w = 11, .c = 19}, {.n = 3, .h = 2, .w = 3, .c = 131},
    {.n = 1, .h = 8, .w = 8, .c = 64},  {.n = 2, .h = 17, .w = 15, .c = 1},
    {.n = 1, .h = 17, .w = 16, .c = 8}, {.n = 1, .h = 1, .w = 1, .c = 5}};

typedef struct {
    double rows, mean, variance, inverse_spread;
    double mean_size; /* of |x| */
} statistics;

static statistics statistics_of(const array *x, size_t channel)
{
    statistics s = {.rows = (double)mt_rows(x->shape)};
    for (size_t i = channel; i < x->count; i += (size_t)x->shape.c) {
        s.mean += x->v[i] / s.rows;
        s.mean_size += fabs(x->v[i]) / s.rows;
    }
    for (size_t i = channel; i < x->count; i += (size_t)x->shape.c)
        s.variance += (x->v[i] - s.mean) * (x->v[i] - s.mean) / s.rows;
    s.inverse_spread = 1 / sqrt(s.variance + eps);
    return s;
}

static double standardised(statistics s, double x)
{
    return (x - s.mean) * s.inverse_spread;
}

static double slope_at(double normed, float leak)
{
    return normed > 0 || leak == 0 ? 1 : leak;
}

/* The bounds are those of two passes in fp32. One pass in fp32, which takes the squared mean from
 * the mean square, misses them when the mean is large. */
static void solve_channel(op_case *c, size_t k)
{
    const array *x = c->in[MT_NORM_X];
    const statistics s = statistics_of(x, k);
    const double mean_error = roundings(s.rows + 1, s.mean_size);
    const double variance_error = roundings(s.rows + 4, s.variance) + mean_error * mean_error;
    const double spread_error = variance_error / (s.variance + eps) / 2 + roundings(4, 1);
    const double unbias = s.rows > 1 ? s.rows / (s.rows - 1) : 0;
    expect(c->expected[MT_NORM_OUT_MEAN], k, s.mean, mean_error);
    expect(c->expected[MT_NORM_OUT_VARIANCE], k, s.variance * unbias, variance_error * unbias);
    expect(c->expected[MT_NORM_OUT_INVERSE_SPREAD], k, s.inverse_spread,
           spread_error * s.inverse_spread);

    array *y = c->expected[MT_NORM_OUT_Y];
    const double gamma = c->in[MT_NORM_GAMMA]->v[k], gain = fabs(gamma) * s.inverse_spread;
    for (size_t i = k; i < x->count; i += (size_t)x->shape.c) {
        const double scaled = gamma * standardised(s, x->v[i]), beta = c->in[MT_NORM_BETA]->v[k];
        const double slope = slope_at(scaled + beta, c->op.norm.leak);
        add_term(y, i, slope * scaled);
        add_term(y, i, slope * beta);
        y->error[i] = gain * (mean_error + spread_error * fabs(x->v[i] - s.mean) +
                              roundings(4, fabs(x->v[i]) + fabs(s.mean)));
    }
}

static void check_norm(bench *b, array *x, bool addend, bool relu, float leak)
{
    pool *p = &b->pool;
    const mt_tensor channels = mt_vector(MT_F32, x->shape.c);
    op_case c = {.op = {.kind = MT_OP_BATCH_NORM, .norm = {eps, relu, leak}},
                 .in = {[MT_NORM_X] = x},
                 .expected = {zeros(p, x->shape), zeros(p, channels), zeros(p, channels),
                              zeros(p, channels)}};
    c.in[MT_NORM_GAMMA] = random_array(p, channels, -2, 2);
    c.in[MT_NORM_BETA] = random_array(p, channels, -1, 1);
    if (addend) c.in[MT_NORM_ADDEND] = random_array(p, x->shape, -1, 1);
    for (size_t k = 0; k < (size_t)x->shape.c; k++)
        solve_channel(&c, k);
    add_terms(c.expected[MT_NORM_OUT_Y], c.in[MT_NORM_ADDEND]);
    if (relu) apply_relu(c.expected[MT_NORM_OUT_Y]);
    check_op(b, &c);
}

static void batch_norm_uses_the_statistics_of_the_batch(void **state)
{
    bench *b = begin(state);
    for (size_t i = 0; i < MT_COUNT(shapes); i++)
        for (int options = 0; options < 6; options++)
            check_norm(b, random_array(&b->pool, mt_with_dtype(shapes[i], b->dtype), -1, 3),
                       options & 1, options & 2, options & 4 ? 0.1F : 0);
}

static void batch_norm_sums_large_maps(void **state)
{
    bench *b = begin(state);
    check_norm(b, random_array(&b->pool, (mt_tensor){b->dtype, 2, 70, 65, 8}, -1, 3), true, true,
               0);
    check_norm(b, random_array(&b->pool, (mt_tensor){b->dtype, 2, 19, 17, 72}, -1, 3), true, true,
               0.2F);
}

static void batch_norm_survives_a_large_mean_and_no_spread(void **state)
{
    bench *b = begin(state);
    const mt_tensor shape = mt_with_dtype(shapes[0], b->dtype);
    check_norm(b, random_array(&b->pool, shape, 98, 102), false, false, 0);
    check_norm(b, random_array(&b->pool, shape, 3.3, 3.3), false, false, 0);
}

static void batch_norm_with_relu_keeps_nan_in_its_channel(void **state)
{
    bench *b = begin(state);
    array *x = random_array(&b->pool, mt_with_dtype(shapes[0], b->dtype), -1, 3);
    x->v[x->count / 3 + 1] = NAN;
    check_norm(b, x, false, true, 0);
}

/* The sum of dy * standardised x over a channel. The layer's objective is gamma times this plus
 * beta times the sum of dy, where dy has come back through any leaky ReLU. */
static double projection(const array *x, const array *dy, size_t channel)
{
    const statistics s = statistics_of(x, channel);
    double sum = 0;
    for (size_t i = channel; i < x->count; i += (size_t)x->shape.c)
        sum += dy->v[i] * standardised(s, x->v[i]);
    return sum;
}

static double projection_slope(array *x, const array *dy, size_t i)
{
    const double step = 0x1p-16, value = x->v[i];
    const size_t channel = i % (size_t)x->shape.c;
    x->v[i] = value + step;
    const double above = projection(x, dy, channel);
    x->v[i] = value - step;
    const double under = projection(x, dy, channel);
    x->v[i] = value;
    return (above - under) / (2 * step);
}

static double standardised_error(statistics s, double x)
{
    return roundings(4, (fabs(x) + fabs(s.mean)) * s.inverse_spread);
}

/* `dy` is a copy of the case's. */
static void solve_channel_grad(op_case *c, array *dy, size_t k)
{
    array *x = c->in[MT_NORM_GRAD_X];
    const array *beta = c->in[MT_NORM_GRAD_BETA];
    const double gamma = c->in[MT_NORM_GRAD_GAMMA]->v[k];
    array *dgamma = c->expected[MT_NORM_GRAD_OUT_GAMMA];
    array *dbeta = c->expected[MT_NORM_GRAD_OUT_BETA];
    const statistics s = statistics_of(x, k);
    c->in[MT_NORM_GRAD_MEAN]->v[k] = round_to(MT_F32, s.mean);
    c->in[MT_NORM_GRAD_INVERSE_SPREAD]->v[k] = round_to(MT_F32, s.inverse_spread);
    for (size_t i = k; i < x->count; i += (size_t)x->shape.c) {
        if (beta)
            dy->v[i] *= slope_at(gamma * standardised(s, x->v[i]) + beta->v[k], c->op.norm.leak);
        add_term(dbeta, k, dy->v[i]);
        add_term(dgamma, k, dy->v[i] * standardised(s, x->v[i]));
        dgamma->error[k] += fabs(dy->v[i]) * standardised_error(s, x->v[i]);
    }
    for (size_t i = k; i < x->count; i += (size_t)x->shape.c) {
        const double size = fabs(standardised(s, x->v[i]));
        const double sums_error = error_bound(dbeta, k) + size * error_bound(dgamma, k) +
                                  standardised_error(s, x->v[i]) * fabs(dgamma->v[k]);
        const double parts =
            fabs(dy->v[i]) + (fabs(dbeta->v[k]) + size * fabs(dgamma->v[k])) / s.rows;
        expect(c->expected[MT_NORM_GRAD_OUT_X], i, gamma * projection_slope(x, dy, i),
               fabs(gamma) * s.inverse_spread * (sums_error / s.rows + roundings(8, parts)));
    }
}

static void batch_norm_grad_matches_finite_differences(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    for (size_t i = 0; i < 2 * MT_COUNT(shapes); i++) {
        const mt_tensor x = mt_with_dtype(shapes[i / 2], b->dtype),
                        channels = mt_vector(MT_F32, x.c);
        op_case c = {.op = {.kind = MT_OP_BATCH_NORM_GRAD, .norm = {.leak = i % 2 ? 0.1F : 0}},
                     .expected = {zeros(p, x), zeros(p, channels), zeros(p, channels)}};
        c.in[MT_NORM_GRAD_DY] = random_array(p, x, -1, 2);
        c.in[MT_NORM_GRAD_X] = random_array(p, x, -1, 3);
        c.in[MT_NORM_GRAD_GAMMA] = random_array(p, channels, -2, 2);
        c.in[MT_NORM_GRAD_MEAN] = zeros(p, channels);
        c.in[MT_NORM_GRAD_INVERSE_SPREAD] = zeros(p, channels);
        if (i % 2) c.in[MT_NORM_GRAD_BETA] = random_array(p, channels, -1, 1);
        array *dy = array_of(p, x, c.in[MT_NORM_GRAD_DY]->v);
        for (size_t k = 0; k < (size_t)x.c; k++)
            solve_channel_grad(&c, dy, k);
        check_op(b, &c);
    }
}

static const struct CMUnitTest tests[] = {
    typed_op_test(normalize_scales_inside_and_clears_outside),
    typed_op_test(batch_norm_uses_the_statistics_of_the_batch),
    typed_op_test(batch_norm_sums_large_maps),
    typed_op_test(batch_norm_survives_a_large_mean_and_no_spread),
    typed_op_test(batch_norm_with_relu_keeps_nan_in_its_channel),
    typed_op_test(batch_norm_grad_matches_finite_differences),
};
const topic norm_topic = {tests, MT_COUNT(tests)};
