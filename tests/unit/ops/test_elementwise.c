/* ADD, biases, ReLUs, tanh, products, dropout, concatenation, pooling, upsampling and their
 * gradients. */
#include "harness.h"

static const mt_tensor shapes[] = {{.n = 1, .h = 1, .w = 1, .c = 1},
                                   {.n = 2, .h = 7, .w = 10, .c = 19},
                                   {.n = 3, .h = 6, .w = 5, .c = 64},
                                   {.n = 1, .h = 3, .w = 4, .c = 531},
                                   {.n = 1, .h = 37, .w = 41, .c = 23}};

/* Ordinary values with zeros, infinities and NaN among them. */
static array *wild_array(bench *b, mt_tensor shape)
{
    const double specials[] = {0, -0.0, INFINITY, -INFINITY, NAN, -NAN};
    array *a = random_array(&b->pool, mt_with_dtype(shape, b->dtype), -4, 4);
    for (size_t i = 0; i < a->count; i++)
        if (below(&b->pool, 4) == 0) a->v[i] = specials[below(&b->pool, MT_COUNT(specials))];
    return a;
}

static void check_plain(bench *b, mt_op_kind kind, array *first, array *second, array *expected)
{
    check_op(b, &(op_case){.op.kind = kind, .in = {first, second}, .expected = {expected}});
}

static void add_rounds_once(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = wild_array(b, shapes[s]), *y = wild_array(b, shapes[s]);
        array *sum = zeros(&b->pool, x->shape);
        for (size_t i = 0; i < x->count; i++)
            sum->v[i] = x->v[i] + y->v[i];
        check_plain(b, MT_OP_ADD, x, y, sum);
    }
}

/* The terms have more digits than a double and nearly cancel, so the last digits show. */
static void add_is_exact_for_integers(void **state)
{
    bench *b = begin(state);
    pool *p = &b->pool;
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        const mt_tensor shape = mt_with_dtype(shapes[s], MT_I64);
        array *sum = random_array(p, shape, -0x1p40, 0x1p40);
        int64_t *x = pool_take(p, sum->count, sizeof *x), *y = pool_take(p, sum->count, sizeof *y);
        for (size_t i = 0; i < sum->count; i++) {
            x[i] = (int64_t)uniform(p, -0x1p62, 0x1p62) + below(p, 1024);
            y[i] = (int64_t)sum->v[i] - x[i];
        }
        check_plain(b, MT_OP_ADD, array_from_bytes(p, shape, x), array_from_bytes(p, shape, y),
                    sum);
    }
}

static void relu_keeps_nan(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = wild_array(b, shapes[s]), *y = array_of(&b->pool, x->shape, x->v);
        apply_relu(y);
        check_plain(b, MT_OP_RELU, x, NULL, y);
    }
}

static void relu_grad_passes_only_where_the_result_is_positive(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *dy = wild_array(b, shapes[s]), *y = wild_array(b, shapes[s]);
        array *dx = zeros(&b->pool, y->shape);
        for (size_t i = 0; i < y->count; i++)
            dx->v[i] = y->v[i] > 0 ? dy->v[i] : 0;
        check_plain(b, MT_OP_RELU_GRAD, dy, y, dx);
    }
}

static void leaky_relu_and_its_grad_scale_what_is_not_positive(void **state)
{
    bench *b = begin(state);
    const mt_leaky_attributes leaky = {0.1F};
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = wild_array(b, shapes[s]), *other = wild_array(b, shapes[s]);
        array *y = zeros(&b->pool, x->shape), *sum = zeros(&b->pool, x->shape);
        array *dx = zeros(&b->pool, x->shape);
        for (size_t i = 0; i < x->count; i++) {
            const double slope = x->v[i] > 0 ? 1 : leaky.leak;
            y->v[i] = round_to(MT_F32, x->v[i] * slope);
            sum->v[i] = round_to(MT_F32, y->v[i] + other->v[i]);
            dx->v[i] = round_to(MT_F32, other->v[i] * slope);
        }
        const mt_op forward = {.kind = MT_OP_LEAKY_RELU, .leaky = leaky};
        check_op(b, &(op_case){.op = forward, .in = {x}, .expected = {y}});
        check_op(b, &(op_case){.op = forward, .in = {x, other}, .expected = {sum}});
        check_op(b, &(op_case){.op = {.kind = MT_OP_LEAKY_RELU_GRAD, .leaky = leaky},
                               .in = {other, x},
                               .expected = {dx}});
    }
}

