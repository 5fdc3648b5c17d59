# Turns CUDA on, and sets EVS_HAVE_CUDA, if there is a toolkit. `asked_architectures` is $CUDAARCHS.

# CMake would read it only the first time, and take a wrong one for a missing toolkit.
unset(ENV{CUDAARCHS})

# A compiler that is named is taken at its word.
if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
  find_program(EVS_NVCC nvcc
    HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
    PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
  if(EVS_NVCC)
    set(ENV{CUDACXX} ${EVS_NVCC})
  endif()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE) # the toolkit may have come since the last look
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER)
  if(EVS_NVCC AND "$ENV{CUDACXX}" STREQUAL EVS_NVCC)
    message(WARNING "${EVS_NVCC} cannot compile a program, perhaps since it doesn't support this "
      "C++ compiler, which CUDAHOSTCXX can replace: building for the CPU only")
  else()
    message(STATUS "No CUDA toolkit (nvcc) found: building for the CPU only")
  endif()
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND asked_architectures)
  set(CMAKE_CUDA_ARCHITECTURES ${asked_architectures})
elseif(NOT CMAKE_CUDA_ARCHITECTURES)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda_architectures.cmake)
  choose_cuda_architectures(${CMAKE_CUDA_COMPILER} CMAKE_CUDA_ARCHITECTURES)
endif()
if(NOT is_top_level)
  # CMake would choose them only when CUDA is first enabled, so a parent that follows would have none.
  set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES} CACHE STRING "CUDA architectures")
endif()
message(STATUS "CUDA: ${CMAKE_CUDA_COMPILER}, for ${CMAKE_CUDA_ARCHITECTURES}")

set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
set(cuda_warnings -Xcompiler=-Wall $<$<BOOL:${EVS_WERROR}>:--Werror=all-warnings>)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_warnings}>")
set(EVS_HAVE_CUDA ON)
