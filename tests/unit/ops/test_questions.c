/* The ops on words and stored features. Gradients are finite differences of the references, or
 * their adjoints. */
#include "harness.h"

static const int widths[] = {1, 8, 19, 64, 136, 300};

static array *random_rows(bench *b, int rows, int channels, double size)
{
    return random_array(&b->pool, mt_list(b->dtype, rows, 1, channels), -size, size);
}

static void convert_rounds_and_pads(void **state)
{
    bench *b = begin(state);
    for (size_t w = 0; w < MT_COUNT(widths); w++)
        for (int channels = widths[w]; channels < widths[w] + 9; channels += 4) {
            array *x = random_array(&b->pool, (mt_tensor){MT_F32, 2, 3, 5, widths[w]}, -9, 9);
            array *y = zeros(&b->pool, (mt_tensor){b->dtype, 2, 3, 5, channels});
            for (int i = 0; i < (int)x->count; i++)
                y->v[i / widths[w] * channels + i % widths[w]] = x->v[i];
            check_op(b, &(op_case){.op = {.kind = MT_OP_CONVERT, .convert = {b->dtype, channels}},
                                   .in = {x},
                                   .expected = {y}});
        }
}

/* Of 6 words, so that most are used many times. Some ids have no row. */
static void check_embedding(bench *b, int questions, int length, int width, int channels)
{
    pool *p = &b->pool;
    array *words = zeros(p, mt_list(MT_I32, questions, length, 1));
    array *table = random_array(p, mt_list(MT_F32, 7, 1, width), -2, 2);
    array *dy = random_rows(b, questions * length, channels, 1);
    array *y = zeros(p, dy->shape), *gradient = zeros(p, table->shape);
    for (int i = 0; i < (int)words->count; i++) {
        const int drawn = i + 1 < (int)words->count ? below(p, 10) - 1 : 5;
        const int word = drawn == 5 && i < 33 && length > 1 ? 1 : drawn; /* its first use is late */
        words->v[i] = word;
        for (int c = 0; c < width && word > 0 && word < 7; c++) {
            item(y, i, 0)[c] = item(table, word, 0)[c];
            add_term(gradient, offset(gradient, word, 0, 0, c), item(dy, i, 0)[c]);
        }
    }
    check_op(b, &(op_case){.op = {.kind = MT_OP_EMBED, .embed = {b->dtype, .channels = channels}},
                           .in = {words, table},
                           .expected = {y}});
    check_op(b, &(op_case){.op = {.kind = MT_OP_EMBED_GRAD, .embed = {.table = table->shape}},
                           .in = {words, dy},
                           .expected = {gradient}});
}

static void embed_looks_up_rows_and_its_grad_sums_their_uses(void **state)
{
    bench *b = begin(state);
    check_embedding(b, 1, 1, 1, 1);
    check_embedding(b, 3, 4, 20, 24);
    check_embedding(b, 3, 26, 8, 8);
    check_embedding(b, 2, 5, 300, 304);
}

static void item_takes_a_row_of_each_list_and_its_grad_adds_one(void **state)
{
    bench *b = begin(state);
    enum { LISTS = 5 };
    for (int w = 0; w < (int)MT_COUNT(widths); w++) {
        const mt_item_attributes which = {.index = w % 3 * w, .length = 2 * w + 1};
        array *lists = random_rows(b, LISTS * which.length, widths[w], 4);
        array *dy = random_rows(b, LISTS, widths[w], 4), *y = zeros(&b->pool, dy->shape);
        array *alone = zeros(&b->pool, lists->shape);
        array *added = array_of(&b->pool, lists->shape, lists->v);
        for (int n = 0; n < LISTS; n++)
            for (int c = 0; c < widths[w]; c++) {
                const size_t at = offset(lists, n * which.length + which.index, 0, 0, c);
                item(y, n, 0)[c] = lists->v[at];
                alone->v[at] = item(dy, n, 0)[c];
                added->v[at] = round_to(MT_F32, lists->v[at] + alone->v[at]);
            }
        const mt_op forward = {.kind = MT_OP_ITEM, .item = which};
        const mt_op backward = {.kind = MT_OP_ITEM_GRAD, .item = which};
        check_op(b, &(op_case){.op = forward, .in = {lists}, .expected = {y}});
        check_op(b, &(op_case){.op = backward, .in = {dy}, .expected = {alone}});
        check_op(b, &(op_case){.op = backward, .in = {dy, lists}, .expected = {added}});
    }
}

