add_executable(test_collectives test_collectives.c)
target_link_libraries(test_collectives PRIVATE mt_test_support mt_cuda_standin)
add_test(NAME test_collectives COMMAND test_collectives)
set_tests_properties(test_collectives PROPERTIES TIMEOUT 600
                     ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)

if(TARGET mt_cuda)
  add_executable(test_real_nccl test_real_nccl.c)
  target_link_libraries(test_real_nccl PRIVATE mt_test_support mt_cuda)
  add_test(NAME test_real_nccl COMMAND test_real_nccl)
  set_tests_properties(test_real_nccl PROPERTIES TIMEOUT 600)
endif()
