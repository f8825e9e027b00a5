mtrain_unit_tests(mt_eval)
mtrain_test_tool(read_questions mt_data)
