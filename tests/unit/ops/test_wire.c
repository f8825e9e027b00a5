/* The cheaper wires: PACK and UNPACK. */
#include "harness.h"

enum { CHUNK = 4096, GRANULE = 64, BLOCK_BYTES = 12, LENGTH = 2 * CHUNK };

static const mt_dtype sum_types[] = {MT_I64, MT_F32};

/* Granules differ in size by up to 2^20. Some are of one sign, and some end in zeros, as the last
 * of a parameter does; with this many, every length occurs. */
static array *gradient_sums(pool *p, mt_dtype dtype)
{
    array *sums = random_sums(p, mt_vector(dtype, LENGTH), 1);
    for (int i = 0; i < LENGTH; i++) {
        const int granule = i / GRANULE, place = i % GRANULE;
        double value = ldexp(sums->v[i], 10 - granule % 21);
        if (granule % 5 < 2) value = copysign(value, granule % 5 - 1);
        if (place >= granule || (place + granule) % 11 == 0) value = 0;
        sums->v[i] = round_to(dtype, value);
    }
    return sums;
}

static double gradient_at(const array *sums, size_t i)
{
    return round_to(MT_F32, sums->v[i] / unit_of(sums->shape.dtype));
}

static void expect_total(array *sums, size_t i, double total)
{
    const mt_dtype dtype = sums->shape.dtype;
    sums->v[i] = round_to(dtype, fmin(fmax(total, -0x1p26), 0x1p26) * unit_of(dtype));
}

static array *check_unpack(bench *b, mt_wire wire, array *messages, array *sums)
{
    op_case c = {.op = {.kind = MT_OP_UNPACK, .pack = {wire, sums->shape}},
                 .in = {messages},
                 .expected = {sums}};
    check_op(b, &c);
    return c.actual[0];
}

static void bf16_messages_are_in_the_gradients_units(void **state)
{
    bench *b = begin(state);
    for (size_t t = 0; t < MT_COUNT(sum_types); t++) {
        array *sums = gradient_sums(&b->pool, sum_types[t]);
        array *message = zeros(&b->pool, mt_vector(MT_BF16, LENGTH));
        for (size_t i = 0; i < LENGTH; i++)
            message->v[i] = round_to(MT_BF16, gradient_at(sums, i));
        check_op(b, &(op_case){.op = {.kind = MT_OP_PACK, .pack = {.wire = MT_WIRE_BF16}},
                               .in = {sums},
                               .expected = {message}});
        assert_int_equal(mt_wire_bytes(MT_WIRE_BF16, LENGTH), 2 * LENGTH);

        const double extremes[] = {0x1p26, 0x1.02p26, 0x1p27, -0x1p27, -0x1p100, INFINITY, 0x1p-40};
        memcpy(message->v, extremes, sizeof extremes);
        for (size_t i = 0; i < LENGTH; i++)
            expect_total(sums, i, message->v[i]);
        check_unpack(b, MT_WIRE_BF16, message, sums);
    }
}

/* A field of a block, which is three little-endian words. */
static int field(const double *block, int first_bit, int bits)
{
    int value = 0;
    for (int bit = first_bit + bits - 1; bit >= first_bit; bit--)
        value = 2 * value + ((int)block[bit / 8] >> bit % 8 & 1);
    return value;
}

static double level_at(const double *block, int first_bit)
{
    const int exponent = field(block, first_bit + 5, 8), fraction = field(block, first_bit, 5);
    return exponent ? ldexp(32 + fraction, exponent - 132) : ldexp(fraction, -131);
}

/* What a message, or several in a row, say of value i. */
static double said(const array *messages, size_t i)
{
    const double *block = messages->v + i / GRANULE * BLOCK_BYTES;
    const int place = (int)(i % GRANULE);
    if (place > field(block, 90, 6)) return 0;
    return field(block, place, 1) ? level_at(block, 64) : -level_at(block, 77);
}

/* The mean of the side that a granule's value is on; zeros at the end are on neither. */
static double mean_of_side(const double *granule, int place)
{
    int length = GRANULE, count = 0;
    while (length > 0 && granule[length - 1] == 0)
        length--;
    double sum = 0;
    for (int i = 0; i < length; i++)
        if ((granule[i] > 0) == (granule[place] > 0)) sum += granule[i], count++;
    return place < length ? sum / count : 0;
}

