/* Agreement with PyTorch and Pillow is in tests/python/test_images.py. This checks that vector and
 * plain code agree to the bit, wherever in a row one takes over from the other. */
#include "support/support.h"

#include "base/memory.h"
#include "data/resize_rows.h"
#include "math/philox.h"

#include <stdlib.h>

enum { WIDEST = 40, TAPS = 3 };

/* Of exactly this size, so that a sanitizer sees a step too far. */
static void *noise(size_t bytes, mt_random *random)
{
    mt_error err;
    uint8_t *memory = mt_alloc(bytes, 1, &err);
    assert_non_null(memory);
    for (size_t i = 0; i < bytes; i++)
        memory[i] = (uint8_t)mt_random_word(random);
    return memory;
}

static void reversing_keeps_the_channels_in_order(void **state)
{
    (void)state;
    mt_random random = mt_random_open(1, MT_RANDOM_AUGMENT, 0);
    for (size_t width = 1; width <= WIDEST; width++) {
        uint8_t *row = noise(width * 3, &random);
        uint16_t *out = noise(width * 3 * sizeof *out, &random);
        mt_row_widen_reversed(row, width, out);
        for (size_t i = 0; i < width * 3; i++)
            assert_int_equal(out[i], row[(width - 1 - i / 3) * 3 + i % 3] * 256);
        free(row);
        free(out);
    }
}

static void blends_round_as_plain_floats_do(void **state)
{
    (void)state;
    mt_random random = mt_random_open(2, MT_RANDOM_AUGMENT, 0);
    for (size_t round = 0; round < (size_t)100 * WIDEST; round++) {
        const size_t width = 1 + round % WIDEST, values = (width + 1) * 3;
        uint8_t *rows = noise(2 * values, &random);
        float *mixed = noise((values + 1) * sizeof *mixed, &random), across[WIDEST];
        uint16_t *out = noise(width * 3 * sizeof *out, &random);
        int32_t offsets[WIDEST];
        for (size_t x = 0; x < width; x++) {
            offsets[x] = (int32_t)mt_random_below(&random, (uint32_t)width) * 3;
            across[x] = (float)mt_random_uniform(&random);
        }
        const float down = (float)mt_random_uniform(&random);
        mt_row_blend_down(rows, rows + values, down, values, mixed);
        mt_row_blend_across(mixed, offsets, across, width, out);

        for (size_t i = 0; i < width * 3; i++) {
            const uint8_t *top = rows + offsets[i / 3] + i % 3, *bottom = top + values;
            const float left = (float)top[0] + down * (float)(bottom[0] - top[0]);
            const float right = (float)top[3] + down * (float)(bottom[3] - top[3]);
            assert_int_equal(out[i], (int)((left + across[i / 3] * (right - left)) * 256 + 0.5F));
        }
        free(rows);
        free(mixed);
        free(out);
    }
}

/* The weights 1/4, 1/2 and 3/8 sum to more than one, so that some results are clamped. */
static int filtered(const uint8_t *values, size_t stride)
{
    const int sum = (2 * values[0] + 4 * values[stride] + 3 * values[2 * stride] + 4) / 8;
    return sum < 255 ? sum : 255;
}

static void filters_round_and_clamp(void **state)
{
    (void)state;
    mt_random random = mt_random_open(3, MT_RANDOM_AUGMENT, 0);
    int32_t weights[WIDEST * TAPS];
    mt_filter_span spans[WIDEST];
    for (int i = 0; i < WIDEST * TAPS; i++) {
        weights[i] = (int[]){2, 4, 3}[i % TAPS] << (MT_FILTER_BITS - 3);
        spans[i / TAPS] = (mt_filter_span){i / TAPS, TAPS};
    }
    for (size_t width = 1; width <= WIDEST; width++) {
        const size_t values = width * 3;
        uint8_t *rows = noise(values * TAPS, &random), *across = noise(values, &random);
        uint16_t *down = noise(values * sizeof *down, &random);
        mt_row_filter_across(rows, spans, weights, TAPS, width, across);
        mt_row_filter_down(rows, TAPS, weights, values, down);
        for (size_t i = 0; i < values; i++) {
            assert_int_equal(across[i], filtered(rows + i, 3));
            assert_int_equal(down[i], filtered(rows + i, values) * 256);
        }
        free(rows);
        free(across);
        free(down);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reversing_keeps_the_channels_in_order),
        cmocka_unit_test(blends_round_as_plain_floats_do),
        cmocka_unit_test(filters_round_and_clamp),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
