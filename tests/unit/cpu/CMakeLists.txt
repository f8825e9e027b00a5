# Under ThreadSanitizer kernels run on one thread, which leaves it nothing to see here.
if(NOT MTRAIN_SANITIZE STREQUAL "thread")
  # AVX-512's vector width in plain instructions, so that any processor tests its blocking.
  mtrain_simd_variant(wide 16 -Wno-psabi)
  add_executable(test_simd_convs test_simd_convs.c $<TARGET_OBJECTS:mt_simd_wide>)
  target_link_libraries(test_simd_convs PRIVATE mt_op_tests mt_cpu)
  add_test(NAME test_simd_convs COMMAND test_simd_convs)
  set_tests_properties(test_simd_convs PROPERTIES TIMEOUT 600
                                                  ENVIRONMENT OMP_WAIT_POLICY=passive)
endif()

get_target_property(cpu_libraries mt_cpu LINK_LIBRARIES)
if(DNNL_LIBRARY IN_LIST cpu_libraries)
  add_executable(test_onednn test_onednn.c)
  target_include_directories(test_onednn SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
  target_link_libraries(test_onednn PRIVATE mt_test_support mt_cpu Threads::Threads)
  target_link_options(test_onednn PRIVATE LINKER:--wrap=dnnl_reorder_primitive_desc_create
                                          LINKER:--wrap=dnnl_primitive_attr_create)
  add_test(NAME test_onednn COMMAND test_onednn)
  set_tests_properties(test_onednn PROPERTIES TIMEOUT 600)
endif()
