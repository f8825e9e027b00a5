mtrain_find_library(cmocka cmocka.h)

add_library(mt_test_support STATIC support/support.c)
target_include_directories(mt_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(mt_test_support PUBLIC mt_base cmocka::cmocka)
target_compile_definitions(mt_test_support PUBLIC MT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# Makes each test_*.c of the calling folder a test program, linked to the given libraries.
function(mtrain_unit_tests)
  file(GLOB sources CONFIGURE_DEPENDS test_*.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE mt_test_support ${ARGN})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  endforeach()
endfunction()

# A program in tools/ that shows the Python tests what the library computes.
function(mtrain_test_tool name)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/tests/tools/${name}.c)
  target_link_libraries(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS unit/*/CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

if(MT_CUDA_INCLUDE_DIRS)
  add_subdirectory(cuda)
endif()
add_subdirectory(faults)
