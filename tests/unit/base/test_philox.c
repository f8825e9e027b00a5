#include "math/philox.h"
#include "support/support.h"

/* Random123's known-answer vectors for philox4x32 with 10 rounds; the key's first word is low. */
static void known_answers(void **state)
{
    (void)state;
    static const struct {
        mt_philox_block counter;
        uint64_t key;
        mt_philox_block expected;
    } vectors[] = {{{{0, 0, 0, 0}}, 0, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
                   {{{0xffffffff, 0xffffffff, 0xffffffff, 0xffffffff}},
                    0xffffffffffffffff,
                    {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
                   {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
                    0x299f31d0a4093822,
                    {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}}};
    for (size_t i = 0; i < MT_COUNT(vectors); i++) {
        const mt_philox_block block = mt_philox(vectors[i].counter, vectors[i].key);
        assert_memory_equal(&block, &vectors[i].expected, sizeof block);
    }
}

static void a_stream_counts_blocks_under_its_purpose_and_position(void **state)
{
    (void)state;
    mt_random random = mt_random_open(9, MT_RANDOM_ROIS, 0x500000006);
    for (uint32_t i = 0; i < 12; i++) {
        const mt_philox_block counter = {{i / 4, MT_RANDOM_ROIS, 6, 5}};
        assert_int_equal(mt_random_word(&random), mt_philox(counter, 9).word[i % 4]);
    }
}

static void draws_are_even(void **state)
{
    (void)state;
    enum { BINS = 10, DRAWS = 100000 };
    int below[BINS] = {0}, uniform[BINS] = {0};
    mt_random random = mt_random_open(3, MT_RANDOM_ORDER, 0);
    for (int i = 0; i < DRAWS; i++) {
        below[mt_random_below(&random, BINS)]++;
        uniform[(int)(mt_random_uniform(&random) * BINS)]++;
    }
    for (int bin = 0; bin < BINS; bin++) { /* about four standard deviations */
        assert_in_range(below[bin], 9600, 10400);
        assert_in_range(uniform[bin], 9600, 10400);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_answers),
        cmocka_unit_test(a_stream_counts_blocks_under_its_purpose_and_position),
        cmocka_unit_test(draws_are_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
