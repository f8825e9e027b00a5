/* All topics run in one program, so that its last test can see which ops were left out. */
#include "harness.h"

static void every_op_has_a_test(void **state)
{
    const bench *b = begin(state);
    for (int kind = 0; kind < MT_OP_COUNT; kind++)
        if (!b->covered[kind]) fail_msg("no test runs %s", mt_op_name((mt_op_kind)kind));
}

int run_op_tests(bench *b, int argc, char **argv)
{
    static const struct CMUnitTest last[] = {op_test(every_op_has_a_test)};
    const topic topics[] = {infer_topic,    conv_topic,
                            norm_topic,     elementwise_topic,
                            matching_topic, suppression_topic,
                            window_topic,   loss_topic,
                            mask_topic,     yolo_topic,
                            question_topic, update_topic,
                            wire_topic,     {last, MT_COUNT(last)}};
    struct CMUnitTest tests[256];
    size_t count = 0;
    for (size_t t = 0; t < MT_COUNT(topics); t++)
        for (size_t i = 0; i < topics[t].count; i++) {
            assert_true(count < MT_COUNT(tests));
            tests[count] = topics[t].tests[i];
            tests[count++].initial_state = b;
        }
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    /* The macro for this takes only arrays of a fixed length. */
    return _cmocka_run_group_tests("ops", tests, count, NULL, NULL) != 0;
}
