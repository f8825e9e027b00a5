mtrain_layer(comm PUBLIC mt_device)
target_link_libraries(mt_comm PRIVATE ${CMAKE_DL_LIBS})
file(RELATIVE_PATH libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(ranks_mpi.c PROPERTIES
                            COMPILE_DEFINITIONS MT_LIBDIR_FROM_BINDIR="${libdir}")

# MPI is in a plugin, so that a run without a launcher needs none of it.
set(MTRAIN_MPI AUTO CACHE STRING "Build the MPI plugin: AUTO (if MPI is found), ON or OFF")
if(MTRAIN_MPI STREQUAL "ON")
  find_package(MPI 3 REQUIRED COMPONENTS C)
elseif(NOT MTRAIN_MPI STREQUAL "OFF")
  find_package(MPI 3 COMPONENTS C)
endif()
if(MPI_C_FOUND)
  add_library(mtrain-mpi MODULE mpi/plugin.c)
  target_include_directories(mtrain-mpi PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(mtrain-mpi PRIVATE MPI::MPI_C)
  set_target_properties(mtrain-mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(mt_comm mtrain-mpi)
endif()
