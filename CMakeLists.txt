cmake_minimum_required(VERSION 3.21)
project(mtrain VERSION 0.1.0 DESCRIPTION "A multi-device trainer for object detectors" LANGUAGES C)

option(MTRAIN_TESTS "Build the tests" OFF)
option(MTRAIN_WERROR "Treat warnings as errors" OFF)
set(MTRAIN_SANITIZE "" CACHE STRING "Value of -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
# Without contraction every processor and back end rounds alike and makes the same discrete choices.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(MTRAIN_WERROR)
  add_compile_options(-Werror)
endif()
if(MTRAIN_SANITIZE)
  add_compile_options(-fsanitize=${MTRAIN_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${MTRAIN_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(YAJL REQUIRED IMPORTED_TARGET yajl)

# One library per folder of src/, linked only to the layers below it.
function(mtrain_layer name)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  add_library(mt_${name} STATIC ${sources})
  target_include_directories(mt_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                               ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(mt_${name} ${ARGN})
endfunction()

foreach(layer base ops graph device cpu data models eval comm io train cli)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
    add_subdirectory(src/${layer})
  endif()
endforeach()

if(MTRAIN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
