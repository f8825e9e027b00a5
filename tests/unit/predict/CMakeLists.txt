mtrain_unit_tests(mt_train mt_gpu)
