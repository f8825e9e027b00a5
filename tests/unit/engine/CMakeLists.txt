mtrain_unit_tests(mt_train mt_gpu)

add_library(mt_first_batch STATIC ${PROJECT_SOURCE_DIR}/tests/tools/first_batch.c)
target_include_directories(mt_first_batch PUBLIC ${PROJECT_SOURCE_DIR}/tests/tools)
target_link_libraries(mt_first_batch PUBLIC mt_train mt_gpu)
mtrain_test_tool(probe mt_first_batch)

add_executable(op_times ${PROJECT_SOURCE_DIR}/bench/op_times.c)
target_link_libraries(op_times PRIVATE mt_first_batch)
set_target_properties(op_times PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)

add_executable(peak ${PROJECT_SOURCE_DIR}/bench/peak.c)
target_link_libraries(peak PRIVATE mt_base)
target_compile_options(peak PRIVATE -O2) # in any type of build
set_target_properties(peak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