static void tanh_is_close_at_every_scale_and_its_grad_uses_the_result(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = wild_array(b, shapes[s]), *y = zeros(&b->pool, x->shape);
        array *dy = random_array(&b->pool, x->shape, -4, 4), *dx = zeros(&b->pool, x->shape);
        array *result = random_array(&b->pool, x->shape, -1, 1);
        for (size_t i = 0; i < x->count; i++) {
            if (i % 2) x->v[i] = round_to(b->dtype, ldexp(x->v[i], 8 - below(&b->pool, 30)));
            const double value = tanh(x->v[i]), slope = 1 - result->v[i] * result->v[i];
            expect(y, i, value, isfinite(x->v[i]) ? roundings(5, value) : 0);
            expect(dx, i, dy->v[i] * slope, roundings(4, dy->v[i] * slope));
        }
        check_plain(b, MT_OP_TANH, x, NULL, y);
        check_plain(b, MT_OP_TANH_GRAD, dy, result, dx);
    }
}

static void multiply_spreads_its_factors_and_its_grad_sums_each_map(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        const mt_tensor maps = mt_with_dtype(shapes[s], b->dtype);
        array *x = random_array(&b->pool, maps, -2, 2), *dy = random_array(&b->pool, maps, -2, 2);
        array *factors = random_array(&b->pool, mt_list(b->dtype, maps.n, 1, maps.c), -2, 2);
        array *y = zeros(&b->pool, maps), *gradient = zeros(&b->pool, factors->shape);
        for (int i = 0; i < (int)x->count; i++) {
            const size_t at = offset(factors, i / (maps.h * maps.w * maps.c), 0, 0, i % maps.c);
            y->v[i] = round_to(MT_F32, x->v[i] * factors->v[at]);
            add_term(gradient, at, dy->v[i] * x->v[i]);
        }
        check_plain(b, MT_OP_MULTIPLY, x, factors, y);
        check_plain(b, MT_OP_MULTIPLY_GRAD, dy, x, gradient);
    }
}

static void concat_joins_channels_and_its_grad_parts_them(void **state)
{
    bench *b = begin(state);
    const int widths[][MT_MAX_CONCAT] = {{5}, {16, 8}, {8, 3, 8}, {8, 72, 16, 24}, {3, 8, 5}};
    for (size_t w = 0; w < MT_COUNT(widths); w++) {
        const int *parts = widths[w], channels = parts[0] + parts[1] + parts[2] + parts[3];
        array *all = random_array(&b->pool, (mt_tensor){b->dtype, 2, 5, 7, channels}, -4, 4);
        op_case joined = {.op.kind = MT_OP_CONCAT, .expected = {all}};
        for (int i = 0, first = 0; i < MT_MAX_CONCAT && parts[i]; first += parts[i++]) {
            array *part = joined.in[i] = zeros(&b->pool, (mt_tensor){b->dtype, 2, 5, 7, parts[i]});
            for (int at = 0; at < (int)part->count; at++)
                part->v[at] = all->v[at / parts[i] * channels + first + at % parts[i]];
            check_op(b, &(op_case){.op = {.kind = MT_OP_CONCAT_GRAD, .concat = {first, parts[i]}},
                                   .in = {all},
                                   .expected = {part}});
        }
        check_op(b, &joined);
    }
}

