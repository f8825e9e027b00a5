# A library, as tests/cuda runs the same tests on other back ends.
file(GLOB topics CONFIGURE_DEPENDS test_*.c)
add_library(mt_op_tests STATIC arrays.c harness.c topics.c ${topics})
target_include_directories(mt_op_tests PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(mt_op_tests PUBLIC mt_test_support mt_device m)

add_executable(test_ops main.c)
target_link_libraries(test_ops PRIVATE mt_op_tests mt_cpu)
add_test(NAME test_ops COMMAND test_ops)
# The tests use more threads than a small machine has cores, where spinning only wastes time.
set_tests_properties(test_ops PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_WAIT_POLICY=passive)
