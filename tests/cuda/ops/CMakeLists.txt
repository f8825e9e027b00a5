function(standin_op_tests name)
  add_executable(${name} main.c)
  target_compile_definitions(${name} PRIVATE MT_STANDIN)
  target_link_libraries(${name} PRIVATE ${ARGN} mt_op_tests mt_cpu mt_cuda_standin)
endfunction()

# These tests use one stream, so ThreadSanitizer has nothing to find, and one order serves the other
# sanitizers. Without fusion our own kernel finishes each convolution.
if(NOT MTRAIN_SANITIZE STREQUAL "thread")
  standin_op_tests(test_ops_standin)
  add_test(NAME test_ops_standin_reverse COMMAND test_ops_standin)
  set_tests_properties(test_ops_standin_reverse PROPERTIES TIMEOUT 600
                       ENVIRONMENT "MT_SIM_ORDER=reverse;MT_SIM_FUSION=off")
endif()
if(NOT MTRAIN_SANITIZE)
  add_test(NAME test_ops_standin_forward COMMAND test_ops_standin)
  set_tests_properties(test_ops_standin_forward PROPERTIES TIMEOUT 600)
endif()

# The op tests that `pattern` picks must report a race once `source` has lost a barrier. The linker
# takes the changed copy, and so leaves the original in its library.
function(missing_barrier_test source pattern)
  set(original ${PROJECT_SOURCE_DIR}/cuda/kernels/${source}.cu)
  set(mutant ${CMAKE_CURRENT_BINARY_DIR}/${source}_without_barrier.cu)
  set(name test_${source}_without_barrier)
  add_custom_command(OUTPUT ${mutant} DEPENDS ${original} remove_barrier.cmake
                     COMMAND ${CMAKE_COMMAND} -DFROM=${original} -DTO=${mutant}
                             -P ${CMAKE_CURRENT_SOURCE_DIR}/remove_barrier.cmake)
  mtrain_simulated_kernels(mt_${source}_mutant ${mutant})
  standin_op_tests(${name} mt_${source}_mutant)
  # `env` turns the abort into an exit status, so that the output decides.
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E env $<TARGET_FILE:${name}> ${pattern})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 PASS_REGULAR_EXPRESSION
                       "simulator: kernel [^\n]*race with [^\n]*shared memory")
endfunction()

if(NOT MTRAIN_SANITIZE)
  missing_barrier_test(update "chunk_squares*")
  missing_barrier_test(nms "proposals*")
endif()

if(TARGET mt_cuda)
  add_executable(test_ops_gpu main.c)
  target_link_libraries(test_ops_gpu PRIVATE mt_op_tests mt_cuda)
  add_test(NAME test_ops_gpu COMMAND test_ops_gpu)
  set_tests_properties(test_ops_gpu PROPERTIES TIMEOUT 600 LABELS gpu SKIP_RETURN_CODE 77)
endif()
