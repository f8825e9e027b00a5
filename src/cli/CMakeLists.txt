mtrain_layer(cli PUBLIC mt_train)
# All but main.c is a library, so that tests can link it.
get_target_property(sources mt_cli SOURCES)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
set_target_properties(mt_cli PROPERTIES SOURCES "${sources}")

add_executable(mtrain main.c)
target_link_libraries(mtrain PRIVATE mt_cli mt_train mt_gpu)
set_target_properties(mtrain PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
