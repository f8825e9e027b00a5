#include "support/support.h"

#include "math/update.h"

/* Half a million floats of every exponent and both signs, then exact halves and the limit. */
static void rounding_is_to_nearest_even(void **state)
{
    (void)state;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 4096 + (bits >> 12 & 1)) {
        float value;
        memcpy(&value, &(uint32_t){(uint32_t)bits}, sizeof value);
        if (fabsf(value) <= mt_fixed_limit(1))
            assert_int_equal(mt_to_fixed(value), llrint(ldexp(value, 36)));
    }
    assert_int_equal(mt_to_fixed(0x1.8p-36F), 2);
    assert_int_equal(mt_to_fixed(-0x1.4p-35F), -2);
    assert_int_equal(mt_to_fixed(-0x1p26F), INT64_MIN / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(rounding_is_to_nearest_even)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