static void bias_rounds_once_and_its_grad_sums_each_channel(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = wild_array(b, shapes[s]), *y = zeros(&b->pool, x->shape);
        array *bias = random_array(&b->pool, mt_vector(MT_F32, x->shape.c), -2, 2);
        array *dy = random_array(&b->pool, x->shape, -1, 1), *dbias = zeros(&b->pool, bias->shape);
        for (size_t i = 0; i < x->count; i++) {
            y->v[i] = round_to(MT_F32, x->v[i] + bias->v[i % bias->count]);
            add_term(dbias, i % bias->count, dy->v[i]);
        }
        check_plain(b, MT_OP_BIAS, x, bias, y);
        apply_relu(y);
        check_op(b, &(op_case){.op = {.kind = MT_OP_BIAS, .bias = {.relu = true}},
                               .in = {x, bias},
                               .expected = {y}});
        check_plain(b, MT_OP_BIAS_GRAD, dy, NULL, dbias);
    }
}

/* Returns the share that was dropped. */
static double check_dropout(bench *b, mt_dropout_attributes rule, mt_tensor shape, int images)
{
    const mt_image_info infos[] = {{.position = 5}, {.position = 3ULL << 40}, {.position = 0}};
    array *x = wild_array(b, shape), *y = zeros(&b->pool, x->shape);
    const size_t length = x->count / (size_t)images;
    double dropped = 0;
    for (size_t i = 0; i < x->count; i++) {
        const uint64_t position = infos[i / length].position;
        const size_t word = i % (rule.by_channel ? (size_t)shape.c : length);
        uint32_t block[4] = {(uint32_t)(word / 4), MT_RANDOM_DROPOUT + 65536U * rule.layer,
                             (uint32_t)position, (uint32_t)(position >> 32)};
        philox(block, rule.seed);
        const double scaled = x->v[i] / (1.0 - rule.rate);
        if (block[word % 4] < rule.rate * 0x1p32)
            dropped++;
        else
            expect(y, i, scaled, isfinite(scaled) ? roundings(3, scaled) : 0);
    }
    array *list = array_from_bytes(&b->pool, mt_list(MT_U8, images, 1, sizeof *infos), infos);
    check_op(b, &(op_case){.op = {.kind = MT_OP_DROPOUT, .dropout = rule},
                           .in = {x, list},
                           .expected = {y}});
    return dropped / (double)x->count;
}

static void dropout_draws_by_each_samples_position(void **state)
{
    bench *b = begin(state);
    const mt_tensor rows = {.n = 30, .h = 1, .w = 1, .c = 256};
    const double share = check_dropout(b, (mt_dropout_attributes){0.3F, 0, .seed = 7}, rows, 3);
    assert_true(fabs(share - 0.3) < 0.02);
    check_dropout(b, (mt_dropout_attributes){0.5F, 1, .seed = 9ULL << 50}, shapes[1], 2);
    check_dropout(b, (mt_dropout_attributes){0.9F, 2, .seed = 0}, shapes[2], 1);
    assert_true(check_dropout(b, (mt_dropout_attributes){0}, shapes[0], 1) == 0);
    check_dropout(b, (mt_dropout_attributes){0.25F, 3, 7, .by_channel = true}, rows, 3);
    check_dropout(b, (mt_dropout_attributes){0.25F, 4, 7, .by_channel = true}, shapes[1], 2);
}

typedef struct {
    int n, y, x, c;
} place;

static place place_of(const array *a, size_t i)
{
    const int h = a->shape.h, w = a->shape.w, c = a->shape.c, at = (int)i;
    return (place){at / c / w / h, at / c / w % h, at / c % w, at % c};
}

/* Of several NaNs PyTorch takes the last. */
static size_t first_maximum(const array *x, mt_pool_attributes window, place out)
{
    size_t best = SIZE_MAX;
    for (int r = 0; r < window.size; r++)
        for (int s = 0; s < window.size; s++) {
            const int row = out.y * window.stride - window.pad + r;
            const int column = out.x * window.stride - window.pad + s;
            if (!on_map(x, row, column)) continue;
            const size_t i = offset(x, out.n, row, column, out.c);
            if (best == SIZE_MAX || x->v[i] > x->v[best] || isnan(x->v[i])) best = i;
        }
    return best;
}

