add_library(mt_loader_fixtures STATIC fixtures.c)
target_link_libraries(mt_loader_fixtures PUBLIC mt_test_support mt_data)

mtrain_unit_tests(mt_loader_fixtures)
find_package(PNG REQUIRED)
target_link_libraries(test_loader_files PRIVATE PNG::PNG)
target_link_options(test_loader_files PRIVATE LINKER:--wrap=mt_read_some,--wrap=malloc)
mtrain_test_tool(image_tool mt_data)
mtrain_test_tool(sample_tool mt_data)

add_executable(loader_rate ${PROJECT_SOURCE_DIR}/bench/loader_rate.c)
target_link_libraries(loader_rate PRIVATE mt_data)
set_target_properties(loader_rate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
