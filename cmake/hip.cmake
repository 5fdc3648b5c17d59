# Finds HIP, and compiles with hipcc itself: CMake's own HIP language misses Debian's packages.
set(rocm_folders ENV ROCM_PATH /opt/rocm)
find_program(EVS_HIPCC hipcc PATHS ${rocm_folders} PATH_SUFFIXES bin REQUIRED)
get_filename_component(hipcc_folder ${EVS_HIPCC} REALPATH)
get_filename_component(hipcc_folder ${hipcc_folder} DIRECTORY)
find_library(EVS_HIP_RUNTIME amdhip64 HINTS ${hipcc_folder}/../lib REQUIRED)
# The dynamic loader doesn't search /opt/rocm by itself, for the runtime or for hipBLAS beside it.
get_filename_component(hip_run_path ${EVS_HIP_RUNTIME} DIRECTORY)
list(REMOVE_ITEM hip_run_path ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})
list(APPEND CMAKE_INSTALL_RPATH ${hip_run_path})
set(EVS_HIP_ARCHITECTURES gfx90a CACHE STRING "The AMD GPUs to compile for, as a list")
set(EVS_HIP_FLAGS "" CACHE STRING "More flags for hipcc, as a list")
option(EVS_HIP_CHECKS "Build the programs and mocks of tools/check-hip.sh" OFF)

list(TRANSFORM EVS_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE hip_flags)
list(APPEND hip_flags -std=c++17 -O3 -fPIC -fvisibility=hidden
  -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include
  -Wall -Wno-unused-function -Wno-unused-command-line-argument -Wno-bitwise-instead-of-logical
  $<$<BOOL:${EVS_WERROR}>:-Werror>
  # The launch bounds are an H100's, and only a wish here.
  -Wno-pass-failed
  # Vectors are read through pointers to other types.
  -fno-strict-aliasing
  # No C++ runtime is needed.
  -fno-exceptions -fno-threadsafe-statics
  # The same bits everywhere. tools/check-hip.sh looks for their effect in the assembly.
  -fno-fast-math -ffp-contract=off -fhip-fp32-correctly-rounded-divide-sqrt
  -fno-gpu-flush-denormals-to-zero ${EVS_HIP_FLAGS})

# Sets `result` to the objects of the sources that follow.
function(compile_with_hipcc result)
  file(GLOB_RECURSE headers ${PROJECT_SOURCE_DIR}/include/*.h ${PROJECT_SOURCE_DIR}/src/*.h
    ${PROJECT_SOURCE_DIR}/src/*.cuh)
  set(folder ${PROJECT_BINARY_DIR}/hip)
  file(MAKE_DIRECTORY ${folder})
  set(compiled)
  foreach(source IN LISTS ARGN)
    get_filename_component(source ${source} ABSOLUTE)
    get_filename_component(name ${source} NAME_WE)
    add_custom_command(OUTPUT ${folder}/${name}.o
      COMMAND ${EVS_HIPCC} ${hip_flags} -c ${source} -o ${name}.o
      DEPENDS ${source} ${headers} WORKING_DIRECTORY ${folder} COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND compiled ${folder}/${name}.o)
  endforeach()
  set(${result} ${compiled} PARENT_SCOPE)
endfunction()
