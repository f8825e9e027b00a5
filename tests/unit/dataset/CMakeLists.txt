mtrain_unit_tests(mt_data)
mtrain_test_tool(read_dataset mt_data)