/* One channel's operands: the input's three terms, the state, and its three terms. */
enum { OPERANDS = 7 };

static double next_state(const double v[OPERANDS])
{
    const double reset = 1 / (1 + exp(-v[0] - v[4])), keep = 1 / (1 + exp(-v[1] - v[5]));
    return (1 - keep) * tanh(v[2] + reset * v[6]) + keep * v[3];
}

static double state_slope(double v[OPERANDS], int operand)
{
    const double step = 0x1p-20, value = v[operand];
    v[operand] = value + step;
    const double above = next_state(v);
    v[operand] = value - step;
    const double under = next_state(v);
    v[operand] = value;
    return (above - under) / (2 * step);
}

typedef struct {
    op_case forward, backward;
} gru_case;

static void solve_channel(gru_case *gru, int n, int c)
{
    array *const *in = gru->backward.in, *const *gradients = gru->backward.expected;
    array *next = gru->forward.expected[0];
    const size_t at = offset(next, n, 0, 0, c);
    const bool ended = gru->forward.op.gru.step >= in[MT_GRU_COUNTS]->v[n];
    const int given = in[MT_GRU_STATE] ? OPERANDS : 3;
    size_t places[OPERANDS];
    double v[OPERANDS] = {0};
    for (int k = 0; k < given; k++) {
        places[k] = k < 3 ? offset(in[MT_GRU_INPUT_TERMS], n, 0, 0, k * next->shape.c + c) : at;
        v[k] = in[k < 3 ? MT_GRU_INPUT_TERMS : MT_GRU_STATE + k - 3]->v[places[k]];
    }
    /* The state's term multiplies the error of the reset gate. No other factor exceeds 2. */
    const double error = ended ? 0 : roundings(16, 1 + fabs(v[6]));
    const double dy = in[MT_GRU_DY]->v[at];
    expect(next, at, ended ? v[3] : next_state(v), error);
    for (int k = 0; k < given; k++)
        expect(gradients[k < 3 ? MT_GRU_OUT_INPUT_TERMS : MT_GRU_OUT_STATE + k - 3], places[k],
               dy * (ended ? k == 3 : state_slope(v, k)), error * (k % 4 ? 1 : 1 + fabs(v[6])));
}

static void check_gru(bench *b, int channels, bool with_state, double term_size)
{
    enum { ROWS = 5, STEP = 3 };
    pool *p = &b->pool;
    gru_case gru = {.forward.op = {.kind = MT_OP_GRU, .gru = {STEP}}};
    array **in = gru.forward.in;
    in[MT_GRU_INPUT_TERMS] = random_rows(b, ROWS, 3 * channels, term_size);
    in[MT_GRU_COUNTS] = counts_array(p, ROWS, (int[]){STEP + 1, STEP, 26, 0, 9});
    for (int i = MT_GRU_STATE; i < MT_GRU_DY && with_state; i++)
        in[i] = random_rows(b, ROWS, channels, i == MT_GRU_STATE ? 1 : 3);
    gru.backward = gru.forward;
    gru.backward.op.kind = MT_OP_GRU_GRAD;
    const array *dy = gru.backward.in[MT_GRU_DY] = random_rows(b, ROWS, channels, 1);
    gru.forward.expected[0] = zeros(p, dy->shape);
    gru.backward.expected[MT_GRU_OUT_INPUT_TERMS] = zeros(p, in[MT_GRU_INPUT_TERMS]->shape);
    for (int o = MT_GRU_OUT_STATE; o < MT_GRU_OUT_STATE_TERMS + MT_GATES && with_state; o++)
        gru.backward.expected[o] = zeros(p, dy->shape);
    for (int n = 0; n < ROWS; n++)
        for (int c = 0; c < channels; c++)
            solve_channel(&gru, n, c);
    for (int c = 0; c < 3 * channels; c++) /* of a question that has ended */
        item(in[MT_GRU_INPUT_TERMS], 1, 0)[c] = NAN;
    check_op(b, &gru.forward);
    check_op(b, &gru.backward);
}

