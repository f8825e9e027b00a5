# The product's CUDA sources, unchanged, on a stand-in runtime that runs them on the host.
enable_language(CXX)

add_library(mt_sim STATIC sim/devices.c sim/machine.c sim/memory.c sim/races.c sim/streams.c
                          sim/threads.c)
target_include_directories(mt_sim PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/cuda)
target_include_directories(mt_sim SYSTEM PUBLIC ${MT_CUDA_INCLUDE_DIRS})
target_link_libraries(mt_sim PUBLIC mt_device Threads::Threads m)
# It tells ThreadSanitizer what the devices do, and its own lock must stay out of sight.
target_compile_options(mt_sim PRIVATE -fno-sanitize=all)

# An object library of .cu files for the simulator: see sim/prelude.cuh.
function(mtrain_simulated_kernels name)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC mt_sim)
  target_compile_features(${name} PRIVATE cxx_std_17)
  target_compile_options(${name} PRIVATE
    "SHELL:-include ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sim/prelude.cuh"
    -O1 -g1 -U_FORTIFY_SOURCE -fno-exceptions -fno-rtti -fno-strict-aliasing -ffp-contract=off
    -fno-math-errno -fsanitize=thread,bounds,alignment -fno-sanitize-recover=all
    "$<$<CXX_COMPILER_ID:GNU>:-fsanitize=bounds-strict;--param=tsan-instrument-func-entry-exit=0>")
  if(MTRAIN_SANITIZE MATCHES undefined)
    target_compile_options(${name} PRIVATE -fsanitize=shift,signed-integer-overflow)
  endif()
endfunction()

mtrain_simulated_kernels(mt_sim_kernels ${MT_CUDA_KERNEL_SOURCES})

file(GLOB library_sources CONFIGURE_DEPENDS libraries/*.c)
if(NOT MT_NCCL_DEFINITION)
  list(FILTER library_sources EXCLUDE REGEX "/(nccl|mesh)\\.c$")
endif()
add_library(mt_cuda_standin STATIC ${MT_CUDA_HOST_SOURCES} ${library_sources}
                                   $<TARGET_OBJECTS:mt_sim_kernels>)
target_link_libraries(mt_cuda_standin PUBLIC mt_sim)
target_compile_definitions(mt_cuda_standin PRIVATE ${MT_NCCL_DEFINITION})

add_executable(mtrain-standin ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(mtrain-standin PRIVATE mt_cli mt_train mt_cuda_standin)
set_target_properties(mtrain-standin PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                ${PROJECT_BINARY_DIR}/tools)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
if(NOT TARGET mt_cuda)
  list(FILTER suites EXCLUDE REGEX "/plans/CMakeLists")
endif()
if(NOT MT_NCCL_DEFINITION)
  list(FILTER suites EXCLUDE REGEX "/collectives/CMakeLists")
endif()
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
