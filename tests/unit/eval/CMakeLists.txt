mtrain_unit_tests(mt_eval)
mtrain_test_tool(analyse mt_eval)
mtrain_test_tool(masks mt_eval)