static void gru_steps_until_each_count_and_its_grad_matches_differences(void **state)
{
    bench *b = begin(state);
    for (size_t w = 0; w < MT_COUNT(widths); w++)
        check_gru(b, widths[w], true, 3);
    check_gru(b, 72, false, 3);
    check_gru(b, 72, true, 200); /* exponentials that overflow fp32 */
}

typedef struct {
    int height, width, channels, glimpses, columns;
    double score_size;
} attention_setting;

/* Returns the weights of one glimpse. */
static double *softmax_of_glimpse(pool *p, const array *scores, int n, int glimpse)
{
    const int cells = scores->shape.h * scores->shape.w;
    double *weights = pool_take(p, (size_t)cells, sizeof *weights), sum = 0;
    for (int i = 0; i < cells; i++)
        sum += weights[i] = exp(scores->v[offset(scores, n, 0, i, glimpse)]);
    for (int i = 0; i < cells; i++)
        weights[i] /= sum;
    return weights;
}

static void solve_glimpse(pool *p, op_case *c, int n, int glimpse, double score_size)
{
    const array *x = c->in[MT_ATTEND_X];
    array *sums = c->expected[MT_ATTEND_OUT_GLIMPSES], *shares = c->expected[MT_ATTEND_OUT_WEIGHTS];
    const double *weights = softmax_of_glimpse(p, c->in[MT_ATTEND_SCORES], n, glimpse);
    for (int i = 0; i < x->shape.h * x->shape.w; i++) {
        /* Taking the top score off another rounds, and a weight may underflow. */
        const double error = roundings(8 + 4 * score_size, weights[i]) + 0x1p-126;
        expect(shares, offset(shares, n, 0, i, glimpse), weights[i], error);
        for (int k = 0; k < x->shape.c; k++) {
            const size_t at = offset(sums, n * shares->shape.c + glimpse, 0, 0, k);
            add_term(sums, at, weights[i] * x->v[offset(x, n, 0, i, k)]);
            sums->error[at] += error * fabs(x->v[offset(x, n, 0, i, k)]);
        }
    }
}

/* By the softmax's Jacobian: weight i changes with score j at weight i * ((i == j) - weight j). */
static void solve_score_slopes(op_case *c, int n, int glimpse)
{
    const array *weights = c->in[MT_ATTEND_WEIGHTS], *x = c->in[MT_ATTEND_X];
    const double *dy = item(c->in[MT_ATTEND_DY], n * weights->shape.c + glimpse, 0);
    array *gradient = c->expected[0];
    const int cells = x->shape.h * x->shape.w;
    for (int i = 0; i < cells; i++) {
        double dot = 0, size = 0;
        for (int k = 0; k < x->shape.c; k++) {
            dot += dy[k] * x->v[offset(x, n, 0, i, k)];
            size += fabs(dy[k] * x->v[offset(x, n, 0, i, k)]);
        }
        const double own = weights->v[offset(weights, n, 0, i, glimpse)];
        for (int j = 0; j < cells; j++) {
            const double other = weights->v[offset(weights, n, 0, j, glimpse)];
            const size_t at = offset(gradient, n, 0, j, glimpse);
            gradient->v[at] += dot * own * ((i == j) - other);
            gradient->error[at] +=
                roundings(x->shape.c + 4, size * own * ((i == j) + other)) + 0x1p-126;
        }
    }
}