static void check_pools(bench *b, array *x)
{
    const mt_pool_attributes windows[] = {{3, 2, 1, 0}, {1, 2, 0, 0}, {2, 2, 0, 0}, {3, 1, 1, 0},
                                          {3, 2, 0, 0}, {2, 1, 0, 1}, {2, 2, 0, 1}};
    for (size_t w = 0; w < MT_COUNT(windows); w++) {
        const mt_pool_attributes window = windows[w];
        const int shrink = window.size - 2 * window.pad - window.overhang;
        if (x->shape.h < shrink || x->shape.w < shrink) continue;
        mt_tensor pooled = x->shape;
        pooled.h = (pooled.h - shrink) / window.stride + 1;
        pooled.w = (pooled.w - shrink) / window.stride + 1;
        array *y = zeros(&b->pool, pooled), *dy = random_array(&b->pool, pooled, -1, 1);
        array *dx = zeros(&b->pool, x->shape);
        for (size_t i = 0; i < y->count; i++) {
            const size_t from = first_maximum(x, window, place_of(y, i));
            y->v[i] = x->v[from];
            add_term(dx, from, dy->v[i]);
        }
        check_op(
            b,
            &(op_case){.op = {.kind = MT_OP_MAX_POOL, .pool = window}, .in = {x}, .expected = {y}});
        check_op(b, &(op_case){.op = {.kind = MT_OP_MAX_POOL_GRAD, .pool = window},
                               .in = {[MT_GRAD_DY] = dy, [MT_GRAD_FORWARD] = x},
                               .expected = {dx}});
    }
}

/* Mostly negative, so padding would win if it counted; on a coarse grid, so that values tie. */
static void max_pool_and_its_grad_take_the_first_maximum(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = random_array(&b->pool, mt_with_dtype(shapes[s], b->dtype), -8, 1);
        for (size_t i = 0; i < x->count; i++)
            x->v[i] = rint(x->v[i]);
        check_pools(b, x);
    }
}

static void max_pool_and_its_grad_let_nan_win(void **state)
{
    bench *b = begin(state);
    check_pools(b, wild_array(b, shapes[1]));
}

/* The CPU has a kernel for windows that tile the map, with forms for 16 and 32 channels. */
static void max_pool_and_its_grad_halve_even_maps(void **state)
{
    bench *b = begin(state);
    const int channels[] = {3, 16, 32, 75};
    for (size_t i = 0; i < MT_COUNT(channels); i++) {
        array *x = wild_array(b, (mt_tensor){.n = 2, .h = 4, .w = 6, .c = channels[i]});
        for (size_t at = 0; at < x->count; at++)
            x->v[at] = rint(x->v[at]);
        check_pools(b, x);
    }
}

static void max_pool_and_its_grad_accept_minus_infinity(void **state)
{
    bench *b = begin(state);
    array *x = zeros(&b->pool, mt_with_dtype(shapes[1], b->dtype));
    for (size_t i = 0; i < x->count; i++)
        x->v[i] = -INFINITY;
    check_pools(b, x);
}

static void average_pool_takes_means_and_its_grad_is_the_adjoint(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = random_array(&b->pool, mt_with_dtype(shapes[s], b->dtype), -1, 3);
        array *y = zeros(&b->pool, (mt_tensor){b->dtype, x->shape.n, 1, 1, x->shape.c});
        array *dy = random_array(&b->pool, y->shape, -1, 1), *dx = zeros(&b->pool, x->shape);
        const int cells = x->shape.h * x->shape.w;
        for (size_t i = 0; i < x->count; i++) {
            const size_t mean = offset(y, place_of(x, i).n, 0, 0, place_of(x, i).c);
            add_term(y, mean, x->v[i] / cells);
            add_term(dx, i, dy->v[mean] / cells);
        }
        check_plain(b, MT_OP_AVERAGE_POOL, x, NULL, y);
        check_op(b, &(op_case){.op = {.kind = MT_OP_AVERAGE_POOL_GRAD, .average = {x->shape}},
                               .in = {dy},
                               .expected = {dx}});
    }
}

