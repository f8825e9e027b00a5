# Finds CUDA 12 or 13 and cuDNN 9: installed in the system, by conda or by pip. The last two lack
# the unversioned libraries that FindCUDAToolkit needs. CUDAToolkit_ROOT, CUDNN_ROOT and NCCL_ROOT,
# as variables or in the environment, come first.

function(mtrain_header_number header name out)
  file(STRINGS ${header} line REGEX "^#define +${name} +[0-9]+" LIMIT_COUNT 1)
  string(REGEX REPLACE "^#define +${name} +([0-9]+).*" "\\1" number "${line}")
  set(${out} ${number} PARENT_SCOPE)
endfunction()

# The folders of NVIDIA's packages in the python3 on the PATH.
function(mtrain_pip_folders out)
  execute_process(COMMAND python3 -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
                  OUTPUT_VARIABLE roots ERROR_QUIET)
  set(folders "")
  foreach(root IN LISTS roots)
    list(APPEND folders ${root}/cu13 ${root}/cublas ${root}/cudnn ${root}/nccl)
  endforeach()
  set(${out} ${folders} PARENT_SCOPE)
endfunction()

# Leaves mtrain_find_cuda, with the reason, unless `variable` was found.
macro(mtrain_need variable reason)
  if(NOT ${variable})
    set(${problem} "${reason}" PARENT_SCOPE)
    return()
  endif()
endmacro()

# Sets the MT_NVCC, MT_CUDA_*, MT_CUDART_*, MT_CUBLASLT_* and MT_CUDNN_* below, or else `problem`;
# and MT_NCCL_FOLDER if NCCL is to be used.
function(mtrain_find_cuda problem)
  set(${problem} "" PARENT_SCOPE)
  mtrain_pip_folders(pip)
  set(target targets/${CMAKE_SYSTEM_PROCESSOR}-linux targets/sbsa-linux)
  list(TRANSFORM target APPEND /include OUTPUT_VARIABLE includes)
  list(TRANSFORM target APPEND /lib OUTPUT_VARIABLE libs)
  list(APPEND includes include include/${CMAKE_LIBRARY_ARCHITECTURE})
  list(APPEND libs lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE})

  set(named ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc)
  list(GET named 0 named)
  find_program(MT_NVCC ${named}
               HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
               PATHS /usr/local/cuda /opt/cuda ${pip} PATH_SUFFIXES bin)
  mtrain_need(MT_NVCC "no nvcc was found; put it on the PATH or set CUDAToolkit_ROOT")
  file(REAL_PATH ${MT_NVCC} nvcc)
  get_filename_component(root ${nvcc}/../.. ABSOLUTE)

  find_path(MT_CUDA_INCLUDE cuda_runtime_api.h HINTS ${root} PATH_SUFFIXES ${includes})
  find_library(MT_CUDART_LIBRARY cudart_static HINTS ${root} PATH_SUFFIXES ${libs})
  mtrain_need(MT_CUDA_INCLUDE "${root} has no cuda_runtime_api.h")
  mtrain_need(MT_CUDART_LIBRARY "${root} has no libcudart_static.a")
  mtrain_header_number(${MT_CUDA_INCLUDE}/cuda_runtime_api.h CUDART_VERSION version)
  math(EXPR major "${version} / 1000")
  math(EXPR minor "${version} % 1000 / 10")
  string(REGEX MATCH "^1[23]$" known ${major})
  mtrain_need(known "${root} is CUDA ${major}.${minor}, not 12 or 13; set CUDAToolkit_ROOT")

  find_path(MT_CUBLASLT_INCLUDE cublasLt.h HINTS ${root} PATHS ${pip} PATH_SUFFIXES ${includes})
  find_library(MT_CUBLASLT_LIBRARY libcublasLt.so.${major} HINTS ${root} PATHS ${pip}
               PATH_SUFFIXES ${libs})
  mtrain_need(MT_CUBLASLT_INCLUDE "cuBLAS's cublasLt.h was not found")
  mtrain_need(MT_CUBLASLT_LIBRARY "cuBLAS's libcublasLt.so.${major} was not found")

  # Only cuDNN 9 and later have cudnn_graph.h. The library is looked for beside the header.
  set(advice "install it (pip has nvidia-cudnn-cu${major}) or set CUDNN_ROOT")
  find_path(MT_CUDNN_INCLUDE cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${root}
            ENV CONDA_PREFIX PATHS ${pip} PATH_SUFFIXES ${includes})
  mtrain_need(MT_CUDNN_INCLUDE "cuDNN 9 was not found; ${advice}")
  find_library(MT_CUDNN_LIBRARY libcudnn.so.9 HINTS ${MT_CUDNN_INCLUDE}/.. PATH_SUFFIXES ${libs})
  mtrain_need(MT_CUDNN_LIBRARY "there is no libcudnn.so.9 for ${MT_CUDNN_INCLUDE}; ${advice}")
  set(cudnn "")
  foreach(part MAJOR MINOR PATCHLEVEL)
    mtrain_header_number(${MT_CUDNN_INCLUDE}/cudnn_version.h CUDNN_${part} number)
    list(APPEND cudnn ${number})
  endforeach()
  list(JOIN cudnn . cudnn)

  message(STATUS "CUDA ${major}.${minor}: ${MT_NVCC}")
  message(STATUS "cuBLASLt: ${MT_CUBLASLT_LIBRARY}")
  message(STATUS "cuDNN ${cudnn}: ${MT_CUDNN_LIBRARY}")

  # NCCL is optional. Non-blocking communicators came with 2.14.
  if(MTRAIN_NCCL)
    find_path(MT_NCCL_INCLUDE nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ${root} ${root}/../nccl
              ENV CONDA_PREFIX PATHS ${pip} PATH_SUFFIXES ${includes})
  endif()
  set(nccl 0)
  if(MTRAIN_NCCL AND MT_NCCL_INCLUDE)
    find_library(MT_NCCL_LIBRARY libnccl.so.2 HINTS ${MT_NCCL_INCLUDE}/.. PATH_SUFFIXES ${libs})
    mtrain_header_number(${MT_NCCL_INCLUDE}/nccl.h NCCL_VERSION_CODE nccl)
  endif()
  if(MT_NCCL_LIBRARY AND nccl GREATER_EQUAL 21400)
    message(STATUS "NCCL: ${MT_NCCL_LIBRARY}")
    get_filename_component(folder ${MT_NCCL_LIBRARY} DIRECTORY)
    set(MT_NCCL_FOLDER ${folder} PARENT_SCOPE)
  elseif(MTRAIN_NCCL AND NOT MTRAIN_NCCL STREQUAL "AUTO")
    message(FATAL_ERROR "MTRAIN_NCCL is on, but NCCL 2.14 or later was not found; install it "
                        "(pip has nvidia-nccl-cu${major}) or set NCCL_ROOT")
  else()
    message(STATUS "NCCL: not used, so the GPUs of different ranks meet in host memory")
  endif()
