add_executable(test_ranks test_ranks.c scenes.c scene_calls.c)
target_link_libraries(test_ranks PRIVATE mt_test_support mt_comm)
add_test(NAME test_ranks COMMAND test_ranks)
set_tests_properties(test_ranks PROPERTIES TIMEOUT 600)

# MPI is not instrumented, so TSan would see races in all that it copies.
find_program(MTRAIN_MPIRUN mpirun)
if(TARGET mtrain-mpi AND MTRAIN_MPIRUN AND NOT MTRAIN_SANITIZE MATCHES "thread")
  target_compile_definitions(test_ranks PRIVATE MT_MPIRUN="${MTRAIN_MPIRUN}"
                                                MT_MPI_PLUGIN="$<TARGET_FILE:mtrain-mpi>")
endif()