/* A mean may round either way, so the outputs are judged together. Updates `*residual`. */
static array *check_signs(bench *b, array *sums, array **residual)
{
    pool *p = &b->pool;
    op_case c = {.op = {.kind = MT_OP_PACK, .pack = {.wire = MT_WIRE_SIGNS}},
                 .in = {sums, *residual},
                 .expected = {zeros(p, mt_vector(MT_U8, LENGTH / GRANULE * BLOCK_BYTES)),
                              zeros(p, (*residual)->shape)}};
    for (int o = 0; o < 2; o++)
        for (size_t i = 0; i < c.expected[o]->count; i++)
            c.expected[o]->error[i] = INFINITY;
    check_op(b, &c);

    array *message = c.actual[MT_PACK_OUT_MESSAGE], *values = zeros(p, (*residual)->shape);
    for (size_t i = 0; i < LENGTH; i++)
        values->v[i] = round_to(MT_F32, gradient_at(sums, i) + (*residual)->v[i]);
    array *left = zeros(p, values->shape);
    for (size_t i = 0; i < LENGTH; i++) {
        const double mean = mean_of_side(values->v + i / GRANULE * GRANULE, (int)(i % GRANULE));
        if (!(fabs(said(message, i) - mean) <= 0x1p-6 * fabs(mean) + roundings(GRANULE, mean)))
            fail_msg("value %zu is sent as %g for %g", i, said(message, i), mean);
        left->v[i] = round_to(MT_F32, values->v[i] - said(message, i));
    }
    /* Now that the bytes are known, every form of the op must give them. */
    c.expected[MT_PACK_OUT_MESSAGE] = message;
    c.expected[MT_PACK_OUT_RESIDUAL] = *residual = left;
    check_op(b, &c);
    return message;
}

static array *check_sum_of_signs(bench *b, array *const *messages, size_t ranks, mt_dtype dtype)
{
    const size_t bytes = mt_wire_bytes(MT_WIRE_SIGNS, LENGTH);
    array *all = zeros(&b->pool, mt_vector(MT_U8, (int)(ranks * bytes)));
    array *sums = zeros(&b->pool, mt_vector(dtype, LENGTH));
    for (size_t rank = 0; rank < ranks; rank++)
        memcpy(all->v + rank * bytes, messages[rank]->v, bytes * sizeof(double));
    for (size_t i = 0; i < LENGTH; i++) {
        double total = 0;
        for (size_t rank = 0; rank < ranks; rank++)
            total = round_to(MT_F32, total + said(messages[rank], i));
        expect_total(sums, i, total);
    }
    return check_unpack(b, MT_WIRE_SIGNS, all, sums);
}

static void signs_carry_the_means_and_the_residual_keeps_the_rest(void **state)
{
    bench *b = begin(state);
    for (size_t t = 0; t < MT_COUNT(sum_types); t++) {
        array *residual = zeros(&b->pool, mt_vector(MT_F32, LENGTH)), *messages[3];
        for (size_t step = 0; step < MT_COUNT(messages); step++)
            messages[step] = check_signs(b, gradient_sums(&b->pool, sum_types[t]), &residual);
        check_sum_of_signs(b, messages, 1, sum_types[t]);
        const array *sums = check_sum_of_signs(b, messages, MT_COUNT(messages), sum_types[t]);
        for (size_t i = 0; i < LENGTH; i++)
            if (i % GRANULE >= i / GRANULE && (sums->v[i] != 0 || residual->v[i] != 0))
                fail_msg("the padding at %zu is no longer zero", i);
    }
}

static void sums_of_signs_stop_at_the_fixed_points_limit(void **state)
{
    bench *b = begin(state);
    array *sums = zeros(&b->pool, mt_vector(MT_I64, LENGTH));
    array *residual = random_array(&b->pool, mt_vector(MT_F32, LENGTH), -0x1p25, 0x1p25);
    for (size_t i = 0; i < LENGTH; i++)
        sums->v[i] = i % 2 ? 0x1p62 : -0x1p62;
    array *message = check_signs(b, sums, &residual);
    sums = check_sum_of_signs(b, (array *[]){message, message, message}, 3, MT_I64);
    assert_true(sums->v[0] == -0x1p62 && sums->v[1] == 0x1p62);
}

static const struct CMUnitTest tests[] = {
    op_test(bf16_messages_are_in_the_gradients_units),
    op_test(signs_carry_the_means_and_the_residual_keeps_the_rest),
    op_test(sums_of_signs_stop_at_the_fixed_points_limit),
};
const topic wire_topic = {tests, MT_COUNT(tests)};
