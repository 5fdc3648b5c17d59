# A project that holds evenstep's sources, which tools/check-subproject.sh builds.
cmake_minimum_required(VERSION 3.18)
project(parent LANGUAGES CXX)

function(list_settings result)
  get_directory_property(options COMPILE_OPTIONS)
  set(${result} "type ${CMAKE_BUILD_TYPE}" "version ${CMAKE_PROJECT_VERSION}" "options ${options}"
    "flags ${CMAKE_CXX_FLAGS}" "commands ${CMAKE_EXPORT_COMPILE_COMMANDS}"
    "environment $ENV{CUDAARCHS} $ENV{CUDACXX}" "libraries ${CMAKE_INSTALL_LIBDIR}" PARENT_SCOPE)
endfunction()

list_settings(before)
if(FETCH)
  include(FetchContent)
  FetchContent_Declare(evenstep GIT_REPOSITORY ${EVENSTEP} GIT_TAG ${FETCH})
  FetchContent_MakeAvailable(evenstep)
else()
  add_subdirectory(${EVENSTEP} evenstep)
endif()
list_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "evenstep has changed\n${before}\nto\n${after}")
endif()

foreach(library evenstep static)
  add_executable(with_${library} main.cpp)
  target_link_libraries(with_${library} PRIVATE evenstep::${library})
  target_compile_options(with_${library} PRIVATE -Wall -Wextra -Wold-style-cast -Werror)
endforeach()

if(LATER_CUDA)
  enable_language(CUDA)
  add_library(own_kernel OBJECT ${EVENSTEP}/examples/port_check/layer_norm.cu)
  set_target_properties(own_kernel PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
