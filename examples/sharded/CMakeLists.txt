find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "No MPI found: leaving out the sharded examples")
  return()
endif()

add_library(sharded_training OBJECT main.c shards.c train.c)
target_link_libraries(sharded_training PUBLIC demo_parts MPI::MPI_C)

# The arguments after the first are the numbers of ranks to test.
function(add_sharded_example collectives)
  set(program evenstep-sharded-${collectives})
  add_executable(${program} team_${collectives}.c)
  target_link_libraries(${program} PRIVATE sharded_training)
  add_test(NAME sharded_${collectives}
    COMMAND sh ${PROJECT_SOURCE_DIR}/examples/test_sharded.sh ${MPIEXEC_EXECUTABLE}
      $<TARGET_FILE:evenstep-demo> $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(sharded_${collectives} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_sharded_example(mpi 1 2 3)

if(NOT EVS_HAVE_CUDA)
  return()
endif()
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(STATUS "No NCCL found: leaving out the sharded example for GPUs")
  return()
endif()

add_sharded_example(nccl 1)
target_include_directories(evenstep-sharded-nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(evenstep-sharded-nccl PRIVATE ${NCCL_LIBRARY} CUDA::cudart_static)
