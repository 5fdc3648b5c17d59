cmake_minimum_required(VERSION 3.18)

file(STRINGS include/evenstep.h version_line REGEX "^#define EVS_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(evenstep VERSION ${version} LANGUAGES C)

option(EVS_CUDA "Build the CUDA back end if there is a toolkit" ON)
option(EVS_TESTS "Build the tests, which need cmocka" ON)
option(EVS_WERROR "Make warnings errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON) # so that a build folder can be moved to another machine

set(warnings -Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes $<$<BOOL:${EVS_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${warnings}>")

set(EVS_HAVE_CUDA OFF)
if(EVS_CUDA)
  include(cmake/cuda.cmake)
endif()

enable_testing()
add_subdirectory(src)
add_subdirectory(examples)
add_subdirectory(bench)
if(EVS_TESTS)
  add_subdirectory(tests)
endif()