endfunction()

# enable_language would end the run if nvcc had no C++ compiler that it accepts, so ask it first.
function(mtrain_try_nvcc problem)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CUDA_FLAGS} $ENV{CUDAFLAGS}")
  set(host $ENV{CUDAHOSTCXX} ${CMAKE_CUDA_HOST_COMPILER})
  if(host)
    list(GET host 0 host)
    list(APPEND flags -ccbin ${host})
  endif()
  execute_process(COMMAND ${MT_NVCC} ${flags} -E -x cu /dev/null
                  RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(failed)
    set(${problem} "nvcc does not work; CMAKE_CUDA_HOST_COMPILER picks its C++ compiler\n${complaint}"
        PARENT_SCOPE)
  endif()
endfunction()

# This machine's cards if nvcc knows them all, else every generation that it knows; and PTX of the
# newest, for cards to come.
function(mtrain_default_architectures out)
  execute_process(COMMAND ${MT_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  RESULT_VARIABLE failed OUTPUT_VARIABLE cards ERROR_QUIET TIMEOUT 30)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  list(JOIN known "|" known)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" cards "${cards}")
  string(REPLACE "." "" cards "${cards}")
  set(unknown ${cards})
  list(FILTER unknown EXCLUDE REGEX "^(${known})$")
  if(failed OR NOT cards OR unknown)
    set(cards 60 70 75 80 86 89 90 100 120)
    list(FILTER cards INCLUDE REGEX "^(${known})$")
  endif()
  list(REMOVE_DUPLICATES cards)
  list(SORT cards COMPARE NATURAL)
  list(POP_BACK cards newest)
  list(TRANSFORM cards APPEND -real)
  set(${out} ${cards} ${newest} PARENT_SCOPE)
endfunction()

# What cuda/cards.c needs to tell whether a card has kernels; nothing for a set such as "all".
function(mtrain_architecture_definitions out)
  set(binaries 0)
  set(ptx 0)
  set(${out} "" PARENT_SCOPE)
  foreach(entry IN LISTS CMAKE_CUDA_ARCHITECTURES)
    if(NOT entry MATCHES "^([0-9]+)[a-z]?(-real|-virtual)?$")
      return()
    endif()
    if(NOT "${CMAKE_MATCH_2}" STREQUAL "-virtual")
      string(APPEND binaries ",${CMAKE_MATCH_1}")
    endif()
    if(NOT "${CMAKE_MATCH_2}" STREQUAL "-real" AND (ptx EQUAL 0 OR CMAKE_MATCH_1 LESS ptx))
      set(ptx ${CMAKE_MATCH_1})
    endif()
  endforeach()
  set(${out} MT_CUDA_BINARIES=${binaries} MT_CUDA_PTX=${ptx} PARENT_SCOPE)
endfunction()
