add_executable(step_flops ${PROJECT_SOURCE_DIR}/bench/step_flops.c)
target_link_libraries(step_flops PRIVATE mt_first_batch)
set_target_properties(step_flops PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)

add_executable(hold_proposals ${PROJECT_SOURCE_DIR}/bench/hold_proposals.c)
target_link_libraries(hold_proposals PRIVATE mt_io)
set_target_properties(hold_proposals PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)

add_executable(feature_rate ${PROJECT_SOURCE_DIR}/bench/feature_rate.c)
target_link_libraries(feature_rate PRIVATE mt_train mt_gpu)
set_target_properties(feature_rate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
