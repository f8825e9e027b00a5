# A project of its own, since it needs clang and instruments every layer. scripts/fuzz builds it.
cmake_minimum_required(VERSION 3.21)
project(mtrain_fuzz LANGUAGES C)

set(MTRAIN_CUDA OFF CACHE STRING "")
set(CMAKE_BUILD_TYPE Fuzz CACHE STRING "")
set(CMAKE_C_FLAGS_FUZZ "-O1 -gline-tables-only")
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(sanitizers -fsanitize=address,undefined,float-cast-overflow)
add_compile_options(${sanitizers} -fno-sanitize-recover=all -fsanitize=fuzzer-no-link
                    -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/unguided.txt)
add_link_options(${sanitizers} -fsanitize=fuzzer)
# So that small inputs cross the borders between reads.
add_compile_definitions(MT_JSON_CHUNK_BYTES=251)
add_subdirectory(../.. mtrain EXCLUDE_FROM_ALL)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Werror)
add_library(fuzz_support STATIC fuzz.c)
target_link_libraries(fuzz_support PUBLIC mt_data)

# NAME.c is the target, NAME.dict its dictionary, and NAME/ holds its seeds and past findings.
find_package(ZLIB REQUIRED)
file(GLOB dictionaries CONFIGURE_DEPENDS *.dict)
foreach(dictionary ${dictionaries})
  get_filename_component(name ${dictionary} NAME_WE)
  add_executable(fuzz_${name} ${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support mt_io ZLIB::ZLIB)
endforeach()
target_sources(fuzz_config PRIVATE ../../src/cli/options.c)
