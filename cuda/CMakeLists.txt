set(MTRAIN_NCCL AUTO CACHE STRING "NCCL between ranks: AUTO (if it is found), ON or OFF")

include(${PROJECT_SOURCE_DIR}/cmake/find_cuda.cmake)

mtrain_find_cuda(problem)
if(NOT problem AND NOT MTRAIN_SANITIZE AND NOT CMAKE_CUDA_COMPILER_WORKS)
  mtrain_try_nvcc(problem)
endif()
if(problem AND MTRAIN_CUDA STREQUAL "AUTO")
  message(STATUS "Building without the CUDA back end: ${problem}")
  return()
elseif(problem)
  message(FATAL_ERROR "MTRAIN_CUDA is ${MTRAIN_CUDA}, but ${problem}")
endif()

file(GLOB host_sources CONFIGURE_DEPENDS *.c)
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
list(FILTER host_sources EXCLUDE REGEX "/libraries\\.c$")
set(cuda_includes ${MT_CUDNN_INCLUDE} ${MT_CUDA_INCLUDE} ${MT_CUBLASLT_INCLUDE})
set(nccl_definition "")
if(MT_NCCL_FOLDER)
  list(APPEND cuda_includes ${MT_NCCL_INCLUDE})
  set(nccl_definition MT_NCCL_FOLDER="${MT_NCCL_FOLDER}")
endif()
list(REMOVE_DUPLICATES cuda_includes)

# For the tests, which build the same sources on a stand-in runtime.
set(MT_CUDA_INCLUDE_DIRS ${cuda_includes} PARENT_SCOPE)
set(MT_NCCL_DEFINITION ${nccl_definition} PARENT_SCOPE)
set(MT_CUDA_HOST_SOURCES ${host_sources} PARENT_SCOPE)
set(MT_CUDA_KERNEL_SOURCES ${kernel_sources} PARENT_SCOPE)
if(MTRAIN_SANITIZE)
  message(STATUS "Building without the CUDA back end, which cannot run under a sanitizer")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  mtrain_default_architectures(architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "GPU architectures to compile for")
endif()
set(CMAKE_CUDA_COMPILER ${MT_NVCC} CACHE FILEPATH "CUDA compiler")
enable_language(CUDA)
message(STATUS "CUDA architectures: ${CMAKE_CUDA_ARCHITECTURES}")

add_library(mt_cuda_kernels STATIC ${kernel_sources})
set_target_properties(mt_cuda_kernels PROPERTIES CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON
                                                 CUDA_EXTENSIONS OFF)
target_include_directories(mt_cuda_kernels PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Line numbers cost no speed, and let compute-sanitizer and profilers point at the source.
target_compile_options(mt_cuda_kernels PRIVATE --fmad=false -lineinfo -Xfatbin=-compress-all
                       -Wno-deprecated-gpu-targets -Xcompiler=-Wall,-Wextra,-ffp-contract=off)
if(MTRAIN_WERROR)
  target_compile_options(mt_cuda_kernels PRIVATE --Werror=all-warnings -Xcompiler=-Werror
                         -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
endif()

add_library(mt_cuda STATIC ${host_sources} libraries.c)
target_include_directories(mt_cuda PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(mt_cuda SYSTEM PRIVATE ${cuda_includes})
mtrain_architecture_definitions(definitions)
get_filename_component(cudnn_folder ${MT_CUDNN_LIBRARY} DIRECTORY)
get_filename_component(cublaslt_folder ${MT_CUBLASLT_LIBRARY} DIRECTORY)
target_compile_definitions(mt_cuda PRIVATE ${definitions} MT_CUDNN_FOLDER="${cudnn_folder}"
                                           MT_CUBLASLT_FOLDER="${cublaslt_folder}" ${nccl_definition})
# The kernels are linked as a file. As a target they would make CUDA the link language of programs
# in folders where it is not enabled.
add_dependencies(mt_cuda mt_cuda_kernels)
target_link_libraries(mt_cuda PRIVATE $<TARGET_FILE:mt_cuda_kernels> PUBLIC mt_device
                      PRIVATE ${MT_CUDART_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} rt stdc++)
