mtrain_unit_tests(mt_cuda_standin)
# Going on after a race over megabytes would take many minutes.
set_tests_properties(test_cuda_runtime PROPERTIES ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
