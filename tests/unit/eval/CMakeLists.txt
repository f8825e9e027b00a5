mtrain_unit_tests(mt_eval)
