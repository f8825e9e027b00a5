# The real cuDNN, which plans without a device. Nothing here runs a plan.
mtrain_unit_tests(mt_cuda mt_models)
target_sources(test_cudnn_plans PRIVATE deviceless.c)
target_include_directories(test_cudnn_plans PRIVATE ${PROJECT_SOURCE_DIR}/cuda)
target_include_directories(test_cudnn_plans SYSTEM PRIVATE ${MT_CUDA_INCLUDE_DIRS})
get_filename_component(toolkit_libraries ${MT_CUDART_LIBRARY} DIRECTORY)
target_compile_definitions(test_cudnn_plans PRIVATE
                           MT_DRIVER_STUB="${toolkit_libraries}/stubs/libcuda.so")