static void upsample_copies_and_its_grad_is_the_adjoint(void **state)
{
    bench *b = begin(state);
    for (size_t s = 0; s < MT_COUNT(shapes); s++) {
        array *x = wild_array(b, shapes[s]), *dx = zeros(&b->pool, x->shape);
        const mt_tensor large = {b->dtype, x->shape.n, 2 * x->shape.h, 2 * x->shape.w, x->shape.c};
        array *y = zeros(&b->pool, large), *dy = random_array(&b->pool, large, -1, 1);
        for (size_t i = 0; i < y->count; i++) {
            const place at = place_of(y, i);
            const size_t from = offset(x, at.n, at.y / 2, at.x / 2, at.c);
            y->v[i] = x->v[from];
            add_term(dx, from, dy->v[i]);
        }
        check_plain(b, MT_OP_UPSAMPLE, x, NULL, y);
        check_plain(b, MT_OP_UPSAMPLE_GRAD, dy, NULL, dx);
    }
}

/* As Caffe has it: a transposed convolution of size 4, stride 2 and padding 1, then a crop. */
static void bilinear_spreads_and_its_grad_is_the_adjoint(void **state)
{
    bench *b = begin(state);
    for (int s = 0; s < 4; s++) {
        array *x = random_array(&b->pool, mt_with_dtype(shapes[s], b->dtype), -1, 1);
        const mt_tensor fine = {b->dtype, x->shape.n, 2 * x->shape.h - s % 2,
                                2 * x->shape.w - s / 2, x->shape.c};
        array *addend = random_array(&b->pool, fine, -1, 1), *y = zeros(&b->pool, fine);
        array *dy = random_array(&b->pool, fine, -1, 1), *dx = zeros(&b->pool, x->shape);
        add_terms(y, addend);
        for (size_t i = 0; i < x->count; i++)
            for (int tap = 0; tap < 16; tap++) {
                const place at = place_of(x, i);
                const int r = tap / 4, c = tap % 4, row = 2 * at.y - 1 + r,
                          column = 2 * at.x - 1 + c;
                if (!on_map(y, row, column)) continue;
                const double weight = (1 - fabs(r / 2.0 - 0.75)) * (1 - fabs(c / 2.0 - 0.75));
                const size_t to = offset(y, at.n, row, column, at.c);
                add_term(y, to, weight * x->v[i]);
                add_term(dx, i, weight * dy->v[to]);
            }
        check_plain(b, MT_OP_BILINEAR, x, addend, y);
        check_op(b, &(op_case){.op = {.kind = MT_OP_BILINEAR_GRAD, .bilinear = {x->shape}},
                               .in = {dy},
                               .expected = {dx}});
    }
}

static const struct CMUnitTest tests[] = {
    typed_op_test(add_rounds_once),
    op_test(add_is_exact_for_integers),
    typed_op_test(relu_keeps_nan),
    typed_op_test(relu_grad_passes_only_where_the_result_is_positive),
    typed_op_test(leaky_relu_and_its_grad_scale_what_is_not_positive),
    typed_op_test(tanh_is_close_at_every_scale_and_its_grad_uses_the_result),
    typed_op_test(multiply_spreads_its_factors_and_its_grad_sums_each_map),
    typed_op_test(concat_joins_channels_and_its_grad_parts_them),
    typed_op_test(bilinear_spreads_and_its_grad_is_the_adjoint),
    typed_op_test(bias_rounds_once_and_its_grad_sums_each_channel),
    typed_op_test(dropout_draws_by_each_samples_position),
    typed_op_test(max_pool_and_its_grad_take_the_first_maximum),
    typed_op_test(max_pool_and_its_grad_let_nan_win),
    typed_op_test(max_pool_and_its_grad_halve_even_maps),
    typed_op_test(max_pool_and_its_grad_accept_minus_infinity),
    typed_op_test(average_pool_takes_means_and_its_grad_is_the_adjoint),
    typed_op_test(upsample_copies_and_its_grad_is_the_adjoint),
};
const topic elementwise_topic = {tests, MT_COUNT(tests)};
