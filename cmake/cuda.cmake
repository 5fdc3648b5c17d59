# Turns CUDA on, and sets EVS_HAVE_CUDA, if there is a toolkit.
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No CUDA toolkit (nvcc) found: building for the CPU only")
  return()
endif()

# Machine code for Ampere and Hopper, and PTX that the driver compiles for newer cards.
set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "")
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(cuda_warnings -Xcompiler=-Wall $<$<BOOL:${EVS_WERROR}>:--Werror=all-warnings>)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_warnings}>")
set(EVS_HAVE_CUDA ON)
