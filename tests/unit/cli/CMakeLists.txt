mtrain_unit_tests(mt_cli mt_gpu)
