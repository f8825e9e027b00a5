cmake_minimum_required(VERSION 3.21)
project(mtrain VERSION 0.1.0 DESCRIPTION "A multi-device trainer for object detectors" LANGUAGES C)

option(MTRAIN_TESTS "Build the tests" OFF)
option(MTRAIN_WERROR "Treat warnings as errors" OFF)
set(MTRAIN_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (if CUDA is found), ON or OFF")
set(MTRAIN_SANITIZE "" CACHE STRING "Value of -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # the layers also make libmtrain.so

add_compile_definitions(_GNU_SOURCE)
# Without contraction every processor and back end rounds alike and makes the same discrete choices.
set(c_options -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
              -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
if(MTRAIN_WERROR)
  list(APPEND c_options -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")
if(MTRAIN_SANITIZE)
  set(sanitizing -fsanitize=${MTRAIN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:${sanitizing}>")
  add_link_options(-fsanitize=${MTRAIN_SANITIZE})
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)

# Makes the target <name>::<name>, for a library that CMake has no module for. Nothing here needs
# pkg-config; CMAKE_PREFIX_PATH names further places to look.
function(mtrain_find_library name header)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  add_library(${name}::${name} UNKNOWN IMPORTED)
  set_target_properties(${name}::${name} PROPERTIES
                        IMPORTED_LOCATION ${${name}_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

# Keeps sources of the calling layer from being compiled.
function(mtrain_leave_out)
  set_source_files_properties(${ARGN} PROPERTIES HEADER_FILE_ONLY ON)
endfunction()

# One library per folder of src/, linked only to the layers below it.
function(mtrain_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
  list(FILTER sources EXCLUDE REGEX "/(absent|mpi|simd)/[^/]*$") # each is added where it is needed
  add_library(mt_${name} STATIC ${sources})
  target_include_directories(mt_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(mt_${name} ${ARGN})
endfunction()

foreach(layer base ops graph device cpu data models eval comm io train cli)
  add_subdirectory(src/${layer})
endforeach()

# A program links mt_gpu, after the layers above, to get mt_gpu_backend().
if(NOT MTRAIN_CUDA STREQUAL "OFF")
  add_subdirectory(cuda)
endif()
if(TARGET mt_cuda)
  add_library(mt_gpu ALIAS mt_cuda)
else()
  add_library(mt_gpu STATIC cuda/absent/absent.c)
  target_link_libraries(mt_gpu PUBLIC mt_device)
endif()

add_subdirectory(packaging)

if(MTRAIN_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
