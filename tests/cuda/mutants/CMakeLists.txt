# mtrain-standin again, with the linker routing a few calls through host_mutants.c.
add_executable(mtrain-mutant host_mutants.c ${PROJECT_SOURCE_DIR}/src/cli/main.c)
target_link_libraries(mtrain-mutant PRIVATE mt_cli mt_train mt_cuda_standin)
foreach(function mt_gpu_backend cudaSetDevice cudnnBackendSetAttribute cudnnBackendGetAttribute
                 cudnnBackendExecute cublasLtMatmul sim_launch)
  target_link_options(mtrain-mutant PRIVATE LINKER:--wrap=${function})
endforeach()
set_target_properties(mtrain-mutant PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