static op_case attention_case(bench *b, attention_setting s)
{
    enum { MAPS = 3 };
    pool *p = &b->pool;
    mt_tensor maps = {MT_F32, MAPS, s.height, s.width, s.columns};
    op_case c = {.op = {.kind = MT_OP_ATTEND, .attend = {.glimpses = s.glimpses}}};
    array *scores = c.in[MT_ATTEND_SCORES] = random_array(p, maps, -s.score_size, s.score_size);
    for (int i = 0; i < (int)scores->count; i++)
        if (i % s.columns >= s.glimpses) scores->v[i] = NAN;
    c.in[MT_ATTEND_X] =
        random_array(p, (mt_tensor){b->dtype, MAPS, s.height, s.width, s.channels}, -2, 2);
    maps.c = s.glimpses;
    c.expected[MT_ATTEND_OUT_GLIMPSES] =
        zeros(p, mt_list(b->dtype, MAPS * s.glimpses, 1, s.channels));
    c.expected[MT_ATTEND_OUT_WEIGHTS] = zeros(p, maps);
    for (int i = 0; i < MAPS * s.glimpses; i++)
        solve_glimpse(p, &c, i / s.glimpses, i % s.glimpses, s.score_size);
    return c;
}

static void attend_pools_by_a_softmax_and_its_grad_follows_the_jacobian(void **state)
{
    bench *b = begin(state);
    const attention_setting settings[] = {{1, 1, 8, 1, 1, 2},
                                          {2, 3, 19, 3, 8, 4},
                                          {1, 5, 296, 4, 8, 2},
                                          {7, 5, 16, 2, 2, 3},
                                          {3, 3, 8, 8, 8, 120}};
    for (const attention_setting *s = settings; s < settings + MT_COUNT(settings); s++) {
        op_case forward = attention_case(b, *s);
        check_op(b, &forward);
        const mt_tensor scores = forward.in[MT_ATTEND_SCORES]->shape;
        op_case c = {.op = {.kind = MT_OP_ATTEND_GRAD, .attend = {s->glimpses, s->columns}},
                     .in = {forward.actual[MT_ATTEND_OUT_WEIGHTS], forward.in[MT_ATTEND_X],
                            random_rows(b, scores.n * s->glimpses, s->channels, 1)},
                     .expected = {zeros(&b->pool, mt_with_dtype(scores, b->dtype))}};
        for (int i = 0; i < scores.n * s->glimpses; i++)
            solve_score_slopes(&c, i / s->glimpses, i % s->glimpses);
        check_op(b, &c);
    }
}

/* The trainer finds a diverged step by its losses, so a NaN must reach them. */
static void attend_passes_on_a_nan_score(void **state)
{
    bench *b = begin(state);
    op_case c = attention_case(b, (attention_setting){2, 3, 8, 2, 8, 2});
    c.in[MT_ATTEND_SCORES]->v[offset(c.in[MT_ATTEND_SCORES], 1, 1, 1, 0)] = NAN;
    solve_glimpse(&b->pool, &c, 1, 0, 2);
    check_op(b, &c);
}

static const struct CMUnitTest tests[] = {
    typed_op_test(convert_rounds_and_pads),
    typed_op_test(embed_looks_up_rows_and_its_grad_sums_their_uses),
    typed_op_test(item_takes_a_row_of_each_list_and_its_grad_adds_one),
    typed_op_test(gru_steps_until_each_count_and_its_grad_matches_differences),
    typed_op_test(attend_pools_by_a_softmax_and_its_grad_follows_the_jacobian),
    op_test(attend_passes_on_a_nan_score),
};
const topic question_topic = {tests, MT_COUNT(tests)};
