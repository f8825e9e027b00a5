add_library(mt_run_fixture STATIC fixture.c)
target_link_libraries(mt_run_fixture PUBLIC mt_test_support mt_train)
foreach(call write fsync close link rename unlink)
  target_link_options(mt_run_fixture INTERFACE LINKER:--wrap=${call})
endforeach()
mtrain_unit_tests(mt_run_fixture)

add_library(stalled_save MODULE stalled_save.c)
set_target_properties(stalled_save PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
