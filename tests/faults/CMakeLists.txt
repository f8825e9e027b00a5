# mtrain again, on the stand-in GPUs if they are built, with a few calls routed through faults.c.
add_executable(mtrain-faulty faults.c ${PROJECT_SOURCE_DIR}/src/cli/main.c)
set(wrapped malloc calloc realloc reallocarray posix_memalign pthread_create
            open write fsync close rename link mkdir ftruncate _exit)
if(TARGET mt_cuda_standin)
  target_link_libraries(mtrain-faulty PRIVATE mt_cli mt_train mt_cuda_standin)
  target_compile_definitions(mtrain-faulty PRIVATE WITH_STANDIN)
  list(APPEND wrapped sim_call)
else()
  target_link_libraries(mtrain-faulty PRIVATE mt_cli mt_train mt_gpu)
endif()
get_target_property(cpu_libraries mt_cpu LINK_LIBRARIES)
if(DNNL_LIBRARY IN_LIST cpu_libraries)
  target_include_directories(mtrain-faulty SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
  target_compile_definitions(mtrain-faulty PRIVATE WITH_ONEDNN)
  list(APPEND wrapped dnnl_engine_create dnnl_stream_create dnnl_primitive_attr_create
                      dnnl_post_ops_create dnnl_primitive_create dnnl_memory_create
                      dnnl_primitive_execute dnnl_stream_wait)
endif()
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
# The map tells the tests whose code each call site is.
target_link_options(mtrain-faulty PRIVATE ${wrapped} LINKER:-Map=$<TARGET_FILE:mtrain-faulty>.map)
set_target_properties(mtrain-faulty PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)
