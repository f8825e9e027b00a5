mtrain_unit_tests(mt_io)
