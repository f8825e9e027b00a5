find_package(OpenMP REQUIRED COMPONENTS C)
# oneDNN's own CMake package insists on OpenCL as Debian builds it, so look for the files instead.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
message(STATUS "oneDNN: ${DNNL_LIBRARY}")

mtrain_layer(cpu PUBLIC mt_ops PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_C)
target_include_directories(mt_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
