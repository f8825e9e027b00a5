mtrain_unit_tests(mt_cuda_standin)
# Going on after a race over megabytes would take many minutes.
set_tests_properties(test_cuda_runtime PROPERTIES ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)

find_path(MT_NVTX_INCLUDE nvtx3/nvToolsExt.h PATHS ${MT_CUDA_INCLUDE_DIRS} NO_DEFAULT_PATH)
if(MT_NVTX_INCLUDE)
  add_library(nvtx_tool MODULE nvtx_tool.c)
  target_include_directories(nvtx_tool SYSTEM PRIVATE ${MT_NVTX_INCLUDE})
  set_target_properties(nvtx_tool PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
endif()
