# The programs that tools/check-hip.sh runs without a GPU.
include_directories(${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
compile_with_hipcc(probe probe.cu)
add_custom_target(hip_probe ALL DEPENDS ${probe})

add_library(mock_runtime SHARED mock_runtime.c)
find_path(EVS_HIP_HEADERS hip/hip_runtime_api.h HINTS ${hipcc_folder}/../include REQUIRED)
target_include_directories(mock_runtime SYSTEM PRIVATE ${EVS_HIP_HEADERS})
target_compile_definitions(mock_runtime PRIVATE __HIP_PLATFORM_AMD__)
target_compile_options(mock_runtime PRIVATE -Wno-unused-parameter)

# Each mock has only the name that takes HIP's own numbers for the types.
function(add_mocked_rocm rocm version gemm)
  add_library(hipblas${version} SHARED mock_hipblas.c)
  target_compile_definitions(hipblas${version} PRIVATE GEMM=${gemm})
  target_link_libraries(hipblas${version} PRIVATE mock_runtime)
  set_target_properties(hipblas${version} PROPERTIES OUTPUT_NAME hipblas SUFFIX .so.${version})

  # This loader takes the place of the archive's.
  configure_file(blas_of_rocm.cu.in blas_of_rocm${rocm}.cu @ONLY)
  compile_with_hipcc(loader ${CMAKE_CURRENT_BINARY_DIR}/blas_of_rocm${rocm}.cu)
  set(test mocked_rocm${rocm})
  add_executable(${test} mocked.c blas_loader.c launch_limit.c ${loader})
  target_link_libraries(${test} PRIVATE mock_runtime evenstep_static)
  target_compile_definitions(${test} PRIVATE
    BLAS_FILE="libhipblas.so.${version}" BLAS_NAME="hipBLAS ${version}")
endfunction()

add_mocked_rocm(6 2 hipblasGemmStridedBatchedEx_v2)
add_mocked_rocm(7 3 hipblasGemmStridedBatchedEx)

add_executable(no_gpu no_gpu.c)
target_link_libraries(no_gpu PRIVATE evenstep)
add_executable(square_root square_root.c)
target_link_libraries(square_root PRIVATE m)
