# One program for all topics: see main.c.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(test_ops ${sources})
target_link_libraries(test_ops PRIVATE mt_test_support mt_cpu m)
add_test(NAME test_ops COMMAND test_ops)
# The tests use more threads than a small machine has cores, where spinning only wastes time.
set_tests_properties(test_ops PROPERTIES TIMEOUT 600 ENVIRONMENT OMP_WAIT_POLICY=passive)
