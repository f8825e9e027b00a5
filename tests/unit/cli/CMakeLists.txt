mtrain_unit_tests(mt_cli)
