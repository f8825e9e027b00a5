mtrain_unit_tests(mt_device)

# mtrain again, with the linker routing a few calls through stalls.c.
add_executable(mtrain-stalling stalls.c ${PROJECT_SOURCE_DIR}/src/cli/main.c)
set(wrapped mt_watchdog_configure mt_cpu_backend read)
if(MT_CUDA_INCLUDE_DIRS)
  target_link_libraries(mtrain-stalling PRIVATE mt_cli mt_train mt_cuda_standin)
  list(APPEND wrapped sim_hang)
else()
  target_link_libraries(mtrain-stalling PRIVATE mt_cli mt_train mt_gpu)
endif()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(mtrain-stalling PRIVATE ${wrapped})
set_target_properties(mtrain-stalling PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                 ${PROJECT_BINARY_DIR}/tools)
